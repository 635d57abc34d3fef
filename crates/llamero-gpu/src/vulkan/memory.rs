//! The memory behind a tensor buffer.

use std::ops::Range;
use std::sync::Arc;

use ash::vk;
use llamero_tensor::{Buffer, Error, ErrorKind, Result};

use super::Gpu;
use super::device::Allocation;
use crate::capabilities::OVERREAD;

/// One allocation, or for a very large weight several of equal size.
pub(super) struct Memory {
    chunks: Vec<Allocation>,
    chunk_bytes: usize,
    gpu: Arc<Gpu>,
}

impl Memory {
    pub fn new(gpu: &Arc<Gpu>, size: usize, chunk_bytes: usize) -> Result<Self> {
        if chunk_bytes == 0 && size > 0 {
            return Err(Error::out_of_memory(size, &gpu.name));
        }
        let chunk_bytes = chunk_bytes.max(1).next_multiple_of(16);
        let chunk =
            |start: usize| Allocation::for_tensors(&gpu.device, chunk_bytes.min(size - start) + OVERREAD);
        Ok(Self {
            chunks: (0..size.max(1)).step_by(chunk_bytes).map(chunk).collect::<Result<_>>()?,
            chunk_bytes,
            gpu: gpu.clone(),
        })
    }

    /// The memory of `buffer`, which must be on `gpu`.
    pub fn of<'a>(buffer: &'a Buffer, gpu: &Arc<Gpu>) -> Result<&'a Self> {
        let memory = buffer.memory::<Self>().ok().filter(|memory| Arc::ptr_eq(&memory.gpu, gpu));
        memory.ok_or_else(|| {
            Error::new(ErrorKind::Invalid, format_args!("{buffer:?} has no memory on {}", gpu.name))
        })
    }

    /// The Vulkan buffer that holds byte `offset`, where in it, and how many bytes it could hold from there on.
    pub fn locate(&self, offset: usize) -> (vk::Buffer, usize, usize) {
        let within = offset % self.chunk_bytes;
        (self.chunks[offset / self.chunk_bytes].buffer, within, self.chunk_bytes - within)
    }

    pub fn binding(&self, range: Range<usize>) -> Result<vk::DescriptorBufferInfo> {
        let (buffer, offset, room) = self.locate(range.start);
        if range.len() > room + OVERREAD {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "a view lies across two allocations of a very large weight",
            ));
        }
        Ok(vk::DescriptorBufferInfo { buffer, offset: offset as u64, range: range.len() as u64 })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // A lost device uses nothing.
        let _ = self.gpu.queue().drain();
    }
}
