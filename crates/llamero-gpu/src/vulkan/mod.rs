//! The Vulkan executor. The loader is opened at run time, so a machine without one just has no devices.
//!
//! Everything goes through one queue, in order. Uploads and programs are only queued; the host waits when it reads,
//! so decoding a token costs one wait.
#![allow(unsafe_code)]

mod device;
mod discover;
mod heaps;
mod memory;
mod pipelines;
mod program;
mod queue;
mod repair;
pub(crate) mod spirv;
mod transfer;

use std::any::Any;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ash::vk;
use llamero_tensor::backend::{Program, Statistics};
use llamero_tensor::{BufferType, Error, ErrorKind, Result};

use crate::allowance::Allowance;
use crate::backend::Executor;
use crate::device::DeviceInfo;
use crate::dispatch::Dispatch;
pub(crate) use discover::{Physical, devices};
use memory::Memory;
use pipelines::Pipelines;
use queue::Queue;

pub(crate) struct Vulkan {
    gpu: Arc<Gpu>,
    buffer_type: Arc<dyn BufferType>,
    pipelines: Mutex<Pipelines>,
}

/// What buffers and programs share, and keep alive.
struct Gpu {
    name: String,
    max_allocation: usize,
    queue: Mutex<Queue>,
    device: Arc<device::Device>,
}

impl Gpu {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Vulkan {
    pub fn open(
        info: &DeviceInfo,
        physical: &Physical,
        allowance: &Arc<Allowance>,
        cache_dir: Option<&Path>,
    ) -> Result<Self> {
        let device = Arc::new(device::Device::open(info, physical, allowance.clone())?);
        let queue = Mutex::new(Queue::new(device.clone())?);
        let pipelines = Mutex::new(Pipelines::new(device.clone(), info, cache_dir)?);
        let gpu = Arc::new(Gpu {
            name: info.name.clone(),
            max_allocation: info.limits.max_allocation,
            queue,
            device,
        });
        Ok(Self { buffer_type: Arc::new(transfer::DeviceMemory(gpu.clone())), gpu, pipelines })
    }
}

impl Executor for Vulkan {
    fn buffer_type(&self) -> Arc<dyn BufferType> {
        self.buffer_type.clone()
    }

    fn allocate(&self, size: usize, chunk: usize) -> Result<Box<dyn Any + Send + Sync>> {
        Ok(Box::new(Memory::new(&self.gpu, size, chunk)?))
    }

    fn record(&self, dispatches: &[Dispatch]) -> Result<Box<dyn Program>> {
        let pipelines = self.pipelines.lock().unwrap_or_else(PoisonError::into_inner).get_all(dispatches)?;
        Ok(Box::new(program::Recorded::new(self.gpu.clone(), dispatches, pipelines)?))
    }

    fn statistics(&self) -> Statistics {
        self.gpu.queue().statistics
    }
}

/// Turns a driver's refusal to do `what` into an error.
fn failed(what: &'static str) -> impl Fn(vk::Result) -> Error {
    move |code| {
        let kind = match code {
            vk::Result::ERROR_OUT_OF_DEVICE_MEMORY
            | vk::Result::ERROR_OUT_OF_HOST_MEMORY
            | vk::Result::ERROR_TOO_MANY_OBJECTS => ErrorKind::OutOfMemory,
            _ => ErrorKind::Device,
        };
        Error::new(kind, format_args!("Vulkan could not {what}: {code:?}"))
    }
}
