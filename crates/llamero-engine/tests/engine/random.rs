//! Random forks, rewinds, removals, saves and restores, against computing each sequence from its start.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use llamero_cpu::Isa;
use llamero_engine::{Chunk, Engine, Error, Logits, Options, SavedState, SequenceId};
use llamero_tensor::mock::{Mock, MockOptions};
use llamero_tensor::{Backend, DType, PAGE_TOKENS};

use crate::common::{TINY, feed};
use crate::support::{FINGERPRINT, MEDIA, cpu};

const CONTEXT: usize = 150;
const SEQUENCES: usize = 4;
const PAGES: usize = CONTEXT.div_ceil(PAGE_TOKENS) + SEQUENCES - 1;

struct World {
    engine: Engine,
    oracle: Engine,
    naive: BTreeMap<SequenceId, Vec<u32>>,
    saves: [(SavedState, Vec<Vec<u32>>); 3],
    folder: tempfile::TempDir,
    rng: Rng,
    compared: usize,
    restored: usize,
}

impl World {
    fn grow(&mut self) {
        let mut batch = Vec::new();
        for (&id, held) in &self.naive {
            let len = (self.rng.usize(..70) >> self.rng.u8(..4)).min(CONTEXT - held.len());
            batch.push((id, TINY.prompt(self.rng.u64(..), len)));
        }
        let chunks: Vec<_> =
            batch.iter().map(|(id, tokens)| Chunk { sequence: *id, tokens, logits: Logits::Last }).collect();
        let mut rows = vec![Vec::new(); batch.len()];
        let result =
            self.engine.evaluate(&chunks, |chunk, row| rows[chunk].extend(row.iter().map(|x| x.to_bits())));
        if let Err(error) = result {
            return refused(error, batch.iter().map(|(id, added)| self.naive[id].len() + added.len()));
        }
        for ((id, added), row) in batch.into_iter().zip(rows).filter(|((_, added), _)| !added.is_empty()) {
            let (tokens, fresh) = (self.naive.get_mut(&id).unwrap(), self.oracle.add_sequence().unwrap());
            tokens.extend(added);
            assert!(row == feed(&mut self.oracle, fresh, tokens, Logits::Last), "logits differ");
            self.oracle.remove(fresh).unwrap();
            self.compared += 1;
        }
    }

    fn restore(&mut self, target: SequenceId) {
        let (state, saved) = &self.saves[self.rng.usize(..3)];
        if saved.is_empty() {
            return;
        }
        if self.rng.u8(..3) == 0 {
            let ids = self.engine.restore_all(FINGERPRINT, state).unwrap();
            self.naive = ids.into_iter().zip(saved.iter().cloned()).collect();
            self.restored += 1;
            return;
        }
        let (index, limit) =
            (self.rng.usize(..saved.len()), self.rng.bool().then(|| self.rng.usize(..CONTEXT)));
        let tokens: Vec<_> = saved[index].iter().copied().take(limit.unwrap_or(CONTEXT)).collect();
        match self.engine.restore(FINGERPRINT, state, index, limit, target) {
            Ok(len) => {
                assert_eq!(len, tokens.len());
                self.naive.insert(target, tokens);
                self.restored += 1;
            }
            Err(error) => refused(
                error,
                self.naive.iter().map(|(&id, held)| if id == target { &tokens } else { held }.len()),
            ),
        }
    }

    fn act(&mut self) {
        let Some(id) = self.rng.choice(self.naive.keys().copied()) else {
            self.naive.insert(self.engine.add_sequence().unwrap(), Vec::new());
            return;
        };
        match self.rng.u8(..13) {
            0..3 if self.naive.len() < SEQUENCES => {
                self.naive.insert(self.engine.fork(id).unwrap(), self.naive[&id].clone());
            }
            0..4 => {
                self.engine.remove(id).unwrap();
                self.naive.remove(&id);
            }
            4 | 5 => {
                let tokens = self.naive.get_mut(&id).unwrap();
                tokens.truncate(tokens.len().saturating_sub(self.rng.usize(..80) >> self.rng.u8(..4)));
                assert_eq!(self.engine.rewind(id, tokens.len()).unwrap(), tokens.len());
            }
            6 | 7 => {
                let mut ids = if self.rng.bool() { vec![id] } else { self.engine.sequences() };
                self.rng.shuffle(&mut ids);
                let (state, saved) = &mut self.saves[self.rng.usize(..3)];
                MEDIA[self.rng.usize(..3)].save(&self.engine, &ids, self.folder.path(), state);
                *saved = ids.iter().map(|id| self.naive[id].clone()).collect();
                assert!(state.sequences().eq(saved.iter().map(Vec::as_slice)));
            }
            8 | 9 => self.restore(id),
            _ => self.grow(),
        }
    }
}

/// A refusal is wrong if sequences of these lengths would fit even with nothing shared.
fn refused(error: Error, lengths: impl Iterator<Item = usize>) {
    assert!(matches!(error, Error::CacheFull { .. }), "{error}");
    assert!(lengths.map(|len| len.div_ceil(PAGE_TOKENS)).sum::<usize>() > PAGES, "{error}");
}

fn run(backend: Arc<dyn Backend>, (key_type, value_type): (DType, DType), seed: u64, actions: usize) {
    let whole = Options { key_type, value_type, ..Options::new(CONTEXT) };
    let mut world = World {
        engine: TINY.engine(backend.clone(), Options { max_sequences: SEQUENCES, max_batch: 40, ..whole }),
        oracle: TINY.engine(backend, whole),
        naive: BTreeMap::new(),
        saves: Default::default(),
        folder: tempfile::tempdir().unwrap(),
        rng: Rng::with_seed(seed),
        compared: 0,
        restored: 0,
    };
    for _ in 0..actions {
        world.act();
        let held =
            world.engine.sequences().into_iter().map(|id| (id, world.engine.tokens(id).unwrap().to_vec()));
        assert_eq!(held.collect::<BTreeMap<_, _>>(), world.naive);
    }
    assert!(world.compared > actions / 10 && world.restored > actions / 20, "too little was tested");
    world.naive.into_keys().for_each(|id| world.engine.remove(id).unwrap());
    assert_eq!(world.engine.free_pages(), PAGES);
}

const TYPES: [(DType, DType); 4] = [
    (DType::F16, DType::F16),
    (DType::Q8_0, DType::Q8_0),
    (DType::Q4_0, DType::Q4_0),
    (DType::Q8_0, DType::F16),
];

#[test]
fn on_a_device_with_small_buffers() {
    for (seed, types) in (0..).zip(TYPES) {
        let mock = Mock::with_options(MockOptions::default().max_size(70_000));
        mock.decline_copies(seed % 2 == 1);
        run(mock, types, seed, 200);
    }
}

#[test]
fn on_the_cpu() {
    for (seed, types) in (10..).zip(TYPES) {
        for isa in Isa::available() {
            run(cpu(isa), types, seed, 600);
        }
    }
}
