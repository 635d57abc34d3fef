//! Growing sequences. A growth takes any number of passes, and the sequence changes only when it is committed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use llamero_tensor::PAGE_TOKENS;

use super::{Holdings, Kind, Ledger, Sequence, SequenceId};
use crate::Error;

/// State set aside for one sequence to grow into. It ends in [`Ledger::commit`] or [`Ledger::cancel`].
pub(crate) struct Growth {
    sequence: SequenceId,
    /// The length of the sequence.
    start: usize,
    /// The positions of the tokens in the current pass.
    pub positions: Range<usize>,
    /// All that the grown sequence will hold, except that windowed pages come and go with the passes.
    pub holdings: Holdings,
    /// Shared, partly filled pages, and the new pages that their state must be copied to before the first pass.
    pub copies: Vec<(Kind, u32, u32)>,
    /// The slot that the current pass reads, unless it starts from nothing.
    pub source: Option<u32>,
    /// The slot that every pass writes.
    pub target: Option<u32>,
    /// The most new windowed pages to keep between passes.
    allowance: usize,
}

impl Ledger {
    /// Sets state aside for each sequence to take its number of further tokens.
    pub fn reserve(&mut self, growths: &[(SequenceId, usize)]) -> Result<Vec<Growth>, Error> {
        let mut reserved = Vec::with_capacity(growths.len());
        for (&(id, added), must_copy) in growths.iter().zip(self.check_room(growths)?) {
            let sequence = self.get(id)?;
            let (start, mut holdings) = (sequence.tokens.len(), sequence.holdings.clone());
            self.hold(&holdings);
            let (number, mut copies) = (start / PAGE_TOKENS, Vec::new());
            let last = [
                (Kind::Full, holdings.pages.get_mut(number)),
                (Kind::Window, holdings.recent.get_mut(&number)),
            ];
            for (kind, page) in
                last.into_iter().filter_map(|(kind, page)| Some((kind, page.filter(|_| must_copy)?)))
            {
                let shared = std::mem::replace(page, self.pools[kind].take());
                self.pools[kind].release(shared);
                copies.push((kind, shared, *page));
            }
            holdings
                .pages
                .resize_with((start + added).div_ceil(PAGE_TOKENS), || self.pools[Kind::Full].take());
            let source = holdings.slots.get(&start).copied();
            let target = (self.limits.is_recurrent && added > 0).then(|| self.pools[Kind::Slot].take());
            holdings.slots.extend(target.map(|slot| (start + added, slot)));
            let span = self.limits.window.map_or(0, |window| window.span());
            let allowance = self.limits.window_share() + span - holdings.recent.len();
            let positions = start..start;
            reserved.push(Growth {
                sequence: id,
                start,
                positions,
                holdings,
                copies,
                source,
                target,
                allowance,
            });
        }
        Ok(reserved)
    }

    /// Readies `growth` for a pass over its next `tokens`.
    pub fn begin_pass(&mut self, growth: &mut Growth, tokens: usize) {
        let (start, end) = (growth.positions.end, growth.positions.end + tokens);
        growth.positions = start..end;
        if self.limits.window.is_some() {
            let numbers = start.div_ceil(PAGE_TOKENS)..end.div_ceil(PAGE_TOKENS);
            growth.holdings.recent.extend(numbers.map(|number| (number, self.pools[Kind::Window].take())));
        }
    }

    /// Gives back the new pages that the window has left behind.
    pub fn end_pass(&mut self, growth: &mut Growth) {
        growth.source = growth.target;
        let recent = &mut growth.holdings.recent;
        let old = recent.range(growth.start.div_ceil(PAGE_TOKENS)..).rev().skip(growth.allowance);
        for (number, page) in Vec::from_iter(old.map(|(&number, &page)| (number, page))) {
            recent.remove(&number);
            self.pools[Kind::Window].release(page);
        }
    }

    /// Makes `tokens`, whose state has been written, part of the sequence.
    pub fn commit(&mut self, growth: Growth, tokens: &[u32]) {
        if let Some(sequence) = self.sequences.get_mut(&growth.sequence) {
            sequence.tokens.extend_from_slice(tokens);
        }
        self.assign(growth.sequence, growth.holdings.clone());
        self.cancel(growth);
    }

    pub fn cancel(&mut self, growth: Growth) {
        self.release(&growth.holdings);
    }

    /// Checks that each sequence can take its number of further tokens, all at once. Returns whether each must
    /// copy its last page, because it would write there and others read.
    fn check_room(&self, growths: &[(SequenceId, usize)]) -> Result<Vec<bool>, Error> {
        let (mut named, mut needed) = (BTreeSet::new(), 0);
        // The length and number of each sequence that would write into a page, by page.
        let mut writers = BTreeMap::<u32, Vec<(usize, usize)>>::new();
        for (number, &(id, added)) in growths.iter().enumerate() {
            if !named.insert(id) {
                return Err(Error::Invalid("a batch names one sequence twice".to_owned()));
            }
            let Sequence { tokens, holdings: Holdings { pages, .. } } = self.get(id)?;
            let len = tokens.len().saturating_add(added);
            self.check_length(len)?;
            if let Some(&last) = pages.get(tokens.len() / PAGE_TOKENS).filter(|_| added > 0) {
                writers.entry(last).or_default().push((tokens.len(), number));
            }
            needed += len.div_ceil(PAGE_TOKENS) - pages.len();
        }
        let mut must_copy = vec![false; growths.len()];
        for (page, mut writers) in writers {
            if writers.len() == self.pools[Kind::Full].holders(page) {
                // The longest stays. It writes beyond what the others read, so they survive a failed step.
                writers.sort_unstable();
                writers.pop();
            }
            needed += writers.len();
            writers.into_iter().for_each(|(_, number)| must_copy[number] = true);
        }
        let free = self.free_pages();
        if needed > free { Err(Error::CacheFull { needed, free }) } else { Ok(must_copy) }
    }
}
