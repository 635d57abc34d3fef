//! Laying saved sequences out for a restore.

use std::collections::HashMap;

use llamero_tensor::PAGE_TOKENS;

use super::contents::{Contents, Entry};
use super::rows::RowMap;
use crate::ledger::{ByKind, Choice, Holdings, Kind, Limits, Sequence};

/// Stored rows, and their place in a unit of the draft.
struct Piece {
    kind: Kind,
    unit: u32,
    offset: usize,
    row: usize,
    len: usize,
}

/// Sequences to restore. Their units are numbered from zero, until the ledger has chosen real ones.
pub(super) struct Draft<'a> {
    pub sequences: Vec<Sequence>,
    /// How many units they hold.
    pub units: ByKind<usize>,
    contents: &'a Contents,
    limits: Limits,
    first_rows: Vec<ByKind<usize>>,
    pieces: Vec<Piece>,
    /// The windowed page beside each full page that has one.
    partners: HashMap<u32, u32>,
}

impl<'a> Draft<'a> {
    /// As many of the first `limit` tokens of one entry as it can go on from.
    pub fn of_one(contents: &'a Contents, limits: Limits, index: usize, limit: usize) -> Self {
        let mut draft = Self::new(contents, limits);
        draft.sequences = vec![draft.lay_out(index, limit, Vec::new())];
        draft
    }

    /// Every entry, sharing as many pages as their prefixes allow.
    pub fn of_all(contents: &'a Contents, limits: Limits) -> Self {
        let mut draft = Self::new(contents, limits);
        draft.sequences.resize(contents.entries.len(), Sequence::default());
        for index in contents.longest_first() {
            let Entry { tokens, shared, parent, .. } = &contents.entries[index];
            let pages =
                if *shared == tokens.len() { shared.div_ceil(PAGE_TOKENS) } else { shared / PAGE_TOKENS };
            let inherited =
                draft.sequences.get(*parent).map_or(&[][..], |parent| &parent.holdings.pages[..pages]);
            draft.sequences[index] = draft.lay_out(index, tokens.len(), inherited.to_vec());
        }
        draft
    }

    /// The sequences with their real units, and the stored rows that fill these.
    pub fn finish(mut self, choices: &ByKind<Choice>) -> (Vec<Sequence>, RowMap) {
        let (real, mut map) =
            (|kind, unit| choices[kind].units[unit as usize], RowMap::new(self.contents.rows()));
        for Piece { kind, unit, offset, row, len } in self.pieces {
            map.push(kind, row, real(kind, unit) as usize * kind.rows() + offset, len);
        }
        self.sequences.iter_mut().for_each(|sequence| sequence.holdings.renumber(real));
        (self.sequences, map)
    }

    fn new(contents: &'a Contents, limits: Limits) -> Self {
        Self {
            sequences: Vec::new(),
            units: ByKind::default(),
            contents,
            limits,
            first_rows: contents.first_rows(),
            pieces: Vec::new(),
            partners: HashMap::new(),
        }
    }

    /// A sequence from an entry, with new pages after the `inherited` ones.
    fn lay_out(&mut self, index: usize, limit: usize, inherited: Vec<u32>) -> Sequence {
        let (entry, first_rows) = (&self.contents.entries[index], self.first_rows[index]);
        let mut holdings = Holdings { pages: inherited, ..entry.holdings(&self.limits) };
        let len = holdings.reachable(limit.min(entry.tokens.len()), &self.limits);
        holdings.settle(len, &self.limits);

        for first in (holdings.pages.len() * PAGE_TOKENS..len).step_by(PAGE_TOKENS) {
            holdings.pages.push(self.full_page(index, first, len.min(first + PAGE_TOKENS)));
        }
        for (&number, page) in &mut holdings.recent {
            let (row, partner) =
                (first_rows[Kind::Window] + *page as usize * PAGE_TOKENS, holdings.pages[number]);
            let known = self.partners.get(&partner).copied();
            *page = known.unwrap_or_else(|| self.unit(Kind::Window, row, entry.page_len(number)));
            self.partners.insert(partner, *page);
        }
        for slot in holdings.slots.values_mut() {
            *slot = self.unit(Kind::Slot, first_rows[Kind::Slot] + *slot as usize, 1);
        }
        Sequence { tokens: entry.tokens[..len].to_vec(), holdings }
    }

    /// A new page for the positions `first..end` of an entry. Its ancestors may store some of them.
    fn full_page(&mut self, index: usize, first: usize, end: usize) -> u32 {
        let (entries, unit, mut position) = (&self.contents.entries, self.next(Kind::Full), first);
        while position < end {
            let (mut holder, mut stop) = (index, end);
            while position < entries[holder].shared {
                (holder, stop) = (entries[holder].parent, stop.min(entries[holder].shared));
            }
            let row = self.first_rows[holder][Kind::Full] + position - entries[holder].shared;
            self.pieces.push(Piece {
                kind: Kind::Full,
                unit,
                offset: position - first,
                row,
                len: stop - position,
            });
            position = stop;
        }
        unit
    }

    /// A new unit for `len` rows from `row` on.
    fn unit(&mut self, kind: Kind, row: usize, len: usize) -> u32 {
        let unit = self.next(kind);
        self.pieces.push(Piece { kind, unit, offset: 0, row, len });
        unit
    }

    fn next(&mut self, kind: Kind) -> u32 {
        self.units[kind] += 1;
        self.units[kind] as u32 - 1
    }
}
