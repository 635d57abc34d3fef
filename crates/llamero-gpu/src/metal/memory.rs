//! The memory behind a tensor buffer. wgpu zeroes each part of it before its first use.

use std::sync::Arc;

use llamero_tensor::{Buffer, Error, ErrorKind, Result};

use super::Gpu;
use crate::allowance::Share;
use crate::chunks::Chunks;

pub(super) struct Memory {
    chunks: Chunks<wgpu::Buffer>,
    _counted: Vec<Share>,
    gpu: Arc<Gpu>,
}

impl Memory {
    pub fn new(gpu: &Arc<Gpu>, size: usize, chunk_bytes: usize) -> Result<Self> {
        let mut counted = Vec::new();
        let chunks = Chunks::new(&gpu.name, size, chunk_bytes, |size| {
            counted.push(gpu.allowance.take(size as u64)?);
            gpu.device.buffer(size, wgpu::BufferUsages::empty())
        })?;
        Ok(Self { chunks, _counted: counted, gpu: gpu.clone() })
    }

    /// The allocations of `buffer`, which must be on `gpu`.
    pub fn chunks<'a>(buffer: &'a Buffer, gpu: &Arc<Gpu>) -> Result<&'a Chunks<wgpu::Buffer>> {
        let memory = buffer.memory::<Self>().ok().filter(|memory| Arc::ptr_eq(&memory.gpu, gpu));
        memory.map(|memory| &memory.chunks).ok_or_else(|| {
            Error::new(ErrorKind::Invalid, format_args!("{buffer:?} has no memory on {}", gpu.name))
        })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // Unfinished work would keep the memory after it has stopped counting.
        let _ = self.gpu.queue().drain();
    }
}
