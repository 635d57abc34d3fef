//! The little that the executor asks of CUDA. NVIDIA's driver provides it, and in tests the shim does.

use std::ptr::NonNull;
use std::sync::Arc;

use llamero_tensor::Result;

/// A place in a card's memory or in pinned host memory. They share one address space.
pub(super) type Address = u64;

/// A loaded kernel. It lives as long as its driver.
#[derive(Clone, Copy)]
pub(super) struct Function(pub usize);

/// Launches that are ready to be replayed.
#[derive(Clone, Copy)]
pub(super) struct Graph(pub usize);

#[derive(Clone)]
pub(super) struct Launch {
    pub function: Function,
    pub grid: [u32; 3],
    pub threads: u32,
    /// The kernel's one parameter.
    pub arguments: Vec<u64>,
}

/// A 2-D copy, laid out as `copy.cu` reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Piece {
    pub source: Address,
    pub target: Address,
    pub source_stride: u64,
    pub target_stride: u64,
    pub len: u64,
    pub rows: u64,
}

/// A card that is not open yet.
#[derive(Clone)]
pub(crate) struct Card {
    pub(super) open: Arc<dyn Fn() -> Result<Box<dyn Driver>> + Send + Sync>,
    pub(super) compiler: Arc<dyn Compiler>,
}

impl Card {
    /// All but its source that a compiled kernel depends on, the inline PTX included.
    pub fn compiler_identity(&self) -> String {
        self.compiler.identity()
    }
}

/// Turns source into what one kind of card can load.
pub(super) trait Compiler: Send + Sync {
    /// All that the result depends on, beside the source.
    fn identity(&self) -> String;

    /// `source` defines a kernel named `run`.
    fn compile(&self, source: &str) -> Result<Vec<u8>>;
}

/// One stream on one card. Work is only queued, and runs in order.
///
/// # Safety
/// Memory that an unsafe method's work names must be valid for that use, and the host must leave it alone, until the
/// work has run. A launch must have the arguments and the shape that its kernel was written for.
pub(super) trait Driver: Send + Sync {
    /// The card's number.
    fn ordinal(&self) -> i32;

    /// Lets this stream's work use the memory of the card with this number, if the hardware allows.
    fn reach(&self, ordinal: i32) -> bool;

    /// Memory for work that is queued from now on, at a multiple of 256.
    fn allocate(&self, size: usize) -> Result<Address>;

    /// Frees it once the work queued so far has run.
    unsafe fn free(&self, address: Address);

    /// Host memory that the card reaches at the same address. It lives as long as the driver.
    fn pin(&self, size: usize) -> Result<NonNull<u8>>;

    unsafe fn zero(&self, address: Address, len: usize) -> Result<()>;

    /// Uses a copy engine. Rows must not overlap, and if there are several, one side is the host.
    unsafe fn copy(&self, piece: &Piece) -> Result<()>;

    /// # Safety
    /// `image` must come from the card's [`Compiler`].
    unsafe fn load(&self, image: &[u8]) -> Result<Function>;

    unsafe fn launch(&self, launch: &Launch) -> Result<()>;

    /// The launches of a stage run side by side, after those of the stage before.
    unsafe fn build_graph(&self, stages: &[Vec<Launch>]) -> Result<Graph>;

    unsafe fn replay(&self, graph: Graph) -> Result<()>;

    /// Replays that are already queued still run.
    unsafe fn destroy_graph(&self, graph: Graph);

    fn synchronize(&self) -> Result<()>;
}
