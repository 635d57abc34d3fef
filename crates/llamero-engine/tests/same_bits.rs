//! On the CPU, for one ISA, a sequence's logits do not depend on how they came to be computed.

#![allow(clippy::unwrap_used)]

mod common;

use std::sync::Arc;

use common::toy::{HYBRID, SLIDING, Toy};
use common::{TINY, Tiny, feed, load};
use fastrand::Rng;
use llamero_cpu::{Cpu, CpuOptions, Isa};
use llamero_engine::{Chunk, Engine, Logits, Options};
use llamero_models::StateShape;
use llamero_models::checkpoint::Checkpoint;
use llamero_tensor::DType;

/// Long enough to cross two of attention's spans.
const PROMPT: usize = 600;

/// One model on one ISA, and the logits that it gives on one thread in batches of 512.
struct Case {
    tiny: Tiny,
    checkpoint: Checkpoint,
    /// The layers of a toy that runs in place of the checkpoint.
    toy: Option<&'static [StateShape]>,
    isa: Isa,
    state: DType,
    prompt: Vec<u32>,
    expected: Vec<u32>,
}

/// Sizes on both sides of every tile size. They add up to 251.
fn batch_sizes() -> Vec<usize> {
    (1..=13).chain(31..=33).chain([64]).collect()
}

impl Case {
    fn new(isa: Isa, weights: DType, state: DType) -> Self {
        // Where blocks allow it, no size is a whole number of tiles. The wide model has one layer, to be quick.
        let tiny = Tiny { weights, vocabulary: 77, ..TINY };
        let tiny = match weights.block_len() {
            ..=32 => Tiny { width: 96, hidden: 160, heads: 3, kv_heads: 1, ..tiny },
            _ => Tiny { width: 256, hidden: 512, heads: 4, kv_heads: 2, head_width: 64, layers: 1, ..tiny },
        };
        Self::of(tiny, None, isa, state)
    }

    fn of(tiny: Tiny, toy: Option<&'static [StateShape]>, isa: Isa, state: DType) -> Self {
        let (checkpoint, prompt) = (tiny.checkpoint(), tiny.prompt(0, PROMPT));
        let mut case = Self { tiny, checkpoint, toy, isa, state, prompt, expected: Vec::new() };
        case.expected = case.in_batches(1, true, [512].into_iter().cycle());
        case
    }

    fn engine(&self, threads: usize, keep_packed: bool) -> Engine {
        let cpu = Arc::new(Cpu::new(CpuOptions { threads, isa: Some(self.isa), keep_packed }).unwrap());
        let (key_type, value_type) = (self.state, self.state);
        let options = Options { max_sequences: 3, key_type, value_type, ..Options::new(3 * PROMPT) };
        match self.toy {
            Some(layers) => Toy::engine(layers, cpu, Options { checkpoints: 0, ..options }),
            None => Engine::new(load(&self.checkpoint, &*cpu), cpu, options).unwrap(),
        }
    }

    fn in_batches(&self, threads: usize, keep_packed: bool, sizes: impl Iterator<Item = usize>) -> Vec<u32> {
        let mut engine = self.engine(threads, keep_packed);
        let sequence = engine.add_sequence().unwrap();
        self.cut(sizes).flat_map(|tokens| feed(&mut engine, sequence, tokens, Logits::All)).collect()
    }

    /// Each batch also has tokens of two other sequences, one before and one after, so pages interleave too.
    fn among_neighbours(&self, threads: usize, rng: &mut Rng) -> Vec<u32> {
        let (mut engine, mut bits) = (self.engine(threads, true), Vec::new());
        let [before, sequence, after] = [(); 3].map(|()| engine.add_sequence().unwrap());
        for tokens in self.cut(batch_sizes().into_iter().cycle()) {
            let others = [(); 2].map(|()| self.tiny.prompt(rng.u64(..), rng.usize(..8)));
            let batch = [
                Chunk { sequence: before, tokens: &others[0], logits: Logits::Last },
                Chunk { sequence, tokens, logits: Logits::All },
                Chunk { sequence: after, tokens: &others[1], logits: Logits::None },
            ];
            let receive =
                |chunk, row: &[f32]| bits.extend(row.iter().filter(|_| chunk == 1).map(|x| x.to_bits()));
            engine.evaluate(&batch, receive).unwrap();
        }
        bits
    }

    fn cut(&self, sizes: impl Iterator<Item = usize>) -> impl Iterator<Item = &[u32]> {
        sizes.scan(&self.prompt[..], |rest, size| {
            rest.split_off(..size.min(rest.len())).filter(|part| !part.is_empty())
        })
    }

    fn check(&self, bits: &[u32], how: &str) {
        let Self { tiny: Tiny { weights, vocabulary, .. }, isa, state, .. } = self;
        assert_eq!((bits.len(), self.expected.len()), (PROMPT * vocabulary, PROMPT * vocabulary));
        let token = bits.iter().zip(&self.expected).position(|(a, b)| a != b).map(|at| at / vocabulary);
        assert_eq!(
            token, None,
            "this token differs on {isa:?} with {weights} weights, {state} state and {how}"
        );
    }

    fn check_threads_batches_and_neighbours(&self) {
        let (mut rng, mut sizes) = (Rng::with_seed(self.tiny.weights.ggml_id().into()), batch_sizes());
        for (threads, keep_packed) in [(1, false), (2, true), (5, false), (16, true)] {
            rng.shuffle(&mut sizes);
            let bits = self.in_batches(threads, keep_packed, sizes.iter().copied().cycle());
            self.check(&bits, &format!("{threads} threads, keep_packed {keep_packed}, batches of {sizes:?}"));
        }
        self.check(
            &self.in_batches(16, false, [88, 512].into_iter()),
            "16 threads, unpacked, batches of 88 and 512",
        );
        self.check(&self.among_neighbours(5, &mut rng), "neighbours");
    }
}

fn every_isa(test: impl Fn(Isa)) {
    Isa::available().into_iter().for_each(test);
}

fn for_weights(chosen: impl Fn(DType) -> bool) {
    let types = DType::ALL.iter().filter(|&&dtype| dtype.can_encode() && chosen(dtype));
    assert!(types.clone().count() >= 3);
    for &weights in types {
        every_isa(|isa| Case::new(isa, weights, DType::F16).check_threads_batches_and_neighbours());
    }
}

#[test]
fn float_weights() {
    for_weights(|dtype| dtype.is_float() && dtype != DType::F64);
}

#[test]
fn weights_in_small_blocks() {
    for_weights(|dtype| (2..=32).contains(&dtype.block_len()));
}

#[test]
fn weights_in_large_blocks() {
    for_weights(|dtype| dtype.block_len() > 32);
}

#[test]
fn quantized_state() {
    for state in [DType::Q8_0, DType::Q4_0] {
        every_isa(|isa| Case::new(isa, DType::Q8_0, state).check_threads_batches_and_neighbours());
    }
}

#[test]
fn decoding_at_every_position() {
    for state in [DType::F16, DType::Q8_0, DType::Q4_0] {
        every_isa(|isa| {
            let case = Case::new(isa, DType::Q4_0, state);
            case.check(&case.in_batches(2, true, std::iter::repeat(1)), "one token at a time");
        });
    }
}

#[test]
fn windows_and_recurrent_layers() {
    for (layers, state) in [(SLIDING, DType::Q8_0), (HYBRID, DType::F16)] {
        every_isa(|isa| {
            let case = Case::of(TINY, Some(layers), isa, state);
            case.check_threads_batches_and_neighbours();
            case.check(&case.in_batches(2, true, std::iter::repeat(1)), "one token at a time");
        });
    }
}
