//! Which pages each sequence holds. This is plain bookkeeping: it emits page lists and copy lists, and moves no state.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};

use llamero_tensor::PAGE_TOKENS;

use crate::{Error, Options};

/// Names a sequence. An id is never used twice, so a stale one is an error and not another sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SequenceId(u64);

#[derive(Clone, Default)]
pub(crate) struct Sequence {
    pub tokens: Vec<u32>,
    pub pages: Vec<u32>,
}

pub(crate) struct Ledger {
    sequences: HashMap<SequenceId, Sequence>,
    /// How many sequences hold each page that has ever been used.
    holders: Vec<u32>,
    /// The lowest page goes first, so that host memory is committed only as it is needed.
    released: BinaryHeap<Reverse<u32>>,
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
        Self { sequences: HashMap::new(), holders: Vec::new(), released: BinaryHeap::new(), options }
    }

    pub fn get(&self, id: SequenceId) -> Result<&Sequence, Error> {
        self.sequences.get(&id).ok_or(Error::UnknownSequence)
    }

    pub fn free_pages(&self) -> usize {
        self.options.pages() - self.holders.len() + self.released.len()
    }

    /// Adds `sequence`, which shares any pages that it lists.
    pub fn add(&mut self, sequence: Sequence) -> Result<SequenceId, Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        if self.sequences.len() == self.options.max_sequences {
            return Err(Error::TooManySequences(self.options.max_sequences));
        }
        sequence.pages.iter().for_each(|&page| self.holders[page as usize] += 1);
        let id = SequenceId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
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

    /// Checks that each sequence can take its number of further tokens, all at once.
    pub fn check_room(&self, growths: &[(SequenceId, usize)]) -> Result<(), Error> {
        let mut needed = 0;
        for (index, &(id, added)) in growths.iter().enumerate() {
            if growths[..index].iter().any(|&(earlier, _)| earlier == id) {
                return Err(Error::Invalid("a batch names one sequence twice".to_owned()));
            }
            let sequence = self.get(id)?;
            let (len, context) = (sequence.tokens.len().saturating_add(added), self.options.context);
            if len > context {
                return Err(Error::ContextFull { needed: len, context });
            }
            needed += len.div_ceil(PAGE_TOKENS) - self.pages_kept(sequence, added);
        }
        let free = self.free_pages();
        if needed > free { Err(Error::CacheFull { needed, free }) } else { Ok(()) }
    }

    /// Sets pages aside for each sequence to take its number of further tokens. No sequence changes yet.
    pub fn reserve(&mut self, growths: &[(SequenceId, usize)]) -> Result<Vec<Growth>, Error> {
        self.check_room(growths)?;
        let mut reserved = Vec::with_capacity(growths.len());
        for &(id, added) in growths {
            let sequence = self.get(id)?;
            let (start, kept) = (sequence.tokens.len(), self.pages_kept(sequence, added));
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

    /// How many of its pages a sequence keeps when it grows: all but a last one that it would write and others read.
    fn pages_kept(&self, sequence: &Sequence, added: usize) -> usize {
        let writes_last = added > 0 && !sequence.tokens.len().is_multiple_of(PAGE_TOKENS);
        let shares_last = sequence.pages.last().is_some_and(|&page| self.holders[page as usize] > 1);
        sequence.pages.len() - usize::from(writes_last && shares_last)
    }

    fn take_page(&mut self) -> u32 {
        let Reverse(page) = self.released.pop().unwrap_or_else(|| {
            self.holders.push(0);
            Reverse(self.holders.len() as u32 - 1)
        });
        self.holders[page as usize] = 1;
        page
    }

    fn release(&mut self, pages: &[u32]) {
        for &page in pages {
            self.holders[page as usize] -= 1;
            if self.holders[page as usize] == 0 {
                self.released.push(Reverse(page));
            }
        }
    }
}
