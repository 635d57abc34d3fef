//! Where a tensor's data is, and how it becomes the data that the checkpoint presents.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::{panic, thread};

use llamero_gguf::{FileRange, TensorInfo};
use llamero_quant::{DType, SharedBytes};

use super::Error;
use super::derived::Derived;
use super::synthetic::Draw;

/// About how many values a thread converts at a time: few enough to stay in its cache.
const PIECE_VALUES: usize = 1 << 16;
/// The same for a transpose, of which every piece takes a read for each value of a row.
const TRANSPOSED_PIECE_VALUES: usize = 1 << 20;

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

    /// The number of rows that hold any data.
    pub fn row_count(&self) -> usize {
        if self.info.row_len() == 0 { 0 } else { self.info.shape.iter().skip(1).product() }
    }

    fn convert(&self) -> Result<Vec<u8>, Error> {
        let mut output = Vec::new();
        self.read_rows(0..self.row_count(), None, &mut output).map(|()| output)
    }

    /// Puts some rows in `output`, on all cores. `importance` has a weight for each column of each expert.
    pub fn read_rows(
        &self,
        range: Range<usize>,
        importance: Option<&[f32]>,
        output: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let row_len = self.info.row_len();
        let row_bytes = |dtype: DType| dtype.row_bytes(row_len).ok_or_else(|| self.wrong_size());
        let rows = Rows {
            len: row_len,
            source_bytes: row_bytes(self.source_dtype)?,
            output_bytes: row_bytes(self.info.dtype)?,
            importance,
        };
        self.resize(output, range.len().saturating_mul(rows.output_bytes))?;
        if output.is_empty() {
            return Ok(());
        }
        let is_transposed = matches!(&self.source, Source::Derived(derived) if matches!(**derived, Derived::Transposed { .. }));
        let piece_rows = if is_transposed { TRANSPOSED_PIECE_VALUES } else { PIECE_VALUES }.div_ceil(row_len);
        let pieces = output.chunks_mut(piece_rows * rows.output_bytes).enumerate();
        in_parallel(pieces, |(index, piece), scratch| {
            self.convert_piece(rows, range.start + index * piece_rows, piece, scratch)
        })
    }

    fn convert_piece(
        &self,
        rows: Rows<'_>,
        first_row: usize,
        output: &mut [u8],
        Scratch { source, values }: &mut Scratch,
    ) -> Result<(), Error> {
        let (dtype, offset) = (self.info.dtype, first_row as u64 * rows.source_bytes as u64);
        if dtype == self.source_dtype {
            return self.copy_source(offset, output);
        }
        self.resize(source, output.len() / rows.output_bytes * rows.source_bytes)?;
        self.resize(values, rows.len)?;
        self.copy_source(offset, source)?;
        let pairs = source.chunks_exact(rows.source_bytes).zip(output.chunks_exact_mut(rows.output_bytes));
        for (row, (source, output)) in (first_row..).zip(pairs) {
            self.source_dtype.decode(source, values)?;
            self.check_range(values)?;
            let expert = row / self.info.shape.get(1).unwrap_or(&1);
            match rows.importance.and_then(|all| all.chunks_exact(rows.len).nth(expert)) {
                Some(importance) => dtype.encode_weighted(values, importance, output)?,
                None => dtype.encode(values, output)?,
            }
        }
        Ok(())
    }

    /// Rounding would hide a NaN, and would turn a value beyond the range of `f16` or of a scale into infinity.
    fn check_range(&self, values: &[f32]) -> Result<(), Error> {
        const F16_MAX: f32 = 65_504.0;
        let dtype = self.info.dtype;
        let fits = |value: f32| value.abs() <= F16_MAX;
        // A fold vectorizes, and a search does not.
        if matches!(dtype, DType::F32 | DType::BF16)
            || values.iter().fold(true, |all, &value| all & fits(value))
        {
            return Ok(());
        }
        let value = values.iter().copied().find(|&value| !fits(value)).unwrap_or_default();
        Err(Error::Range { tensor: self.info.name.clone(), value, dtype })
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

/// The size of one row, in values and on each side of a conversion, and what guides the rounding.
#[derive(Clone, Copy)]
struct Rows<'a> {
    len: usize,
    source_bytes: usize,
    output_bytes: usize,
    importance: Option<&'a [f32]>,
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
