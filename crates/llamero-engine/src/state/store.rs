//! The places where the bytes of a saved state can be, and moving them to and from the cache.

use llamero_tensor::backend::{HostMemory, host_buffer_type};
use llamero_tensor::{Buffer, RangeCopy, Tensor, copy_ranges, get_n, set_n};

use super::file::FileRows;
use super::rows::RowMap;
use crate::Error;
use crate::cache::{Cache, Sheet};
use crate::ledger::ByKind;

/// How the bytes of a state are moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Batching {
    /// In one batch.
    #[default]
    Whole,
    /// With a call for each contiguous region. It exists to measure what batching gains.
    PerRegion,
}

impl Batching {
    pub(super) fn run<T, E>(self, regions: &[T], send: impl FnMut(&[T]) -> Result<(), E>) -> Result<(), E> {
        let size = if self == Self::Whole { regions.len().max(1) } else { 1 };
        regions.chunks(size).try_for_each(send)
    }
}

#[derive(Debug, Default)]
pub(super) enum Store {
    #[default]
    Empty,
    /// It may be larger than the state.
    Host(Buffer),
    /// One tensor for each of the cache's. They may have more rows than the state.
    Device(Vec<Tensor>),
    File(FileRows),
}

impl Store {
    /// Copies rows of the cache to host memory, which is reused if it is large enough.
    pub fn fill_host(&mut self, cache: &Cache, map: &RowMap) -> Result<(), Error> {
        let len = map.bytes(cache);
        let buffer = match std::mem::take(self) {
            Self::Host(buffer) if buffer.size() >= len => buffer,
            outgrown => {
                // A state that grew will grow again, and pages cost nothing until they are written.
                let spare = if matches!(outgrown, Self::Host(_)) { len / 2 } else { 0 };
                drop(outgrown);
                Buffer::new(&host_buffer_type(), len + spare)?
            }
        };
        *self = Self::Host(buffer.clone());
        let mut memory = buffer.memory::<HostMemory>()?.write();
        let bytes = memory.get_mut()?;
        Ok(cache.batching.run(&map.transfers(cache, 0..len), |batch| get_n(batch, bytes))?)
    }

    /// Copies rows of the cache to other memory on their devices, which is reused if it is large enough.
    pub fn fill_device(&mut self, cache: &Cache, map: &RowMap) -> Result<(), Error> {
        let tensors = match std::mem::take(self) {
            Self::Device(tensors) if has_room(&tensors, cache, map.rows) => tensors,
            outgrown => {
                drop(outgrown);
                let mut tensors = Vec::new();
                for Sheet { tensor, kind, .. } in &cache.sheets {
                    let [width, _, heads, _] = tensor.shape();
                    tensors.push(Tensor::new(tensor.dtype(), &[width, map.rows[*kind].max(1), heads])?);
                }
                cache.allocate_alike(tensors.iter())?;
                tensors
            }
        };
        let copied = cache.batching.run(&map.copies(cache, &tensors), copy_ranges);
        *self = Self::Device(tensors);
        Ok(copied?)
    }

    /// Copies stored rows into the cache.
    pub fn write_back(&self, cache: &Cache, map: &RowMap) -> Result<(), Error> {
        match self {
            Self::Empty => Ok(()),
            Self::Host(buffer) => {
                let bytes = buffer.memory::<HostMemory>()?.read();
                Ok(cache.batching.run(&map.transfers(cache, 0..bytes.len()), |batch| set_n(batch, &bytes))?)
            }
            Self::Device(tensors) => {
                let copies: Vec<_> = map.copies(cache, tensors).into_iter().map(reversed).collect();
                Ok(cache.batching.run(&copies, copy_ranges)?)
            }
            Self::File(rows) => rows.write_back(cache, map),
        }
    }
}

fn has_room(stored: &[Tensor], cache: &Cache, rows: ByKind<usize>) -> bool {
    let fits = |(stored, Sheet { tensor: live, kind, memory, .. }): (&Tensor, &Sheet)| {
        let ([width, capacity, heads, _], [live_width, _, live_heads, _]) = (stored.shape(), live.shape());
        (stored.dtype(), width, heads) == (live.dtype(), live_width, live_heads)
            && capacity >= rows[*kind]
            && stored.location().is_some_and(|location| location.buffer.is_of(memory))
    };
    stored.len() == cache.sheets.len() && stored.iter().zip(&cache.sheets).all(fits)
}

fn reversed(copy: RangeCopy<'_>) -> RangeCopy<'_> {
    let RangeCopy { source, source_offset, target, target_offset, len } = copy;
    RangeCopy {
        source: target,
        source_offset: target_offset,
        target: source,
        target_offset: source_offset,
        len,
    }
}
