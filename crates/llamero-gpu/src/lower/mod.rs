//! From a graph's steps to dispatches. Operands too large for one binding, and work too long for one submission,
//! are cut into slices here.

mod activation;
mod attention;
mod elementwise;
mod epilogue;
mod experts;
mod matmul;
mod recurrent;
mod rows;
mod store;
mod tensor_cores;
#[cfg(test)]
pub(crate) mod tests;

use std::ops::Range;
use std::sync::Arc;

use llamero_tensor::backend::{Bindings, Layout, Node, Operand};
use llamero_tensor::fusion::{self, Group, Scan};
use llamero_tensor::{Buffer, BufferType, DType, Error, ErrorKind, Op, Result, Tensor};

use crate::capabilities::{Capabilities, Features};
use crate::codebooks::{grid_start, grid_table};
use crate::dispatch::{Dispatch, Template, View, add_barriers};
use epilogue::Followers;
pub(crate) use experts::is_tiled;
pub(crate) use matmul::MATVEC_TOKENS;
pub(crate) use tensor_cores::SMALL_TILE;

const SCRATCH_BYTES: usize = 2 << 20;

/// The memory that a back end keeps for all of its programs.
pub(crate) struct Workspace {
    /// For what one dispatch hands to another without its being a tensor of the graph.
    scratch: Buffer,
    /// For activations on their way to the tensor cores.
    rounded: Buffer,
    /// The codebooks that are too large for registers.
    grids: View,
}

impl Workspace {
    pub fn new(buffer_type: &Arc<dyn BufferType>, features: Features) -> Result<Self> {
        let table = grid_table();
        let (buffer, layout) =
            (Buffer::new(buffer_type, table.len())?, Layout::contiguous(DType::I32, &[table.len() / 4])?);
        Tensor::in_buffer(&buffer, 0, layout.dtype, &layout.shape)?.set_bytes(0, &table)?;
        let scratch = Buffer::new(buffer_type, SCRATCH_BYTES.min(buffer_type.max_size()))?;
        let rounded = match features.tensor_cores {
            true => Buffer::new(buffer_type, tensor_cores::ROUNDED_BYTES)?,
            false => scratch.clone(),
        };
        Ok(Self { scratch, rounded, grids: View { buffer, layout } })
    }

    /// Binds the grids if an operand of `dispatch` needs them.
    fn lend_grids(&self, dispatch: Dispatch) -> Dispatch {
        let is_needed = dispatch.kernel.slots.iter().any(|slot| grid_start(slot.dtype).is_some());
        if is_needed { dispatch.read("grids", &self.grids, 1) } else { dispatch }
    }
}

/// Whether there is a kernel for `node`.
pub(crate) fn supports(capabilities: &Capabilities, node: &Node) -> bool {
    match node.op {
        Op::MatMul => matmul::supports(capabilities, node),
        Op::RoutedMatMul => experts::supports(capabilities, node),
        Op::Blend => experts::supports_blend(capabilities, node),
        Op::PagedAttention { .. } => attention::supports(capabilities, node),
        Op::CausalConv | Op::KeepHistory | Op::DeltaRule | Op::KeepMemory => {
            recurrent::supports(capabilities, node)
        }
        Op::Rope(_) | Op::SetRows => store::supports(capabilities, node),
        op if op.is_elementwise() => elementwise::supports(capabilities, node),
        _ => rows::supports(capabilities, node),
    }
}

/// Nodes that are lowered together.
enum Step<'a> {
    Matmuls(Group<'a>),
    Routed(Group<'a>),
    RotateAndStore(&'a [Node; 4]),
    Scan(Scan<'a>, Followers),
    Single(&'a Node, Followers),
}

impl<'a> Step<'a> {
    /// The longest that `nodes` start with.
    fn find(capabilities: &Capabilities, nodes: &'a [Node]) -> Option<Self> {
        let followers = |own: usize| Followers::find(capabilities, &nodes[..own], &nodes[own..]);
        (matmul::group(capabilities, nodes).map(Self::Matmuls))
            .or_else(|| experts::group(capabilities, nodes).map(Self::Routed))
            .or_else(|| store::fused(capabilities, nodes).map(Self::RotateAndStore))
            .or_else(|| fusion::scan(nodes).map(|scan| Self::Scan(scan, followers(scan.node_count()))))
            .or_else(|| nodes.first().map(|node| Self::Single(node, followers(1))))
    }

    fn node_count(&self) -> usize {
        match self {
            Self::Matmuls(group) | Self::Routed(group) => group.node_count(),
            Self::RotateAndStore(nodes) => nodes.len(),
            Self::Scan(scan, followers) => scan.node_count() + followers.node_count(),
            Self::Single(_, followers) => 1 + followers.node_count(),
        }
    }
}

/// How many of the leading `nodes` become one step.
pub(crate) fn fuse(capabilities: &Capabilities, nodes: &[Node]) -> usize {
    Step::find(capabilities, nodes).map_or(1, |step| step.node_count())
}

/// Whether `node` is computed by matrix units.
pub(crate) fn rounds_to_half(capabilities: &Capabilities, node: &Node) -> bool {
    match node.op {
        Op::MatMul => matmul::rounds_to_half(capabilities, node),
        Op::RoutedMatMul => experts::rounds_to_half(capabilities, node),
        _ => false,
    }
}

/// The dispatches that compute `steps`, each with the features that `features_for` gives it.
pub(crate) fn lower(
    capabilities: &Capabilities,
    steps: &[&[Node]],
    bindings: &Bindings,
    workspace: &Workspace,
    mut features_for: impl FnMut(&[Node]) -> Result<Features>,
) -> Result<Vec<Dispatch>> {
    let mut dispatches = Vec::new();
    for nodes in steps {
        let step = Step::find(capabilities, nodes).filter(|step| step.node_count() == nodes.len());
        let unfused = || Error::new(ErrorKind::Invalid, "the GPU was given a step that it did not fuse");
        let capabilities = &Capabilities { features: features_for(nodes)?, ..*capabilities };
        Lowering { capabilities, bindings, workspace, dispatches: &mut dispatches }
            .step(step.ok_or_else(unfused)?)?;
    }
    let mut dispatches: Vec<_> =
        dispatches.into_iter().map(|dispatch| workspace.lend_grids(dispatch)).collect();
    add_barriers(&mut dispatches);
    Ok(dispatches)
}

struct Lowering<'a> {
    capabilities: &'a Capabilities,
    bindings: &'a Bindings,
    workspace: &'a Workspace,
    dispatches: &'a mut Vec<Dispatch>,
}

impl Lowering<'_> {
    fn step(&mut self, step: Step<'_>) -> Result<()> {
        match step {
            Step::Matmuls(group) => self.matmuls(&group),
            Step::Routed(group) => self.routed_matmuls(&group),
            Step::RotateAndStore(nodes) => self.rotate_and_store(nodes),
            Step::Scan(scan, followers) => self.scan(&scan, &self.epilogue(&followers)?),
            Step::Single(node, followers) => {
                let epilogue = self.epilogue(&followers)?;
                match node.op {
                    Op::PagedAttention { scale, window } => self.attention(node, scale, window),
                    Op::Blend => self.blend(node, &epilogue),
                    Op::Rope(_) | Op::SetRows => self.rotate_or_store(node),
                    op if op.is_elementwise() => self.elementwise(node, &epilogue),
                    _ => self.row_op(node, &epilogue),
                }
            }
        }
    }

    fn view(&self, operand: &Operand) -> Result<View> {
        let (buffer, layout) = self.bindings.locate(operand)?;
        Ok(View { buffer: buffer.clone(), layout })
    }

    /// The first `N` inputs.
    fn inputs<const N: usize>(&self, node: &Node) -> Result<[View; N]> {
        let views = node.inputs.iter().take(N).map(|input| self.view(input)).collect::<Result<Vec<_>>>()?;
        views
            .try_into()
            .map_err(|_| Error::new(ErrorKind::Invalid, format_args!("{:?} takes {N} inputs", node.op)))
    }

    fn begin(&self, template: Template) -> Dispatch {
        Dispatch::new(template, self.capabilities.limits.binding_alignment)
    }
}

/// Cuts `range` into pieces of at most `most`.
fn pieces(range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    let most = most.max(1);
    range.clone().step_by(most).map(move |start| start..range.end.min(start.saturating_add(most)))
}

/// The rows of `matrix` that are bound together. They are cut where a very large weight's allocations end, even if
/// this is a view that starts further in.
fn row_slices(capabilities: &Capabilities, matrix: &Layout) -> impl Iterator<Item = Range<usize>> + use<> {
    let rows = matrix.shape[1];
    let (most, skipped) = if is_bindable(capabilities, matrix) {
        (rows, 0)
    } else {
        let most = capabilities.limits.slice_rows(matrix).max(1);
        (most, matrix.offset / matrix.strides[1].max(1) % most)
    };
    pieces(0..skipped + rows, most).map(move |slice| slice.start.saturating_sub(skipped)..slice.end - skipped)
}

fn no_kernel(node: &Node) -> Error {
    Error::new(ErrorKind::Unsupported, format_args!("the GPU has no kernel for {:?}", node.op))
}

/// Whether one binding covers all of `layout`.
fn is_bindable(capabilities: &Capabilities, layout: &Layout) -> bool {
    layout.extent().len() <= capabilities.limits.reach()
}

/// How many neighbours along `dim` one binding covers. Zero if not even one.
fn bindable_count(capabilities: &Capabilities, layout: &Layout, dim: usize) -> usize {
    let mut one = *layout;
    one.shape[dim] = 1;
    match capabilities.limits.reach().checked_sub(one.extent().len()) {
        Some(spare) => spare.checked_div(layout.strides[dim]).map_or(usize::MAX, |more| more + 1),
        None => 0,
    }
}

fn is_readable(layout: &Layout) -> bool {
    can_read(layout.dtype)
}

/// Whether the kernels know `dtype` as a type of real numbers.
fn can_read(dtype: DType) -> bool {
    use DType::*;
    let has_fields =
        matches!(dtype, Q4_0 | Q4_1 | Q5_0 | Q5_1 | Q8_0 | Q2K | Q3K | Q4K | Q5K | Q6K | TQ1_0 | TQ2_0);
    has_fields
        || grid_start(dtype).is_some()
        || matches!(dtype, F32 | F16 | BF16 | IQ4NL | IQ4XS | MXFP4 | NVFP4)
}

fn is_f32(layout: &Layout) -> bool {
    layout.dtype == DType::F32
}
