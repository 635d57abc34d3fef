//! A graph bound to back ends and memory.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, PoisonError};

use super::draft::Draft;
use super::split::Mirror;
use crate::backend::{Bindings, Node, Program};
use crate::error::{ensure, error};
use crate::layout::overlap;
use crate::tensor::Storage;
use crate::transfer::{Batch, Piece};
use crate::{Backend, Graph, Location, Result};

/// A graph that is ready to run. Running it builds nothing and allocates no tensor memory.
///
/// Plans from one scheduler share its memory: read a plan's outputs before running another.
pub struct Plan {
    stages: Vec<Stage>,
    splits: Vec<Split>,
    outputs: Vec<(Arc<Storage>, Location)>,
}

struct Stage {
    copy_in: Batch,
    program: Box<dyn Program>,
    copy_out: Batch,
}

/// A run of nodes on one back end.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Split {
    /// The back end's position in the scheduler's list.
    pub backend: usize,
    /// The name of its device.
    pub device: String,
    /// The nodes, as positions in [`Graph::nodes`].
    pub nodes: Range<usize>,
    /// Bytes copied to the device first, in one batch.
    pub bytes_in: usize,
    /// Bytes copied back afterwards, for results whose memory is elsewhere.
    pub bytes_out: usize,
}

impl Plan {
    pub(super) fn new(
        graph: &Graph,
        draft: &Draft,
        backends: &[Arc<dyn Backend>],
        bindings: &Bindings,
    ) -> Result<Self> {
        let (mut stages, mut splits) = (Vec::new(), Vec::new());
        for (segment, steps) in draft.cut.segments.iter().zip(&draft.steps) {
            let steps: Vec<_> = steps.iter().map(|step| &draft.cut.nodes[step.clone()]).collect();
            steps.iter().try_for_each(|step| check_writes(step, bindings))?;
            let (copy_in, bytes_in) = transfer(&segment.mirrors, bindings, true)?;
            let (copy_out, bytes_out) = transfer(&segment.mirrors, bindings, false)?;
            let backend = &backends[segment.backend];
            stages.push(Stage { copy_in, program: backend.compile(&steps, bindings)?, copy_out });
            let device = backend.device().name.clone();
            splits.push(Split {
                backend: segment.backend,
                device,
                nodes: segment.nodes.clone(),
                bytes_in,
                bytes_out,
            });
        }
        let outputs = graph.storages.iter().zip(&bindings.0).filter(|(entry, _)| entry.is_output);
        let outputs = outputs.filter_map(|(entry, at)| Some((entry.storage.clone(), at.clone()?))).collect();
        Ok(Self { stages, splits, outputs })
    }

    /// Computes the graph's outputs from the current values of its inputs.
    pub fn run(&mut self) -> Result<()> {
        for stage in &mut self.stages {
            stage.copy_in.copy()?;
            stage.program.run()?;
            stage.copy_out.copy()?;
        }
        for (storage, location) in &self.outputs {
            *storage.planned.lock().unwrap_or_else(PoisonError::into_inner) = Some(location.clone());
        }
        Ok(())
    }

    /// How the graph was cut between back ends. The plan's `Display` form says the same in words.
    pub fn splits(&self) -> &[Split] {
        &self.splits
    }
}

/// The batch that fills the mirrors of a segment, or writes them back, and its size.
fn transfer(mirrors: &[Mirror], bindings: &Bindings, inward: bool) -> Result<(Batch, usize)> {
    let (mut batch, mut bytes) = (Batch::default(), 0);
    for mirror in mirrors.iter().filter(|mirror| if inward { mirror.copy_in } else { mirror.copy_out }) {
        let mut side = |slot: usize, offset: usize| {
            let at = bindings.0[slot]
                .as_ref()
                .ok_or_else(|| error!(Unallocated, "a copied tensor has no memory"))?;
            Ok::<_, crate::Error>((batch.number(&at.buffer), at.offset + offset))
        };
        let (copy, original) = (side(mirror.slot, 0)?, side(mirror.original, mirror.range.start)?);
        let ((source, source_offset), (target, target_offset)) =
            if inward { (original, copy) } else { (copy, original) };
        batch.push(Piece { source, source_offset, target, target_offset, len: mirror.range.len() });
        bytes += mirror.range.len();
    }
    Ok((batch, bytes))
}

/// Upholds what [`Node`] promises back ends. Tensors placed over the same bytes of a buffer could break it.
fn check_writes(step: &[Node], bindings: &Bindings) -> Result<()> {
    for node in step {
        let Ok((written, output)) = bindings.locate(&node.output) else { continue };
        written.ensure_writable()?;
        for other in step.iter().flat_map(Node::operands).filter(|other| other.storage != node.output.storage)
        {
            let Ok((buffer, layout)) = bindings.locate(other) else { continue };
            let harmless = step.len() == 1 && node.op.is_elementwise() && layout == output;
            let clash = buffer == written && overlap(&layout.extent(), &output.extent()) && !harmless;
            ensure!(!clash, Overlap, "{:?} would write {output} over its operand {layout}", node.op);
        }
    }
    Ok(())
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Split { device, nodes, bytes_in, bytes_out, .. }) in self.splits.iter().enumerate() {
            writeln!(
                f,
                "split {index} on {device}: nodes {nodes:?}, {bytes_in} bytes in, {bytes_out} bytes out"
            )?;
        }
        Ok(())
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("splits", &self.splits).finish_non_exhaustive()
    }
}
