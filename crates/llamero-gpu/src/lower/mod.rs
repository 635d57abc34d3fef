//! From a graph's steps to dispatches. Operands too large for one binding, and work too long for one submission,
//! are cut into slices here.

mod attention;
mod matmul;
mod rows;
mod store;
#[cfg(test)]
mod tests;

use std::ops::Range;

use llamero_tensor::backend::{Bindings, Layout, Node, Operand};
use llamero_tensor::{Buffer, DType, Error, ErrorKind, Op, Result};

use crate::capabilities::Capabilities;
use crate::dispatch::{Dispatch, Template, View, add_barriers};
use crate::wgsl;

/// The memory that a back end keeps for results between two dispatches of one step.
pub(crate) const SCRATCH_BYTES: usize = 2 << 20;

/// Whether there is a kernel for `node`.
pub(crate) fn supports(capabilities: &Capabilities, node: &Node) -> bool {
    match node.op {
        Op::MatMul => matmul::supports(capabilities, node),
        Op::PagedAttention { .. } => attention::supports(capabilities, node),
        Op::Rope(_) | Op::SetRows => store::supports(capabilities, node),
        _ => rows::supports(capabilities, node),
    }
}

/// How many of the leading `nodes` become one step.
pub(crate) fn fuse(capabilities: &Capabilities, nodes: &[Node]) -> usize {
    let matmuls = matmul::group(capabilities, nodes).map(|group| group.node_count());
    matmuls.or_else(|| store::fused(capabilities, nodes).map(|fused| fused.len())).unwrap_or(1)
}

pub(crate) use matmul::rounds_to_half;

/// The dispatches that compute `steps`. `scratch` has [`SCRATCH_BYTES`].
pub(crate) fn lower(
    capabilities: &Capabilities,
    steps: &[&[Node]],
    bindings: &Bindings,
    scratch: &Buffer,
) -> Result<Vec<Dispatch>> {
    let mut lowering = Lowering { capabilities, bindings, scratch, dispatches: Vec::new() };
    for &step in steps {
        if let Some(group) = matmul::group(capabilities, step) {
            lowering.matmuls(&group)?;
        } else if let Some(nodes) = store::fused(capabilities, step) {
            lowering.rotate_and_store(nodes)?;
        } else if let [node] = step {
            match node.op {
                Op::PagedAttention { scale, .. } => lowering.attention(node, scale)?,
                Op::Rope(_) | Op::SetRows => lowering.rotate_or_store(node)?,
                _ => lowering.row_op(node)?,
            }
        } else {
            return Err(Error::new(ErrorKind::Invalid, "the GPU was given a step that it did not fuse"));
        }
    }
    add_barriers(&mut lowering.dispatches);
    Ok(lowering.dispatches)
}

struct Lowering<'a> {
    capabilities: &'a Capabilities,
    bindings: &'a Bindings,
    scratch: &'a Buffer,
    dispatches: Vec<Dispatch>,
}

impl Lowering<'_> {
    fn view(&self, operand: &Operand) -> Result<View> {
        let (buffer, layout) = self.bindings.locate(operand)?;
        Ok(View { buffer: buffer.clone(), layout })
    }

    fn inputs<const N: usize>(&self, node: &Node) -> Result<[View; N]> {
        let views = node.inputs.iter().map(|input| self.view(input)).collect::<Result<Vec<_>>>()?;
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
    wgsl::can_read(layout.dtype)
}

fn is_f32(layout: &Layout) -> bool {
    layout.dtype == DType::F32
}
