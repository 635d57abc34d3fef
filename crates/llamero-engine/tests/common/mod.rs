//! A tiny seeded llama, and ways to run it.

#![allow(dead_code, clippy::unwrap_used)]

pub mod toy;
pub mod words;

use std::sync::Arc;

use llamero_engine::{Chunk, Engine, Logits, Options, SequenceId};
use llamero_gguf::Metadata;
use llamero_models::Model;
use llamero_models::checkpoint::{Checkpoint, TensorInfo};
use llamero_tensor::{Backend, DType, Tensor};

/// The sizes of a model with random weights, scaled so that attention is selective and logits spread by about 1.
///
/// `scripts/fixtures/state_file.py` makes the same weights for the default sizes.
#[derive(Clone, Copy, Debug)]
pub struct Tiny {
    /// The type of every matrix. `width`, `hidden` and `heads * head_width` must be whole blocks of it.
    pub weights: DType,
    pub vocabulary: usize,
    pub width: usize,
    pub hidden: usize,
    pub layers: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_width: usize,
    pub seed: u64,
}

pub const TINY: Tiny = Tiny {
    weights: DType::F32,
    vocabulary: 50,
    width: 32,
    hidden: 32,
    layers: 2,
    heads: 2,
    kv_heads: 2,
    head_width: 32,
    seed: 1,
};

impl Tiny {
    pub fn checkpoint(&self) -> Checkpoint {
        let Self { vocabulary, width, hidden, layers, heads, kv_heads, head_width, .. } = *self;
        let mut metadata = Metadata::new();
        metadata.insert("general.architecture", "llama");
        metadata.insert("llama.attention.layer_norm_rms_epsilon", 1e-5f32);
        for (key, value) in [
            ("context_length", 8192),
            ("embedding_length", width),
            ("feed_forward_length", hidden),
            ("block_count", layers),
            ("attention.head_count", heads),
            ("attention.head_count_kv", kv_heads),
            ("attention.key_length", head_width),
            ("attention.value_length", head_width),
        ] {
            metadata.insert(format!("llama.{key}"), value as u32);
        }

        let mut shapes = vec![("token_embd".to_owned(), vec![width, vocabulary])];
        for layer in 0..layers {
            let block = [
                ("attn_norm", vec![width]),
                ("attn_q", vec![width, heads * head_width]),
                ("attn_k", vec![width, kv_heads * head_width]),
                ("attn_v", vec![width, kv_heads * head_width]),
                ("attn_output", vec![heads * head_width, width]),
                ("ffn_norm", vec![width]),
                ("ffn_gate", vec![width, hidden]),
                ("ffn_up", vec![width, hidden]),
                ("ffn_down", vec![hidden, width]),
            ];
            shapes.extend(block.map(|(name, shape)| (format!("blk.{layer}.{name}"), shape)));
        }
        shapes.push(("output_norm".to_owned(), vec![width]));

        let mut state = self.seed;
        let tensor = |(name, shape): (String, Vec<usize>)| {
            let (dtype, mean, spread) = match shape[..] {
                [inputs, _] => (self.weights, 0.0, 2.0 / (inputs as f64).sqrt()),
                _ => (DType::F32, 1.0, 0.25),
            };
            let values: Vec<_> =
                (0..shape.iter().product()).map(|_| (mean + spread * uniform(&mut state)) as f32).collect();
            let info = TensorInfo::new(format!("{name}.weight"), dtype, shape);
            let data = info.encode(&values).unwrap();
            (info, data.into())
        };
        Checkpoint::from_parts(metadata, shapes.into_iter().map(tensor).collect())
    }

    pub fn engine(&self, backend: Arc<dyn Backend>, options: Options) -> Engine {
        Engine::new(load(&self.checkpoint(), &*backend), backend, options).unwrap()
    }

    pub fn prompt(&self, seed: u64, len: usize) -> Vec<u32> {
        let mut rng = fastrand::Rng::with_seed(seed);
        (0..len).map(|_| rng.u32(..self.vocabulary as u32)).collect()
    }
}

/// A number between -1 and 1, from Knuth's MMIX generator. The golden file depends on these, so no crate makes them.
fn uniform(state: &mut u64) -> f64 {
    *state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
    (*state >> 40) as f64 / f64::from(1 << 23) - 1.0
}

pub fn load(checkpoint: &Checkpoint, backend: &dyn Backend) -> Arc<dyn Model> {
    let model = llamero_models::load(checkpoint, &mut |weight| {
        Ok(Tensor::weight(backend, weight.dtype, weight.shape, weight.read()?)?)
    });
    model.unwrap().into()
}

/// Appends `tokens`, and returns the bits of the wanted logits.
pub fn feed(engine: &mut Engine, sequence: SequenceId, tokens: &[u32], logits: Logits) -> Vec<u32> {
    let mut bits = Vec::new();
    let receive = |_, row: &[f32]| bits.extend(row.iter().map(|logit| logit.to_bits()));
    engine.evaluate(&[Chunk { sequence, tokens, logits }], receive).unwrap();
    bits
}

/// A new sequence that holds `tokens`.
pub fn start(engine: &mut Engine, tokens: &[u32]) -> SequenceId {
    let sequence = engine.add_sequence().unwrap();
    feed(engine, sequence, tokens, Logits::None);
    sequence
}
