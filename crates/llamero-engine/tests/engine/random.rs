//! Random forks, checkpoints, rewinds, removals, saves and restores, against computing each sequence from its start.

use std::collections::BTreeMap;

use fastrand::Rng;
use llamero_cpu::Isa;
use llamero_engine::{Chunk, Engine, Error, Logits, Options, SavedState, SequenceId};
use llamero_models::StateShape;
use llamero_tensor::mock::{Mock, MockOptions};
use llamero_tensor::{DType, PAGE_TOKENS};

use crate::common::toy::{HYBRID, SLIDING, Toy};
use crate::common::{TINY, feed};
use crate::support::{FINGERPRINT, MEDIA, cpu};

const SEQUENCES: usize = 4;

struct World {
    engine: Engine,
    oracle: Engine,
    naive: BTreeMap<SequenceId, Vec<u32>>,
    saves: [(SavedState, Vec<Vec<u32>>); 3],
    folder: tempfile::TempDir,
    rng: Rng,
    compared: usize,
    restored: usize,
    /// Rewinds and restores that went further back than was asked, but not to the start.
    fell_short: usize,
}

impl World {
    fn grow(&mut self) {
        let (mut batch, context) = (Vec::new(), self.engine.options().context);
        for (&id, held) in &self.naive {
            let len = (self.rng.usize(..context / 2) >> self.rng.u8(..4)).min(context - held.len());
            batch.push((id, TINY.prompt(self.rng.u64(..), len)));
        }
        let chunks: Vec<_> =
            batch.iter().map(|(id, tokens)| Chunk { sequence: *id, tokens, logits: Logits::Last }).collect();
        let mut rows = vec![Vec::new(); batch.len()];
        let result =
            self.engine.evaluate(&chunks, |chunk, row| rows[chunk].extend(row.iter().map(|x| x.to_bits())));
        if let Err(error) = result {
            return refused(
                &self.engine,
                error,
                batch.iter().map(|(id, added)| self.naive[id].len() + added.len()),
            );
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
        let (index, limit) = (
            self.rng.usize(..saved.len()),
            self.rng.bool().then(|| self.rng.usize(..self.engine.options().context)),
        );
        let mut tokens: Vec<_> = saved[index].iter().copied().take(limit.unwrap_or(usize::MAX)).collect();
        match self.engine.restore(FINGERPRINT, state, index, limit, target) {
            Ok(len) => {
                self.check_reached(len, tokens.len(), saved[index].len());
                tokens.truncate(len);
                self.naive.insert(target, tokens);
                self.restored += 1;
            }
            Err(error) => refused(
                &self.engine,
                error,
                self.naive.iter().map(|(&id, held)| if id == target { &tokens } else { held }.len()),
            ),
        }
    }

    fn check_reached(&mut self, reached: usize, asked: usize, held: usize) {
        let is_plain = self
            .engine
            .spec()
            .layers
            .iter()
            .all(|layer| matches!(layer, StateShape::Attention(shape) if shape.window.is_none()));
        assert!(reached == asked || (reached < asked && asked < held && !is_plain));
        self.fell_short += usize::from((1..asked).contains(&reached));
    }

    fn act(&mut self) {
        let Some(id) = self.rng.choice(self.naive.keys().copied()) else {
            self.naive.insert(self.engine.add_sequence().unwrap(), Vec::new());
            return;
        };
        match self.rng.u8(..16) {
            0..3 if self.naive.len() < SEQUENCES => {
                self.naive.insert(self.engine.fork(id).unwrap(), self.naive[&id].clone());
            }
            0..4 => {
                self.engine.remove(id).unwrap();
                self.naive.remove(&id);
            }
            4 | 5 => {
                let held = self.naive[&id].len();
                let asked = held
                    .saturating_sub(self.rng.usize(..self.engine.options().context / 2) >> self.rng.u8(..4));
                let reached = self.engine.rewind(id, asked).unwrap();
                self.check_reached(reached, asked, held);
                self.naive.get_mut(&id).unwrap().truncate(reached);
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
            10 | 11 => self.engine.checkpoint(id).unwrap(),
            _ => self.grow(),
        }
    }
}

/// A refusal is wrong if sequences of these lengths would fit even with nothing shared.
fn refused(engine: &Engine, error: Error, lengths: impl Iterator<Item = usize>) {
    assert!(matches!(error, Error::CacheFull { .. }), "{error}");
    assert!(lengths.map(|len| len.div_ceil(PAGE_TOKENS)).sum::<usize>() > pages(engine), "{error}");
}

fn pages(engine: &Engine) -> usize {
    engine.options().context.div_ceil(PAGE_TOKENS) + SEQUENCES - 1
}

fn sized(context: usize, (key_type, value_type): (DType, DType)) -> Options {
    Options { key_type, value_type, max_batch: context, checkpoints: 2, ..Options::new(context) }
}

/// Returns how often a sequence fell short. The oracle takes a `whole` sequence in one pass.
fn run(engine: impl Fn(Options) -> Engine, whole: Options, seed: u64, actions: usize) -> usize {
    let mut world = World {
        engine: engine(Options { max_sequences: SEQUENCES, max_batch: 40, ..whole }),
        oracle: engine(whole),
        naive: BTreeMap::new(),
        saves: Default::default(),
        folder: tempfile::tempdir().unwrap(),
        rng: Rng::with_seed(seed),
        compared: 0,
        restored: 0,
        fell_short: 0,
    };
    for _ in 0..actions {
        world.act();
        let held =
            world.engine.sequences().into_iter().map(|id| (id, world.engine.tokens(id).unwrap().to_vec()));
        assert_eq!(held.collect::<BTreeMap<_, _>>(), world.naive);
    }
    assert!(world.compared > actions / 10 && world.restored > actions / 20, "too little was tested");
    world.naive.into_keys().for_each(|id| world.engine.remove(id).unwrap());
    assert_eq!(world.engine.free_pages(), pages(&world.engine));
    world.fell_short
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
        run(|options| TINY.engine(mock.clone(), options), sized(150, types), seed, 200);
    }
}

#[test]
fn on_the_cpu() {
    for (seed, types) in (10..).zip(TYPES) {
        for isa in Isa::available() {
            run(|options| TINY.engine(cpu(isa), options), sized(150, types), seed, 600);
        }
    }
}

#[test]
fn hybrids_on_a_device() {
    let mock = Mock::new();
    assert!(run(|options| Toy::engine(HYBRID, mock.clone(), options), sized(150, TYPES[3]), 20, 300) > 0);
}

/// The context is long enough for windows to lose pages.
#[test]
fn hybrids_on_the_cpu() {
    for layers in [SLIDING, HYBRID] {
        let runs = (30..).zip(Isa::available()).zip(TYPES.into_iter().cycle()).map(|((seed, isa), types)| {
            run(|options| Toy::engine(layers, cpu(isa), options), sized(1500, types), seed, 400)
        });
        assert!(runs.sum::<usize>() > 0, "no sequence fell short");
    }
}
