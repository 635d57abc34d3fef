//! Where a tensor's data is, and how it becomes the data that the checkpoint presents.

use std::num::NonZero;
use std::sync::{Mutex, PoisonError};
use std::{panic, thread};

use llamero_gguf::{FileRange, TensorInfo};
use llamero_quant::{DType, SharedBytes};

use super::Error;
use super::synthetic::Draw;

/// About how many values a thread converts at a time: few enough to stay in its cache.
const PIECE_VALUES: usize = 1 << 16;

#[derive(Debug, Clone)]
pub(super) enum Source {
    File(FileRange),
    Memory(SharedBytes),
    Random(Draw),
}

impl Source {
    pub fn size(&self) -> u64 {
        match self {
            Self::File(range) => range.size(),
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Random(draw) => draw.size,
        }
    }
}

/// Every change keeps the shape, and a change of type keeps rows whole blocks on both sides.
#[derive(Debug, Clone)]
pub(super) struct StoredTensor {
    /// The tensor as it is presented.
    pub info: TensorInfo,
    pub source: Source,
    pub source_dtype: DType,
    /// If set, each run of this many rows is presented with its two halves interleaved. It is even and
    /// divides the number of rows.
    pub interleave: Option<NonZero<usize>>,
}

impl StoredTensor {
    /// A tensor that is presented as it is stored.
    pub fn new(info: TensorInfo, source: Source) -> Self {
        Self { source_dtype: info.dtype, info, source, interleave: None }
    }

    pub fn read(&self) -> Result<SharedBytes, Error> {
        if self.info.dtype != self.source_dtype || self.interleave.is_some() {
            return self.convert().map(SharedBytes::from);
        }
        if self.source.size() != self.info.byte_len() as u64 {
            return Err(self.wrong_size());
        }
        match &self.source {
            Source::File(range) => Ok(range.read()?),
            Source::Memory(bytes) => Ok(bytes.clone()),
            Source::Random(_) => self.convert().map(SharedBytes::from),
        }
    }

    /// Fills `buffer` with stored bytes, without making mapped pages resident.
    pub fn copy_source(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        match &self.source {
            Source::File(range) => range.copy_to(offset, buffer)?,
            Source::Memory(bytes) => {
                let part = usize::try_from(offset).ok().and_then(|at| bytes.get(at..)?.get(..buffer.len()));
                buffer.copy_from_slice(part.ok_or_else(|| self.wrong_size())?);
            }
            Source::Random(draw) => draw.copy_to(offset, buffer),
        }
        Ok(())
    }

    fn convert(&self) -> Result<Vec<u8>, Error> {
        let mut output = Vec::new();
        self.resize(&mut output, self.info.byte_len())?;
        if output.is_empty() {
            return Ok(output);
        }
        // The elements of a vector, such as a bias, are interleaved as a matrix's rows are.
        let row_len = if self.info.shape.len() > 1 { self.info.row_len() } else { 1 };
        let row_bytes = |dtype: DType| dtype.row_bytes(row_len).ok_or_else(|| self.wrong_size());
        let rows = Rows {
            len: row_len,
            source_bytes: row_bytes(self.source_dtype)?,
            output_bytes: row_bytes(self.info.dtype)?,
        };
        let piece_rows =
            PIECE_VALUES.div_ceil(row_len).next_multiple_of(self.interleave.map_or(1, usize::from));
        let pieces = output.chunks_mut(piece_rows * rows.output_bytes).enumerate();
        in_parallel(pieces, |(index, piece), scratch| {
            self.convert_piece(rows, index * piece_rows, piece, scratch)
        })?;
        Ok(output)
    }

    fn convert_piece(
        &self,
        rows: Rows,
        first_row: usize,
        output: &mut [u8],
        Scratch { source, values }: &mut Scratch,
    ) -> Result<(), Error> {
        self.resize(source, output.len() / rows.output_bytes * rows.source_bytes)?;
        self.resize(values, rows.len)?;
        self.copy_source(first_row as u64 * rows.source_bytes as u64, source)?;
        for (row, output) in output.chunks_exact_mut(rows.output_bytes).enumerate() {
            let start = self.source_row(row) * rows.source_bytes;
            let source = source.get(start..start + rows.source_bytes).ok_or_else(|| self.wrong_size())?;
            if self.source_dtype == self.info.dtype {
                output.copy_from_slice(source);
            } else {
                self.source_dtype.decode(source, values)?;
                self.info.dtype.encode(values, output)?;
            }
        }
        Ok(())
    }

    fn source_row(&self, row: usize) -> usize {
        let Some(run) = self.interleave else { return row };
        let within = row % run;
        row - within + within / 2 + within % 2 * (run.get() / 2)
    }

    fn resize<T: Clone + Default>(&self, buffer: &mut Vec<T>, len: usize) -> Result<(), Error> {
        buffer.try_reserve_exact(len.saturating_sub(buffer.len())).map_err(|_| Error::OutOfMemory {
            tensor: self.info.name.clone(),
            bytes: len.saturating_mul(size_of::<T>()),
        })?;
        buffer.resize(len, T::default());
        Ok(())
    }

    fn wrong_size(&self) -> Error {
        Error::TensorSize(self.info.name.clone())
    }
}

/// The size of one row, in values and on each side of a conversion.
#[derive(Clone, Copy)]
struct Rows {
    len: usize,
    source_bytes: usize,
    output_bytes: usize,
}

#[derive(Default)]
struct Scratch {
    source: Vec<u8>,
    values: Vec<f32>,
}

/// Runs `job` on every item, on all cores. Each thread keeps one [`Scratch`].
fn in_parallel<T>(
    items: impl ExactSizeIterator<Item = T> + Send,
    job: impl Fn(T, &mut Scratch) -> Result<(), Error> + Sync,
) -> Result<(), Error> {
    let threads = thread::available_parallelism().map_or(1, usize::from).min(items.len());
    let items = Mutex::new(items);
    let next = || items.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work = || {
        let mut scratch = Scratch::default();
        std::iter::from_fn(next).try_for_each(|item| job(item, &mut scratch))
    };
    thread::scope(|scope| {
        // A thread that cannot be started only leaves more work for the others.
        let helpers: Vec<_> =
            (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, work)).collect();
        work()?;
        helpers
            .into_iter()
            .try_for_each(|helper| helper.join().unwrap_or_else(|bug| panic::resume_unwind(bug)))
    })
}
