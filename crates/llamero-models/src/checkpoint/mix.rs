//! Which matrices of a quantized model get a wider type than the rest.
//!
//! The choices are llama.cpp's, so that a name such as `q4_k_m` stands for one size and quality in every tool.

use llamero_gguf::TensorInfo;
use llamero_quant::DType;

use super::Quantization::{self, *};
use super::{ARCHITECTURE, Checkpoint, EMBEDDING, Error, HEAD};

const LAYER_EMBEDDING: &str = "per_layer_token_embd.weight";

/// A quantization, and what it needs to know of one model.
pub(super) struct Mix {
    target: Quantization,
    /// Whether an importance matrix guides the rounding.
    guided: bool,
    tied: bool,
    layers: usize,
    /// The layers that project values, in order. In a hybrid, or where layers share state, some do not.
    value_layers: Vec<usize>,
    /// Four heads or more share each value head, so wider values cost little.
    few_values: bool,
    /// The shape of Llama 70B, whose values are a still smaller part.
    is_70b: bool,
    /// The shape of Mixtral, whose whole attention is a small part.
    eight_experts: bool,
}

impl Mix {
    pub fn new(checkpoint: &Checkpoint, target: Quantization, guided: bool) -> Result<Self, Error> {
        let metadata = checkpoint.metadata();
        let architecture = metadata.required::<&str>(ARCHITECTURE)?;
        let count = |key| metadata.optional::<usize>(&format!("{architecture}.{key}"));
        let layers = count("block_count")?.unwrap_or(0);
        let in_first_layer = |key| {
            let counts = metadata.per_layer(&format!("{architecture}.attention.{key}"), layers)?;
            Ok::<_, Error>(counts.and_then(|counts| counts.first().copied()))
        };
        let heads = in_first_layer("head_count")?.unwrap_or(0);
        let sharing = heads.checked_div(in_first_layer("head_count_kv")?.unwrap_or(heads)).unwrap_or(0);

        let in_layers = checkpoint.tensors().filter_map(|info| layer_and_module(&info.name));
        let mut value_layers =
            Vec::from_iter(in_layers.filter(|(_, module)| projects_values(module)).map(|(layer, _)| layer));
        value_layers.sort_unstable();
        Ok(Self {
            target,
            guided,
            tied: checkpoint.info(HEAD).is_none(),
            layers,
            value_layers,
            few_values: sharing >= 4,
            is_70b: layers == 80 && sharing > 1 && matches!(architecture, "llama" | "qwen2"),
            eight_experts: count("expert_count")? == Some(8),
        })
    }

    /// The best type for a matrix, whatever the length of its rows.
    pub fn wanted(&self, info: &TensorInfo) -> DType {
        let body = self.target.body();
        if !body.is_quantized() {
            return body;
        }
        if info.name == HEAD || (self.tied && [EMBEDDING, LAYER_EMBEDDING].contains(&info.name.as_str())) {
            // Its errors reach the logits directly.
            return if body == DType::Q8_0 { body } else { DType::Q6K };
        }
        let wider = layer_and_module(&info.name).and_then(|(layer, module)| match module {
            _ if projects_values(module) => self.for_values(layer),
            "attn_k" => self.eight_experts.then_some(DType::Q8_0),
            "attn_output" if self.eight_experts => {
                matches!(self.target, Q4KM | Q4KS | IQ4NL | IQ4XS).then_some(DType::Q5K)
            }
            _ if module.starts_with("ffn_down") => self.for_down(layer),
            _ => None,
        });
        wider.unwrap_or(body)
    }

    fn for_values(&self, layer: usize) -> Option<DType> {
        let place = self.value_layers.partition_point(|&earlier| earlier < layer);
        match self.target {
            _ if self.eight_experts => Some(DType::Q8_0),
            Q4KM | Q5KM if is_favoured(place, self.value_layers.len()) => Some(DType::Q6K),
            Q4KM | Q4KS if self.is_70b => Some(DType::Q5K),
            IQ4NL | IQ4XS if self.few_values => Some(DType::Q5K),
            Q4KS if place < 4 => Some(DType::Q5K),
            _ => None,
        }
    }

    fn for_down(&self, layer: usize) -> Option<DType> {
        let is_early = layer < self.layers / 8;
        match self.target {
            Q4KM | Q5KM if is_favoured(layer, self.layers) => Some(DType::Q6K),
            Q4KS if is_early => Some(DType::Q5K),
            IQ4NL | IQ4XS if is_early && !self.guided => Some(DType::Q5K),
            Q4_0 if is_early && self.guided => Some(DType::Q4_1),
            Q5_0 if is_early && self.guided => Some(DType::Q5_1),
            _ => None,
        }
    }
}

/// A type with blocks of 32 that is at least as accurate as `dtype`, for rows that are not whole blocks of 256.
pub(super) fn with_short_blocks(dtype: DType) -> DType {
    match dtype {
        DType::IQ4XS => DType::IQ4NL,
        DType::Q4K => DType::Q5_0,
        DType::Q5K => DType::Q5_1,
        DType::Q6K => DType::Q8_0,
        _ => dtype,
    }
}

/// The first and the last eighth of the layers, and every third in between.
fn is_favoured(place: usize, count: usize) -> bool {
    let middle = count / 8..count.saturating_mul(7) / 8;
    !middle.contains(&place) || (place - middle.start) % 3 == 2
}

fn projects_values(module: &str) -> bool {
    matches!(module, "attn_v" | "attn_qkv" | "attn_kv_b")
}

/// The two middle parts of a name such as `blk.3.attn_v.weight`.
fn layer_and_module(name: &str) -> Option<(usize, &str)> {
    let (layer, module) = name.strip_prefix("blk.")?.strip_suffix(".weight")?.split_once('.')?;
    Some((layer.parse().ok()?, module))
}
