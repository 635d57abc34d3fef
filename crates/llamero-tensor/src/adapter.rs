//! Batched transfers for a device that moves one run of bytes at a time.

use std::any::Any;
use std::sync::Arc;

use crate::backend::{CopyRegion, Region};
use crate::error::error;
use crate::{BufferType, Result};

/// Memory that has single copies only. [`batched`] makes a [`BufferType`] of it.
///
/// Every range that these methods get is inside its memory and not empty.
pub trait SingleCopies: Send + Sync + 'static {
    /// One allocation. [`Buffer::memory`](crate::Buffer::memory) gives it back.
    type Memory: Send + Sync + 'static;

    /// A short name.
    fn name(&self) -> &str;

    /// Tensors start at multiples of this many bytes, which is at least one.
    fn alignment(&self) -> usize;

    /// The size of the largest buffer.
    fn max_size(&self) -> usize {
        isize::MAX as usize
    }

    /// Allocates `size` zeroed bytes.
    fn allocate(&self, size: usize) -> Result<Self::Memory>;

    /// Writes `data` to `memory` from `offset` on.
    fn write(&self, memory: &Self::Memory, offset: usize, data: &[u8]) -> Result<()>;

    /// Fills `data` from `memory`, from `offset` on.
    fn read(&self, memory: &Self::Memory, offset: usize, data: &mut [u8]) -> Result<()>;

    /// Whether [`SingleCopies::copy`] can do this. One refusal sends the whole batch through the host.
    fn can_copy(&self, _copy: &SingleCopy<'_, Self::Memory>) -> bool {
        false
    }

    /// Does a copy that [`SingleCopies::can_copy`] accepted.
    fn copy(&self, _copy: &SingleCopy<'_, Self::Memory>) -> Result<()> {
        Err(error!(Unsupported, "{} memory has no device copy", self.name()))
    }
}

/// One copy within a device. Both sides may be the same memory, but they share no byte.
#[derive(Debug)]
#[non_exhaustive]
pub struct SingleCopy<'a, M> {
    /// The memory to read.
    pub source: &'a M,
    /// Where the bytes start in it.
    pub source_offset: usize,
    /// The memory to write.
    pub target: &'a M,
    /// Where the bytes start in it.
    pub target_offset: usize,
    /// How many there are.
    pub len: usize,
}

/// A buffer type that runs each batch as a series of single copies.
///
/// Each call makes a distinct type, so a back end calls this once and keeps the result.
pub fn batched(memory: impl SingleCopies) -> Arc<dyn BufferType> {
    Arc::new(Batched(memory))
}

struct Batched<T>(T);

impl<T: SingleCopies> BufferType for Batched<T> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn alignment(&self) -> usize {
        self.0.alignment()
    }

    fn max_size(&self) -> usize {
        self.0.max_size()
    }

    fn allocate(&self, size: usize) -> Result<Box<dyn Any + Send + Sync>> {
        Ok(Box::new(self.0.allocate(size)?))
    }

    fn upload(&self, regions: &[Region<'_>], host: &[u8]) -> Result<()> {
        regions.iter().try_for_each(|region| {
            let memory = region.buffer.memory()?;
            region.span.ranges().try_for_each(|(from, to)| self.0.write(memory, to.start, &host[from]))
        })
    }

    fn download(&self, regions: &[Region<'_>], host: &mut [u8]) -> Result<()> {
        regions.iter().try_for_each(|region| {
            let memory = region.buffer.memory()?;
            region.span.ranges().try_for_each(|(from, to)| self.0.read(memory, from.start, &mut host[to]))
        })
    }

    fn copy(&self, regions: &[CopyRegion<'_>]) -> Result<bool> {
        let mut copies = Vec::new();
        for region in regions {
            if !region.source.is_of(region.target.buffer_type()) {
                return Ok(false);
            }
            let (source, target) = (region.source.memory()?, region.target.memory()?);
            copies.extend(region.span.ranges().map(|(from, to)| SingleCopy {
                source,
                source_offset: from.start,
                target,
                target_offset: to.start,
                len: to.len(),
            }));
        }
        // Ask about every copy before doing the first: a declined batch must have copied nothing.
        if !copies.iter().all(|copy| self.0.can_copy(copy)) {
            return Ok(false);
        }
        copies.iter().try_for_each(|copy| self.0.copy(copy))?;
        Ok(true)
    }
}
