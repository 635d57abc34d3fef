//! Cutting a placed graph at device boundaries, and mirroring what a back end cannot reach.

use std::ops::Range;
use std::sync::Arc;

use crate::backend::{Node, Operand};
use crate::{Backend, Graph, Location};

/// Mirrors start at multiples of this, so that views keep their alignment.
const MIRROR_ALIGNMENT: usize = 256;

/// A storage of the graph, or a mirror of part of one.
pub(super) struct Slot {
    pub size: usize,
    /// The back end in whose memory it lies, unless it is fixed elsewhere.
    pub home: usize,
    pub fixed: Option<Location>,
    /// It needs memory that outlasts the graph.
    pub is_leaf: bool,
    pub is_output: bool,
}

/// A slot that stands in for `range` of another during one segment.
pub(super) struct Mirror {
    pub slot: usize,
    pub original: usize,
    pub range: Range<usize>,
    pub copy_in: bool,
    pub copy_out: bool,
}

/// Consecutive nodes on one back end.
pub(super) struct Segment {
    pub backend: usize,
    pub nodes: Range<usize>,
    pub mirrors: Vec<Mirror>,
}

/// Into a segment's mirrors before it runs, or out of them afterwards.
#[derive(Clone, Copy)]
pub(super) enum Direction {
    In,
    Out,
}

impl Segment {
    /// The mirrors that are copied in `direction`.
    pub fn copies(&self, direction: Direction) -> impl Iterator<Item = &Mirror> {
        self.mirrors.iter().filter(move |mirror| match direction {
            Direction::In => mirror.copy_in,
            Direction::Out => mirror.copy_out,
        })
    }
}

/// A graph rewritten so that every node touches only memory that its back end can reach.
pub(super) struct Cut {
    pub nodes: Vec<Node>,
    pub slots: Vec<Slot>,
    pub segments: Vec<Segment>,
}

impl Cut {
    pub fn new(graph: &Graph, backends: &[Arc<dyn Backend>], placement: &[usize]) -> Self {
        let slots = graph.storages.iter().map(|entry| Slot {
            size: entry.storage.layout.byte_len(),
            home: 0,
            fixed: entry.storage.fixed.get().cloned(),
            is_leaf: entry.is_leaf,
            is_output: entry.is_output,
        });
        let mut cut = Self { nodes: graph.nodes.clone(), slots: slots.collect(), segments: Vec::new() };
        // In reverse, so that the first node to touch a storage decides.
        for (node, &backend) in graph.nodes.iter().zip(placement).rev() {
            node.operands().for_each(|operand| cut.slots[operand.storage].home = backend);
        }
        let mut start = 0;
        for run in placement.chunk_by(PartialEq::eq) {
            let nodes = start..start + run.len();
            start = nodes.end;
            let mirrors = cut.mirror(nodes.clone(), backends, run[0]);
            cut.segments.push(Segment { backend: run[0], nodes, mirrors });
        }
        cut.count_readers();
        cut
    }

    /// Points `nodes` at mirrors of the storages that `backend` cannot use where they are.
    fn mirror(&mut self, nodes: Range<usize>, backends: &[Arc<dyn Backend>], backend: usize) -> Vec<Mirror> {
        let own = backends[backend].buffer_type();
        let reachable = |node: &Node, index: usize, slot: &Slot| match &slot.fixed {
            Some(at) if index < node.inputs.len() => {
                backends[backend].reads_in_place(node, index, &at.buffer)
            }
            Some(at) => at.buffer.is_of(&own),
            None => Arc::ptr_eq(&backends[slot.home].buffer_type(), &own),
        };
        let mut mirrors = std::collections::BTreeMap::<usize, Mirror>::new();
        for node in &self.nodes[nodes.clone()] {
            for (index, &Operand { storage, layout }) in node.operands().enumerate() {
                if !reachable(node, index, &self.slots[storage]) {
                    let slot = self.slots.len() + mirrors.len();
                    let fresh = Mirror {
                        slot,
                        original: storage,
                        range: layout.extent(),
                        copy_in: true,
                        copy_out: false,
                    };
                    mirrors.entry(storage).or_insert(fresh);
                }
            }
        }
        for node in &self.nodes[nodes.clone()] {
            for operand in node.operands() {
                if let Some(Mirror { range, .. }) = mirrors.get_mut(&operand.storage) {
                    let extent = operand.layout.extent();
                    *range = range.start.min(extent.start / MIRROR_ALIGNMENT * MIRROR_ALIGNMENT)
                        ..range.end.max(extent.end);
                }
            }
            if let Some(mirror) = mirrors.get_mut(&node.output.storage) {
                mirror.copy_out = true;
                // A fresh result fills its whole storage, so there is nothing to bring in.
                mirror.copy_in &= node.in_place;
            }
        }
        for node in &mut self.nodes[nodes] {
            for operand in node.inputs.iter_mut().chain([&mut node.output]) {
                if let Some(mirror) = mirrors.get(&operand.storage) {
                    operand.storage = mirror.slot;
                    operand.layout.offset -= mirror.range.start;
                }
            }
        }
        let mut mirrors: Vec<_> = mirrors.into_values().collect();
        mirrors.sort_by_key(|mirror| mirror.slot);
        self.slots.extend(mirrors.iter().map(|mirror| Slot {
            size: mirror.range.len(),
            home: backend,
            fixed: None,
            is_leaf: false,
            is_output: false,
        }));
        mirrors
    }

    /// Fills in [`Node::readers`].
    fn count_readers(&mut self) {
        let private = |slot: &Slot| (slot.fixed.is_none() && !slot.is_leaf && !slot.is_output).then_some(0);
        let mut readers: Vec<_> = self.slots.iter().map(private).collect();
        for mirror in self.segments.iter().flat_map(|segment| &segment.mirrors) {
            (readers[mirror.slot], readers[mirror.original]) = (None, None);
        }
        for node in &self.nodes {
            for input in &node.inputs {
                readers[input.storage] = readers[input.storage].map(|count| count + 1);
            }
            if node.in_place {
                readers[node.output.storage] = None;
            }
        }
        self.nodes.iter_mut().for_each(|node| node.readers = readers[node.output.storage]);
    }
}
