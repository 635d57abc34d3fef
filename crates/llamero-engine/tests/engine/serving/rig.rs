//! A scheduler, and the means to check it.

use std::sync::{Arc, mpsc};

use llamero_cpu::{Cpu, CpuOptions};
use llamero_engine::serving::{Scheduler, Sink, SlotAction, SlotCommand, SlotOutcome, Status, StoreOptions};
use llamero_engine::{Engine, Error, Options};
use llamero_models::{Model, StateShape};
use llamero_tensor::Backend;

use super::client::{Client, Request};
use crate::common::toy::{FULL, HYBRID, SLIDING, Toy};
use crate::support::{FINGERPRINT, ROW, options};

pub const DENSE: &[StateShape] = &[FULL, FULL];
pub const KINDS: [&[StateShape]; 3] = [DENSE, SLIDING, HYBRID];
/// The state of one token in [`DENSE`].
pub const TOKEN_BYTES: u64 = 4 * ROW as u64;
/// No test has work for more ticks, so reaching this is a livelock.
const MOST_TICKS: usize = 5000;

pub struct Rig {
    pub scheduler: Scheduler,
    model: Arc<dyn Model>,
    backend: Arc<dyn Backend>,
    options: Options,
}

pub fn cpu() -> Arc<dyn Backend> {
    Arc::new(Cpu::new(CpuOptions { threads: 1, isa: None, keep_packed: true }).unwrap())
}

pub fn in_memory(memory: u64) -> StoreOptions {
    StoreOptions { memory, disk: None }
}

impl Rig {
    /// With batches of 64 tokens, and no store.
    pub fn new(layers: &[StateShape], context: usize, slots: usize) -> Self {
        Self::with_store(layers, context, slots, &in_memory(0))
    }

    pub fn with_store(layers: &[StateShape], context: usize, slots: usize, store: &StoreOptions) -> Self {
        let backend = cpu();
        Self::of(Toy::new(layers, &*backend), backend, options(context, slots), FINGERPRINT, store)
    }

    pub fn of(
        model: impl Model + 'static,
        backend: Arc<dyn Backend>,
        options: Options,
        fingerprint: u64,
        store: &StoreOptions,
    ) -> Self {
        let model = Arc::new(model);
        let engine = Engine::new(model.clone(), backend.clone(), options).unwrap();
        let mut scheduler = Scheduler::new(engine, fingerprint, store).unwrap();
        scheduler.warm_up().unwrap();
        Self { scheduler, model, backend, options }
    }

    pub fn status(&self) -> Status {
        self.scheduler.status().clone()
    }

    pub fn submit(&mut self, request: Request) -> Client {
        let client = Client::new(request);
        self.scheduler.submit(client.job());
        client
    }

    pub fn tick(&mut self, count: usize) {
        (0..count).for_each(|_| self.scheduler.tick());
    }

    #[track_caller]
    pub fn settle(&mut self) {
        for _ in 0..MOST_TICKS {
            if !self.scheduler.has_work() {
                return;
            }
            self.scheduler.tick();
        }
        panic!("the work never ends: {:?}", self.status());
    }

    /// Runs requests that arrive together, and checks them.
    #[track_caller]
    pub fn run_all<const N: usize>(&mut self, requests: [Request; N]) -> [Client; N] {
        let clients = requests.map(|request| self.submit(request));
        self.settle();
        for client in &clients {
            self.check(client);
        }
        clients
    }

    /// Runs and checks one request, and that it computed just the tokens that were not cached.
    #[track_caller]
    pub fn run(&mut self, request: Request) -> Client {
        let before = self.status().prompt_tokens;
        let [client] = self.run_all([request]);
        let computed = (self.status().prompt_tokens - before) as usize;
        assert_eq!(computed + client.usage().cached_tokens, client.request.prompt.len());
        client
    }

    /// The tokens that a request did not have to compute.
    #[track_caller]
    pub fn cached(&mut self, request: Request) -> usize {
        self.run(request).usage().cached_tokens
    }

    /// Checks a client against its request run alone. One that has not heard the end must have the start.
    #[track_caller]
    pub fn check(&self, client: &Client) {
        let options = Options { max_sequences: 1, max_batch: 4096, ..self.options };
        let engine = Engine::new(self.model.clone(), self.backend.clone(), options).unwrap();
        let (expected, actual) = (client.request.alone(engine), client.transcript());
        if client.is_closed() {
            return assert!(expected.starts_with(&actual), "{:?}", client.request);
        }
        let usage = client.usage();
        assert!(actual == expected, "{:?}, {usage:?}", client.request);
        assert_eq!(
            (usage.prompt_tokens, usage.generated_tokens),
            (client.request.prompt.len(), expected.tokens.len())
        );
    }

    /// Queues a command, whose outcome then comes through the channel.
    pub fn order(&mut self, slot: usize, action: SlotAction) -> mpsc::Receiver<Result<SlotOutcome, Error>> {
        let (sender, outcome) = mpsc::channel();
        let reply = Box::new(move |outcome| sender.send(outcome).unwrap());
        self.scheduler.command(SlotCommand { slot, action, reply });
        outcome
    }

    /// Returns the tokens that it moved.
    pub fn command(&mut self, slot: usize, action: SlotAction) -> Result<usize, Error> {
        let outcome = self.order(slot, action);
        self.settle();
        outcome.try_recv().unwrap().map(|outcome| outcome.tokens)
    }

    #[track_caller]
    pub fn check_no_page_leaks(&mut self) {
        for slot in 0..self.options.max_sequences {
            self.command(slot, SlotAction::Erase).unwrap();
        }
        let status = self.status();
        assert_eq!((status.used_pages, status.queued, status.running()), (0, 0, 0));
    }
}
