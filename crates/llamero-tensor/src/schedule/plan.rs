//! A graph bound to back ends and memory.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use super::draft::Draft;
use super::split::{Direction, Segment};
use crate::backend::{Bindings, Node, Program};
use crate::error::{ensure, error};
use crate::layout::overlap;
use crate::tensor::Storage;
use crate::transfer::{Batch, Piece};
use crate::{Backend, Graph, Location, Result};

/// A graph that is ready to run. Running it builds nothing and allocates no tensor memory.
///
/// Plans from one scheduler share its memory, so they run one at a time, and a run ends the life of the last
/// run's outputs: reading them is then an error. A result that a [`Context`](crate::Context) has adopted and
/// allocated has memory of its own, and lasts.
pub struct Plan {
    stages: Vec<Stage>,
    splits: Vec<Split>,
    outputs: Outputs,
    residents: Residents,
}

struct Stage {
    copy_in: Batch,
    program: Box<dyn Program>,
    copy_out: Batch,
}

/// Results that lie in a scheduler's memory, and where.
type Outputs = Arc<[(Arc<Storage>, Location)]>;

/// The outputs that a scheduler's memory holds now. A plan keeps this locked while it runs.
#[derive(Clone, Default)]
pub(super) struct Residents(Arc<Mutex<Option<Outputs>>>);

impl fmt::Debug for Residents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Residents").finish_non_exhaustive()
    }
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
    /// The tensors that the bytes copied in belong to, in words.
    pub copied_in: Vec<String>,
    /// The tensors that the bytes copied back belong to, in words.
    pub copied_out: Vec<String>,
}

impl Split {
    fn new(segment: &Segment, graph: &Graph, device: &str) -> Self {
        let bytes = |direction| segment.copies(direction).map(|mirror| mirror.range.len()).sum();
        let tensors = |direction| {
            segment
                .copies(direction)
                .map(|mirror| graph.storages[mirror.original].owner.to_string())
                .collect()
        };
        Self {
            backend: segment.backend,
            device: device.to_owned(),
            nodes: segment.nodes.clone(),
            bytes_in: bytes(Direction::In),
            bytes_out: bytes(Direction::Out),
            copied_in: tensors(Direction::In),
            copied_out: tensors(Direction::Out),
        }
    }
}

impl Plan {
    pub(super) fn new(
        graph: &Graph,
        draft: &Draft,
        backends: &[Arc<dyn Backend>],
        bindings: &Bindings,
        residents: Residents,
    ) -> Result<Self> {
        let (mut stages, mut splits) = (Vec::new(), Vec::new());
        for (segment, steps) in draft.cut.segments.iter().zip(&draft.steps) {
            let steps: Vec<_> = steps.iter().map(|step| &draft.cut.nodes[step.clone()]).collect();
            steps.iter().try_for_each(|step| check_writes(step, bindings))?;
            let copy_in = transfer(segment, Direction::In, bindings)?;
            let copy_out = transfer(segment, Direction::Out, bindings)?;
            let backend = &backends[segment.backend];
            stages.push(Stage { copy_in, program: backend.compile(&steps, bindings)?, copy_out });
            splits.push(Split::new(segment, graph, &backend.device().name));
        }
        let outputs = (graph.storages.iter().zip(&bindings.0).zip(&draft.requests))
            .filter(|((entry, _), request)| entry.is_output && request.is_some())
            .filter_map(|((entry, at), _)| Some((entry.storage.clone(), at.clone()?)))
            .collect();
        Ok(Self { stages, splits, outputs, residents })
    }

    /// Computes the graph's outputs from the current values of its inputs.
    ///
    /// After an error the outputs cannot be read, and in-place ops before the failure may have taken effect.
    pub fn run(&mut self) -> Result<()> {
        self.run_then(|| Ok(()))
    }

    /// [`Plan::run`], with `read` called as soon as the work is queued. Reading the outputs there costs a device one
    /// wait in place of two.
    pub fn run_then(&mut self, read: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut outcome = self.start().and_then(|()| read());
        for stage in &mut self.stages {
            outcome = outcome.and(stage.program.wait());
        }
        if outcome.is_err() {
            self.outputs
                .iter()
                .for_each(|(storage, location)| drop(storage.planned().take_if(|at| at == location)));
        }
        outcome
    }

    fn start(&mut self) -> Result<()> {
        let moved = self.outputs.iter().any(|(storage, _)| storage.fixed.get().is_some());
        ensure!(!moved, Invalid, "an output was given memory after its graph was planned; plan it again");
        let mut residents = self.residents.0.lock().unwrap_or_else(PoisonError::into_inner);
        for (storage, location) in residents.take().as_deref().unwrap_or_default() {
            // Another scheduler may have computed the same result since.
            storage.planned().take_if(|planned| planned == location);
        }
        for stage in &mut self.stages {
            stage.copy_in.copy()?;
            stage.program.run()?;
            stage.copy_out.copy()?;
        }
        for (storage, location) in self.outputs.iter() {
            *storage.planned() = Some(location.clone());
        }
        *residents = Some(self.outputs.clone());
        Ok(())
    }

    /// How the graph was cut between back ends. The plan's `Display` form says the same in words.
    pub fn splits(&self) -> &[Split] {
        &self.splits
    }
}

/// The checked batch that fills the mirrors of a segment, or writes them back.
fn transfer(segment: &Segment, direction: Direction, bindings: &Bindings) -> Result<Batch> {
    let mut batch = Batch::default();
    for mirror in segment.copies(direction) {
        let mut side = |slot: usize, offset: usize| -> Result<_> {
            let at = bindings.0[slot].as_ref();
            let at = at.ok_or_else(|| error!(Unallocated, "a copied tensor has no memory"))?;
            Ok((batch.number(&at.buffer), at.offset + offset))
        };
        let (copy, original) = (side(mirror.slot, 0)?, side(mirror.original, mirror.range.start)?);
        let ((source, source_offset), (target, target_offset)) = match direction {
            Direction::In => (original, copy),
            Direction::Out => (copy, original),
        };
        batch.push(Piece { source, source_offset, target, target_offset, len: mirror.range.len() });
    }
    batch.sort_and_check()?;
    Ok(batch)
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
        for (index, split) in self.splits.iter().enumerate() {
            let Split { device, nodes, bytes_in, bytes_out, .. } = split;
            writeln!(
                f,
                "split {index} on {device}: nodes {nodes:?}, {bytes_in} bytes in, {bytes_out} bytes out"
            )?;
            split.copied_in.iter().try_for_each(|tensor| writeln!(f, "  in:  {tensor}"))?;
            split.copied_out.iter().try_for_each(|tensor| writeln!(f, "  out: {tensor}"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("splits", &self.splits).finish_non_exhaustive()
    }
}
