//! The allocations behind a tensor buffer, whatever their API.

use std::ops::Range;

use llamero_tensor::{Error, ErrorKind, Result};

use crate::capabilities::OVERREAD;

/// One allocation, or for a very large weight several of equal size.
pub(crate) struct Chunks<A> {
    allocations: Vec<A>,
    chunk_bytes: usize,
}

/// A byte of an allocation.
pub(crate) type Place<'a, A> = (&'a A, usize);

impl<A> Chunks<A> {
    /// `allocate` is given the size of each chunk, with its [`OVERREAD`].
    pub fn new(
        device: &str,
        size: usize,
        chunk_bytes: usize,
        mut allocate: impl FnMut(usize) -> Result<A>,
    ) -> Result<Self> {
        if chunk_bytes == 0 && size > 0 {
            return Err(Error::out_of_memory(size, device));
        }
        let chunk_bytes = chunk_bytes.max(1).next_multiple_of(16);
        let chunk = |start: usize| allocate(chunk_bytes.min(size - start) + OVERREAD);
        let allocations = (0..size.max(1)).step_by(chunk_bytes).map(chunk).collect::<Result<_>>()?;
        Ok(Self { allocations, chunk_bytes })
    }

    /// Where byte `offset` is, and how many bytes its allocation could hold from there on.
    pub fn locate(&self, offset: usize) -> (Place<'_, A>, usize) {
        let within = offset % self.chunk_bytes;
        ((&self.allocations[offset / self.chunk_bytes], within), self.chunk_bytes - within)
    }

    /// Where a binding of `range` starts.
    pub fn binding(&self, range: &Range<usize>) -> Result<Place<'_, A>> {
        let (place, room) = self.locate(range.start);
        if range.len() > room + OVERREAD {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "a view lies across two allocations of a very large weight",
            ));
        }
        Ok(place)
    }
}
