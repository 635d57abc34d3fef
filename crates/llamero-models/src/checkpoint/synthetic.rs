//! Random weights in the shapes of well-known models, for measuring speed with no file.
//!
//! Encoding billions of values would take minutes. A matrix is instead a seeded draw from a pool of encoded runs,
//! which is as quick as a copy, works for every type, and is made only when the matrix is read.

use llamero_gguf::{Metadata, TensorInfo, printable};
use llamero_quant::{DType, SharedBytes};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::stored::{Source, StoredTensor};
use super::{ARCHITECTURE, Checkpoint, EMBEDDING, Error, HEAD};

/// Values in a run: whole blocks of every type, and a divisor of every row.
const RUN_VALUES: usize = 256;
const POOL_RUNS: usize = 1024;
/// Values are uniform within this bound, which gives the deviation of 0.02 that trained weights roughly have.
const BOUND: f32 = 0.0346;

#[derive(Clone, Copy)]
struct Shape {
    width: usize,
    hidden: usize,
    layers: usize,
    heads: usize,
    kv_heads: usize,
    vocabulary: usize,
    /// Whether the embedding is also the output head.
    tied: bool,
}

const LLAMA_3_2_1B: Shape =
    Shape { width: 2048, hidden: 8192, layers: 16, heads: 32, kv_heads: 8, vocabulary: 128_256, tied: true };
const LLAMA_2_7B: Shape = Shape {
    width: 4096,
    hidden: 11_008,
    layers: 32,
    heads: 32,
    kv_heads: 32,
    vocabulary: 32_000,
    tied: false,
};

/// The types of a model's matrices.
#[derive(Clone, Copy)]
struct Mix {
    body: DType,
    /// Of the value and down projections in every other layer.
    wide: DType,
}

/// The model that `name` describes as `SIZE:TYPE`.
pub(super) fn open(name: &str) -> Result<Checkpoint, Error> {
    let unknown = || Error::Synthetic(printable(name).to_string());
    let lowercase = name.to_lowercase();
    let (shape, mix) = match lowercase.split_once(':') {
        Some(("1b", mix)) => (LLAMA_3_2_1B, mix),
        Some(("7b", mix)) => (LLAMA_2_7B, mix),
        _ => return Err(unknown()),
    };
    let mix = match mix {
        "q4_k_m" => Mix { body: DType::Q4K, wide: DType::Q6K },
        "q5_k_m" => Mix { body: DType::Q5K, wide: DType::Q6K },
        _ => {
            let body = mix.parse().ok().filter(holds_weights);
            body.map(|body| Mix { body, wide: body }).ok_or_else(unknown)?
        }
    };
    shape.checkpoint(mix)
}

fn holds_weights(dtype: &DType) -> bool {
    (dtype.is_quantized() && dtype.can_encode()) || matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
}

/// Whether the type is too coarse for the output head.
fn is_narrow(dtype: DType) -> bool {
    dtype.block_bytes() * DType::Q6K.block_len() < DType::Q6K.block_bytes() * dtype.block_len()
}

impl Shape {
    fn checkpoint(self, mix: Mix) -> Result<Checkpoint, Error> {
        let Self { width, hidden, vocabulary, .. } = self;
        let kv_width = width / self.heads * self.kv_heads;
        let (body, wide) = (Pool::new(mix.body)?, Pool::new(mix.wide)?);
        let head = if is_narrow(mix.body) { Pool::new(DType::Q6K)? } else { body.clone() };
        let ones = SharedBytes::from(1f32.to_le_bytes().repeat(width));
        let norm = |name| {
            StoredTensor::new(TensorInfo::new(name, DType::F32, [width]), Source::Memory(ones.clone()))
        };

        let mut tensors = vec![norm("output_norm.weight".to_owned())];
        if self.tied {
            tensors.push(head.matrix(EMBEDDING, width, vocabulary));
        } else {
            tensors.extend([body.matrix(EMBEDDING, width, vocabulary), head.matrix(HEAD, width, vocabulary)]);
        }
        for layer in 0..self.layers {
            let name = |part| format!("blk.{layer}.{part}.weight");
            let wide = if layer % 2 == 0 { &wide } else { &body };
            tensors.extend([
                norm(name("attn_norm")),
                body.matrix(&name("attn_q"), width, width),
                body.matrix(&name("attn_k"), width, kv_width),
                wide.matrix(&name("attn_v"), width, kv_width),
                body.matrix(&name("attn_output"), width, width),
                norm(name("ffn_norm")),
                body.matrix(&name("ffn_gate"), width, hidden),
                body.matrix(&name("ffn_up"), width, hidden),
                wide.matrix(&name("ffn_down"), hidden, width),
            ]);
        }
        Ok(Checkpoint::new(self.metadata(), tensors))
    }

    fn metadata(self) -> Metadata {
        let mut metadata = Metadata::new();
        metadata.insert(ARCHITECTURE, "llama");
        for (key, count) in [
            ("block_count", self.layers),
            ("context_length", 32_768),
            ("embedding_length", self.width),
            ("feed_forward_length", self.hidden),
            ("attention.head_count", self.heads),
            ("attention.head_count_kv", self.kv_heads),
        ] {
            metadata.insert(format!("llama.{key}"), count);
        }
        metadata.insert("llama.attention.layer_norm_rms_epsilon", 1e-5f32);

        // Each token has GGUF's number for its kind: unknown, control, byte or normal.
        let special = [("<unk>", 2), ("<s>", 3), ("</s>", 3)].map(|(text, kind)| (text.to_owned(), kind));
        let bytes = (0..=u8::MAX).map(|byte| (format!("<0x{byte:02X}>"), 6));
        let words = (0..self.vocabulary).map(|number| (format!("▁w{number}"), 1));
        let (tokens, kinds): (Vec<String>, Vec<i32>) =
            special.into_iter().chain(bytes).chain(words).take(self.vocabulary).unzip();
        metadata.insert("tokenizer.ggml.model", "llama");
        metadata.insert("tokenizer.ggml.tokens", tokens);
        metadata.insert("tokenizer.ggml.token_type", kinds);
        metadata
    }
}

/// Runs of random values, encoded in one type.
#[derive(Clone, Debug)]
struct Pool {
    dtype: DType,
    bytes: SharedBytes,
}

impl Pool {
    fn new(dtype: DType) -> Result<Self, Error> {
        let uniform = |index: usize| xxh3_64(&(index as u64).to_le_bytes()) as i32 as f32 / i32::MAX as f32;
        let values = Vec::from_iter((0..POOL_RUNS * RUN_VALUES).map(|index| uniform(index) * BOUND));
        Ok(Self { dtype, bytes: TensorInfo::new("", dtype, [values.len()]).encode(&values)?.into() })
    }

    fn matrix(&self, name: &str, width: usize, rows: usize) -> StoredTensor {
        let info = TensorInfo::new(name, self.dtype, [width, rows]);
        let draw =
            Draw { pool: self.bytes.clone(), seed: xxh3_64(name.as_bytes()), size: info.byte_len() as u64 };
        StoredTensor::new(info, Source::Random(draw))
    }
}

/// The bytes of one matrix, any part of which can be made by itself.
#[derive(Clone, Debug)]
pub(super) struct Draw {
    pool: SharedBytes,
    seed: u64,
    pub size: u64,
}

impl Draw {
    pub fn copy_to(&self, mut offset: u64, mut buffer: &mut [u8]) {
        let pool: &[u8] = &self.pool;
        let run_bytes = pool.len() / POOL_RUNS;
        while !buffer.is_empty() {
            let (run, within) = (offset / run_bytes as u64, (offset % run_bytes as u64) as usize);
            let drawn = xxh3_64_with_seed(&run.to_le_bytes(), self.seed) as usize % POOL_RUNS;
            let (part, rest) = buffer.split_at_mut(buffer.len().min(run_bytes - within));
            part.copy_from_slice(&pool[drawn * run_bytes + within..][..part.len()]);
            (offset, buffer) = (offset + part.len() as u64, rest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMALL: Shape =
        Shape { width: 256, hidden: 512, layers: 2, heads: 4, kv_heads: 2, vocabulary: 300, tied: false };

    #[test]
    fn the_shapes_have_the_published_numbers_of_weights() {
        for (name, published) in [("1b:f16", 1_235_814_400), ("7B:Q4_0", 6_738_415_616)] {
            let checkpoint = open(name).unwrap();
            let count = checkpoint.tensors().map(|info| info.shape.iter().product::<usize>() as u64);
            assert_eq!(count.sum::<u64>(), published, "{name}");
        }
    }

    #[test]
    fn a_mix_keeps_the_head_and_some_projections_wider() {
        let checkpoint = open("7b:q4_k_m").unwrap();
        let dtype = |name| checkpoint.info(&format!("{name}.weight")).unwrap().dtype;
        assert_eq!(["output", "blk.0.ffn_down", "blk.2.attn_v"].map(dtype), [DType::Q6K; 3]);
        assert_eq!(["token_embd", "blk.1.ffn_down", "blk.2.attn_q"].map(dtype), [DType::Q4K; 3]);
    }

    #[test]
    fn every_weight_type_gives_distinct_matrices_of_a_plausible_spread() {
        for &dtype in DType::ALL.iter().filter(|dtype| holds_weights(dtype)) {
            let checkpoint = SMALL.checkpoint(Mix { body: dtype, wide: dtype }).unwrap();
            let read = |name| checkpoint.read(&format!("blk.1.{name}.weight")).unwrap().to_vec();
            let (gate, mut values) = (read("ffn_gate"), vec![0.0; SMALL.width * SMALL.hidden]);
            assert!(gate == read("ffn_gate") && gate != read("ffn_up"), "{dtype}");
            dtype.decode(&gate, &mut values).unwrap();
            let spread = (values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32).sqrt();
            assert!((0.019..0.021).contains(&spread), "{dtype}: {spread}");

            let mut part = [0; 1000];
            checkpoint.tensors["blk.1.ffn_gate.weight"].copy_source(77, &mut part).unwrap();
            assert_eq!(part, gate[77..1077], "{dtype}");
        }
    }

    #[test]
    fn other_names_are_refused() {
        for name in ["", "7b", "3b:q4_0", "7b:i32", "7b:f64", "7b:q4_0:x"] {
            assert!(matches!(open(name), Err(Error::Synthetic(_))), "{name}");
        }
    }
}
