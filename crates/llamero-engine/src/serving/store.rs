//! Prefixes that have left the cache. Nothing that goes wrong here fails a job: it only loses a prefix.

use std::sync::Arc;

use super::StoreOptions;
use super::disk::Disk;
use crate::reuse::common_prefix;
use crate::{Engine, Error, SavedState, SequenceId};

/// Fewer tokens are computed again sooner than they are worth keeping.
pub(super) const LEAST_TOKENS: usize = 64;

pub(super) struct Store {
    pub fingerprint: u64,
    cap: u64,
    /// The most recently used is last.
    memory: Vec<Arc<SavedState>>,
    disk: Option<Disk>,
}

impl Store {
    pub fn open(engine: &Engine, fingerprint: u64, options: &StoreOptions) -> Result<Self, Error> {
        options.disk.iter().try_for_each(|_| engine.check_whole("a folder of prefixes"))?;
        let disk = options
            .disk
            .as_ref()
            .map(|(folder, cap)| Disk::open(folder, *cap, fingerprint, engine.options()));
        Ok(Self { fingerprint, cap: options.memory, memory: Vec::new(), disk: disk.transpose()? })
    }

    pub fn is_lasting(&self) -> bool {
        self.disk.is_some()
    }

    /// In memory, and on disk.
    pub fn bytes(&self) -> [u64; 2] {
        [
            self.memory.iter().map(|state| state.bytes() as u64).sum(),
            self.disk.as_ref().map_or(0, Disk::bytes),
        ]
    }

    /// The state that has the most of `wanted`, and how much, if that is `least` or more.
    pub fn find(
        &mut self,
        engine: &Engine,
        wanted: &[u32],
        least: usize,
    ) -> Option<(Arc<SavedState>, usize)> {
        let usable = |state: &SavedState| engine.restorable(state, common_prefix(tokens_of(state), wanted));
        // Of equals the last is taken, which is in memory.
        let all = self.disk.iter().flat_map(Disk::states).chain(&self.memory);
        let (state, len) = all
            .map(|state| (state, usable(state)))
            .max_by_key(|found| found.1)
            .filter(|found| found.1 >= least)?;
        let state = state.clone();
        if let Some(index) = self.memory.iter().position(|other| Arc::ptr_eq(other, &state)) {
            self.memory[index..].rotate_left(1);
        }
        self.disk.iter().for_each(|disk| disk.touch(tokens_of(&state)));
        Some((state, len))
    }

    /// Copies a sequence, in one transfer, in place of its own prefixes and of what was used longest ago.
    pub fn keep(&mut self, engine: &Engine, sequence: SequenceId) {
        if let Err(error) = self.try_keep(engine, sequence) {
            tracing::warn!("a prefix was not stored: {error}");
        }
    }

    /// Forgets a state that could not be restored.
    pub fn discard(&mut self, state: &Arc<SavedState>, error: &Error) {
        tracing::warn!("a stored prefix is computed again: {error}");
        self.memory.retain(|other| !Arc::ptr_eq(other, state));
        self.disk.iter_mut().for_each(|disk| disk.discard(state));
    }

    fn try_keep(&mut self, engine: &Engine, sequence: SequenceId) -> Result<(), Error> {
        let tokens = engine.tokens(sequence)?;
        let covers = |state: &Arc<SavedState>| {
            tokens_of(state).starts_with(tokens) && engine.restorable(state, tokens.len()) == tokens.len()
        };
        let can_return = engine.spec().is_causal && engine.spec().is_whole();
        if tokens.len() < LEAST_TOKENS || !can_return || self.memory.iter().any(covers) {
            return Ok(());
        }
        // This waits for the last write, which holds on to memory that counts against the cap.
        let (bytes, fingerprint) = (engine.saved_bytes(sequence)? as u64, self.fingerprint);
        let path = self.disk.as_mut().and_then(|disk| disk.make_room(tokens, bytes));
        if bytes > self.cap {
            if let Some((disk, path)) = self.disk.as_mut().zip(path) {
                engine.save_file(fingerprint, &[sequence], &path)?;
                disk.add(path);
            }
            return Ok(());
        }
        self.memory.retain(|state| !tokens.starts_with(tokens_of(state)));
        while self.bytes()[0] + bytes > self.cap {
            self.memory.remove(0);
        }
        let mut state = SavedState::default();
        engine.save(fingerprint, &[sequence], &mut state)?;
        let state = Arc::new(state);
        self.disk.as_mut().zip(path).into_iter().for_each(|(disk, path)| disk.write(state.clone(), path));
        self.memory.push(state);
        Ok(())
    }
}

pub(super) fn tokens_of(state: &SavedState) -> &[u32] {
    state.sequences().next().unwrap_or_default()
}
