//! Everything about a plan that can be known without allocating: steps, lifetimes and offsets.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::memory::{self, Packing, Request};
use super::split::{Cut, Direction};
use crate::Backend;
use crate::backend::Node;

/// A cut graph with its steps fused and its memory planned.
pub(super) struct Draft {
    pub cut: Cut,
    /// For each segment, the nodes of each step.
    pub steps: Vec<Vec<Range<usize>>>,
    /// For each back end, the buffers that it needs.
    pub packings: Vec<Packing>,
    /// For each slot that lies in those buffers, the number of its request in its home's packing.
    pub requests: Vec<Option<usize>>,
}

impl Draft {
    pub fn new(cut: Cut, backends: &[Arc<dyn Backend>]) -> Self {
        let steps: Vec<_> = cut
            .segments
            .iter()
            .map(|part| fuse(&*backends[part.backend], &cut.nodes, part.nodes.clone()))
            .collect();
        let (lives, donors) = lifetimes(&cut, &steps);

        let mut wanted: Vec<Vec<Request>> = backends.iter().map(|_| Vec::new()).collect();
        let mut requests = vec![None; cut.slots.len()];
        let mut by_birth: Vec<_> =
            lives.into_iter().enumerate().filter_map(|(slot, life)| Some((slot, life?))).collect();
        by_birth.sort_by_key(|(_, life)| *life.start());
        for (slot, life) in by_birth {
            let wanted = &mut wanted[cut.slots[slot].home];
            requests[slot] = donors[slot].and_then(|donor| requests[donor]);
            match requests[slot] {
                Some(shared) => {
                    let shared: &mut Request = &mut wanted[shared];
                    shared.steps = *shared.steps.start()..=*life.end();
                }
                None => {
                    requests[slot] = Some(wanted.len());
                    wanted.push(Request { size: cut.slots[slot].size, steps: life });
                }
            }
        }
        let pack = |(wanted, backend): (&Vec<Request>, &Arc<dyn Backend>)| {
            let buffer_type = backend.buffer_type();
            memory::pack(wanted, buffer_type.alignment(), buffer_type.max_size())
        };
        Self { packings: wanted.iter().zip(backends).map(pack).collect(), cut, steps, requests }
    }
}

fn fuse(backend: &dyn Backend, nodes: &[Node], mut rest: Range<usize>) -> Vec<Range<usize>> {
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let end = rest.start + backend.fuse(&nodes[rest.clone()]).clamp(1, rest.len());
        steps.push(rest.start..end);
        rest.start = end;
    }
    steps
}

type Lives = Vec<Option<RangeInclusive<usize>>>;

/// When each slot that needs planned memory is in use, and the dying slot whose memory it may take over.
///
/// Time advances with each step and each transfer.
fn lifetimes(cut: &Cut, steps: &[Vec<Range<usize>>]) -> (Lives, Vec<Option<usize>>) {
    let mut moments: Vec<Vec<usize>> = Vec::new();
    let mut lone_nodes = Vec::new();
    for (segment, steps) in cut.segments.iter().zip(steps) {
        let mirrored =
            |direction| segment.copies(direction).flat_map(|mirror| [mirror.slot, mirror.original]).collect();
        moments.push(mirrored(Direction::In));
        for step in steps {
            let step = &cut.nodes[step.clone()];
            if let [node] = step {
                lone_nodes.push((moments.len(), node));
            }
            let touched = || step.iter().flat_map(Node::operands).map(|operand| operand.storage);
            let never_stored = |slot: usize| {
                let reads = touched().filter(|&other| other == slot).count() - 1;
                step.iter()
                    .any(|node| node.output.storage == slot && node.readers == Some(reads) && reads > 0)
            };
            moments.push(touched().filter(|&slot| !never_stored(slot)).collect());
        }
        moments.push(mirrored(Direction::Out));
    }
    moments.push((0..cut.slots.len()).filter(|&slot| cut.slots[slot].is_output).collect());

    let mut lives: Lives = vec![None; cut.slots.len()];
    for (now, slots) in moments.into_iter().enumerate() {
        for slot in
            slots.into_iter().filter(|&slot| cut.slots[slot].fixed.is_none() && !cut.slots[slot].is_leaf)
        {
            lives[slot] = Some(lives[slot].as_ref().map_or(now, |life| *life.start())..=now);
        }
    }

    let mut donors = vec![None; cut.slots.len()];
    for (now, node) in lone_nodes.into_iter().filter(|(_, node)| node.op.is_elementwise() && !node.in_place) {
        let result = &cut.slots[node.output.storage];
        let can_donate = |slot: usize| {
            lives[slot].as_ref().is_some_and(|life| *life.end() == now)
                && (cut.slots[slot].home, cut.slots[slot].size) == (result.home, result.size)
                && node.inputs.iter().all(|input| input.storage != slot || input.layout == node.output.layout)
        };
        donors[node.output.storage] =
            node.inputs.iter().map(|input| input.storage).find(|&slot| can_donate(slot));
    }
    (lives, donors)
}
