//! What lowering needs to know about a device, whatever its API.

use llamero_tensor::backend::Layout;

use crate::dispatch::SUBMISSION_WORK;

/// No API asks for bindings to be aligned more coarsely.
pub(crate) const MAX_ALIGNMENT: usize = 256;
/// Kernels read whole groups of 32 values, so up to this many bytes beyond a ragged row. Every allocation has them.
pub(crate) const OVERREAD: usize = 128;
/// Kernels address bytes in 32 bits.
pub(crate) const MAX_BINDING: usize = 1 << 31;
/// Workgroups along each dimension of a grid that every device allows.
pub(crate) const MAX_GROUPS: usize = 65_535;

/// The optional features that kernels use. Each has a fallback.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// Sums across a subgroup.
    pub subgroups: bool,
    /// Dot products of four packed bytes.
    pub integer_dot: bool,
    /// Matrix units that multiply `f16` and sum in `f32`.
    pub cooperative_matrix: Option<CooperativeMatrix>,
    /// NVIDIA's matrix units, which multiply bytes too.
    pub tensor_cores: bool,
}

impl Features {
    /// Whether the feature with this [name](crate::Api::feature_names) is used.
    pub fn has(&self, name: &str) -> bool {
        let mut without = *self;
        without.disable(name);
        without != *self
    }

    pub(crate) fn disable(&mut self, name: &str) {
        match name {
            "subgroups" => self.subgroups = false,
            "integer_dot" => self.integer_dot = false,
            "cooperative_matrix" => self.cooperative_matrix = None,
            "tensor_cores" => self.tensor_cores = false,
            _ => {}
        }
    }
}

/// The shape of a device's matrix units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CooperativeMatrix {
    /// The side of their square tiles: 8 or 16.
    pub tile: u32,
    /// The threads that hold one tile.
    pub subgroup_size: u32,
}

/// The sizes that a device can handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Bytes in one allocation.
    pub max_allocation: usize,
    /// Bytes that a kernel sees through one binding.
    pub max_binding: usize,
    /// Bindings start at multiples of this.
    pub binding_alignment: usize,
    /// Bytes of memory that a workgroup shares.
    pub shared_memory: usize,
    /// Threads in a subgroup, unless a kernel asks for another number.
    pub subgroup_size: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Capabilities {
    pub features: Features,
    pub limits: Limits,
    pub language: Language,
}

/// What a device's kernels are written in. Some have another shape in each.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Language {
    Wgsl,
    Cuda,
}

impl Capabilities {
    /// The operations in one dispatch. CUDA's slowest card is far faster than a slow integrated GPU.
    pub fn most_work(&self) -> usize {
        (SUBMISSION_WORK << if self.language == Language::Cuda { 4 } else { 0 }) as usize
    }
}

impl Limits {
    /// The bytes of an operand that one binding can cover, wherever the operand starts.
    pub(crate) fn reach(&self) -> usize {
        self.max_binding.min(self.max_allocation).saturating_sub(2 * MAX_ALIGNMENT)
    }

    /// How many rows of a large matrix are allocated and bound together. Each such slice starts aligned.
    pub(crate) fn slice_rows(&self, matrix: &Layout) -> usize {
        let stride = matrix.strides[1].max(matrix.row_bytes());
        let granule = (MAX_ALIGNMENT >> stride.trailing_zeros().min(MAX_ALIGNMENT.ilog2())).max(1);
        self.reach() / stride / granule * granule
    }
}
