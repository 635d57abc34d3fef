//! The Metal executor, on wgpu. On other systems than macOS it runs over Vulkan, which is how it is tested.
//!
//! Everything goes through one queue, in order. Uploads and programs are only queued; the host waits when it reads,
//! so decoding a token costs one wait.
#![allow(unsafe_code)]

mod device;
mod discover;
mod memory;
mod mover;
mod pipeline;
mod program;
mod queue;
mod system;
#[cfg(test)]
mod tests;
mod transfer;

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use llamero_tensor::backend::{Program, Statistics};
use llamero_tensor::{BufferType, Result};

use crate::allowance::Allowance;
use crate::backend::Executor;
use crate::device::DeviceInfo;
use crate::dispatch::{Dispatch, Kernel};
use device::Device;
pub(crate) use discover::devices;
use memory::Memory;
use mover::Mover;
use pipeline::Pipeline;
use queue::Queue;

pub(crate) struct Metal {
    gpu: Arc<Gpu>,
    buffer_type: Arc<dyn BufferType>,
    /// They are not kept on disk, since Metal has a cache of its own.
    pipelines: Mutex<HashMap<Kernel, Pipeline>>,
}

/// What buffers and programs share, and keep alive.
struct Gpu {
    name: String,
    max_allocation: usize,
    allowance: Arc<Allowance>,
    mover: Mover,
    queue: Mutex<Queue>,
    device: Device,
}

impl Gpu {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Metal {
    pub fn open(info: &DeviceInfo, adapter: &wgpu::Adapter, allowance: &Arc<Allowance>) -> Result<Self> {
        let (device, queue) = Device::open(adapter, info.features)?;
        let gpu = Arc::new(Gpu {
            name: info.name.clone(),
            max_allocation: info.limits.max_allocation,
            allowance: allowance.clone(),
            mover: Mover::new(&device)?,
            queue: Mutex::new(Queue::new(device.clone(), queue)?),
            device,
        });
        let buffer_type = Arc::new(transfer::DeviceMemory(gpu.clone()));
        Ok(Self { gpu, buffer_type, pipelines: Mutex::default() })
    }

    fn pipeline(&self, kernel: &Kernel) -> Result<Pipeline> {
        let mut compiled = self.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pipeline) = compiled.get(kernel) {
            return Ok(pipeline.clone());
        }
        let pipeline = Pipeline::new(&self.gpu.device, &kernel.into())?;
        compiled.insert(kernel.clone(), pipeline.clone());
        Ok(pipeline)
    }
}

impl Executor for Metal {
    fn buffer_type(&self) -> Arc<dyn BufferType> {
        self.buffer_type.clone()
    }

    fn allocate(&self, size: usize, chunk: usize) -> Result<Box<dyn Any + Send + Sync>> {
        Ok(Box::new(Memory::new(&self.gpu, size, chunk)?))
    }

    fn record(&self, dispatches: &[Dispatch]) -> Result<Box<dyn Program>> {
        Ok(Box::new(program::Prepared::new(&self.gpu, dispatches, |kernel| self.pipeline(kernel))?))
    }

    fn statistics(&self) -> Statistics {
        self.gpu.queue().statistics
    }
}
