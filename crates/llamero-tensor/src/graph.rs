//! Flattening tensors into an immutable list of nodes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::backend::{Node, Operand};
use crate::error::ensure;
use crate::tensor::{Origin, Storage};
use crate::{Result, Tensor};

/// The ops that some outputs depend on, in the order they were made.
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    /// The result of each node.
    pub(crate) results: Vec<Tensor>,
    pub(crate) storages: Vec<GraphStorage>,
}

pub(crate) struct GraphStorage {
    pub storage: Arc<Storage>,
    /// The tensor that the storage was made for.
    pub owner: Tensor,
    /// It has contents before the graph runs.
    pub is_leaf: bool,
    /// It is read after the graph has run.
    pub is_output: bool,
}

impl Graph {
    /// Collects the ops behind `outputs`. Only these results can be read after a run.
    ///
    /// It is an error to read a tensor after an in-place op has replaced it, or to replace it twice. A result of
    /// an earlier graph is computed again, with all the ops behind it; to reuse its values, copy them to an input.
    pub fn new<'a>(outputs: impl IntoIterator<Item = &'a Tensor>) -> Result<Self> {
        let outputs: Vec<_> = outputs.into_iter().collect();
        let mut graph = Self { nodes: Vec::new(), results: Vec::new(), storages: Vec::new() };
        let mut numbers = HashMap::new();
        let mut superseded = HashSet::new();
        let ensure_current = |tensor: &Tensor, superseded: &HashSet<u64>| {
            let current = !superseded.contains(&tensor.0.version);
            ensure!(
                current,
                Superseded,
                "{tensor} is used after an in-place op replaced it; use that op's result"
            );
            Ok(())
        };

        for tensor in ancestors(&outputs) {
            let storage = *numbers.entry(Arc::as_ptr(&tensor.0.storage)).or_insert_with(|| {
                let is_leaf = matches!(tensor.0.origin, Origin::Leaf);
                graph.storages.push(GraphStorage {
                    storage: tensor.0.storage.clone(),
                    owner: tensor.clone(),
                    is_leaf,
                    is_output: false,
                });
                graph.storages.len() - 1
            });
            let (op, in_place) = match tensor.0.origin {
                Origin::Op(op) => (op, false),
                Origin::InPlace(op) => (op, true),
                Origin::Leaf | Origin::View => continue,
            };
            tensor.0.sources.iter().try_for_each(|source| ensure_current(source, &superseded))?;
            let (inputs, target) = tensor.0.sources.split_at(tensor.0.sources.len() - usize::from(in_place));
            superseded.extend(target.iter().map(|target| target.0.version));
            let operand =
                |t: &Tensor| Operand { storage: numbers[&Arc::as_ptr(&t.0.storage)], layout: t.0.layout };
            let (inputs, output) =
                (inputs.iter().map(operand).collect(), Operand { storage, layout: tensor.0.layout });
            graph.nodes.push(Node { op, inputs, output, in_place, readers: None });
            graph.results.push(tensor.clone());
        }
        for output in outputs {
            ensure_current(output, &superseded)?;
            graph.storages[numbers[&Arc::as_ptr(&output.0.storage)]].is_output = true;
        }
        Ok(graph)
    }

    /// The ops, in running order.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The tensor that each node produces.
    pub fn results(&self) -> &[Tensor] {
        &self.results
    }
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Graph({} nodes)", self.nodes.len())
    }
}

/// `outputs` and all that they depend on, oldest first.
fn ancestors<'a>(outputs: &[&'a Tensor]) -> impl Iterator<Item = &'a Tensor> + use<'a> {
    let mut found = BTreeMap::new();
    let mut pending = outputs.to_vec();
    while let Some(tensor) = pending.pop() {
        if found.insert(tensor.0.id, tensor).is_none() {
            pending.extend(&tensor.0.sources);
        }
    }
    found.into_values()
}
