//! The tensor library: buffers, batched transfers, graphs and back ends.
//!
//! Ops on [`Tensor`]s only describe work. A [`Graph`] collects it, a [`Scheduler`] places it on back ends and
//! plans its memory, and the resulting [`Plan`] runs it any number of times. Shapes are innermost first, as in
//! ggml: `[3, 2]` is two rows of three values.
//!
//! ```
//! use llamero::tensor::{self, BackendOptions, Context, DType, Graph, Scheduler};
//!
//! let cpu = tensor::open("CPU", &BackendOptions::new().threads(2))?;
//! let mut context = Context::no_alloc();
//! let matrix = context.tensor(DType::F32, &[3, 2])?;
//! let x = context.tensor(DType::F32, &[3])?;
//! context.allocate(&cpu.buffer_type())?;
//!
//! let y = matrix.matmul(&x)?;
//! let mut plan = Scheduler::new([cpu]).plan(&Graph::new([&y])?)?;
//!
//! matrix.set::<f32>(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! x.set::<f32>(&[1.0, 0.0, 1.0])?;
//! plan.run()?;
//! assert_eq!(y.to_vec::<f32>()?, [4.0, 10.0]);
//! # Ok::<(), tensor::Error>(())
//! ```
//!
//! Every handle keeps alive what it needs, so they can be dropped in any order.
//!
//! # Batched transfers
//!
//! [`set_n`], [`get_n`], [`copy_n`] and [`copy_ranges`] make one call for each buffer type, however many entries
//! they have. A batch is checked whole before a byte moves.
//!
//! ```
//! use llamero::tensor::{Context, DType, ErrorKind, Transfer, set_n};
//!
//! let mut context = Context::with_capacity(1024)?;
//! let (a, b) = (context.tensor(DType::I8, &[2])?, context.tensor(DType::I8, &[3])?);
//! let to_a = Transfer { tensor: &a, offset: 0, data_offset: 0, len: 2 };
//! let to_b = Transfer { tensor: &b, offset: 1, data_offset: 2, len: 2 };
//! set_n(&[to_a, to_b], &[1, 2, 3, 4])?;
//! assert_eq!(b.to_vec::<i8>()?, [0, 3, 4]);
//!
//! let refused = set_n(&[to_a, Transfer { offset: 2, ..to_b }], &[9; 4]);
//! assert_eq!(refused.unwrap_err().kind(), ErrorKind::OutOfRange);
//! assert_eq!(a.to_vec::<i8>()?, [1, 2]);
//! # Ok::<(), llamero::tensor::Error>(())
//! ```
//!
//! # Writing in place
//!
//! An in-place op, or a copy into a view, returns a new version of the same storage. A graph that uses the old
//! version afterwards is refused.
//!
//! ```
//! use llamero::tensor::{self, BackendOptions, Context, DType, ErrorKind, Graph, Scheduler};
//!
//! let mut context = Context::with_capacity(1024)?;
//! let (state, row) = (context.tensor(DType::F32, &[2, 2])?, context.tensor(DType::F32, &[2])?);
//! row.set::<f32>(&[1.0, 2.0])?;
//! let written = row.copy_into(&state.slice(1, 1..2)?)?.base();
//! assert_eq!(Graph::new([&written.add(&state)?]).unwrap_err().kind(), ErrorKind::Superseded);
//!
//! let cpu = tensor::open("CPU", &BackendOptions::new())?;
//! Scheduler::new([cpu]).compute(&Graph::new([&written])?)?;
//! assert_eq!(written.to_vec::<f32>()?, [0.0, 0.0, 1.0, 2.0]);
//! # Ok::<(), tensor::Error>(())
//! ```

use std::sync::Arc;

pub use llamero_quant::{ByteSource, Error as DTypeError};
pub use llamero_tensor::backend::host_buffer_type;
pub use llamero_tensor::{
    Backend, Binary, Buffer, BufferType, Context, DType, DeltaInputs, Device, DeviceKind, Element, Error,
    ErrorKind, Graph, GraphAllocator, Location, PAGE_TOKENS, PageTable, Plan, Pooling, RangeCopy, Reduction,
    Result, RopeStyle, Scheduler, Scoring, SharedBytes, Sliding, SlotTable, SortOrder, Split, Strided,
    Tensor, Transfer, Unary, Usage, bf16, copy_n, copy_ranges, f16, get_n, set_n,
};

use crate::backends::{self, CPU, Gpus, Missing};
use crate::platform;

/// What it takes to write a back end, and to check it. The `custom_backend` example is a whole one.
///
/// An op never gains a parameter or changes its meaning. More arrives as a new op, which an older back end declines.
pub mod backend {
    pub use llamero_tensor::backend::{
        Bindings, CopyRegion, HostBytes, HostMemory, Layout, Node, Operand, Program, Region, SingleCopies,
        SingleCopy, Span, Statistics, batched, try_vec,
    };
    pub use llamero_tensor::{Op, Reference};

    /// Runs every op and every transfer on a back end, against the [`Reference`].
    pub mod conformance {
        pub use llamero_tensor::conformance::{Report, run};
    }
}

/// A device for tests. It has memory of its own, counts what it is asked to do, and misbehaves on demand.
///
/// ```
/// use llamero::tensor::mock::{Call, Mock};
/// use llamero::tensor::{Backend, Buffer, ErrorKind};
///
/// let mock = Mock::new();
/// let buffer = Buffer::new(&mock.buffer_type(), 1 << 20)?;
/// buffer.clear(1)?;
/// assert_eq!(mock.take_counts().uploads.calls, 1);
///
/// mock.fail(Call::Upload, 0);
/// assert_eq!(buffer.clear(2).unwrap_err().kind(), ErrorKind::Device);
/// # Ok::<(), llamero::tensor::Error>(())
/// ```
pub mod mock {
    pub use llamero_tensor::mock::{Call, Counts, Mock, MockOptions, Tally};
}

/// How to open a back end.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BackendOptions {
    threads: Option<usize>,
    trusts_kernels: bool,
}

impl BackendOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of threads that compute on the CPU. The default is one for each core that the process may use.
    pub fn threads(mut self, count: usize) -> Self {
        self.threads = Some(count);
        self
    }

    /// Whether a GPU uses its fastest kernels without first checking them against the reference. This is for testing
    /// them: by default, one that is wrong is replaced.
    pub(crate) fn trust_kernels(mut self, trusts: bool) -> Self {
        self.trusts_kernels = trusts;
        self
    }
}

/// The devices that [`open`] accepts, GPUs first and the CPU last. This loads the GPU drivers.
///
/// ```
/// use llamero::tensor::{self, BackendOptions};
///
/// for device in tensor::devices() {
///     let backend = tensor::open(&device.name, &BackendOptions::new())?;
///     println!("{}: {}, {} memory", device.name, device.description, backend.buffer_type().name());
/// }
/// # Ok::<(), tensor::Error>(())
/// ```
pub fn devices() -> Vec<Device> {
    let gpus = Gpus::all().found;
    let gpus = gpus.iter().map(|gpu| Device::new(gpu.name(), gpu.description(), DeviceKind::Gpu));
    gpus.chain([Device::new(CPU, platform::cpu_name(), DeviceKind::Cpu)]).collect()
}

/// Opens a back end on the device with this name, in either case.
pub fn open(device: &str, options: &BackendOptions) -> Result<Arc<dyn Backend>> {
    if !device.eq_ignore_ascii_case(CPU) {
        let why = match Gpus::like([device]).get(device) {
            Ok(gpu) => return gpu.open(None, options.trusts_kernels),
            Err(Missing::Unavailable(reasons)) => format!(". {reasons}"),
            Err(Missing::Unknown(_)) => String::new(),
        };
        let known = devices().into_iter().map(|device| device.name).collect::<Vec<_>>().join(", ");
        let message = format!("no device is named {device:?}; found {known}{why}");
        return Err(Error::new(ErrorKind::Invalid, message));
    }
    let threads = options.threads.unwrap_or_else(platform::default_threads);
    if threads == 0 {
        return Err(Error::new(ErrorKind::Invalid, "a back end needs at least one thread"));
    }
    Ok(backends::cpu(threads, true)?.backend)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_device_opens_under_its_name() {
        for device in devices() {
            let backend = open(&device.name.to_lowercase(), &BackendOptions::new().threads(1)).unwrap();
            assert_eq!((&backend.device().name, backend.device().kind), (&device.name, device.kind));
        }
    }

    #[test]
    fn an_unknown_device_and_zero_threads_are_refused() {
        let error = open("TPU", &BackendOptions::new()).unwrap_err();
        let message = error.to_string();
        // A machine without a GPU goes on to say why it has none.
        let list = message.split(". ").next().unwrap();
        assert!(list.starts_with("no device is named \"TPU\"; found ") && list.ends_with("CPU"), "{message}");
        assert_eq!(open("CPU", &BackendOptions::new().threads(0)).unwrap_err().kind(), ErrorKind::Invalid);
    }
}
