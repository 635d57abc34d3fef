//! The memory behind a tensor buffer.

use std::ops::Range;
use std::sync::Arc;

use ash::vk;
use llamero_tensor::{Buffer, Error, ErrorKind, Result};

use super::Gpu;
use super::device::Allocation;
use crate::chunks::Chunks;

pub(super) struct Memory {
    pub chunks: Chunks<Allocation>,
    gpu: Arc<Gpu>,
}

impl Memory {
    pub fn new(gpu: &Arc<Gpu>, size: usize, chunk_bytes: usize) -> Result<Self> {
        let allocate = |size| Allocation::for_tensors(&gpu.device, size);
        Ok(Self { chunks: Chunks::new(&gpu.name, size, chunk_bytes, allocate)?, gpu: gpu.clone() })
    }

    /// The memory of `buffer`, which must be on `gpu`.
    pub fn of<'a>(buffer: &'a Buffer, gpu: &Arc<Gpu>) -> Result<&'a Self> {
        let memory = buffer.memory::<Self>().ok().filter(|memory| Arc::ptr_eq(&memory.gpu, gpu));
        memory.ok_or_else(|| {
            Error::new(ErrorKind::Invalid, format_args!("{buffer:?} has no memory on {}", gpu.name))
        })
    }

    pub fn binding(&self, range: Range<usize>) -> Result<vk::DescriptorBufferInfo> {
        let (&Allocation { buffer, .. }, offset) = self.chunks.binding(&range)?;
        Ok(vk::DescriptorBufferInfo { buffer, offset: offset as u64, range: range.len() as u64 })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // A lost device uses nothing.
        let _ = self.gpu.queue().drain();
    }
}
