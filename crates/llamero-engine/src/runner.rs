//! Running the model's graph for one batch. Plans are kept, so steady decoding builds nothing.

use std::sync::Arc;

use llamero_models::{Model, Pass};
use llamero_tensor::backend::{host_buffer_type, try_vec};
use llamero_tensor::{Context, DType, Graph, PageTable, Plan, Result, Scheduler, Tensor, Transfer, set_n};

use crate::Options;
use crate::cache::Cache;

/// Enough for every batch size that a busy server cycles through between prompts.
const KEPT_PLANS: usize = 32;

/// All that a graph is built from. Everything else about a batch is input data.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    tokens: usize,
    wanted: usize,
}

/// The inputs of a [`Pass`], as host data or as the tensors that receive it.
#[derive(Default)]
pub(crate) struct Inputs<T> {
    pub tokens: T,
    pub positions: T,
    pub cells: T,
    pub starts: T,
    pub wanted: T,
    pub pages: T,
}

impl<T> Inputs<T> {
    fn each(&self) -> [&T; 6] {
        [&self.tokens, &self.positions, &self.cells, &self.starts, &self.wanted, &self.pages]
    }
}

struct Prepared {
    key: Key,
    plan: Plan,
    logits: Tensor,
}

pub(crate) struct Runner {
    model: Arc<dyn Model>,
    scheduler: Scheduler,
    inputs: Inputs<Tensor>,
    /// Most recently used last.
    plans: Vec<Prepared>,
    logits: Vec<f32>,
}

impl Runner {
    /// Reserves memory for a full batch that wants a row of logits for each sequence.
    pub fn new(
        model: Arc<dyn Model>,
        scheduler: Scheduler,
        cache: &Cache,
        options: &Options,
    ) -> Result<Self> {
        let (tokens, sequences) = (options.max_batch, options.max_sequences.min(options.max_batch));
        let mut context = Context::no_alloc();
        let mut vector = |len| context.tensor(DType::I32, &[len]);
        let inputs = Inputs {
            tokens: vector(tokens)?,
            positions: vector(tokens)?,
            cells: vector(tokens)?,
            starts: vector(tokens)?,
            wanted: vector(tokens)?,
            pages: vector(sequences * options.pages())?,
        };
        context.allocate(&host_buffer_type())?;
        let mut runner = Self { model, scheduler, inputs, plans: Vec::new(), logits: Vec::new() };
        let worst = runner.prepare(Key { tokens, wanted: sequences }, cache)?;
        runner.plans.push(worst);
        Ok(runner)
    }

    /// Runs one pass, which writes the state of `batch` and leaves its rows in [`Runner::logits`].
    pub fn run(&mut self, batch: &Inputs<Vec<i32>>, cache: &Cache) -> Result<()> {
        let key = Key { tokens: batch.tokens.len(), wanted: batch.wanted.len() };
        let mut prepared = match self.plans.iter().rposition(|prepared| prepared.key == key) {
            Some(found) => self.plans.remove(found),
            None => self.prepare(key, cache)?,
        };
        self.upload(batch)?;
        let len = key.wanted * self.model.spec().vocabulary;
        if self.logits.capacity() < len {
            self.logits = try_vec(len)?;
        }
        self.logits.resize(len, 0.0);
        let Prepared { plan, logits, .. } = &mut prepared;
        plan.run_then(|| if len > 0 { logits.get(&mut self.logits) } else { Ok(()) })?;
        if self.plans.len() == KEPT_PLANS {
            self.plans.remove(0);
        }
        self.plans.push(prepared);
        Ok(())
    }

    /// The wanted rows of the last pass.
    pub fn logits(&self) -> &[f32] {
        &self.logits
    }

    fn upload(&self, batch: &Inputs<Vec<i32>>) -> Result<()> {
        let (mut data, mut transfers) = (Vec::new(), Vec::new());
        for (tensor, values) in self.inputs.each().into_iter().zip(batch.each()) {
            let bytes: &[u8] = bytemuck::cast_slice(values);
            transfers.push(Transfer { tensor, offset: 0, data_offset: data.len(), len: bytes.len() });
            data.extend_from_slice(bytes);
        }
        set_n(&transfers, &data)
    }

    fn prepare(&mut self, key: Key, cache: &Cache) -> Result<Prepared> {
        let Inputs { tokens, positions, cells, starts, wanted, pages } = &self.inputs;
        let per_token = |tensor: &Tensor| tensor.slice(0, 0..key.tokens);
        let mut pass = Pass {
            tokens: per_token(tokens)?,
            table: PageTable {
                positions: per_token(positions)?,
                starts: per_token(starts)?,
                pages: pages.clone(),
            },
            cells: per_token(cells)?,
            wanted: wanted.slice(0, 0..key.wanted.max(1))?,
            state: cache.layers.clone(),
        };
        let logits = self.model.forward(&mut pass)?;
        // Leaving the logits out prunes all that only they need.
        let state = pass.state.iter().flat_map(|layer| [&layer.keys, &layer.values]);
        let graph = Graph::new(state.chain((key.wanted > 0).then_some(&logits)))?;

        let held = |scheduler: &Scheduler| {
            (0..scheduler.backends().len()).map(|i| scheduler.buffer_size(i)).sum::<usize>()
        };
        let before = held(&self.scheduler);
        let plan = self.scheduler.plan(&graph)?;
        if held(&self.scheduler) > before {
            // Older plans would keep the outgrown memory alive.
            self.plans.clear();
        }
        Ok(Prepared { key, plan, logits })
    }
}
