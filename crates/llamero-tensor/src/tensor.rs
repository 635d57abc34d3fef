//! The tensor handle: a layout over shared storage, and the op that produces it.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::backend::Layout;
use crate::error::{ensure, error};
use crate::layout::overlap;
use crate::{Backend, Buffer, DType, Location, Op, Result, SharedBytes, Usage};

/// An array of 1 to 4 dimensions, innermost first. Clones are handles to the same tensor.
///
/// Ops only describe work. A result has values once a [`Graph`](crate::Graph) that names it has run.
#[derive(Clone)]
pub struct Tensor(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    /// Rises with creation, which is the order in which a graph runs.
    pub id: u64,
    pub layout: Layout,
    pub storage: Arc<Storage>,
    /// The id of the tensor whose contents this one shows: its own, or for a view its parent's version.
    pub version: u64,
    pub origin: Origin,
    /// The op's inputs, then for a view or an in-place op the tensor whose storage it shares.
    pub sources: Vec<Tensor>,
    name: Mutex<String>,
}

pub(crate) enum Origin {
    Leaf,
    View,
    Op(Op),
    InPlace(Op),
}

/// The bytes that a tensor shares with its views and later versions.
pub(crate) struct Storage {
    pub layout: Layout,
    /// Memory that stays with the storage for good.
    pub fixed: OnceLock<Location>,
    /// Where a plan left this result, until its scheduler runs the next.
    planned: Mutex<Option<Location>>,
}

impl Storage {
    pub fn location(&self) -> Option<Location> {
        self.fixed.get().cloned().or_else(|| self.planned().clone())
    }

    pub fn planned(&self) -> MutexGuard<'_, Option<Location>> {
        self.planned.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tensor {
    /// A tensor with no memory yet. A [`Context`](crate::Context) makes tensors that are allocated together.
    pub fn new(dtype: DType, shape: &[usize]) -> Result<Self> {
        Ok(Self::fresh(Layout::contiguous(dtype, shape)?, Origin::Leaf, Vec::new()))
    }

    /// A tensor over the bytes of `buffer` from `offset` on, which is a multiple of its type's alignment.
    ///
    /// Graphs take two such tensors as separate even if they share bytes. For shared bytes, use views of one.
    pub fn in_buffer(buffer: &Buffer, offset: usize, dtype: DType, shape: &[usize]) -> Result<Self> {
        let tensor = Self::new(dtype, shape)?;
        let (size, alignment) = (buffer.size(), buffer.buffer_type().alignment());
        let fits = offset.checked_add(tensor.byte_len()).is_some_and(|end| end <= size);
        ensure!(fits, OutOfRange, "{tensor} at byte {offset} leaves a buffer of {size} bytes");
        ensure!(
            offset.is_multiple_of(alignment),
            Invalid,
            "offset {offset} is not a multiple of {alignment}"
        );
        tensor.0.storage.fixed.get_or_init(|| Location { buffer: buffer.clone(), offset });
        Ok(tensor)
    }

    /// A tensor that never changes, held the way `backend` computes with it fastest.
    pub fn weight(
        backend: &dyn Backend,
        dtype: DType,
        shape: &[usize],
        bytes: impl Into<SharedBytes>,
    ) -> Result<Self> {
        let (layout, bytes) = (Layout::contiguous(dtype, shape)?, bytes.into());
        let needed = layout.byte_len();
        ensure!(bytes.len() == needed, Invalid, "{layout} takes {needed} bytes, not {}", bytes.len());
        let buffer = backend.load_weight(&layout, bytes)?;
        buffer.set_usage(Usage::Weights);
        Self::in_buffer(&buffer, 0, dtype, shape)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.0.layout.dtype
    }

    /// Values along each of the four dimensions.
    pub fn shape(&self) -> [usize; 4] {
        self.0.layout.shape
    }

    /// The shape without trailing ones.
    pub fn dims(&self) -> &[usize] {
        self.0.layout.dims()
    }

    /// Bytes between neighbours along each dimension; along dimension 0, between blocks.
    pub fn strides(&self) -> [usize; 4] {
        self.0.layout.strides
    }

    /// The number of values.
    pub fn elements(&self) -> usize {
        self.0.layout.elements()
    }

    /// The bytes that the values take, not counting the gaps of a view.
    pub fn byte_len(&self) -> usize {
        self.0.layout.byte_len()
    }

    /// Whether the values lie in order with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.0.layout.is_contiguous()
    }

    /// The name, empty unless one was set.
    pub fn name(&self) -> String {
        self.0.name.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Names the tensor, for lookups and messages.
    pub fn set_name(&self, name: impl Into<String>) {
        *self.0.name.lock().unwrap_or_else(PoisonError::into_inner) = name.into();
    }

    /// [`Tensor::set_name`], for chaining.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        self.set_name(name);
        self
    }

    /// Where the first value is, if the tensor has memory. A view lies in its parent's buffer.
    pub fn location(&self) -> Option<Location> {
        let Location { buffer, offset } = self.0.storage.location()?;
        Some(Location { buffer, offset: offset + self.0.layout.offset })
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.0.layout
    }

    pub(crate) fn storage_location(&self) -> Result<Location> {
        self.0.storage.location().ok_or_else(|| {
            let cure = match self.viewed().0.origin {
                Origin::Leaf => "allocate its context first",
                _ => "a result can be read only while it is an output of its scheduler's last run",
            };
            error!(Unallocated, "{self} has no memory: {cure}")
        })
    }

    /// The input or result whose values this tensor shows: itself, unless it is a view.
    pub(crate) fn viewed(&self) -> &Self {
        let mut tensor = self;
        while let (Origin::View, [parent]) = (&tensor.0.origin, &tensor.0.sources[..]) {
            tensor = parent;
        }
        tensor
    }

    /// The result of `op`, in storage of its own.
    pub(crate) fn from_op(op: Op, inputs: &[&Self], dtype: DType, shape: &[usize]) -> Result<Self> {
        let inputs = inputs.iter().map(|&input| input.clone()).collect();
        Ok(Self::fresh(Layout::contiguous(dtype, shape)?, Origin::Op(op), inputs))
    }

    /// The next version of this tensor's storage, after `op` has written to the part that this tensor covers.
    pub(crate) fn overwritten_by(&self, op: Op, inputs: &[&Self]) -> Result<Self> {
        let layout = self.0.layout;
        ensure!(layout.is_writable(), Overlap, "{self} overlaps itself, so it cannot be written to");
        let mut sources = Vec::with_capacity(inputs.len() + 1);
        for &input in inputs {
            let shares = Arc::ptr_eq(&input.0.storage, &self.0.storage)
                && overlap(&input.0.layout.extent(), &layout.extent());
            let harmless = op.is_elementwise() && input.0.layout == layout;
            sources.push(if shares && !harmless { input.cast(input.dtype())? } else { input.clone() });
        }
        sources.push(self.clone());
        Ok(Self::build(layout, self.0.storage.clone(), None, Origin::InPlace(op), sources))
    }

    /// Another layout over this tensor's storage, at the same version.
    pub(crate) fn with_layout(&self, layout: Layout) -> Self {
        Self::build(layout, self.0.storage.clone(), Some(self.0.version), Origin::View, vec![self.clone()])
    }

    fn fresh(layout: Layout, origin: Origin, sources: Vec<Self>) -> Self {
        let storage = Storage { layout, fixed: OnceLock::new(), planned: Mutex::default() };
        Self::build(layout, Arc::new(storage), None, origin, sources)
    }

    fn build(
        layout: Layout,
        storage: Arc<Storage>,
        version: Option<u64>,
        origin: Origin,
        sources: Vec<Self>,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let (version, name) = (version.unwrap_or(id), Mutex::default());
        Self(Arc::new(Inner { id, layout, storage, version, origin, sources, name }))
    }
}

impl Drop for Inner {
    /// Unlinks ancestors in a loop: recursion would overflow the stack on a long chain of ops.
    fn drop(&mut self) {
        let mut pending = std::mem::take(&mut self.sources);
        while let Some(source) = pending.pop() {
            if let Some(mut unshared) = Arc::into_inner(source.0) {
                pending.append(&mut unshared.sources);
            }
        }
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name().as_str() {
            "" => write!(f, "tensor {}", self.0.layout),
            name => write!(f, "tensor {name:?} {}", self.0.layout),
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
