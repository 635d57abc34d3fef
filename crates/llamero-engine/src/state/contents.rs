//! What a saved state holds, in terms that do not depend on devices or on where in a cache it lay.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use llamero_tensor::PAGE_TOKENS;

use super::identity::Identity;
use super::rows::RowMap;
use crate::ledger::{ByKind, Holdings, Kind, Limits, Sequence};

/// One saved sequence. In layers of full attention, only the tokens after its shared prefix have rows of their own.
#[derive(Debug, Default)]
pub(super) struct Entry {
    pub tokens: Vec<u32>,
    /// How many leading tokens have their state in `parent`.
    pub shared: usize,
    /// An entry that comes earlier in [`Contents::longest_first`] order. It means nothing if `shared` is zero.
    pub parent: usize,
    pub checkpoints: BTreeSet<usize>,
    /// The numbers of the pages that have rows in windowed layers.
    pub recent: BTreeSet<usize>,
}

impl Entry {
    /// The lengths that the sequence can go on from for certain. A recurrent layer has a row for each.
    pub fn stops(&self) -> impl Iterator<Item = usize> {
        let end = Some(self.tokens.len()).filter(|&end| end > 0 && !self.checkpoints.contains(&end));
        self.checkpoints.iter().copied().chain(end)
    }

    /// Without full pages. Windowed pages and slots are numbered in the order that they are stored in.
    pub fn holdings(&self, limits: &Limits) -> Holdings {
        Holdings {
            pages: Vec::new(),
            recent: self.recent.iter().copied().zip(0..).collect(),
            slots: self.stops().zip(0..).filter(|_| limits.is_recurrent).collect(),
            checkpoints: self.checkpoints.clone(),
        }
    }

    /// The tokens in page number `number`.
    pub fn page_len(&self, number: usize) -> usize {
        PAGE_TOKENS.min(self.tokens.len() - number * PAGE_TOKENS)
    }

    fn rows(&self, kind: Kind) -> usize {
        match kind {
            Kind::Full => self.tokens.len() - self.shared,
            Kind::Window => self.recent.iter().map(|&number| self.page_len(number)).sum(),
            Kind::Slot => self.stops().count(),
        }
    }
}

/// The saved sequences. Their own rows are stored end to end, in this order.
#[derive(Debug)]
pub(super) struct Contents {
    pub identity: Identity,
    pub entries: Vec<Entry>,
}

impl Contents {
    /// Describes `sequences`, and says which cells to save. A full page that several of them share is saved once.
    pub fn of(identity: Identity, sequences: &[&Sequence]) -> (Self, RowMap) {
        let entry = |Sequence { tokens, holdings }: &Sequence| Entry {
            tokens: tokens.clone(),
            checkpoints: holdings.checkpoints.clone(),
            recent: holdings.recent.keys().copied().collect(),
            ..Entry::default()
        };
        let mut contents = Self { identity, entries: sequences.iter().copied().map(entry).collect() };
        let mut owners = HashMap::new();
        for index in contents.longest_first() {
            let entry = &mut contents.entries[index];
            for (number, &page) in sequences[index].holdings.pages.iter().enumerate() {
                let owner = *owners.entry(page).or_insert(index);
                if owner != index {
                    (entry.parent, entry.shared) = (owner, number * PAGE_TOKENS + entry.page_len(number));
                }
            }
        }
        let mut map = RowMap::default();
        for (entry, Sequence { holdings, .. }) in contents.entries.iter().zip(sequences) {
            let own = holdings.pages.iter().enumerate().skip(entry.shared.div_ceil(PAGE_TOKENS));
            own.for_each(|(number, &page)| map.append(Kind::Full, page, entry.page_len(number)));
            holdings
                .recent
                .iter()
                .for_each(|(&number, &page)| map.append(Kind::Window, page, entry.page_len(number)));
            holdings.slots.values().for_each(|&slot| map.append(Kind::Slot, slot, 1));
        }
        (contents, map)
    }

    /// The rows stored for each head.
    pub fn rows(&self) -> ByKind<usize> {
        ByKind::new(|kind| self.entries.iter().map(|entry| entry.rows(kind)).sum())
    }

    /// Where each entry's own rows start.
    pub fn first_rows(&self) -> Vec<ByKind<usize>> {
        let advance = |rows: &mut ByKind<usize>, entry: &Entry| {
            Some(std::mem::replace(rows, ByKind::new(|kind| rows[kind] + entry.rows(kind))))
        };
        self.entries.iter().scan(ByKind::default(), advance).collect()
    }

    /// Of the sequences that share a page, the longest has the most tokens in it, so it is the one that stores it.
    pub fn longest_first(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.entries.len()).collect();
        order.sort_by_key(|&index| Reverse(self.entries[index].tokens.len()));
        order
    }

    pub fn is_consistent(&self) -> bool {
        (0..self.entries.len()).all(|index| self.has_prefix(index) && self.has_windows(&self.entries[index]))
    }

    /// Whether an entry's shared prefix really is one, and leads to rows in the end.
    fn has_prefix(&self, index: usize) -> bool {
        let entry = &self.entries[index];
        entry.shared == 0
            || self.entries.get(entry.parent).is_some_and(|parent| {
                (Reverse(parent.tokens.len()), entry.parent) < (Reverse(entry.tokens.len()), index)
                    && entry
                        .tokens
                        .get(..entry.shared)
                        .is_some_and(|prefix| parent.tokens.starts_with(prefix))
            })
    }

    /// Whether an entry's checkpoints and pages lie within it, and it can go on from each of its stops.
    fn has_windows(&self, entry: &Entry) -> bool {
        let (len, window) = (entry.tokens.len(), self.identity.window());
        let pages = if window.is_some() { len.div_ceil(PAGE_TOKENS) } else { 0 };
        // Windows overlap, so each is checked from where the one before it ended.
        let mut checked = 0;
        let is_held = |stop| {
            let numbers = window.map_or(0..0, |window| window.pages(stop));
            let start = numbers.start.max(std::mem::replace(&mut checked, numbers.end));
            (start..numbers.end).all(|number| entry.recent.contains(&number))
        };
        entry.checkpoints.iter().all(|at| (1..=len).contains(at))
            && entry.recent.iter().all(|&number| number < pages)
            && entry.stops().all(is_held)
    }
}
