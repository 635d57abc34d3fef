//! The ops that do not simply run where their weights are.

use std::collections::HashMap;

use llamero_tensor::{Graph, Op, Result, Scheduler};

use crate::cache::Cache;
use crate::placement::{Assignment, Site};

/// Pins attention and recurrence to the device that holds their state, and a large batch's work on the host's
/// weights to the GPU that it borrows. `sites` lists the scheduler's back ends.
///
/// The host's layers keep their attention then. That ends a split in every layer, so the GPU holds one layer's
/// weights at a time.
pub(super) fn pin(
    scheduler: &mut Scheduler,
    sites: &[Site],
    graph: &Graph,
    assignment: &Assignment,
    cache: &Cache,
) -> Result<()> {
    let number = |site| sites.iter().position(|&known| known == site);
    let first_offloaded = assignment.first_offloaded();
    let mut lender = first_offloaded.and_then(|(_, site)| number(site)).zip(assignment.borrowing);
    let first_sheet =
        first_offloaded.and_then(|(layer, _)| cache.sheets.iter().find(|sheet| sheet.block >= layer));
    let end_of_host = first_sheet.and_then(|sheet| sheet.tensor.location());

    let mut state_homes = HashMap::new();
    for (node, result) in graph.nodes().iter().zip(graph.results()) {
        if let Some(written) = result.location().filter(|_| node.in_place) {
            let holds = |&index: &usize| written.buffer.is_of(&scheduler.backends()[index].buffer_type());
            state_homes.extend((0..sites.len()).find(holds).map(|home| (node.output.storage, home)));
        }
    }
    scheduler.unpin_all();
    for (node, result) in graph.nodes().iter().zip(graph.results()) {
        if let Some(written) = result.location().filter(|_| node.in_place) {
            lender = lender.filter(|_| end_of_host.as_ref() != Some(&written));
            continue;
        }
        let backend = match (node.op, &node.inputs[..]) {
            (Op::PagedAttention { .. }, [_, state, ..]) | (Op::CausalConv | Op::DeltaRule, [.., state]) => {
                state_homes.get(&state.storage).copied()
            }
            (Op::MatMul | Op::RmsNorm { .. } | Op::Binary(_), _) => lender
                .filter(|(_, borrowing)| node.output.layout.rows() >= borrowing.min_tokens)
                .map(|(lender, _)| lender),
            _ => None,
        };
        if let Some(backend) = backend.filter(|&backend| scheduler.backends()[backend].supports(node)) {
            scheduler.pin(result, backend)?;
        }
    }
    Ok(())
}
