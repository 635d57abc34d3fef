//! The dispatch list, which is all that an executor sees of a graph.

use std::ops::Range;

use llamero_tensor::backend::Layout;
use llamero_tensor::{Buffer, DType};

use crate::capabilities::OVERREAD;

/// Operations in one submission. A slow integrated GPU does this many in under a second, and Windows resets a device
/// that is busy for two.
pub(crate) const SUBMISSION_WORK: u64 = 1 << 36;

/// The kernels, each of which has many variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Template {
    MatVec,
    MatMul,
    MatMulCooperative,
    MatMulTensor,
    Round,
    Attention,
    AttentionMerge,
    Store,
    RopeTable,
    GetRows,
    Norm,
    Elementwise,
    Rank,
    Route,
    Blend,
    Convolve,
    Delta,
}

impl Template {
    /// The name of its file, in each language.
    pub fn file(self) -> &'static str {
        match self {
            Self::MatVec => "matvec",
            Self::MatMul => "matmul",
            Self::MatMulCooperative => "matmul_cooperative",
            Self::MatMulTensor => "matmul_tensor",
            Self::Round => "round",
            Self::Attention => "attention",
            Self::AttentionMerge => "attention_merge",
            Self::Store => "store",
            Self::RopeTable => "rope_table",
            Self::GetRows => "get_rows",
            Self::Norm => "norm",
            Self::Rank => "rank",
            Self::Route => "route",
            Self::Blend => "blend",
            Self::Convolve => "convolve",
            Self::Delta => "delta",
            Self::Elementwise => "elementwise",
        }
    }
}

/// One variant of a kernel: everything that its source is generated from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kernel {
    pub template: Template,
    /// Constants, which also switch parts of the source on and off.
    pub defines: Vec<(String, u32)>,
    /// The tensors, in binding order. The fault flag follows them.
    pub slots: Vec<Slot>,
    /// The names of [`Dispatch::arguments`].
    pub parameters: Vec<String>,
    /// The subgroup size that the source assumes, if any.
    pub subgroup_size: Option<u32>,
}

/// How a kernel sees one tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slot {
    pub name: String,
    pub dtype: DType,
    pub written: bool,
    /// Dimensions that it is indexed along, rows included.
    pub rank: usize,
    /// Every block starts at a multiple of this: 1, 2, 4 or 16. Loads are as wide as that allows.
    pub alignment: u32,
}

/// A tensor on a device.
#[derive(Clone, PartialEq)]
pub(crate) struct View {
    pub buffer: Buffer,
    /// Counted from the start of the buffer.
    pub layout: Layout,
}

impl View {
    /// The part whose index along `dim` lies in `range`. Dimension 0 can be cut only if it has no blocks.
    pub fn slice(&self, dim: usize, range: Range<usize>) -> Self {
        let mut layout = self.layout;
        layout.offset += range.start * layout.strides[dim];
        layout.shape[dim] = range.len();
        Self { buffer: self.buffer.clone(), layout }
    }

    fn overlaps(&self, other: &Self) -> bool {
        let (own, others) = (self.layout.extent(), other.layout.extent());
        self.buffer == other.buffer && own.start < others.end && others.start < own.end
    }

    /// The same tensor with dimensions 1 and 2 swapped.
    pub fn swapped(&self) -> Self {
        let mut layout = self.layout;
        layout.shape.swap(1, 2);
        layout.strides.swap(1, 2);
        Self { buffer: self.buffer.clone(), layout }
    }
}

/// One run of a kernel.
pub(crate) struct Dispatch {
    pub kernel: Kernel,
    /// One for each slot.
    pub views: Vec<View>,
    pub arguments: Vec<u32>,
    pub grid: [u32; 3],
    /// About how many operations it does.
    pub work: u64,
    /// Whether it must wait for the dispatches before it.
    pub barrier: bool,
    binding_alignment: usize,
}

impl Dispatch {
    pub fn new(template: Template, binding_alignment: usize) -> Self {
        let kernel = Kernel {
            template,
            defines: Vec::new(),
            slots: Vec::new(),
            parameters: Vec::new(),
            subgroup_size: None,
        };
        let binding_alignment = binding_alignment.max(16);
        Self {
            kernel,
            views: Vec::new(),
            arguments: Vec::new(),
            grid: [1; 3],
            work: 0,
            barrier: false,
            binding_alignment,
        }
    }

    pub fn define(mut self, name: &str, value: usize) -> Self {
        self.kernel.defines.push((name.to_owned(), value as u32));
        self
    }

    pub fn flag(self, name: &str, set: bool) -> Self {
        self.define(name, usize::from(set))
    }

    pub fn argument(mut self, name: &str, value: usize) -> Self {
        self.kernel.parameters.push(name.to_owned());
        self.arguments.push(value as u32);
        self
    }

    /// The kernel gets the bits.
    pub fn float(self, name: &str, value: f32) -> Self {
        self.argument(name, value.to_bits() as usize)
    }

    /// Binds an input that is indexed along `rank` dimensions.
    pub fn read(self, name: &str, view: &View, rank: usize) -> Self {
        self.bind(name, view, rank, false)
    }

    pub fn write(self, name: &str, view: &View, rank: usize) -> Self {
        self.bind(name, view, rank, true)
    }

    pub fn grid(self, grid: [usize; 3], work: usize) -> Self {
        Self { grid: grid.map(|groups| groups as u32), work: work as u64, ..self }
    }

    /// The bytes of its buffer that each slot is bound to. A load that is partly outside a binding may read as zero.
    pub fn ranges(&self) -> impl Iterator<Item = (&Buffer, Range<usize>)> {
        self.views.iter().zip(&self.kernel.slots).map(|(view, slot)| {
            let (extent, ragged) = (view.layout.extent(), !view.layout.shape[0].is_multiple_of(32));
            let end =
                extent.end + if ragged && !slot.written && slot.dtype.is_float() { OVERREAD } else { 0 };
            (&view.buffer, extent.start - extent.start % self.binding_alignment..end.next_multiple_of(16))
        })
    }

    fn bind(mut self, name: &str, view: &View, rank: usize, written: bool) -> Self {
        let layout = &view.layout;
        self.kernel.slots.push(Slot {
            name: name.to_owned(),
            dtype: layout.dtype,
            written,
            rank,
            alignment: alignment(layout),
        });
        self.views.push(view.clone());
        let start = layout.offset % self.binding_alignment;
        let with_start = self.argument(&format!("{name}_start"), start);
        (1..rank).fold(with_start, |dispatch, dim| {
            dispatch.argument(&format!("{name}_stride{dim}"), layout.strides[dim])
        })
    }
}

/// The largest of 1, 2, 4 and 16 that every row starts at a multiple of, and every block if the type has blocks.
pub(crate) fn alignment(layout: &Layout) -> u32 {
    let strides = (1..4).filter(|&dim| layout.shape[dim] > 1).map(|dim| layout.strides[dim]);
    let block = layout.dtype.is_quantized().then(|| layout.dtype.block_bytes());
    match strides.chain(block).fold(layout.offset | 16, |bits, bytes| bits | bytes).trailing_zeros() {
        4 => 16,
        2 | 3 => 4,
        1 => 2,
        _ => 1,
    }
}

/// Whether `next` already ran among `dispatches`, and nothing has since written to what it reads or writes.
pub(crate) fn is_repeated(dispatches: &[Dispatch], next: &Dispatch) -> bool {
    let disturbs = |dispatch: &&Dispatch| {
        let mut slots = dispatch.views.iter().zip(&dispatch.kernel.slots);
        slots.any(|(view, slot)| slot.written && next.views.iter().any(|other| view.overlaps(other)))
    };
    dispatches.iter().rfind(disturbs).is_some_and(|last| {
        (&last.kernel, &last.views, &last.arguments) == (&next.kernel, &next.views, &next.arguments)
    })
}

/// Puts a barrier before each dispatch that touches what an unfinished one writes, or writes what it reads.
pub(crate) fn add_barriers(dispatches: &mut [Dispatch]) {
    let mut unfinished: Vec<(usize, Range<usize>, bool)> = Vec::new();
    for dispatch in dispatches {
        let slots = dispatch.views.iter().zip(&dispatch.kernel.slots);
        let touched: Vec<_> =
            slots.map(|(view, slot)| (view.buffer.id(), view.layout.extent(), slot.written)).collect();
        dispatch.barrier = touched.iter().any(|(buffer, bytes, written)| {
            unfinished.iter().any(|(other, earlier, was_written)| {
                buffer == other
                    && (written | was_written)
                    && bytes.start < earlier.end
                    && earlier.start < bytes.end
            })
        });
        if dispatch.barrier {
            unfinished.clear();
        }
        unfinished.extend(touched);
    }
}

/// Cuts the list into submissions that are short enough for a driver's watchdog.
pub(crate) fn submissions(dispatches: &[Dispatch]) -> Vec<Range<usize>> {
    let (mut cuts, mut work): (Vec<Range<usize>>, u64) = (Vec::new(), 0);
    for (index, dispatch) in dispatches.iter().enumerate() {
        work = work.saturating_add(dispatch.work);
        match cuts.last_mut().filter(|_| work <= SUBMISSION_WORK) {
            Some(last) => last.end += 1,
            None => {
                cuts.push(index..index + 1);
                work = dispatch.work;
            }
        }
    }
    cuts
}

/// The buffers that `dispatches` use, for a program to keep alive.
pub(crate) fn buffers(dispatches: &[Dispatch]) -> Vec<Buffer> {
    dispatches.iter().flat_map(|dispatch| &dispatch.views).map(|view| view.buffer.clone()).collect()
}
