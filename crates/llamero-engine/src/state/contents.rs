//! What a saved state holds, in terms that do not depend on pages or devices.

use std::cmp::Reverse;
use std::collections::HashMap;

use llamero_models::{AttentionShape, Spec};
use llamero_tensor::{DType, PAGE_TOKENS};

use super::rows::RowMap;
use crate::cache::full_attention;
use crate::ledger::Sequence;
use crate::{Error, Options};

/// What two engines must agree on to exchange state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Identity {
    pub fingerprint: u64,
    pub layers: Vec<Layer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Layer {
    pub shape: AttentionShape,
    pub key_type: DType,
    pub value_type: DType,
}

impl Identity {
    pub fn new(fingerprint: u64, spec: &Spec, &Options { key_type, value_type, .. }: &Options) -> Self {
        let layers = full_attention(spec).map(|shape| Layer { shape, key_type, value_type }).collect();
        Self { fingerprint, layers }
    }

    /// Refuses state that was `saved` under another identity.
    pub fn accept(&self, saved: &Self) -> Result<(), Error> {
        let shapes = |identity: &Self| identity.layers.iter().map(|layer| layer.shape).collect::<Vec<_>>();
        if self.fingerprint != saved.fingerprint || shapes(self) != shapes(saved) {
            return Err(Error::OtherModel);
        }
        let types = |layer: &Layer| [layer.key_type, layer.value_type];
        match self.layers.iter().zip(&saved.layers).find(|(ours, saved)| ours != saved) {
            Some((ours, saved)) => Err(Error::OtherCacheTypes { saved: types(saved), ours: types(ours) }),
            None => Ok(()),
        }
    }

    /// The bytes that `rows` tokens take, unless that overflows or is no whole number of blocks.
    pub fn bytes(&self, rows: usize) -> Option<usize> {
        self.layers.iter().try_fold(0usize, |sum, Layer { shape, key_type, value_type }| {
            let head =
                key_type.row_bytes(shape.key_width)?.checked_add(value_type.row_bytes(shape.value_width)?)?;
            sum.checked_add(head.checked_mul(shape.kv_heads)?.checked_mul(rows)?)
        })
    }
}

/// One saved sequence. Only the tokens after its shared prefix have rows of their own.
#[derive(Debug)]
pub(super) struct Entry {
    pub tokens: Vec<u32>,
    /// How many leading tokens have their state in `parent`.
    pub shared: usize,
    /// An entry that comes earlier in [`longest_first`] order. It means nothing if `shared` is zero.
    pub parent: usize,
}

/// The saved sequences. Their own rows are stored end to end, in this order.
#[derive(Debug)]
pub(super) struct Contents {
    pub identity: Identity,
    pub entries: Vec<Entry>,
}

/// Sequences to restore. Their pages are numbered from zero, until the ledger has chosen real ones.
#[derive(Default)]
pub(super) struct Draft {
    pub sequences: Vec<Sequence>,
    /// For each page: the entry that fills it, its first position, and how many tokens it holds.
    pub pages: Vec<(usize, usize, usize)>,
}

impl Contents {
    /// Describes `sequences`, and says which cells to save. A page that several of them share is saved once.
    pub fn of(identity: Identity, sequences: &[&Sequence]) -> (Self, RowMap) {
        let entry = |sequence: &&Sequence| Entry { tokens: sequence.tokens.clone(), shared: 0, parent: 0 };
        let mut entries: Vec<_> = sequences.iter().map(entry).collect();
        let mut owners = HashMap::new();
        for index in longest_first(&entries) {
            let entry = &mut entries[index];
            for (number, &page) in sequences[index].pages.iter().enumerate() {
                let owner = *owners.entry(page).or_insert(index);
                if owner != index {
                    (entry.parent, entry.shared) =
                        (owner, entry.tokens.len().min((number + 1) * PAGE_TOKENS));
                }
            }
        }
        let contents = Self { identity, entries };
        let (mut map, starts) = (RowMap::new(contents.rows()), contents.first_rows());
        for ((entry, sequence), start) in contents.entries.iter().zip(sequences).zip(starts) {
            for position in (entry.shared..entry.tokens.len()).step_by(PAGE_TOKENS) {
                let cell = sequence.pages[position / PAGE_TOKENS] as usize * PAGE_TOKENS;
                map.push(
                    start + position - entry.shared,
                    cell,
                    PAGE_TOKENS.min(entry.tokens.len() - position),
                );
            }
        }
        (contents, map)
    }

    /// The rows stored for each head.
    pub fn rows(&self) -> usize {
        self.entries.iter().map(|entry| entry.tokens.len() - entry.shared).sum()
    }

    /// Whether every shared prefix really is one, and leads to rows in the end.
    pub fn is_consistent(&self) -> bool {
        self.entries.iter().enumerate().filter(|(_, entry)| entry.shared > 0).all(|(index, entry)| {
            self.entries.get(entry.parent).is_some_and(|parent| {
                (Reverse(parent.tokens.len()), entry.parent) < (Reverse(entry.tokens.len()), index)
                    && entry
                        .tokens
                        .get(..entry.shared)
                        .is_some_and(|prefix| parent.tokens.starts_with(prefix))
            })
        })
    }

    /// At most `limit` tokens of one entry.
    pub fn draft_one(&self, index: usize, limit: usize) -> Draft {
        let (mut draft, tokens) = (Draft::default(), &self.entries[index].tokens);
        let sequence = draft.lay_out(index, &tokens[..limit.min(tokens.len())], Vec::new());
        draft.sequences.push(sequence);
        draft
    }

    /// Every entry, sharing as many pages as their prefixes allow.
    pub fn draft_all(&self) -> Draft {
        let mut draft = Draft { sequences: vec![Sequence::default(); self.entries.len()], pages: Vec::new() };
        for index in longest_first(&self.entries) {
            let Entry { tokens, shared, parent } = &self.entries[index];
            let pages =
                if *shared == tokens.len() { shared.div_ceil(PAGE_TOKENS) } else { shared / PAGE_TOKENS };
            let inherited =
                draft.sequences.get(*parent).map_or(&[][..], |parent| &parent.pages[..pages]).to_vec();
            draft.sequences[index] = draft.lay_out(index, tokens, inherited);
        }
        draft
    }

    /// Which stored rows fill the pages of `draft`, once they are known to be `pages`.
    pub fn fill(&self, draft: &Draft, pages: &[u32]) -> RowMap {
        let (mut map, starts) = (RowMap::new(self.rows()), self.first_rows());
        for (&(index, first, len), &page) in draft.pages.iter().zip(pages) {
            let mut position = first;
            while position < first + len {
                let (mut holder, mut end) = (index, first + len);
                while position < self.entries[holder].shared {
                    (holder, end) = (self.entries[holder].parent, end.min(self.entries[holder].shared));
                }
                let row = starts[holder] + position - self.entries[holder].shared;
                map.push(row, page as usize * PAGE_TOKENS + position - first, end - position);
                position = end;
            }
        }
        map
    }

    /// Where each entry's own rows start.
    fn first_rows(&self) -> Vec<usize> {
        let advance = |row: &mut usize, entry: &Entry| {
            Some(std::mem::replace(row, *row + entry.tokens.len() - entry.shared))
        };
        self.entries.iter().scan(0, advance).collect()
    }
}

impl Draft {
    /// A sequence of `tokens` from an entry, with new pages after those that it inherits.
    fn lay_out(&mut self, entry: usize, tokens: &[u32], mut pages: Vec<u32>) -> Sequence {
        for first in (pages.len() * PAGE_TOKENS..tokens.len()).step_by(PAGE_TOKENS) {
            pages.push(self.pages.len() as u32);
            self.pages.push((entry, first, PAGE_TOKENS.min(tokens.len() - first)));
        }
        Sequence { tokens: tokens.to_vec(), pages }
    }
}

/// Of the sequences that share a page, the longest has the most tokens in it, so it is the one that stores it.
fn longest_first(entries: &[Entry]) -> Vec<usize> {
    let mut order: Vec<_> = (0..entries.len()).collect();
    order.sort_by_key(|&index| Reverse(entries[index].tokens.len()));
    order
}
