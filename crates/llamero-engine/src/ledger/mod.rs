//! Which pages each sequence holds. This is plain bookkeeping: it emits page lists and copy lists, and moves no state.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};

use llamero_tensor::PAGE_TOKENS;

use crate::{Error, Options};

/// Names a sequence. An id is never used twice, so a stale one is an error and not another sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SequenceId(u64);

impl SequenceId {
    pub(crate) fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Sequence {
    pub tokens: Vec<u32>,
    pub pages: Vec<u32>,
}

pub(crate) struct Ledger {
    sequences: BTreeMap<SequenceId, Sequence>,
    /// How many sequences hold each page that has ever been used.
    holders: Vec<u32>,
    /// The lowest page goes first, so that host memory is committed only as it is needed.
    released: BTreeSet<u32>,
    options: Options,
}

/// Pages set aside for one sequence to grow into. It ends in [`Ledger::commit`] or [`Ledger::cancel`].
pub(crate) struct Growth {
    sequence: SequenceId,
    /// The position of the first new token.
    pub start: usize,
    /// The sequence's pages once it has grown.
    pub pages: Vec<u32>,
    /// How many of them it holds already.
    kept: usize,
    /// A shared, partly filled page, and the new page that its state must be copied to.
    pub copy: Option<(u32, u32)>,
}

impl Ledger {
    pub fn new(options: Options) -> Self {
        Self { sequences: BTreeMap::new(), holders: Vec::new(), released: BTreeSet::new(), options }
    }

    pub fn get(&self, id: SequenceId) -> Result<&Sequence, Error> {
        self.sequences.get(&id).ok_or(Error::UnknownSequence)
    }

    pub fn ids(&self) -> impl Iterator<Item = SequenceId> {
        self.sequences.keys().copied()
    }

    pub fn free_pages(&self) -> usize {
        self.options.pages() - self.holders.len() + self.released.len()
    }

    /// Adds `sequence`, which shares any pages that it lists.
    pub fn add(&mut self, sequence: Sequence) -> Result<SequenceId, Error> {
        if self.sequences.len() == self.options.max_sequences {
            return Err(Error::TooManySequences(self.options.max_sequences));
        }
        sequence.pages.iter().for_each(|&page| self.holders[page as usize] += 1);
        let id = SequenceId::fresh();
        self.sequences.insert(id, sequence);
        Ok(id)
    }

    pub fn remove(&mut self, id: SequenceId) -> Result<(), Error> {
        let sequence = self.sequences.remove(&id).ok_or(Error::UnknownSequence)?;
        self.release(&sequence.pages);
        Ok(())
    }

    /// Shortens a sequence to at most `len` tokens, and returns its length.
    pub fn rewind(&mut self, id: SequenceId, len: usize) -> Result<usize, Error> {
        let sequence = self.sequences.get_mut(&id).ok_or(Error::UnknownSequence)?;
        sequence.tokens.truncate(len);
        let len = sequence.tokens.len();
        let dropped = sequence.pages.split_off(len.div_ceil(PAGE_TOKENS));
        self.release(&dropped);
        Ok(len)
    }

    /// Checks that each sequence can take its number of further tokens, all at once. Returns how many of its pages
    /// each one keeps: all but a last one that it would write and others read.
    pub fn check_room(&self, growths: &[(SequenceId, usize)]) -> Result<Vec<usize>, Error> {
        let (mut kept, mut named, mut needed) = (Vec::with_capacity(growths.len()), BTreeSet::new(), 0);
        // The length and number of each sequence that would write into a page, by page.
        let mut writers = BTreeMap::<u32, Vec<(usize, usize)>>::new();
        for &(id, added) in growths {
            if !named.insert(id) {
                return Err(Error::Invalid("a batch names one sequence twice".to_owned()));
            }
            let Sequence { tokens, pages } = self.get(id)?;
            let (len, context) = (tokens.len().saturating_add(added), self.options.context);
            if len > context {
                return Err(Error::ContextFull { needed: len, context });
            }
            if let Some(&last) =
                pages.last().filter(|_| added > 0 && !tokens.len().is_multiple_of(PAGE_TOKENS))
            {
                writers.entry(last).or_default().push((tokens.len(), kept.len()));
            }
            kept.push(pages.len());
            needed += len.div_ceil(PAGE_TOKENS) - pages.len();
        }
        for (page, mut writers) in writers {
            if writers.len() == self.holders[page as usize] as usize {
                // The longest stays. It writes beyond what the others read, so they survive a failed step.
                writers.sort_unstable();
                writers.pop();
            }
            needed += writers.len();
            writers.into_iter().for_each(|(_, number)| kept[number] -= 1);
        }
        let free = self.free_pages();
        if needed > free { Err(Error::CacheFull { needed, free }) } else { Ok(kept) }
    }

    /// Sets pages aside for each sequence to take its number of further tokens. No sequence changes yet.
    pub fn reserve(&mut self, growths: &[(SequenceId, usize)]) -> Result<Vec<Growth>, Error> {
        let mut reserved = Vec::with_capacity(growths.len());
        for (&(id, added), kept) in growths.iter().zip(self.check_room(growths)?) {
            let sequence = self.get(id)?;
            let start = sequence.tokens.len();
            let (mut pages, replaced) = (sequence.pages[..kept].to_vec(), sequence.pages.get(kept).copied());
            pages.resize_with((start + added).div_ceil(PAGE_TOKENS), || self.take_page());
            reserved.push(Growth {
                sequence: id,
                start,
                kept,
                copy: replaced.map(|page| (page, pages[kept])),
                pages,
            });
        }
        Ok(reserved)
    }

    /// Makes `tokens`, whose state has been written, part of the sequence.
    pub fn commit(&mut self, growth: Growth, tokens: &[u32]) {
        let Some(sequence) = self.sequences.get_mut(&growth.sequence) else { return self.cancel(growth) };
        sequence.tokens.extend_from_slice(tokens);
        let old = std::mem::replace(&mut sequence.pages, growth.pages);
        self.release(&old[growth.kept..]);
    }

    pub fn cancel(&mut self, growth: Growth) {
        self.release(&growth.pages[growth.kept..]);
    }

    /// Chooses `needed` pages for sequences that will take the place of `replaced`, and changes nothing. Also returns
    /// how many of them are free. The others come last, and only the replaced sequences hold them.
    pub fn choose_pages(&self, needed: usize, replaced: &[SequenceId]) -> Result<(Vec<u32>, usize), Error> {
        let mut holds = BTreeMap::new();
        for &id in replaced {
            self.get(id)?.pages.iter().for_each(|&page| *holds.entry(page).or_insert(0) += 1);
        }
        holds.retain(|&page, count| *count == self.holders[page as usize]);
        let unused = self.holders.len() as u32..self.options.pages() as u32;
        let pages: Vec<_> =
            self.released.iter().copied().chain(unused).chain(holds.into_keys()).take(needed).collect();
        if pages.len() < needed {
            return Err(Error::CacheFull { needed, free: pages.len() });
        }
        Ok((pages, needed.min(self.free_pages())))
    }

    /// Ends the `replaced` sequences and starts `new` ones, whose pages are all that [`Ledger::choose_pages`] gave.
    pub fn replace(&mut self, replaced: &[SequenceId], new: impl Iterator<Item = (SequenceId, Sequence)>) {
        for id in replaced {
            let old = self.sequences.remove(id).unwrap_or_default();
            self.release(&old.pages);
        }
        for (id, sequence) in new {
            for &page in &sequence.pages {
                self.holders.resize(self.holders.len().max(page as usize + 1), 0);
                self.holders[page as usize] += 1;
                self.released.remove(&page);
            }
            self.sequences.insert(id, sequence);
        }
    }

    fn take_page(&mut self) -> u32 {
        let page = self.released.pop_first().unwrap_or_else(|| {
            self.holders.push(0);
            self.holders.len() as u32 - 1
        });
        self.holders[page as usize] = 1;
        page
    }

    fn release(&mut self, pages: &[u32]) {
        for &page in pages {
            self.holders[page as usize] -= 1;
            if self.holders[page as usize] == 0 {
                self.released.insert(page);
            }
        }
    }
}
