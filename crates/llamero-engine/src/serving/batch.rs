//! What goes in each batch, and running it.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::job::Active;
use super::scheduler::{Scheduler, Slot};
use crate::flight::Flight;
use crate::runner::Output;
use crate::{Chunk, Error, Logits};

/// While anything streams, prompts are cut into chunks that take about this long.
const CHUNK_TIME: Duration = Duration::from_millis(150);
/// Shorter chunks would spend their time reading weights.
pub(super) const LEAST_CHUNK: usize = 32;
/// The rows of logits in a batch beyond one for each job. They are few, since each is as large as the vocabulary.
const SPARE_ROWS: usize = 63;

/// The tokens of one slot in a batch.
struct Part {
    slot: usize,
    positions: Range<usize>,
    rows: usize,
}

/// A batch that has been launched.
pub(super) struct Batch {
    pub flight: Flight,
    parts: Vec<Part>,
    start: Instant,
}

impl Scheduler {
    /// Launches a batch for each stage that has none, of the jobs that want embeddings or of the others. Then it
    /// finishes the oldest.
    pub(super) fn step(&mut self, embeds: bool) {
        while self.batches.len() < self.engine.stages() && self.status.failure.is_none() {
            let parts = self.plan(embeds);
            if parts.is_empty() {
                break;
            }
            match self.launch(&parts, embeds) {
                Ok(flight) => {
                    self.mark(&parts, |active| active.is_in_flight = true);
                    self.batches.push_back(Batch { flight, parts, start: Instant::now() });
                }
                // No job is set aside until every batch has landed, and those that are over have left.
                Err(Error::CacheFull { .. }) if self.evict_idle(None) || self.land() => {}
                Err(Error::CacheFull { .. }) if self.running().any(|(_, active)| active.end.is_some()) => {
                    break;
                }
                Err(Error::CacheFull { .. }) if self.preempt() => {}
                Err(error) => self.fail(&parts, error),
            }
        }
        self.land();
    }

    fn mark(&mut self, parts: &[Part], change: impl Fn(&mut Active)) {
        parts.iter().for_each(|part| self.slots[part.slot].active.iter_mut().for_each(&change));
    }

    fn fail(&mut self, parts: &[Part], error: Error) {
        self.notice(&error);
        let error = Arc::new(error);
        self.mark(parts, |active| active.end = Some(Err(error.clone())));
    }

    /// A token of every stream, and then prompts, oldest first. With stages, the jobs take turns in a batch for each.
    fn plan(&self, embeds: bool) -> Vec<Part> {
        let waiting = |&(slot, active): &(usize, &Active)| active.job.tokens.len() - self.held(slot).len();
        let mut jobs = Vec::from_iter(self.running().filter(|(_, active)| active.end.is_none()));
        let streams = jobs.iter().filter(|job| job.1.usage.generated_tokens > 0 && waiting(job) == 1).count();
        jobs.retain(|(_, active)| active.is_embedding() == embeds);
        let share = jobs.len().div_ceil(self.engine.stages());
        jobs.retain(|(_, active)| !active.is_in_flight && !active.job.sink.is_closed());
        jobs.sort_by_key(|&(slot, active)| (!active.is_suspect, self.slots[slot].used));
        jobs.truncate(if jobs.first().is_some_and(|(_, active)| active.is_suspect) { 1 } else { share });
        jobs.sort_by_key(|job| (waiting(job) > 1, job.1.arrived));

        let (most, is_causal) = (self.engine.options().max_batch, self.engine.spec().is_causal);
        let mut room = if streams > 0 { most.min(streams + self.chunk) } else { most };
        let (mut parts, mut spare_rows) = (Vec::new(), SPARE_ROWS);
        for (slot, active) in jobs {
            let (start, len) = (self.held(slot).len(), active.job.tokens.len());
            let stops = active.checkpoints.iter().copied().filter(|&at| at > start);
            let last_row = if embeds { len } else { active.next_row + 1 + spare_rows };
            let end = stops.fold(len.min(start + room).min(last_row), usize::min);
            if end > start && (is_causal || end == len) {
                let rows = end.saturating_sub(active.next_row);
                room -= end - start;
                spare_rows = spare_rows.saturating_sub(rows.saturating_sub(1));
                parts.push(Part { slot, positions: start..end, rows });
            }
        }
        parts
    }

    fn launch(&mut self, parts: &[Part], embeds: bool) -> Result<Flight, Error> {
        let chunks = Vec::from_iter(parts.iter().map(|part| {
            let Slot { sequence, active, .. } = &self.slots[part.slot];
            let tokens = active.as_ref().map_or(&[][..], |active| &active.job.tokens[part.positions.clone()]);
            Chunk { sequence: *sequence, tokens, logits: Logits::Tail(part.rows) }
        }));
        self.engine.launch(&chunks, if embeds { Output::Hidden } else { Output::Logits })
    }

    /// Finishes the oldest batch, and returns whether there was one.
    fn land(&mut self) -> bool {
        let Some(Batch { flight, parts, start }) = self.batches.pop_front() else { return false };
        self.mark(&parts, |active| (active.is_in_flight, active.is_suspect) = (false, false));
        match self.finish(flight, &parts, start) {
            Ok(()) => {}
            Err(Error::NotFinite) if parts.len() > 1 => self.mark(&parts, |active| active.is_suspect = true),
            Err(error) => self.fail(&parts, error),
        }
        true
    }

    fn finish(&mut self, flight: Flight, parts: &[Part], start: Instant) -> Result<(), Error> {
        let longest = self.engine.longest_sequence();
        self.engine.land(flight, |number, row| {
            if let Some(active) = &mut self.slots[parts[number].slot].active {
                let before = active.usage.generated_tokens;
                active.receive(row, longest);
                self.status.generated_tokens += (active.usage.generated_tokens - before) as u64;
            }
        })?;
        self.status.batches += 1;
        self.pace(parts.iter().map(|part| part.positions.len()).sum(), start.elapsed());

        for Part { slot, positions, .. } in parts {
            let Slot { sequence, active: Some(active), used } = &mut self.slots[*slot] else { continue };
            *used = start;
            if positions.start < active.usage.prompt_tokens || positions.len() > 1 {
                self.status.prompt_tokens += positions.len() as u64;
            }
            if active.checkpoints.contains(&positions.end) {
                self.engine.checkpoint(*sequence)?;
            }
        }
        Ok(())
    }

    /// Powers of two keep the number of plans small.
    fn pace(&mut self, tokens: usize, time: Duration) {
        if tokens >= LEAST_CHUNK {
            let fitting = (tokens as f64 * CHUNK_TIME.div_duration_f64(time)) as usize;
            self.chunk = 1 << fitting.clamp(LEAST_CHUNK, 1 << 20).ilog2();
        }
    }
}
