//! Running the model's graph for one batch. Plans are kept, so steady decoding builds nothing.

mod inputs;
mod pins;

use std::sync::Arc;

use llamero_models::{LayerState, Model, Spec};
use llamero_tensor::backend::try_vec;
use llamero_tensor::{Backend, Graph, Plan, Result, Scheduler, Tensor};

pub(crate) use self::inputs::Inputs;
use self::inputs::Receivers;
use crate::Options;
use crate::cache::Cache;
use crate::ledger::Limits;
use crate::placement::{Assignment, Backends, Site};

/// Enough for every batch size that a busy server cycles through between prompts.
const KEPT_PLANS: usize = 32;

/// What a pass gives for each wanted token.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Output {
    Logits,
    Hidden,
}

impl Output {
    pub fn width(self, spec: &Spec) -> usize {
        if self == Self::Logits { spec.vocabulary } else { spec.width }
    }
}

/// All that a graph is built from. Everything else about a batch is input data.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    tokens: usize,
    wanted: usize,
    output: Output,
}

struct Prepared {
    plan: Plan,
    result: Tensor,
}

pub(crate) struct Runner {
    model: Arc<dyn Model>,
    assignment: Assignment,
    scheduler: Scheduler,
    /// The site of each of the scheduler's back ends, and the ops that have run there.
    sites: Vec<Site>,
    operations: Vec<u64>,
    receivers: Receivers,
    /// The batch that memory is reserved for.
    worst: Key,
    /// Most recently used last. A batch that has no plan must be cut.
    plans: Vec<(Key, Option<Prepared>)>,
    rows: Vec<f32>,
}

impl Runner {
    /// Reserves memory for a full batch that wants a row of logits for each sequence, or else every hidden state.
    pub fn new(
        model: Arc<dyn Model>,
        backends: Backends,
        assignment: &Assignment,
        cache: &Cache,
        limits: &Limits,
    ) -> Result<Self> {
        let Options { max_batch: tokens, max_sequences, .. } = limits.options;
        let worst = match model.spec().is_causal && model.spec().has_head() {
            true => Key { tokens, wanted: max_sequences.min(tokens), output: Output::Logits },
            false => Key { tokens, wanted: tokens, output: Output::Hidden },
        };
        let mut runner = Self {
            assignment: assignment.clone(),
            sites: backends.keys().copied().collect(),
            operations: vec![0; backends.len()],
            receivers: Receivers::new(&backends, assignment, model.spec(), limits)?,
            model,
            scheduler: Scheduler::new(backends.into_values()),
            worst,
            plans: Vec::new(),
            rows: Vec::new(),
        };
        let prepared = runner.prepare(worst, cache)?;
        runner.plans.push((worst, prepared));
        Ok(runner)
    }

    /// Writes the state of `batch` and leaves its rows in [`Runner::rows`]. Only a later stage has a `stream`.
    pub fn run(
        &mut self,
        batch: &Inputs<Vec<i32>>,
        stream: &[f32],
        output: Output,
        cache: &Cache,
    ) -> Result<()> {
        let len = batch.wanted.len() * output.width(self.model.spec());
        if self.rows.capacity() < len {
            self.rows = try_vec(len)?;
        }
        self.rows.resize(len, 0.0);
        self.run_part(batch, stream, output, 0, cache)
    }

    /// The wanted rows of the last batch.
    pub fn rows(&self) -> &[f32] {
        &self.rows
    }

    /// Each back end, and the number of ops that have run on it.
    pub fn operations(&self) -> impl Iterator<Item = (&Arc<dyn Backend>, u64)> {
        self.scheduler.backends().iter().zip(self.operations.iter().copied())
    }

    /// Runs `batch`, whose rows start at `first_row`: in one pass if the reserved memory allows.
    fn run_part(
        &mut self,
        batch: &Inputs<Vec<i32>>,
        stream: &[f32],
        output: Output,
        first_row: usize,
        cache: &Cache,
    ) -> Result<()> {
        let key = Key { tokens: batch.len(), wanted: batch.wanted.len(), output };
        let mut prepared = match self.plans.iter().rposition(|(known, _)| *known == key) {
            Some(found) => self.plans.remove(found).1,
            None => self.prepare(key, cache)?,
        };
        if let Some(Prepared { plan, result }) = &mut prepared {
            self.receivers.upload(batch, stream)?;
            let width = output.width(self.model.spec());
            let rows = &mut self.rows[first_row * width..][..key.wanted * width];
            plan.run_then(|| if rows.is_empty() { Ok(()) } else { result.get(rows) })?;
            plan.splits().iter().for_each(|split| self.operations[split.backend] += split.nodes.len() as u64);
        } else {
            let [first, second] = batch.halves();
            let (early, late) = stream.split_at(stream.len() / batch.len() * first.len());
            self.run_part(&first, early, output, first_row, cache)?;
            self.run_part(&second, late, output, first_row + first.wanted.len(), cache)?;
        }
        if self.plans.len() == KEPT_PLANS {
            self.plans.remove(0);
        }
        self.plans.push((key, prepared));
        Ok(())
    }

    /// The plan for `key`, unless it needs more memory on a GPU than is reserved there.
    fn prepare(&mut self, key: Key, cache: &Cache) -> Result<Option<Prepared>> {
        let mut pass = self.receivers.pass(key, self.model.spec(), cache)?;
        let hidden = self.model.hidden(&mut pass)?;
        let result = if key.output == Output::Logits { self.model.logits(&hidden)? } else { hidden };
        // Leaving the result out prunes all that only it needs.
        let state = pass.state.iter().flat_map(LayerState::tensors);
        let graph = Graph::new(state.chain((key.wanted > 0).then_some(&result)))?;
        if self.sites.len() > 1 {
            pins::pin(&mut self.scheduler, &self.sites, &graph, &self.assignment, cache)?;
            let can_be_cut = key.tokens > 1 && self.model.spec().is_causal;
            if key != self.worst && can_be_cut && !self.is_reserved_for(&graph)? {
                return Ok(None);
            }
        }

        let held = |scheduler: &Scheduler| {
            (0..scheduler.backends().len()).map(|i| scheduler.buffer_size(i)).sum::<usize>()
        };
        let before = held(&self.scheduler);
        let plan = self.scheduler.plan(&graph)?;
        if held(&self.scheduler) > before {
            // Older plans would keep the outgrown memory alive.
            self.plans.clear();
        }
        Ok(Some(Prepared { plan, result }))
    }

    fn is_reserved_for(&self, graph: &Graph) -> Result<bool> {
        let needs = self.scheduler.measure(graph)?.into_iter().enumerate();
        Ok(needs.filter(|&(index, _)| self.sites[index] != Site::Host).all(|(index, needed)| {
            let held = self.scheduler.buffer_size(index);
            let largest = self.scheduler.backends()[index].buffer_type().max_size();
            // If it took several buffers, the first is at least half full, and only that much is sure to fit.
            needed <= if held <= largest { held } else { largest / 2 }
        }))
    }
}
