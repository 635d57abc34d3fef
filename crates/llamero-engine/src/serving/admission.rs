//! Which job starts next, in which slot and from which prefix; and who gives way when pages run out.

use std::sync::Arc;

use llamero_tensor::PAGE_TOKENS;

use super::job::Active;
use super::{Scheduler, store};
use crate::reuse::{checkpoints, common_prefix};
use crate::{Error, SavedState};

/// What a slot has of a job's prompt.
#[derive(Clone, Copy)]
struct Overlap {
    slot: usize,
    /// The tokens that both start with.
    shared: usize,
    /// Those of them that the slot can go on from.
    usable: usize,
}

impl Scheduler {
    /// Starts jobs in their order. One that waits for a slot or a prefix lets others pass; one that waits for pages
    /// does not, or it could wait for ever.
    pub(super) fn admit(&mut self) {
        self.is_crowded &= self.running().count() > 0;
        let mut index = 0;
        while !self.is_crowded && self.running().count() < self.slots.len() {
            let Some(active) = self.queue.get(index) else { return };
            if active.job.slot.is_some_and(|slot| self.slots[slot].active.is_some()) {
                index += 1;
                continue;
            }
            let overlaps = self.overlaps(self.reusable(active));
            let usable = overlaps.iter().map(|overlap| overlap.usable).max().unwrap_or(0);
            if let Some((leader, shared)) = self.leader(active, usable) {
                let wants_checkpoint = self.engine.useful_checkpoints() > 0;
                if let Some(leader) = self.slots[leader]
                    .active
                    .as_mut()
                    .filter(|leader| wants_checkpoint && !leader.checkpoints.contains(&shared))
                {
                    leader.checkpoints.push(shared);
                }
                self.queue[index].is_follower = true;
                index += 1;
            } else if !self.has_room(active, &overlaps) {
                return;
            } else if let Some(mut active) = self.queue.remove(index) {
                match self.start(&mut active, &overlaps) {
                    Ok(slot) => self.slots[slot].active = Some(active),
                    Err(error) => active.conclude(Err(Arc::new(error))),
                }
            }
        }
    }

    /// Moves the idle slot that was used longest ago, other than `spared`, to the store. Returns whether there was one.
    pub(super) fn evict_idle(&mut self, spared: Option<usize>) -> bool {
        let holding = self.idle().filter(|&slot| Some(slot) != spared && !self.held(slot).is_empty());
        let Some(slot) = holding.min_by_key(|&slot| self.slots[slot].used) else { return false };
        let sequence = self.slots[slot].sequence;
        self.store.keep(&self.engine, sequence);
        self.engine.rewind(sequence, 0).is_ok()
    }

    /// Sets the youngest job aside, unless it is alone. Its slot is then idle.
    pub(super) fn preempt(&mut self) -> bool {
        let youngest = self
            .running()
            .max_by_key(|(_, active)| (active.end.is_none(), active.arrived))
            .map(|(slot, _)| slot);
        let Some(slot) = youngest.filter(|_| self.running().count() > 1) else { return false };
        self.slots[slot].active.take().into_iter().for_each(|active| self.queue.push_front(active));
        self.status.preemptions += 1;
        self.is_crowded = true;
        true
    }

    /// Gives `slot` up to `limit` tokens of `state`, at the cost of other idle slots if need be.
    pub(super) fn restore(
        &mut self,
        slot: usize,
        state: &SavedState,
        limit: Option<usize>,
    ) -> Result<usize, Error> {
        loop {
            match self.engine.restore(self.store.fingerprint, state, 0, limit, self.slots[slot].sequence) {
                Err(Error::CacheFull { .. }) if self.evict_idle(Some(slot)) => {}
                outcome => return outcome,
            }
        }
    }

    fn idle(&self) -> impl Iterator<Item = usize> {
        (0..self.slots.len()).filter(|&slot| self.slots[slot].active.is_none())
    }

    /// The tokens whose state the job can take from elsewhere.
    fn reusable<'a>(&self, active: &'a Active) -> &'a [u32] {
        let may_reuse = (active.job.reuse || active.has_started) && self.engine.spec().is_causal;
        &active.job.tokens[..if may_reuse { active.next_row } else { 0 }]
    }

    fn overlaps(&self, wanted: &[u32]) -> Vec<Overlap> {
        let overlap = |slot| {
            let shared = common_prefix(self.held(slot), wanted);
            Overlap {
                slot,
                shared,
                usable: self.engine.reachable(self.slots[slot].sequence, shared).unwrap_or(0),
            }
        };
        (0..self.slots.len()).map(overlap).collect()
    }

    /// A slot that is about to compute much more of the job's prompt than is `usable` now, and how much. A job that
    /// has begun to wait does so to the last token.
    fn leader(&self, active: &Active, usable: usize) -> Option<(usize, usize)> {
        let least = usable + if active.is_follower { 1 } else { PAGE_TOKENS };
        let shares = self
            .running()
            .map(|(slot, other)| (slot, common_prefix(&other.job.tokens, self.reusable(active))));
        shares
            .filter(|&(slot, shared)| shared > self.held(slot).len() && shared >= least)
            .max_by_key(|share| share.1)
    }

    /// Whether the job's prompt fits beside those of the running jobs. Replies may still outgrow the cache.
    fn has_room(&self, active: &Active, overlaps: &[Overlap]) -> bool {
        let pages = |active: &Active| (active.job.tokens.len() + 1).div_ceil(PAGE_TOKENS);
        let sequences = Vec::from_iter(self.running().map(|(slot, _)| self.slots[slot].sequence));
        let promised: usize = self
            .running()
            .map(|(slot, other)| pages(other) - self.held(slot).len().div_ceil(PAGE_TOKENS))
            .sum();
        let shared = self.running().map(|(slot, _)| overlaps[slot].usable / PAGE_TOKENS).max().unwrap_or(0);
        sequences.is_empty()
            || self.engine.pages_held(&sequences) + promised + pages(active) - shared
                <= self.engine.options().pages()
    }

    /// Gives a slot the longest prefix of the job that is to be had, and returns the slot.
    fn start(&mut self, active: &mut Active, overlaps: &[Overlap]) -> Result<usize, Error> {
        let lost = |slot: usize| self.held(slot).len() - overlaps[slot].usable;
        // Best is a slot whose own tokens the job continues, and then an empty one.
        let cost =
            |&slot: &usize| match lost(slot) < store::LEAST_TOKENS && lost(slot) <= overlaps[slot].usable {
                true => (0, usize::MAX - overlaps[slot].usable, self.slots[slot].used),
                false => (1, 0, self.slots[slot].used),
            };
        let slot = active
            .job
            .slot
            .or_else(|| self.idle().min_by_key(cost))
            .ok_or(Error::TooManySequences(self.slots.len()))?;
        let source = *overlaps
            .iter()
            .max_by_key(|overlap| (overlap.usable, overlap.slot == slot))
            .unwrap_or(&overlaps[slot]);
        let is_loss = lost(slot) >= store::LEAST_TOKENS;
        let stored = self.store.find(&self.engine, self.reusable(active), source.usable + PAGE_TOKENS);
        if is_loss {
            self.store.keep(&self.engine, self.slots[slot].sequence);
        }
        if source.slot != slot {
            self.engine.remove(self.slots[slot].sequence)?;
            self.slots[slot].sequence = self.engine.fork(self.slots[source.slot].sequence)?;
        }
        let mut reused = self.engine.rewind(self.slots[slot].sequence, source.usable)?;
        if let Some((state, len)) = stored {
            match self.restore(slot, &state, Some(len)) {
                Ok(len) => reused = len,
                Err(Error::CacheFull { .. }) => {}
                Err(error @ Error::Tensor(_)) => self.notice(&error),
                Err(error) => self.store.discard(&state, &error),
            }
        }

        let shared = overlaps.iter().map(|overlap| overlap.shared).max().unwrap_or(0);
        let count = if active.is_embedding() { 0 } else { self.engine.useful_checkpoints() };
        active.checkpoints = checkpoints(reused, shared, active.usage.prompt_tokens, count);
        if active.checkpoints.contains(&reused) {
            self.engine.checkpoint(self.slots[slot].sequence)?;
        }
        (active.usage.slot, active.is_follower) = (slot, false);
        if !std::mem::replace(&mut active.has_started, true) {
            (active.usage.cached_tokens, active.usage.queue_time) = (reused, active.arrived.elapsed());
            self.status.cached_tokens += reused as u64;
        }
        Ok(slot)
    }
}
