//! Translates a config's rotary position embedding.
//!
//! `transformers` 4 writes `rope_theta` and a `rope_scaling` object; version 5 writes both into
//! `rope_parameters`.

use std::f64::consts::TAU;

use llamero_gguf::{Metadata, printable};

use super::config::Config;
use super::tensors::Tensors;
use crate::checkpoint::Error;

const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";
const DIVISORS: &str = "rope_freqs.weight";
/// The divisor with which GGUF stops a pair from turning.
const STILL: f32 = 1e30;

/// Settings that carry over as they are, by the hub's and GGUF's names.
const YARN_SETTINGS: [(&str, &str); 3] = [
    ("beta_fast", "rope.scaling.yarn_beta_fast"),
    ("beta_slow", "rope.scaling.yarn_beta_slow"),
    ("llama_4_scaling_beta", "attention.temperature_scale"),
];

/// The config with its RoPE settings at the top, whichever version wrote it.
pub(super) fn parameters(config: &Config) -> Result<Config, Error> {
    let mut merged = config.with_section("rope_parameters")?;
    if config.has("rope_scaling") {
        merged = merged.without("rope_type").with_section("rope_scaling")?;
    }
    Ok(merged)
}

/// Adds the `rope.*` keys, and any tensors of factors, for these [`parameters`].
pub(super) fn translate(
    rope: &Config,
    head_dim: usize,
    keys: &mut Metadata,
    tensors: &mut Tensors,
) -> Result<(), Error> {
    let kind = rope.optional::<String>(if rope.has("rope_type") { "rope_type" } else { "type" })?;
    let base = rope.positive_or("rope_theta", 10_000.0)?;
    let share = f64::from(rope.positive_or("partial_rotary_factor", 1.0)?.min(1.0));
    let turning = (share * head_dim as f64) as usize / 2;
    keys.insert("rope.freq_base", base);
    keys.insert("rope.dimension_count", 2 * turning);

    match kind.as_deref().unwrap_or("default") {
        // Dynamic scaling only begins beyond `max_position_embeddings`.
        "default" | "dynamic" => Ok(()),
        "linear" => rope.positive("factor").map(|factor| add_scaling("linear", factor, keys)),
        "yarn" => add_yarn(rope, keys),
        "llama3" => tensors.add_vector(DIVISORS, &llama3_divisors(rope, base, turning)?),
        "longrope" | "su" => add_long_rope(rope, keys, tensors),
        "proportional" => {
            let factor = rope.positive_or("factor", 1.0)?;
            keys.insert("rope.dimension_count", head_dim);
            let divisors = (0..head_dim / 2).map(|pair| if pair < turning { factor } else { STILL });
            tensors.add_vector(DIVISORS, &Vec::from_iter(divisors))
        }
        other => Err(rope.unsupported(format!("RoPE scaling {} is not supported", printable(other)))),
    }
}

fn add_scaling(kind: &str, factor: f32, keys: &mut Metadata) {
    keys.insert("rope.scaling.type", kind);
    keys.insert("rope.scaling.factor", factor);
}

fn add_yarn(rope: &Config, keys: &mut Metadata) -> Result<(), Error> {
    let factor = rope.positive("factor")?;
    add_scaling("yarn", factor, keys);
    let context = rope.count_or("max_position_embeddings", 2048)?;
    keys.insert("rope.scaling.original_context_length", rope.count_or(ORIGINAL_CONTEXT, context)?);
    let weight = |key| rope.optional::<f32>(key).map(|weight| weight.filter(|&weight| weight != 0.0));
    let weights = weight("mscale")?.zip(weight("mscale_all_dim")?);
    let (own, of_all) = weights.unwrap_or((1.0, 0.0));
    if weights.is_some() {
        keys.insert("rope.scaling.yarn_log_multiplier", of_all);
    }
    // GGUF's factor multiplies the magnitude that the other keys imply.
    let growth = |weight: f32| 1.0 + 0.1 * weight * factor.max(1.0).ln();
    let wanted = rope.optional("attention_factor")?.unwrap_or(growth(own) / growth(of_all));
    let correction = wanted / (growth(1.0) / growth(of_all));
    if correction != 1.0 {
        keys.insert("rope.scaling.attn_factor", correction);
    }
    for (hub_key, key) in YARN_SETTINGS {
        if let Some(value) = rope.optional::<f32>(hub_key)? {
            keys.insert(key, value);
        }
    }
    if let Some(truncate) = rope.optional::<bool>("truncate")? {
        keys.insert("rope.scaling.yarn_truncate", truncate);
    }
    for key in ["attn_factor", "extrapolation_factor"] {
        if rope.optional::<f32>(key)?.is_some_and(|value| value != 1.0) {
            tracing::warn!("the model's YaRN setting {key} is ignored, as it is by transformers");
        }
    }
    Ok(())
}

fn add_long_rope(rope: &Config, keys: &mut Metadata, tensors: &mut Tensors) -> Result<(), Error> {
    let original = rope.count(ORIGINAL_CONTEXT)?;
    let factor =
        rope.positive_or("factor", rope.count("max_position_embeddings")? as f32 / original as f32)?;
    let magnitude = (1.0 + factor.max(1.0).ln() / (original as f32).ln()).sqrt();
    keys.insert("rope.scaling.original_context_length", original);
    keys.insert("rope.scaling.attn_factor", rope.positive_or("attention_factor", magnitude)?);
    ["long", "short"].into_iter().try_for_each(|length| {
        let factors: Vec<f32> = rope.required(&format!("{length}_factor"))?;
        tensors.add_vector(&format!("rope_factors_{length}.weight"), &factors)
    })
}

/// What each frequency is divided by: 1 for pairs that turn often within the original context, the full
/// factor for those that turn rarely, and a blend of the two frequencies in between.
fn llama3_divisors(rope: &Config, base: f32, pairs: usize) -> Result<Vec<f32>, Error> {
    let factor = f64::from(rope.positive_or("factor", 8.0)?);
    let few_turns = f64::from(rope.positive_or("low_freq_factor", 1.0)?);
    let many_turns = f64::from(rope.positive_or("high_freq_factor", 4.0)?);
    let context = rope.count_or(ORIGINAL_CONTEXT, 8192)? as f64;
    let divisor = |pair: usize| {
        let turns = context * f64::from(base).powf(-(pair as f64) / pairs as f64) / TAU;
        if turns <= few_turns {
            factor
        } else if turns >= many_turns {
            1.0
        } else {
            let unscaled_share = (turns - few_turns) / (many_turns - few_turns);
            1.0 / (unscaled_share + (1.0 - unscaled_share) / factor)
        }
    };
    Ok((0..pairs).map(|pair| divisor(pair) as f32).collect())
}
