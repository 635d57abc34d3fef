//! Choosing a back end for each node.

use std::collections::HashMap;
use std::sync::Arc;

use crate::backend::Operand;
use crate::error::{ensure, error};
use crate::{Backend, Graph, Result, Usage};

/// The back end of each node. `pins` maps tensor ids to the back ends that the caller chose.
///
/// A node runs where it was pinned; else where it writes in place; else where its weights are; else where its
/// largest input is; else on the first back end. Choices that do not support it are skipped.
pub(super) fn place(
    graph: &Graph,
    backends: &[Arc<dyn Backend>],
    pins: &HashMap<u64, usize>,
) -> Result<Vec<usize>> {
    let mut producers = vec![None; graph.storages.len()];
    let mut placement = Vec::with_capacity(graph.nodes.len());
    for (node, result) in graph.nodes.iter().zip(&graph.results) {
        let supports = |&backend: &usize| backends[backend].supports(node);
        let buffer =
            |operand: &Operand| graph.storages[operand.storage].storage.fixed.get().map(|at| &at.buffer);
        let holder = |operand: &Operand, input: Option<usize>| match buffer(operand) {
            None => producers[operand.storage].filter(supports),
            Some(buffer) => (0..backends.len()).filter(supports).find(|&backend| match input {
                Some(input) => backends[backend].reads_in_place(node, input, buffer),
                None => buffer.is_of(&backends[backend].buffer_type()),
            }),
        };

        let backend = if let Some(&pinned) = pins.get(&result.0.id) {
            let name = &backends[pinned].device().name;
            ensure!(
                supports(&pinned),
                Unsupported,
                "{result} is pinned to {name}, which cannot run {:?}",
                node.op
            );
            pinned
        } else {
            let mut inputs: Vec<_> = node.inputs.iter().enumerate().collect();
            inputs.sort_by_key(|(_, operand)| {
                let is_weight = buffer(operand).is_some_and(|buffer| buffer.usage() == Usage::Weights);
                std::cmp::Reverse((is_weight, operand.layout.byte_len()))
            });
            node.in_place
                .then(|| holder(&node.output, None))
                .flatten()
                .or_else(|| inputs.iter().find_map(|&(input, operand)| holder(operand, Some(input))))
                .or_else(|| (0..backends.len()).find(supports))
                .ok_or_else(|| error!(Unsupported, "no back end can run {:?} for {result}", node.op))?
        };
        for operand in node.operands() {
            producers[operand.storage].get_or_insert(backend);
        }
        placement.push(backend);
    }
    Ok(placement)
}
