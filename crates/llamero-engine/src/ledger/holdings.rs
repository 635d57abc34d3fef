//! Where the state of one sequence is, and what of it is worth keeping.

use std::collections::{BTreeMap, BTreeSet};

use llamero_tensor::PAGE_TOKENS;

use super::{Kind, Limits};

/// Sequences share a windowed page only if they share the full page of the same number.
#[derive(Clone, Debug, Default)]
pub(crate) struct Holdings {
    /// The full page of each stretch of [`PAGE_TOKENS`] tokens, even if no layer has a use for it.
    pub pages: Vec<u32>,
    /// The windowed pages that remain, by their number in the sequence.
    pub recent: BTreeMap<usize, u32>,
    /// The recurrent state after this many tokens: at the end, and at each checkpoint.
    pub slots: BTreeMap<usize, u32>,
    /// The lengths that a rewind is sure to reach.
    pub checkpoints: BTreeSet<usize>,
}

impl Holdings {
    pub fn units(&self) -> impl Iterator<Item = (Kind, u32)> {
        let pages = self.pages.iter().map(|&page| (Kind::Full, page));
        let recent = self.recent.values().map(|&page| (Kind::Window, page));
        pages.chain(recent).chain(self.slots.values().map(|&slot| (Kind::Slot, slot)))
    }

    pub fn renumber(&mut self, number: impl Fn(Kind, u32) -> u32) {
        self.pages.iter_mut().for_each(|page| *page = number(Kind::Full, *page));
        self.recent.values_mut().for_each(|page| *page = number(Kind::Window, *page));
        self.slots.values_mut().for_each(|slot| *slot = number(Kind::Slot, *slot));
    }

    /// The greatest length, up to `len`, from which the sequence can go on. It has at least `len` tokens.
    pub fn reachable(&self, len: usize, limits: &Limits) -> usize {
        if limits.is_recurrent {
            return self.slots.range(..=len).next_back().map_or(0, |(&len, _)| len);
        }
        let Some(window) = limits.window else { return len };
        let page_ends =
            self.recent.range(..len / PAGE_TOKENS).rev().map(|(number, _)| (number + 1) * PAGE_TOKENS);
        let is_held = |&len: &usize| window.pages(len).all(|number| self.recent.contains_key(&number));
        std::iter::once(len).chain(page_ends).find(is_held).unwrap_or(0)
    }

    /// Keeps what a sequence of `len` tokens, which is reachable, may hold. The earliest checkpoints give way.
    pub fn settle(&mut self, len: usize, limits: &Limits) {
        self.pages.truncate(len.div_ceil(PAGE_TOKENS));
        self.recent.split_off(&len.div_ceil(PAGE_TOKENS));
        self.checkpoints.split_off(&(len + 1));
        while self.checkpoints.len() > limits.options.checkpoints {
            self.checkpoints.pop_first();
        }
        // Pages that nothing needs stay while there is room, since they let a rewind go further.
        while let Some(window) = limits.window.filter(|_| self.recent.len() > limits.window_share()) {
            let is_spare = |number: &usize| {
                !window.pages_with_slack(len).contains(number)
                    && !self.checkpoints.iter().any(|&at| window.pages(at).contains(number))
            };
            if let Some(number) = self.recent.keys().copied().find(is_spare) {
                self.recent.remove(&number);
            } else {
                self.checkpoints.pop_first();
            }
        }
        self.slots.retain(|at, _| *at == len || self.checkpoints.contains(at));
    }
}
