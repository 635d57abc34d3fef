//! What a back end implements, and what it is given.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::{Buffer, BufferType, Location, Op, Result, SharedBytes, Tensor, error::error};

pub use crate::adapter::{SingleCopies, SingleCopy, batched};
pub use crate::error::try_vec;
pub use crate::host::{HostBytes, HostMemory, host_buffer_type};
pub use crate::layout::Layout;
pub use crate::reference::convert;

/// Something that runs graphs.
pub trait Backend: Send + Sync + 'static {
    /// The hardware behind this back end.
    fn device(&self) -> &Device;

    /// The memory that it computes in. Types are told apart by address, so every call returns the same one.
    fn buffer_type(&self) -> Arc<dyn BufferType>;

    /// Whether it can run `node`. Other nodes go to another back end.
    fn supports(&self, node: &Node) -> bool;

    /// Whether `node` can read its input number `input` where it lies in `buffer`. If not, it is given a copy.
    fn reads_in_place(&self, _node: &Node, _input: usize, buffer: &Buffer) -> bool {
        buffer.is_of(&self.buffer_type())
    }

    /// Takes in the `bytes` of a tensor that will never change, in whatever arrangement computes fastest.
    fn load_weight(&self, layout: &Layout, bytes: SharedBytes) -> Result<Buffer> {
        let buffer = Buffer::new(&self.buffer_type(), bytes.len())?;
        Tensor::in_buffer(&buffer, 0, layout.dtype, &layout.shape)?.set_bytes(0, &bytes)?;
        bytes.release();
        Ok(buffer)
    }

    /// How many of the leading `nodes` it will run as one step.
    ///
    /// A result whose [`Node::readers`] all lie inside the step gets no memory.
    fn fuse(&self, _nodes: &[Node]) -> usize {
        1
    }

    /// Whether it rounds both sides of this matmul to `f16`, as matrix units do. The sums stay `f32`.
    fn rounds_to_half(&self, _node: &Node) -> bool {
        false
    }

    /// What it holds, and what it has done since it was opened.
    fn statistics(&self) -> Statistics {
        Statistics::default()
    }

    /// Prepares `steps`, as cut by [`Backend::fuse`], to run over the given memory.
    fn compile(&self, steps: &[&[Node]], bindings: &Bindings) -> Result<Box<dyn Program>>;
}

impl fmt::Debug for dyn Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Backend({})", self.device().name)
    }
}

/// Steps bound to memory, ready to run any number of times.
pub trait Program: Send {
    /// Runs the steps, or queues them so that later transfers and programs on this back end see their results.
    fn run(&mut self) -> Result<()>;

    /// Waits for the last run, if it was only queued, and reports how it ended.
    fn wait(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The running totals of a back end with a device of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Bytes of the device's memory that are allocated now.
    pub allocated_bytes: u64,
    /// Kernels run.
    pub dispatches: u64,
    /// Barriers between them.
    pub barriers: u64,
    /// Submissions to the device.
    pub submissions: u64,
    /// Times that the host waited for it.
    pub waits: u64,
}

/// The hardware behind a back end.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// A short name, such as `CPU`.
    pub name: String,
    /// A line for people.
    pub description: String,
    /// The class of hardware.
    pub kind: DeviceKind,
}

impl Device {
    /// Describes a device.
    pub fn new(name: impl Into<String>, description: impl Into<String>, kind: DeviceKind) -> Self {
        Self { name: name.into(), description: description.into(), kind }
    }
}

/// A class of hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The host's processor.
    Cpu,
    /// A device with memory of its own.
    Gpu,
}

/// One op of a graph. Views are gone by now: they are layouts over numbered storages.
///
/// The output overlaps no input, unless the op is [`Op::is_elementwise`] and the two are laid out alike.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Node {
    /// What to compute.
    pub op: Op,
    /// The operands, in the order that [`Op`] documents.
    pub inputs: Vec<Operand>,
    /// Where the result goes.
    pub output: Operand,
    /// Whether the result goes into existing storage, whose other bytes must survive.
    pub in_place: bool,
    /// How many inputs of later nodes read the result. `None` if it is needed beyond that.
    pub readers: Option<usize>,
}

impl Node {
    /// The inputs, then the output.
    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.inputs.iter().chain([&self.output])
    }
}

/// A tensor as a node sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operand {
    /// The number of its storage; see [`Bindings`].
    pub storage: usize,
    /// How it lies there.
    pub layout: Layout,
}

/// The memory of each storage of a graph.
#[derive(Debug)]
pub struct Bindings(pub(crate) Vec<Option<Location>>);

impl Bindings {
    /// The buffer of `operand`, and its layout counted from the start of that buffer.
    pub fn locate(&self, operand: &Operand) -> Result<(&Buffer, Layout)> {
        let location = self.0.get(operand.storage).and_then(Option::as_ref);
        let location = location.ok_or_else(|| error!(Unallocated, "{} has no memory", operand.layout))?;
        Ok((&location.buffer, Layout { offset: location.offset + operand.layout.offset, ..operand.layout }))
    }
}

/// Rows of equal length, evenly spaced on both sides: a 2-D copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// Where the first row starts in the source.
    pub source_offset: usize,
    /// Where the first row starts in the destination.
    pub target_offset: usize,
    /// Bytes in a row.
    pub len: usize,
    /// The number of rows.
    pub rows: usize,
    /// Bytes from one row to the next in the source. It may be less than `len`, or zero to repeat one row.
    pub source_stride: usize,
    /// Bytes from one row to the next in the destination.
    pub target_stride: usize,
}

impl Span {
    /// The source and destination bytes of each row.
    pub fn ranges(self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        (0..self.rows).map(move |row| {
            let from = self.source_offset + row * self.source_stride;
            let to = self.target_offset + row * self.target_stride;
            (from..from + self.len, to..to + self.len)
        })
    }
}

/// Part of an upload, whose source is the host slice, or of a download, whose destination is.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Region<'a> {
    /// The other side.
    pub buffer: &'a Buffer,
    /// The bytes to move.
    pub span: Span,
}

/// Part of a copy between buffers.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CopyRegion<'a> {
    /// The buffer to read.
    pub source: &'a Buffer,
    /// The buffer to write.
    pub target: &'a Buffer,
    /// The bytes to move.
    pub span: Span,
}
