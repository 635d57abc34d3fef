//! One back end for every API. It lowers graphs, and leaves memory and dispatches to an [`Executor`].

use std::any::Any;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use llamero_tensor::backend::{Bindings, Layout, Node, Program, Statistics};
use llamero_tensor::{
    Backend, Buffer, BufferType, Device, DeviceKind, Error, ErrorKind, Result, SharedBytes, Tensor,
};

use crate::allowance::Allowance;
use crate::capabilities::{Capabilities, Features, Language};
use crate::device::{Api, DeviceInfo, Handle};
use crate::dispatch::Dispatch;
use crate::verdicts::Verdicts;
use crate::{cuda, lower, vulkan, wgsl};

/// The host memory that each open device holds for transfers. A fill takes far longer than a submission.
pub const STAGING_BYTES: usize = 32 << 20;

/// How to open a device.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The most bytes of the device's memory to allocate.
    pub memory_limit: Option<u64>,
    /// Where to keep compiled kernels, and how they did in their checks, between runs.
    pub cache_dir: Option<PathBuf>,
    /// Whether to use kernels without first checking them against the reference. This is for testing them.
    pub trusts_kernels: bool,
}

/// All that differs from one API to another.
///
/// Its transfers and programs take effect in the order in which they were asked for, but it may only queue them until
/// the host reads. Once the device is lost, every call is an error.
pub(crate) trait Executor: Send + Sync {
    /// The same one each time.
    fn buffer_type(&self) -> Arc<dyn BufferType>;

    /// Memory for a buffer of that type, in allocations of `chunk` bytes. It need not be zeroed.
    fn allocate(&self, size: usize, chunk: usize) -> Result<Box<dyn Any + Send + Sync>>;

    /// Compiles the kernels that are new, and prepares the dispatches to be run any number of times.
    fn record(&self, dispatches: &[Dispatch]) -> Result<Box<dyn Program>>;

    /// All but the allocated bytes.
    fn statistics(&self) -> Statistics;
}

/// What a wait reports when a kernel has set the fault flag.
pub(crate) fn index_fault() -> Error {
    Error::new(ErrorKind::OutOfRange, "a row, position or page given to the GPU is out of range")
}

/// Opens the device that `info` describes. Lowering its `limits` or clearing its `features` first makes the back end
/// act as it would on a lesser device.
pub fn open(info: &DeviceInfo, options: &Options) -> Result<Arc<dyn Backend>> {
    let (allowance, folder) = (Allowance::new(options.memory_limit), options.cache_dir.as_deref());
    let executor: Box<dyn Executor> = match &info.handle {
        Handle::Cuda(card) => Box::new(cuda::Cuda::open(info, card, &allowance, folder)?),
        #[cfg(any(target_os = "macos", feature = "wgpu"))]
        Handle::Metal(adapter) => Box::new(crate::metal::Metal::open(info, adapter, &allowance)?),
        Handle::Vulkan(physical) => Box::new(vulkan::Vulkan::open(info, physical, &allowance, folder)?),
    };
    let (language, kernels) = match info.api() {
        Api::Cuda => (Language::Cuda, cuda::kernels::FILES),
        Api::Metal | Api::Vulkan => (Language::Wgsl, wgsl::FILES),
    };
    let mut identity = info.identity();
    if let Handle::Cuda(card) = &info.handle {
        identity += &card.compiler_identity();
    }
    let verdicts = || Mutex::new(Verdicts::new(&info.name, &identity, info.features, kernels, folder));
    let workspace = lower::Workspace::new(&executor.buffer_type(), info.features)?;
    let description = Device::new(&info.name, &info.description, DeviceKind::Gpu);
    Ok(Arc::new(Gpu {
        opened: Arc::new(Opened { description, workspace, executor, allowance }),
        capabilities: Capabilities { features: info.features, limits: info.limits, language },
        verdicts: (!options.trusts_kernels).then(verdicts),
    }))
}

struct Gpu {
    opened: Arc<Opened>,
    capabilities: Capabilities,
    verdicts: Option<Mutex<Verdicts>>,
}

/// What a back end shares with those that check its kernels.
struct Opened {
    description: Device,
    workspace: lower::Workspace,
    executor: Box<dyn Executor>,
    allowance: Arc<Allowance>,
}

impl Gpu {
    fn features_for(&self, step: &[Node]) -> Result<Features> {
        let Some(verdicts) = &self.verdicts else { return Ok(self.capabilities.features) };
        let unchecked = |features| {
            let capabilities = Capabilities { features, ..self.capabilities };
            Arc::new(Self { opened: self.opened.clone(), capabilities, verdicts: None }) as _
        };
        let mut verdicts = verdicts.lock().unwrap_or_else(PoisonError::into_inner);
        self.opened.allowance.overdrawn(|| verdicts.features_for(step, &unchecked))
    }
}

impl Backend for Gpu {
    fn device(&self) -> &Device {
        &self.opened.description
    }

    fn buffer_type(&self) -> Arc<dyn BufferType> {
        self.opened.executor.buffer_type()
    }

    fn supports(&self, node: &Node) -> bool {
        lower::supports(&self.capabilities, node)
    }

    fn rounds_to_half(&self, node: &Node) -> bool {
        lower::rounds_to_half(&self.capabilities, node)
    }

    fn load_weight(&self, layout: &Layout, bytes: SharedBytes) -> Result<Buffer> {
        let (limits, size) = (&self.capabilities.limits, bytes.len());
        // A matrix beyond the largest allocation is held in the same slices that it is bound in.
        let chunk =
            if size <= limits.max_allocation { size } else { limits.slice_rows(layout) * layout.row_bytes() };
        let buffer =
            Buffer::from_memory(self.buffer_type(), self.opened.executor.allocate(size, chunk)?, size, true);
        Tensor::in_buffer(&buffer, 0, layout.dtype, &layout.shape)?.set_bytes(0, &bytes)?;
        bytes.release();
        Ok(buffer)
    }

    fn fuse(&self, nodes: &[Node]) -> usize {
        lower::fuse(&self.capabilities, nodes)
    }

    fn statistics(&self) -> Statistics {
        let mut statistics = self.opened.executor.statistics();
        statistics.allocated_bytes = self.opened.allowance.taken();
        statistics
    }

    fn compile(&self, steps: &[&[Node]], bindings: &Bindings) -> Result<Box<dyn Program>> {
        let Opened { workspace, executor, .. } = &*self.opened;
        executor.record(&lower::lower(&self.capabilities, steps, bindings, workspace, |step| {
            self.features_for(step)
        })?)
    }
}
