//! Running the model's graph for one batch. Plans are kept, so steady decoding builds nothing.

mod inputs;
mod pins;

use std::sync::Arc;

use llamero_models::{LayerState, Model};
use llamero_tensor::backend::try_vec;
use llamero_tensor::{Backend, Graph, Plan, Result, Scheduler, Tensor};

pub(crate) use self::inputs::Inputs;
use self::inputs::Receivers;
use crate::Options;
use crate::cache::Cache;
use crate::placement::{Assignment, Backends, Site};

/// Enough for every batch size that a busy server cycles through between prompts.
const KEPT_PLANS: usize = 32;

/// All that a graph is built from. Everything else about a batch is input data.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    tokens: usize,
    wanted: usize,
}

struct Prepared {
    plan: Plan,
    logits: Tensor,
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
    logits: Vec<f32>,
}

impl Runner {
    /// Reserves memory for a full batch that wants a row of logits for each sequence.
    pub fn new(
        model: Arc<dyn Model>,
        backends: Backends,
        assignment: &Assignment,
        cache: &Cache,
        options: &Options,
    ) -> Result<Self> {
        let worst = Key { tokens: options.max_batch, wanted: options.max_sequences.min(options.max_batch) };
        let mut runner = Self {
            model,
            assignment: assignment.clone(),
            sites: backends.keys().copied().collect(),
            operations: vec![0; backends.len()],
            receivers: Receivers::new(&backends, assignment, cache.layers.len(), options)?,
            scheduler: Scheduler::new(backends.into_values()),
            worst,
            plans: Vec::new(),
            logits: Vec::new(),
        };
        let prepared = runner.prepare(worst, cache)?;
        runner.plans.push((worst, prepared));
        Ok(runner)
    }

    /// Writes the state of `batch` and leaves its rows in [`Runner::logits`].
    pub fn run(&mut self, batch: &Inputs<Vec<i32>>, cache: &Cache) -> Result<()> {
        let len = batch.wanted.len() * self.model.spec().vocabulary;
        if self.logits.capacity() < len {
            self.logits = try_vec(len)?;
        }
        self.logits.resize(len, 0.0);
        self.run_part(batch, 0, cache)
    }

    /// The wanted rows of the last batch.
    pub fn logits(&self) -> &[f32] {
        &self.logits
    }

    /// Each back end, and the number of ops that have run on it.
    pub fn operations(&self) -> impl Iterator<Item = (&Arc<dyn Backend>, u64)> {
        self.scheduler.backends().iter().zip(self.operations.iter().copied())
    }

    /// Runs `batch`, whose logits start at `first_row`: in one pass if the reserved memory allows.
    fn run_part(&mut self, batch: &Inputs<Vec<i32>>, first_row: usize, cache: &Cache) -> Result<()> {
        let key = batch.key();
        let mut prepared = match self.plans.iter().rposition(|(known, _)| *known == key) {
            Some(found) => self.plans.remove(found).1,
            None => self.prepare(key, cache)?,
        };
        if let Some(Prepared { plan, logits }) = &mut prepared {
            self.receivers.upload(batch)?;
            let vocabulary = self.model.spec().vocabulary;
            let rows = &mut self.logits[first_row * vocabulary..][..key.wanted * vocabulary];
            plan.run_then(|| if rows.is_empty() { Ok(()) } else { logits.get(rows) })?;
            plan.splits().iter().for_each(|split| self.operations[split.backend] += split.nodes.len() as u64);
        } else {
            let [first, second] = batch.halves();
            self.run_part(&first, first_row, cache)?;
            self.run_part(&second, first_row + first.wanted.len(), cache)?;
        }
        if self.plans.len() == KEPT_PLANS {
            self.plans.remove(0);
        }
        self.plans.push((key, prepared));
        Ok(())
    }

    /// The plan for `key`, unless it needs more memory on a GPU than is reserved there.
    fn prepare(&mut self, key: Key, cache: &Cache) -> Result<Option<Prepared>> {
        let mut pass = self.receivers.pass(key, cache)?;
        let logits = self.model.logits(&self.model.hidden(&mut pass)?)?;
        // Leaving the logits out prunes all that only they need.
        let state = pass.state.iter().flat_map(LayerState::tensors);
        let graph = Graph::new(state.chain((key.wanted > 0).then_some(&logits)))?;
        if self.sites.len() > 1 {
            pins::pin(&mut self.scheduler, &self.sites, &graph, &self.assignment, cache)?;
            if key != self.worst && key.tokens > 1 && !self.is_reserved_for(&graph)? {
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
        Ok(Some(Prepared { plan, logits }))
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
