//! Logit bias and penalties, kept as a short list of the tokens that they touch.

use std::collections::VecDeque;

use super::scan::{Candidate, check_logit};
use super::{Error, SamplingParams};

/// A longer penalty window grows as it fills.
const RESERVED_WINDOW: usize = 4096;

#[derive(Debug, Clone, Copy)]
struct Entry {
    token: u32,
    bias: f32,
    /// Occurrences in the window.
    count: usize,
}

#[derive(Debug, Clone)]
pub(super) struct Adjustments {
    /// Sorted by token.
    entries: Vec<Entry>,
    window: VecDeque<u32>,
    window_len: usize,
}

impl Adjustments {
    pub(super) fn new(params: &SamplingParams) -> Self {
        let window_len = if params.penalizes() { params.repeat_last_n } else { 0 };
        let reserved = window_len.min(RESERVED_WINDOW);
        let mut entries = Vec::with_capacity(params.logit_bias.len() + reserved);
        entries.extend(params.logit_bias.iter().map(|&(token, bias)| Entry { token, bias, count: 0 }));
        entries.sort_by_key(|entry| entry.token);
        entries.dedup_by(|later, kept| {
            let repeated = later.token == kept.token;
            if repeated {
                kept.bias = (kept.bias + later.bias).min(f32::MAX);
            }
            repeated
        });
        Self { entries, window: VecDeque::with_capacity(reserved), window_len }
    }

    pub(super) fn accept(&mut self, token: u32) {
        if self.window_len == 0 {
            return;
        }
        if self.window.len() == self.window_len
            && let Some(oldest) = self.window.pop_front()
            && let Ok(index) = self.find(oldest)
        {
            let entry = &mut self.entries[index];
            entry.count -= 1;
            if entry.count == 0 && entry.bias == 0.0 {
                self.entries.remove(index);
            }
        }
        self.window.push_back(token);
        match self.find(token) {
            Ok(index) => self.entries[index].count += 1,
            Err(index) => self.entries.insert(index, Entry { token, bias: 0.0, count: 1 }),
        }
    }

    /// Fills `overrides` with the adjusted logits, sorted by token.
    pub(super) fn apply(
        &self,
        params: &SamplingParams,
        logits: &[f32],
        overrides: &mut Vec<Candidate>,
    ) -> Result<(), Error> {
        overrides.clear();
        overrides.reserve(self.entries.capacity());
        for &Entry { token, bias, count } in &self.entries {
            let unknown = Error::UnknownToken { token, vocabulary: logits.len() };
            let raw = *logits.get(token as usize).ok_or(unknown)?;
            check_logit(token, raw)?;
            let mut logit = raw + bias;
            if count > 0 && logit > f32::NEG_INFINITY {
                logit =
                    if logit > 0.0 { logit / params.repeat_penalty } else { logit * params.repeat_penalty };
                logit -= count as f32 * params.frequency_penalty + params.presence_penalty;
            }
            // Extreme settings saturate, so that only the model can cause a non-finite logit.
            overrides.push(Candidate { token, logit: logit.min(f32::MAX) });
        }
        Ok(())
    }

    fn find(&self, token: u32) -> Result<usize, usize> {
        self.entries.binary_search_by_key(&token, |entry| entry.token)
    }
}
