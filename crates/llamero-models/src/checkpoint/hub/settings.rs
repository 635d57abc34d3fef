//! The settings that most families' configs spell alike.

use llamero_gguf::{Metadata, printable};

use super::config::Config;
use super::rope;
use super::tensors::Tensors;
use crate::checkpoint::Error;

/// Far above any real head. A table of this length is computed from the config alone.
const MAX_HEAD_DIM: usize = 1 << 16;
/// Far above any real model. Lists of this length are too.
const MAX_LAYERS: usize = 1 << 12;

pub(super) const SILU: &[&str] = &["silu", "swish"];
pub(super) const TANH_GELU: &[&str] = &["gelu_pytorch_tanh", "gelu_new"];

/// The settings of a model that is built like Llama.
pub(super) fn usual(config: &Config, tensors: &mut Tensors) -> Result<Metadata, Error> {
    require_activation(config, "hidden_act", SILU)?;
    let mut keys = sizes(config)?;
    rope::translate(&rope::parameters(config)?, head_dim(config)?, &mut keys, tensors)?;
    Ok(keys)
}

/// Absent keys take the defaults of `transformers`' `LlamaConfig`.
pub(super) fn sizes(config: &Config) -> Result<Metadata, Error> {
    let (heads, mut keys) = (config.count("num_attention_heads")?, Metadata::new());
    keys.insert("block_count", layers(config)?);
    keys.insert("context_length", config.count_or("max_position_embeddings", 2048)?);
    keys.insert("embedding_length", config.count("hidden_size")?);
    if config.has("intermediate_size") || !config.has("moe_intermediate_size") {
        keys.insert("feed_forward_length", config.count("intermediate_size")?);
    }
    keys.insert("attention.head_count", heads);
    keys.insert("attention.head_count_kv", config.count_or("num_key_value_heads", heads)?);
    keys.insert("attention.layer_norm_rms_epsilon", config.positive_or("rms_norm_eps", 1e-6)?);
    keys.insert("attention.key_length", head_dim(config)?);
    keys.insert("attention.value_length", head_dim(config)?);
    keys.insert("vocab_size", config.count("vocab_size")?);

    let first = |names: &[&'static str]| names.iter().copied().find(|name| config.has(name));
    if let Some(count) = first(&["num_local_experts", "num_experts"]) {
        keys.insert("expert_count", config.count(count)?);
        keys.insert(
            "expert_used_count",
            config.count(first(&["top_k_experts"]).unwrap_or("num_experts_per_tok"))?,
        );
        if let Some(hidden) = first(&["moe_intermediate_size", "expert_intermediate_size"]) {
            keys.insert("expert_feed_forward_length", config.count(hidden)?);
        }
    }
    Ok(keys)
}

pub(super) fn layers(config: &Config) -> Result<usize, Error> {
    match config.count("num_hidden_layers")? {
        layers @ ..=MAX_LAYERS => Ok(layers),
        layers => Err(config.invalid(format!("a model cannot have {layers} layers"))),
    }
}

/// An even number.
pub(super) fn head_dim(config: &Config) -> Result<usize, Error> {
    let head_dim =
        config.count_or("head_dim", config.count("hidden_size")? / config.count("num_attention_heads")?)?;
    if !(2..=MAX_HEAD_DIM).contains(&head_dim) || !head_dim.is_multiple_of(2) {
        return Err(config.invalid(format!("attention heads cannot have {head_dim} dimensions")));
    }
    Ok(head_dim)
}

pub(super) fn require_activation(config: &Config, key: &str, known: &[&str]) -> Result<(), Error> {
    match config.optional::<String>(key)?.filter(|name| !known.contains(&name.as_str())) {
        Some(name) => {
            Err(config.unsupported(format!("the activation {} is not supported", printable(&name))))
        }
        None => Ok(()),
    }
}

/// Fails if a setting that GGUF cannot record has any but its usual value.
pub(super) fn require<T>(config: &Config, key: &str, usual: T) -> Result<(), Error>
where
    T: serde::de::DeserializeOwned + PartialEq + std::fmt::Debug,
{
    match config.optional::<T>(key)?.filter(|value| *value != usual) {
        Some(value) => {
            Err(config.unsupported(format!("{key} = {} is not supported", printable(&format!("{value:?}")))))
        }
        None => Ok(()),
    }
}

/// For each layer, whether it is of the family's cheaper kind and not full attention. Without a list in the config,
/// the last of every `period` layers is full.
pub(super) fn cheap_layers(config: &Config, period: usize) -> Result<Vec<bool>, Error> {
    let layers = layers(config)?;
    match config.optional::<Vec<String>>("layer_types")? {
        Some(types) if types.len() == layers => {
            Ok(types.iter().map(|kind| kind != "full_attention").collect())
        }
        Some(types) => Err(config.invalid(format!("layer_types lists {} of {layers} layers", types.len()))),
        None => Ok(periodic(period, layers).collect()),
    }
}

/// The period that gives these [`cheap_layers`], if one does.
pub(super) fn period_of(cheap: &[bool]) -> Option<usize> {
    let period = cheap.iter().take_while(|&&cheap| cheap).count() + 1;
    periodic(period, cheap.len()).eq(cheap.iter().copied()).then_some(period)
}

fn periodic(period: usize, layers: usize) -> impl Iterator<Item = bool> {
    (1..=layers).map(move |count| !count.is_multiple_of(period))
}

/// Adds the window and its pattern: as a period where there is one, since llama.cpp reads no list for most families.
pub(super) fn add_windows(config: &Config, period: usize, keys: &mut Metadata) -> Result<(), Error> {
    let slides = cheap_layers(config, period)?;
    keys.insert("attention.sliding_window", config.count("sliding_window")?);
    match period_of(&slides) {
        Some(period) => keys.insert("attention.sliding_window_pattern", period),
        None => keys.insert("attention.sliding_window_pattern", slides),
    }
    Ok(())
}

/// For families whose GGUF files cannot record a window.
pub(super) fn warn_of_window(config: &Config) -> Result<(), Error> {
    let context = config.count_or("max_position_embeddings", 2048)?;
    let is_used = config.optional("use_sliding_window")? != Some(false);
    if let Some(window) =
        config.optional::<usize>("sliding_window")?.filter(|&window| is_used && window < context)
    {
        tracing::warn!("the model's sliding window is not applied, so results differ beyond {window} tokens");
    }
    Ok(())
}
