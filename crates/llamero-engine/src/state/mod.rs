//! Saving sequences to memory, to the device or to a file, and restoring them.
//!
//! Every call takes the `fingerprint` of the model's checkpoint, and state is restored only under the same one.

mod contents;
mod draft;
mod file;
mod identity;
mod rows;
mod store;

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use llamero_tensor::backend::HostMemory;

use crate::cache::Cache;
use crate::ledger::{ByKind, Choice, Kind, Sequence};
use crate::{Engine, Error, SequenceId};
use contents::Contents;
use draft::Draft;
use file::FileRows;
pub(crate) use file::remove_leftovers;
use identity::Identity;
use rows::RowMap;
pub use store::Batching;
use store::Store;

/// Saved sequences, in host memory, on a device or in an open file. Saving into one again reuses its memory.
#[derive(Debug, Default)]
pub struct SavedState {
    contents: Option<Contents>,
    store: Store,
}

impl SavedState {
    /// Opens a state file and checks its header. The rest is read and checked as it is restored.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let (contents, rows) = file::open(path)?;
        Ok(Self { contents: Some(contents), store: Store::File(rows) })
    }

    /// Writes a state from [`Engine::save`] as [`Engine::save_file`] would have.
    pub fn write_file(&self, path: &Path) -> Result<(), Error> {
        let (Some(contents), Store::Host(buffer)) = (&self.contents, &self.store) else {
            return Err(Error::Invalid("only a state in host memory can be written".to_owned()));
        };
        file::save_bytes(path, contents, &buffer.memory::<HostMemory>()?.read()[..self.bytes()])
    }

    /// The tokens of each sequence, in the order that they were saved in.
    pub fn sequences(&self) -> impl Iterator<Item = &[u32]> {
        self.contents.iter().flat_map(|contents| &contents.entries).map(|entry| &entry.tokens[..])
    }

    /// The size of the state, without the tokens.
    pub fn bytes(&self) -> usize {
        self.contents.as_ref().and_then(|contents| contents.identity.bytes(contents.rows())).unwrap_or(0)
    }
}

impl Engine {
    /// Copies `sequences` to host memory, in one transfer. If the copy fails, `state` is left empty.
    pub fn save(
        &self,
        fingerprint: u64,
        sequences: &[SequenceId],
        state: &mut SavedState,
    ) -> Result<(), Error> {
        let (contents, map) = self.describe(fingerprint, sequences)?;
        state.contents = None;
        state.store.fill_host(&self.cache, &map)?;
        state.contents = Some(contents);
        Ok(())
    }

    /// As [`Engine::save`], but the copy stays on the device that holds the cache.
    pub fn snapshot(
        &self,
        fingerprint: u64,
        sequences: &[SequenceId],
        state: &mut SavedState,
    ) -> Result<(), Error> {
        let (contents, map) = self.describe(fingerprint, sequences)?;
        state.contents = None;
        state.store.fill_device(&self.cache, &map)?;
        state.contents = Some(contents);
        Ok(())
    }

    /// Writes `sequences` to a file, atomically and a block at a time. Only an empty file or a state file is replaced.
    pub fn save_file(&self, fingerprint: u64, sequences: &[SequenceId], path: &Path) -> Result<(), Error> {
        let (contents, map) = self.describe(fingerprint, sequences)?;
        file::save(path, &contents, &self.cache, &map)
    }

    /// Makes `target` sequence number `index` of `state`, rewound to any `limit`. Returns its length.
    pub fn restore(
        &mut self,
        fingerprint: u64,
        state: &SavedState,
        index: usize,
        limit: Option<usize>,
        target: SequenceId,
    ) -> Result<usize, Error> {
        let contents = self.accept(fingerprint, state)?;
        if index >= contents.entries.len() {
            return Err(Error::Invalid(format!("the saved state has no sequence number {index}")));
        }
        let draft = Draft::of_one(contents, self.ledger.limits, index, limit.unwrap_or(usize::MAX));
        let sequences = self.write(draft, &state.store, &[target])?;
        self.ledger.replace(&[target], [target].into_iter().zip(sequences));
        Ok(self.tokens(target)?.len())
    }

    /// Replaces every sequence with those of `state`, and returns their new ids in the order they were saved in.
    pub fn restore_all(&mut self, fingerprint: u64, state: &SavedState) -> Result<Vec<SequenceId>, Error> {
        let (contents, replaced) = (self.accept(fingerprint, state)?, self.sequences());
        if contents.entries.len() > self.options().max_sequences {
            return Err(Error::TooManySequences(self.options().max_sequences));
        }
        let sequences = self.write(Draft::of_all(contents, self.ledger.limits), &state.store, &replaced)?;
        let ids: Vec<_> = sequences.iter().map(|_| SequenceId::fresh()).collect();
        self.ledger.replace(&replaced, ids.iter().copied().zip(sequences));
        Ok(ids)
    }

    /// The [`SavedState::bytes`] that saving `sequence` would take.
    pub fn saved_bytes(&self, sequence: SequenceId) -> Result<usize, Error> {
        let (_, map) =
            Contents::of(Identity::new(0, self.spec(), self.options()), &[self.ledger.get(sequence)?]);
        Ok(map.bytes(&self.cache))
    }

    /// The length that restoring the first sequence of `state` up to `limit` would reach.
    pub fn restorable(&self, state: &SavedState, limit: usize) -> usize {
        let entry = state.contents.as_ref().and_then(|contents| contents.entries.first());
        let limits = &self.ledger.limits;
        entry.map_or(0, |entry| entry.holdings(limits).reachable(limit.min(entry.tokens.len()), limits))
    }

    /// Chooses how later saves and restores move their bytes.
    pub fn set_batching(&mut self, batching: Batching) {
        self.cache.batching = batching;
    }

    fn describe(&self, fingerprint: u64, sequences: &[SequenceId]) -> Result<(Contents, RowMap), Error> {
        self.check_whole("saving state")?;
        let sequences = sequences.iter().map(|&id| self.ledger.get(id)).collect::<Result<Vec<_>, _>>()?;
        self.undo.apply(&self.cache)?;
        Ok(Contents::of(Identity::new(fingerprint, self.spec(), self.options()), &sequences))
    }

    fn accept<'a>(&self, fingerprint: u64, state: &'a SavedState) -> Result<&'a Contents, Error> {
        self.check_whole("restoring state")?;
        let contents = state.contents.as_ref();
        let contents =
            contents.ok_or_else(|| Error::Invalid("nothing was saved in this state".to_owned()))?;
        Identity::new(fingerprint, self.spec(), self.options()).accept(&contents.identity)?;
        Ok(contents)
    }

    /// Writes the state of `draft` into the cache, and returns its sequences for the ledger to take in.
    ///
    /// Free units go first, so that a failure harms nothing. Those of the `replaced` sequences are copied aside
    /// before they are overwritten.
    fn write(
        &self,
        draft: Draft<'_>,
        store: &Store,
        replaced: &[SequenceId],
    ) -> Result<Vec<Sequence>, Error> {
        for Sequence { tokens, .. } in &draft.sequences {
            self.check_tokens(tokens)?;
            self.ledger.check_length(tokens.len())?;
        }
        let choices = self.ledger.choose(draft.units, replaced)?;
        let (sequences, map) = draft.finish(&choices);
        self.undo.apply(&self.cache)?;
        let backup = Backup::of(&self.cache, &choices, store)?;
        if let Err(error) = store.write_back(&self.cache, &map) {
            self.undo.set(backup);
            if let Err(error) = self.undo.apply(&self.cache) {
                tracing::debug!("a failed restore will be undone when the cache is next used: {error}");
            }
            return Err(error);
        }
        Ok(sequences)
    }
}

/// The contents of units that a restore is about to overwrite.
struct Backup {
    map: RowMap,
    store: Store,
}

impl Backup {
    fn of(cache: &Cache, choices: &ByKind<Choice>, source: &Store) -> Result<Self, Error> {
        let (mut map, mut store) = (RowMap::default(), Store::Empty);
        for kind in Kind::ALL {
            let Choice { units, free } = &choices[kind];
            units[*free..].iter().for_each(|&unit| map.append(kind, unit, kind.rows()));
        }
        if matches!(source, Store::File(_)) && map.bytes(cache) > file::BLOCK_BYTES {
            store = Store::File(FileRows::spill(cache, &map)?);
        } else if map.bytes(cache) > 0 {
            store.fill_host(cache, &map)?;
        }
        Ok(Self { map, store })
    }
}

/// The backup of a failed restore. The device that failed may refuse it too, so it is kept until it has gone in,
/// and all that reads or writes the cache applies it first.
#[derive(Default)]
pub(crate) struct Undo(Mutex<Option<Backup>>);

impl Undo {
    pub fn apply(&self, cache: &Cache) -> Result<(), Error> {
        let mut pending = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(Backup { map, store }) = &*pending {
            store.write_back(cache, map)?;
        }
        *pending = None;
        Ok(())
    }

    fn set(&self, backup: Backup) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(backup);
    }
}
