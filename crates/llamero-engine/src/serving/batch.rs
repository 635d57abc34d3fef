//! What goes in each batch, and running it.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::job::Active;
use super::scheduler::{Scheduler, Slot};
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

impl Scheduler {
    /// Runs one batch, of the jobs that want embeddings or of the others.
    pub(super) fn step(&mut self, embeds: bool) {
        loop {
            let parts = self.plan(embeds);
            if parts.is_empty() {
                return;
            }
            match self.run(&parts, embeds) {
                Ok(()) => return,
                Err(Error::CacheFull { .. }) if self.evict_idle(None) || self.preempt() => {}
                // No row was given out, and whose it was shows only when each runs alone.
                Err(Error::NotFinite) if parts.len() > 1 => {
                    for part in parts.chunks(1) {
                        self.run(part, embeds).unwrap_or_else(|error| self.fail(part, error));
                    }
                    return;
                }
                Err(error) => return self.fail(&parts, error),
            }
        }
    }

    fn fail(&mut self, parts: &[Part], error: Error) {
        self.notice(&error);
        let error = Arc::new(error);
        for part in parts {
            self.slots[part.slot].active.iter_mut().for_each(|active| active.end = Some(Err(error.clone())));
        }
    }

    /// A token of every stream, and then prompts, oldest first.
    fn plan(&self, embeds: bool) -> Vec<Part> {
        let waiting = |&(slot, active): &(usize, &Active)| active.job.tokens.len() - self.held(slot).len();
        let mut jobs = Vec::from_iter(self.running().filter(|(_, active)| active.end.is_none()));
        let streams = jobs.iter().filter(|job| job.1.usage.generated_tokens > 0 && waiting(job) == 1).count();
        jobs.retain(|(_, active)| active.is_embedding() == embeds);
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

    fn run(&mut self, parts: &[Part], embeds: bool) -> Result<(), Error> {
        let tokens_of = |part: &Part| {
            Some(self.slots[part.slot].active.as_ref()?.job.tokens[part.positions.clone()].to_vec())
        };
        let tokens = Vec::from_iter(parts.iter().map(|part| tokens_of(part).unwrap_or_default()));
        let chunks = Vec::from_iter(parts.iter().zip(&tokens).map(|(part, tokens)| Chunk {
            sequence: self.slots[part.slot].sequence,
            tokens,
            logits: Logits::Tail(part.rows),
        }));
        let (start, longest) = (Instant::now(), self.engine.longest_sequence());
        let receive = |number: usize, row: &[f32]| {
            if let Some(active) = &mut self.slots[parts[number].slot].active {
                let before = active.usage.generated_tokens;
                active.receive(row, longest);
                self.status.generated_tokens += (active.usage.generated_tokens - before) as u64;
            }
        };
        if embeds { self.engine.embed(&chunks, receive) } else { self.engine.evaluate(&chunks, receive) }?;
        self.status.batches += 1;
        self.pace(tokens.iter().map(Vec::len).sum(), start.elapsed());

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
