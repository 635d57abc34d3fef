//! Where a tensor's data is, and how it becomes the data that the checkpoint presents.

use std::sync::{Arc, Mutex, PoisonError};
use std::{panic, thread};

use llamero_gguf::{FileRange, TensorInfo};
use llamero_quant::{DType, SharedBytes};

use super::Error;
use super::derived::Derived;
use super::synthetic::Draw;

/// About how many values a thread converts at a time: few enough to stay in its cache.
const PIECE_VALUES: usize = 1 << 16;

#[derive(Debug, Clone)]
pub(super) enum Source {
    File(FileRange),
    Memory(SharedBytes),
    Random(Draw),
    Derived(Arc<Derived>),
}

impl Source {
    pub fn size(&self) -> u64 {
        match self {
            Self::File(range) => range.size(),
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Random(draw) => draw.size,
            Self::Derived(derived) => derived.size(),
        }
    }

    /// Fills `buffer` from `offset` on, without making mapped pages resident.
    pub fn copy_to(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let outside = || Error::TensorSize(String::new());
        match self {
            Self::File(range) => return Ok(range.copy_to(offset, buffer)?),
            _ if offset.saturating_add(buffer.len() as u64) > self.size() => return Err(outside()),
            Self::Memory(bytes) => buffer.copy_from_slice(&bytes[offset as usize..][..buffer.len()]),
            Self::Random(draw) => draw.copy_to(offset, buffer),
            Self::Derived(derived) => {
                derived.copy_to(usize::try_from(offset).map_err(|_| outside())?, buffer)?
            }
        }
        Ok(())
    }
}

/// Every change keeps the shape, and a change of type keeps rows whole blocks on both sides.
#[derive(Debug, Clone)]
pub(super) struct StoredTensor {
    /// The tensor as it is presented.
    pub info: TensorInfo,
    pub source: Source,
    pub source_dtype: DType,
}

impl StoredTensor {
    /// A tensor that is presented as it is stored.
    pub fn new(info: TensorInfo, source: Source) -> Self {
        Self { source_dtype: info.dtype, info, source }
    }

    pub fn read(&self) -> Result<SharedBytes, Error> {
        if self.info.dtype != self.source_dtype {
            return self.convert().map(SharedBytes::from);
        }
        if self.source.size() != self.info.byte_len() as u64 {
            return Err(self.wrong_size());
        }
        match &self.source {
            Source::File(range) => Ok(range.read()?),
            Source::Memory(bytes) => Ok(bytes.clone()),
            Source::Random(_) | Source::Derived(_) => self.convert().map(SharedBytes::from),
        }
    }

    /// Fills `buffer` with stored bytes, without making mapped pages resident.
    pub fn copy_source(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        self.source.copy_to(offset, buffer).map_err(|error| match error {
            Error::TensorSize(_) => self.wrong_size(),
            other => other,
        })
    }

    fn convert(&self) -> Result<Vec<u8>, Error> {
        let mut output = Vec::new();
        self.resize(&mut output, self.info.byte_len())?;
        if output.is_empty() {
            return Ok(output);
        }
        let row_len = self.info.row_len();
        let row_bytes = |dtype: DType| dtype.row_bytes(row_len).ok_or_else(|| self.wrong_size());
        let rows = Rows {
            len: row_len,
            source_bytes: row_bytes(self.source_dtype)?,
            output_bytes: row_bytes(self.info.dtype)?,
        };
        let piece_rows = PIECE_VALUES.div_ceil(row_len);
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
            let start = row * rows.source_bytes;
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
