//! The loop.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::batch::{Batch, LEAST_CHUNK};
use super::job::Active;
use super::store::Store;
use super::{Job, SlotCommand, SlotStatus, Status, StoreOptions, lock};
use crate::{Chunk, Engine, Error, Logits, SequenceId};

pub(super) struct Slot {
    pub sequence: SequenceId,
    pub active: Option<Active>,
    /// When it last ran a job.
    pub used: Instant,
}

/// Runs jobs on an engine, a batch for each [`Scheduler::tick`].
pub struct Scheduler {
    pub(super) engine: Engine,
    pub(super) slots: Vec<Slot>,
    pub(super) queue: VecDeque<Active>,
    /// Those that are under way, oldest first. Only a model in stages has any between ticks.
    pub(super) batches: VecDeque<Batch>,
    pub(super) commands: Vec<SlotCommand>,
    pub(super) store: Store,
    /// A job was set aside. None starts until one ends, or they would only take turns.
    pub(super) is_crowded: bool,
    pub(super) status: Status,
    published: Arc<Mutex<Status>>,
    /// The tokens of prompts that a batch takes beside streams.
    pub(super) chunk: usize,
}

impl Scheduler {
    /// Makes a slot of each sequence that `engine`, which has none yet, has room for.
    pub fn new(mut engine: Engine, fingerprint: u64, store: &StoreOptions) -> Result<Self, Error> {
        let slots = (0..engine.options().max_sequences)
            .map(|_| Ok(Slot { sequence: engine.add_sequence()?, active: None, used: Instant::now() }))
            .collect::<Result<_, Error>>()?;
        let mut scheduler = Self {
            store: Store::open(&engine, fingerprint, store)?,
            engine,
            slots,
            queue: VecDeque::new(),
            batches: VecDeque::new(),
            commands: Vec::new(),
            is_crowded: false,
            status: Status::default(),
            published: Arc::default(),
            chunk: LEAST_CHUNK,
        };
        scheduler.publish();
        Ok(scheduler)
    }

    /// Runs one token, so that the first job does not wait for weights to be read and packed.
    pub fn warm_up(&mut self) -> Result<(), Error> {
        let sequence = self.slots[0].sequence;
        let chunks = [Chunk { sequence, tokens: &[0], logits: Logits::Last }];
        match self.engine.spec().is_causal {
            true => self.engine.evaluate(&chunks, |_, _| ())?,
            false => self.engine.embed(&chunks, |_, _| ())?,
        }
        self.engine.rewind(sequence, 0).map(drop)
    }

    /// Queues a job, or fails it at once.
    pub fn submit(&mut self, job: Job) {
        let active = Active::new(job);
        match self.check(&active) {
            Ok(()) => self.queue.push_back(active),
            Err(error) => {
                // The service has counted it as queued, and no tick may follow.
                self.publish();
                active.conclude(Err(Arc::new(error)));
            }
        }
    }

    /// Queues a command.
    pub fn command(&mut self, command: SlotCommand) {
        self.commands.push(command);
    }

    /// Whether a tick has anything to do.
    pub fn has_work(&self) -> bool {
        !self.queue.is_empty() || !self.commands.is_empty() || self.running().next().is_some()
    }

    /// Starts what can start, runs one batch of each kind, and ends what is over.
    pub fn tick(&mut self) {
        self.queue.retain(|active| !active.job.sink.is_closed());
        for slot in &mut self.slots {
            self.is_crowded &=
                slot.active.take_if(|active| !active.is_in_flight && active.job.sink.is_closed()).is_none();
        }
        self.run_commands();
        self.admit();
        self.publish();
        for embeds in [false, true] {
            if self.running().any(|(_, active)| active.is_embedding() == embeds) {
                self.step(embeds);
            }
        }

        let mut over = Vec::from_iter(
            self.slots.iter_mut().filter_map(|slot| slot.active.take_if(|active| active.end.is_some())),
        );
        self.is_crowded &= over.is_empty();
        if self.status.failure.is_some() {
            self.batches.drain(..).for_each(|batch| self.engine.cancel(batch.flight));
            over.extend(
                self.slots.iter_mut().filter_map(|slot| slot.active.take()).chain(self.queue.drain(..)),
            );
        }
        // Whoever hears that a job is over must not find it running.
        self.publish();
        for mut active in over {
            let end = active.end.take().unwrap_or_else(|| Err(Arc::new(self.unavailable())));
            active.conclude(end);
        }
    }

    /// The state after the last tick.
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// Writes the slots to the store's folder, if it has one.
    pub fn close(mut self) {
        if self.store.is_lasting() && self.status.failure.is_none() {
            while self.evict_idle(None) {}
        }
    }

    pub(super) fn shared_status(&self) -> Arc<Mutex<Status>> {
        self.published.clone()
    }

    pub(super) fn running(&self) -> impl Iterator<Item = (usize, &Active)> {
        self.slots.iter().enumerate().filter_map(|(index, slot)| Some((index, slot.active.as_ref()?)))
    }

    pub(super) fn held(&self, slot: usize) -> &[u32] {
        self.engine.tokens(self.slots[slot].sequence).unwrap_or_default()
    }

    pub(super) fn check_slot(&self, slot: usize) -> Result<(), Error> {
        match self.slots.len() {
            _ if self.status.failure.is_some() => Err(self.unavailable()),
            count if slot >= count => {
                Err(Error::Invalid(format!("there is no slot {slot}: they go up to {}", count - 1)))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn publish(&mut self) {
        let describe = |index| SlotStatus {
            tokens: self.held(index).len(),
            is_busy: self.slots[index].active.is_some(),
        };
        self.status.slots = (0..self.slots.len()).map(describe).collect();
        self.status.queued = self.queue.len();
        self.status.pages = self.engine.options().pages();
        self.status.used_pages = self.status.pages - self.engine.free_pages();
        [self.status.memory_bytes, self.status.disk_bytes] = self.store.bytes();
        lock(&self.published).clone_from(&self.status);
    }

    /// Goes out of service if `error` is a device's or a stage's.
    pub(super) fn notice(&mut self, error: &Error) {
        if error.is_lasting() {
            self.status.failure = Some(error.to_string());
        }
    }

    fn unavailable(&self) -> Error {
        Error::Unavailable(self.status.failure.clone().unwrap_or_default())
    }

    /// One job's mistake must not fail the batch of the others.
    fn check(&self, active: &Active) -> Result<(), Error> {
        self.check_slot(active.job.slot.unwrap_or(0))?;
        if !active.is_embedding() {
            self.engine.check_logits()?;
        }
        self.engine.check_prompt(&active.job.tokens)
    }
}
