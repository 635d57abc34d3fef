//! Which pages and slots each sequence holds. This is plain bookkeeping: it emits tables and copy lists, and moves
//! no state.

mod growth;
mod holdings;
mod limits;
mod pool;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use self::growth::Growth;
pub(crate) use self::holdings::Holdings;
pub use self::limits::CHECKPOINT_SPREAD;
pub(crate) use self::limits::{ByKind, Kind, Limits, Window};
pub(crate) use self::pool::Choice;
use self::pool::Pool;
use crate::Error;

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
    pub holdings: Holdings,
}

pub(crate) struct Ledger {
    pub limits: Limits,
    sequences: BTreeMap<SequenceId, Sequence>,
    pools: ByKind<Pool>,
}

impl Ledger {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            sequences: BTreeMap::new(),
            pools: ByKind::new(|kind| Pool::new(limits.capacity(kind))),
        }
    }

    pub fn get(&self, id: SequenceId) -> Result<&Sequence, Error> {
        self.sequences.get(&id).ok_or(Error::UnknownSequence)
    }

    pub fn ids(&self) -> impl Iterator<Item = SequenceId> {
        self.sequences.keys().copied()
    }

    pub fn free_pages(&self) -> usize {
        self.pools[Kind::Full].free()
    }

    pub fn check_length(&self, len: usize) -> Result<(), Error> {
        let context = self.limits.longest;
        if len > context { Err(Error::ContextFull { needed: len, context }) } else { Ok(()) }
    }

    /// Adds `sequence`, which shares whatever it holds.
    pub fn add(&mut self, sequence: Sequence) -> Result<SequenceId, Error> {
        if self.sequences.len() == self.limits.options.max_sequences {
            return Err(Error::TooManySequences(self.sequences.len()));
        }
        self.hold(&sequence.holdings);
        let id = SequenceId::fresh();
        self.sequences.insert(id, sequence);
        Ok(id)
    }

    pub fn remove(&mut self, id: SequenceId) -> Result<(), Error> {
        let sequence = self.sequences.remove(&id).ok_or(Error::UnknownSequence)?;
        self.release(&sequence.holdings);
        Ok(())
    }

    /// The length that [`Ledger::rewind`] would reach.
    pub fn reachable(&self, id: SequenceId, len: usize) -> Result<usize, Error> {
        let Sequence { tokens, holdings } = self.get(id)?;
        Ok(holdings.reachable(len.min(tokens.len()), &self.limits))
    }

    /// Shortens a sequence to at most `len` tokens, and returns its length.
    pub fn rewind(&mut self, id: SequenceId, len: usize) -> Result<usize, Error> {
        let len = self.reachable(id, len)?;
        let sequence = self.sequences.get_mut(&id).ok_or(Error::UnknownSequence)?;
        sequence.tokens.truncate(len);
        let holdings = sequence.holdings.clone();
        self.assign(id, holdings);
        Ok(len)
    }

    /// Keeps what a rewind to the sequence's present length will need.
    pub fn checkpoint(&mut self, id: SequenceId) -> Result<(), Error> {
        let Sequence { tokens, holdings } = self.get(id)?;
        if !tokens.is_empty() && (self.limits.is_recurrent || self.limits.window.is_some()) {
            let mut holdings = holdings.clone();
            holdings.checkpoints.insert(tokens.len());
            self.assign(id, holdings);
        }
        Ok(())
    }

    /// Chooses the `needed` units for sequences that will take the place of `replaced`, and changes nothing.
    pub fn choose(&self, needed: ByKind<usize>, replaced: &[SequenceId]) -> Result<ByKind<Choice>, Error> {
        let replaced = replaced.iter().map(|&id| self.get(id)).collect::<Result<Vec<_>, _>>()?;
        let choices = ByKind::new(|kind| {
            let units = replaced.iter().flat_map(|sequence| sequence.holdings.units());
            self.pools[kind].choose(needed[kind], units.filter(|unit| unit.0 == kind).map(|unit| unit.1))
        });
        match Kind::ALL.into_iter().find(|&kind| choices[kind].units.len() < needed[kind]) {
            Some(kind) => Err(Error::CacheFull { needed: needed[kind], free: choices[kind].units.len() }),
            None => Ok(choices),
        }
    }

    /// Ends the `replaced` sequences and starts `new` ones, which hold what [`Ledger::choose`] gave.
    pub fn replace(&mut self, replaced: &[SequenceId], new: impl Iterator<Item = (SequenceId, Sequence)>) {
        for id in replaced {
            let old = self.sequences.remove(id).unwrap_or_default();
            self.release(&old.holdings);
        }
        for (id, sequence) in new {
            self.hold(&sequence.holdings);
            self.sequences.insert(id, sequence);
        }
    }

    /// Gives a sequence as much of `holdings` as it may keep at its length, in place of its own.
    fn assign(&mut self, id: SequenceId, mut holdings: Holdings) {
        let Some(sequence) = self.sequences.get_mut(&id) else { return };
        holdings.settle(sequence.tokens.len(), &self.limits);
        holdings.units().for_each(|(kind, unit)| self.pools[kind].hold(unit));
        let old = std::mem::replace(&mut sequence.holdings, holdings);
        self.release(&old);
    }

    fn hold(&mut self, holdings: &Holdings) {
        holdings.units().for_each(|(kind, unit)| self.pools[kind].hold(unit));
    }

    fn release(&mut self, holdings: &Holdings) {
        holdings.units().for_each(|(kind, unit)| self.pools[kind].release(unit));
    }
}
