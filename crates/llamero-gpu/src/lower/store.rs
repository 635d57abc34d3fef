//! RoPE and the storing of rows by index. One kernel does either, or all that a layer needs of both at once.

use llamero_tensor::backend::{Layout, Node, Operand};
use llamero_tensor::{DType, Op, Result, RopeStyle};

use super::{Lowering, bindable_count, is_bindable, pieces};
use crate::capabilities::{Capabilities, MAX_GROUPS};
use crate::dispatch::{Template, View};

const THREADS: usize = 64;

/// One tensor of `[width, heads, tokens]` on its way to another.
struct Job {
    source: View,
    /// Its dimension 2 is tokens, or the rows that the indices choose from.
    target: View,
    rotation: Option<RopeStyle>,
    indexed: bool,
}

/// The values that one thread writes: the fewest that make whole words.
fn unit(dtype: DType) -> Option<usize> {
    match dtype {
        DType::F32 => Some(1),
        DType::F16 | DType::BF16 => Some(2),
        DType::Q8_0 | DType::Q4_0 => Some(64),
        _ => None,
    }
}

pub(super) fn supports(capabilities: &Capabilities, node: &Node) -> bool {
    let (source, target) = (&node.inputs[0].layout, &node.output.layout);
    let in_words = |layout: &Layout| {
        layout.strides[1..].iter().chain([&layout.offset]).all(|bytes| bytes.is_multiple_of(4))
    };
    let [_, first, second, _] = source.shape;
    let (tokens, heads) = if node.op == Op::SetRows { (first, second) } else { (second, first) };
    let by_head = node.op == Op::SetRows && bindable_count(capabilities, target, 2) > 0;
    unit(target.dtype).is_some_and(|unit| target.shape[0].is_multiple_of(unit))
        && in_words(target)
        && (by_head || is_bindable(capabilities, target))
        && node.inputs.iter().all(|input| is_bindable(capabilities, &input.layout))
        && source.shape[3] == 1
        && tokens.max(source.shape[0] * heads / THREADS) < MAX_GROUPS
}

/// The nodes that rotate queries, rotate keys, store those keys and store values, if `nodes` start with them.
pub(super) fn fused<'a>(capabilities: &Capabilities, nodes: &'a [Node]) -> Option<&'a [Node; 4]> {
    let four @ [queries, keys, store_keys, store_values] = nodes.first_chunk()?;
    let by_head = |mut operand: Operand| {
        operand.layout.shape.swap(1, 2);
        operand.layout.strides.swap(1, 2);
        operand
    };
    let ops = matches!(queries.op, Op::Rope(_))
        && keys.op == queries.op
        && [store_keys.op, store_values.op] == [Op::SetRows; 2];
    // The jobs run side by side, so none may touch what another writes.
    let independent = four.iter().enumerate().all(|(writer, node)| {
        let uses = four
            .iter()
            .flat_map(Node::operands)
            .filter(|operand| operand.storage == node.output.storage)
            .count();
        uses == if writer == 1 { 2 } else { 1 }
    });
    let fits = ops
        && independent
        && !(queries.in_place || keys.in_place)
        && keys.inputs[1] == queries.inputs[1]
        && keys.readers == Some(1)
        && store_keys.inputs[0] == by_head(keys.output)
        && store_keys.inputs[1] == store_values.inputs[1]
        && store_keys.output.layout.shape[1] == store_values.output.layout.shape[1]
        && four.iter().all(|node| is_bindable(capabilities, &node.output.layout));
    fits.then_some(four)
}

impl Lowering<'_> {
    pub(super) fn rotate_and_store(
        &mut self,
        [queries, keys, store_keys, store_values]: &[Node; 4],
    ) -> Result<()> {
        let rotation = rotation(queries);
        let (rotated, stored_keys, stored_values) =
            (self.view(&queries.output)?, self.view(&store_keys.output)?, self.view(&store_values.output)?);
        let jobs = [
            Job { source: self.view(&queries.inputs[0])?, target: rotated, rotation, indexed: false },
            Job {
                source: self.view(&keys.inputs[0])?,
                target: stored_keys.swapped(),
                rotation,
                indexed: true,
            },
            Job {
                source: self.view(&store_values.inputs[0])?.swapped(),
                target: stored_values.swapped(),
                rotation: None,
                indexed: true,
            },
        ];
        self.store(&jobs, Some(&self.view(&queries.inputs[1])?), Some(&self.view(&store_keys.inputs[1])?));
        Ok(())
    }

    pub(super) fn rotate_or_store(&mut self, node: &Node) -> Result<()> {
        let ([source, second], target) = (self.inputs(node)?, self.view(&node.output)?);
        if let rotation @ Some(_) = rotation(node) {
            self.store(&[Job { source, target, rotation, indexed: false }], Some(&second), None);
            return Ok(());
        }
        for heads in pieces(0..target.layout.shape[2], bindable_count(self.capabilities, &target.layout, 2)) {
            let [source, target] = [&source, &target].map(|view| view.slice(2, heads.clone()).swapped());
            self.store(&[Job { source, target, rotation: None, indexed: true }], None, Some(&second));
        }
        Ok(())
    }

    fn store(&mut self, jobs: &[Job], table: Option<&View>, indices: Option<&View>) {
        let tokens = jobs[0].source.layout.shape[2];
        let mut dispatch = self
            .begin(Template::Store)
            .define("JOBS", jobs.len())
            .flag("TABLE", table.is_some())
            .flag("INDICES", indices.is_some());
        if let Some(table) = table {
            dispatch = dispatch.read("table", table, 2).argument("pairs", table.layout.shape[0] / 2);
        }
        if let Some(indices) = indices {
            let limit = jobs[jobs.len() - 1].target.layout.shape[2];
            dispatch =
                dispatch.read("indices", indices, 1).argument("tokens", tokens).argument("limit", limit);
        }
        let (mut most_units, mut work) = (1, 0);
        for (job, name) in jobs.iter().zip(["first", "second", "third"]) {
            let ([width, heads, ..], unit) =
                (job.source.layout.shape, unit(job.target.layout.dtype).unwrap_or(1));
            dispatch = dispatch
                .read(name, &job.source, 3)
                .write(&format!("{name}_target"), &job.target, 3)
                .define(&format!("{name}_UNIT"), unit)
                .flag(&format!("{name}_ADJACENT"), job.rotation == Some(RopeStyle::Adjacent))
                .flag(&format!("{name}_HALVES"), job.rotation == Some(RopeStyle::Halves))
                .flag(&format!("{name}_INDEXED"), job.indexed)
                .argument(&format!("{name}_units"), width / unit)
                .argument(&format!("{name}_heads"), heads);
            (most_units, work) = (most_units.max(width / unit * heads), work + job.source.layout.elements());
        }
        self.dispatches.push(dispatch.grid([tokens, most_units.div_ceil(THREADS), jobs.len()], work));
    }
}

fn rotation(node: &Node) -> Option<RopeStyle> {
    match node.op {
        Op::Rope(style) => Some(style),
        _ => None,
    }
}
