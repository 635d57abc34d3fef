//! The ops that take one plain pass over their rows.

use llamero_tensor::backend::{Layout, Node};
use llamero_tensor::{Op, Result, SortOrder};

use super::epilogue::Epilogue;
use super::{Lowering, bindable_count, is_bindable, is_f32, is_readable, no_kernel, pieces, row_slices};
use crate::capabilities::{Capabilities, MAX_GROUPS};
use crate::dispatch::{Dispatch, Template, View};

pub(super) const THREADS: usize = 64;
/// The longest row that is sorted. The kernel is meant for the scores of experts, and its time is quadratic.
const MAX_RANKED: usize = 1024;

pub(super) fn supports(capabilities: &Capabilities, node: &Node) -> bool {
    let all_bindable =
        |skip| node.operands().skip(skip).all(|operand| is_bindable(capabilities, &operand.layout));
    let first = &node.inputs[0].layout;
    match node.op {
        Op::RmsNorm { .. } | Op::LayerNorm { .. } | Op::L2Norm { .. } => is_sliceable(capabilities, node),
        Op::Argsort(_) => first.shape[0] <= MAX_RANKED && is_sliceable(capabilities, node),
        Op::RopeTable { .. } => all_bindable(0),
        Op::GetRows => {
            let sliceable = first.shape[2..] == [1, 1] && capabilities.limits.slice_rows(first) > 0;
            is_f32(&node.output.layout) && is_readable(first) && all_bindable(usize::from(sliceable))
        }
        _ => false,
    }
}

/// Whether [`Lowering::slices`] can cut `node` into parts that fit their bindings.
pub(super) fn is_sliceable(capabilities: &Capabilities, node: &Node) -> bool {
    slicing(capabilities, node).1 > 0
}

/// The outermost dimension of the output, which is usually tokens, and how far along it one dispatch can reach.
fn slicing(capabilities: &Capabilities, node: &Node) -> (usize, usize) {
    let dim = (node.output.layout.dims().len() - 1).max(1);
    let all = node.output.layout.shape[dim];
    let repeats = node.inputs.iter().any(|input| ![1, all].contains(&input.layout.shape[dim]));
    let reach = |layout: &Layout| match is_bindable(capabilities, layout) {
        true => all,
        false if repeats => 0,
        false => bindable_count(capabilities, layout, dim),
    };
    (dim, node.operands().map(|operand| reach(&operand.layout)).fold(all, usize::min))
}

/// Binds the output of a kernel that numbers its `groups` workgroups, and finds its place in the output from that.
pub(super) fn over_output(dispatch: Dispatch, output: &View, groups: usize) -> Dispatch {
    let layout = &output.layout;
    (0..4)
        .fold(dispatch, |dispatch, dim| dispatch.argument(&format!("output_size{dim}"), layout.shape[dim]))
        .write("output", output, 4)
        .grid([groups.min(MAX_GROUPS), groups.div_ceil(MAX_GROUPS), 1], layout.elements())
}

impl Lowering<'_> {
    /// The inputs and the output of each part of a node whose rows do not depend on each other.
    pub(super) fn slices(&self, node: &Node, output: &View) -> Result<Vec<(Vec<View>, View)>> {
        let inputs = node.inputs.iter().map(|input| self.view(input)).collect::<Result<Vec<_>>>()?;
        let (dim, most) = slicing(self.capabilities, node);
        let all = output.layout.shape[dim];
        let slice = |range: std::ops::Range<usize>| {
            let part = |view: &View| match view.layout.shape[dim] == all {
                true => view.slice(dim, range.clone()),
                false => view.clone(),
            };
            (inputs.iter().map(part).collect(), part(output))
        };
        Ok(pieces(0..all, most).map(slice).collect())
    }

    pub(super) fn row_op(&mut self, node: &Node, epilogue: &Epilogue) -> Result<()> {
        match node.op {
            Op::RmsNorm { epsilon } | Op::LayerNorm { epsilon } | Op::L2Norm { epsilon } => {
                self.norm(node, epsilon, epilogue)
            }
            Op::Argsort(order) => self.rank(node, order),
            Op::RopeTable { magnitude } => self.rope_table(node, magnitude),
            Op::GetRows => self.get_rows(node),
            _ => Err(no_kernel(node)),
        }
    }

    fn norm(&mut self, node: &Node, epsilon: f32, epilogue: &Epilogue) -> Result<()> {
        for (inputs, output) in self.slices(node, &epilogue.output)? {
            let norm = self
                .begin(Template::Norm)
                .define("THREADS", if output.layout.shape[0] > 1024 { 2 * THREADS } else { THREADS })
                .flag("SUBGROUPS", self.capabilities.features.subgroups)
                .flag("CENTRED", matches!(node.op, Op::LayerNorm { .. }))
                .flag("UNIT_LENGTH", matches!(node.op, Op::L2Norm { .. }))
                .flag("GAIN", inputs.len() > 1)
                .read("x", &inputs[0], 4)
                .float("epsilon", epsilon);
            let norm = inputs[1..].iter().fold(norm, |norm, gain| norm.read("gain", gain, 1));
            self.dispatches.push(over_output(epilogue.add_to(norm), &output, output.layout.rows()));
        }
        Ok(())
    }

    fn rank(&mut self, node: &Node, order: SortOrder) -> Result<()> {
        let width = node.inputs[0].layout.shape[0];
        for (inputs, output) in self.slices(node, &self.view(&node.output)?)? {
            let rank = self
                .begin(Template::Rank)
                .define("MAX_WIDTH", MAX_RANKED)
                .flag("DESCENDING", order == SortOrder::Descending)
                .read("x", &inputs[0], 4)
                .argument("width", width);
            let mut rank = over_output(rank, &output, output.layout.rows());
            rank.grid[2] = width.div_ceil(THREADS) as u32;
            rank.work = (width * inputs[0].layout.elements()) as u64;
            self.dispatches.push(rank);
        }
        Ok(())
    }

    fn rope_table(&mut self, node: &Node, magnitude: f32) -> Result<()> {
        let ([positions, frequencies], output) = (self.inputs(node)?, self.view(&node.output)?);
        let table = self
            .begin(Template::RopeTable)
            .read("positions", &positions, 1)
            .read("frequencies", &frequencies, 1)
            .float("magnitude", magnitude);
        self.dispatches.push(over_output(table, &output, output.layout.rows()));
        Ok(())
    }

    fn get_rows(&mut self, node: &Node) -> Result<()> {
        let ([table, indices], output) = (self.inputs(node)?, self.view(&node.output)?);
        let groups = (output.layout.shape[0].div_ceil(4) * output.layout.rows()).div_ceil(THREADS);
        for rows in row_slices(self.capabilities, &table.layout) {
            let get = self
                .begin(Template::GetRows)
                .read("table", &table.slice(1, rows.clone()), 4)
                .read("indices", &indices, 3)
                .argument("first", rows.start)
                .argument("end", rows.end)
                .argument("limit", table.layout.shape[1]);
            self.dispatches.push(over_output(get, &output, groups));
        }
        Ok(())
    }
}
