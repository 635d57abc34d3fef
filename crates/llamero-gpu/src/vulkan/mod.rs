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

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ash::vk;
use llamero_tensor::backend::{Bindings, Layout, Node, Program, Statistics};
use llamero_tensor::{
    Backend, Buffer, BufferType, Device, DeviceKind, Error, ErrorKind, Result, SharedBytes, Tensor,
};

use crate::capabilities::Capabilities;
use crate::lower;
pub use discover::{DeviceClass, DeviceInfo, devices};
pub use heaps::Heap;
use memory::Memory;
use pipelines::Pipelines;
use queue::Queue;
pub use queue::STAGING_BYTES;

/// How to open a device.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The most bytes of the device's memory to allocate.
    pub memory_limit: Option<u64>,
    /// Where to keep compiled pipelines between runs.
    pub cache_dir: Option<PathBuf>,
}

/// A Vulkan device as a [`Backend`].
pub struct Vulkan {
    description: Device,
    gpu: Arc<Gpu>,
    buffer_type: Arc<dyn BufferType>,
    pipelines: Mutex<Pipelines>,
    workspace: lower::Workspace,
}

/// What buffers and programs share, and keep alive.
struct Gpu {
    name: String,
    capabilities: Capabilities,
    queue: Mutex<Queue>,
    device: Arc<device::Device>,
}

impl Gpu {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Vulkan {
    /// Opens the device that `info` describes. Lowering its `limits` or clearing its `features` first makes the back
    /// end act as it would on a lesser device.
    pub fn open(info: &DeviceInfo, options: &Options) -> Result<Self> {
        let device = Arc::new(device::Device::open(info, options.memory_limit)?);
        let capabilities = Capabilities { features: info.features, limits: info.limits };
        let queue = Mutex::new(Queue::new(device.clone())?);
        let pipelines = Mutex::new(Pipelines::new(device.clone(), info, options.cache_dir.as_deref())?);
        let gpu = Arc::new(Gpu { name: info.name.clone(), capabilities, queue, device });
        let buffer_type: Arc<dyn BufferType> = Arc::new(transfer::DeviceMemory(gpu.clone()));
        let workspace = lower::Workspace::new(&buffer_type)?;
        let description = Device::new(&info.name, &info.description, DeviceKind::Gpu);
        Ok(Self { description, gpu, buffer_type, pipelines, workspace })
    }
}

impl Backend for Vulkan {
    fn device(&self) -> &Device {
        &self.description
    }

    fn buffer_type(&self) -> Arc<dyn BufferType> {
        self.buffer_type.clone()
    }

    fn supports(&self, node: &Node) -> bool {
        lower::supports(&self.gpu.capabilities, node)
    }

    fn rounds_to_half(&self, node: &Node) -> bool {
        lower::rounds_to_half(&self.gpu.capabilities, node)
    }

    fn load_weight(&self, layout: &Layout, bytes: SharedBytes) -> Result<Buffer> {
        let (limits, size) = (&self.gpu.capabilities.limits, bytes.len());
        // A matrix beyond the largest allocation is held in the same slices that it is bound in.
        let chunk =
            if size <= limits.max_allocation { size } else { limits.slice_rows(layout) * layout.row_bytes() };
        let buffer = Buffer::from_memory(
            self.buffer_type(),
            Box::new(Memory::new(&self.gpu, size, chunk)?),
            size,
            true,
        );
        Tensor::in_buffer(&buffer, 0, layout.dtype, &layout.shape)?.set_bytes(0, &bytes)?;
        bytes.release();
        Ok(buffer)
    }

    fn fuse(&self, nodes: &[Node]) -> usize {
        lower::fuse(&self.gpu.capabilities, nodes)
    }

    fn statistics(&self) -> Statistics {
        let mut statistics = self.gpu.queue().statistics;
        statistics.allocated_bytes = self.gpu.device.allocated_bytes();
        statistics
    }

    fn compile(&self, steps: &[&[Node]], bindings: &Bindings) -> Result<Box<dyn Program>> {
        let dispatches = lower::lower(&self.gpu.capabilities, steps, bindings, &self.workspace)?;
        let pipelines = self.pipelines.lock().unwrap_or_else(PoisonError::into_inner).get_all(&dispatches)?;
        Ok(Box::new(program::Recorded::new(self.gpu.clone(), &dispatches, pipelines)?))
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
