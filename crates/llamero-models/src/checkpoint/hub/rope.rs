//! Translates a config's rotary position embedding.
//!
//! `transformers` 4 writes `rope_theta` and a `rope_scaling` object; version 5 writes both into
//! `rope_parameters`.

use std::f64::consts::TAU;

use llamero_gguf::{Metadata, TensorInfo, printable};
use llamero_quant::DType;

use super::config::Config;
use crate::checkpoint::Error;
use crate::checkpoint::stored::{Source, StoredTensor};

const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";

/// YaRN's optional settings, by the hub's and GGUF's names.
const YARN_SETTINGS: [(&str, &str); 3] = [
    ("attention_factor", "rope.scaling.yarn_attn_factor"),
    ("beta_fast", "rope.scaling.yarn_beta_fast"),
    ("beta_slow", "rope.scaling.yarn_beta_slow"),
];

/// Adds the `rope.*` keys, and returns `rope_freqs.weight` if the scaling takes that form.
pub(super) fn translate(
    config: &Config,
    head_dim: usize,
    context: usize,
    keys: &mut Metadata,
) -> Result<Option<StoredTensor>, Error> {
    let section =
        config.section(if config.has("rope_scaling") { "rope_scaling" } else { "rope_parameters" })?;
    let parameters = config.section("rope_parameters")?;
    let holder =
        |key| [&section, &parameters].into_iter().flatten().find(|part| part.has(key)).unwrap_or(config);
    if holder("partial_rotary_factor").positive_or("partial_rotary_factor", 1.0)? != 1.0 {
        return Err(config.unsupported("a partial_rotary_factor other than 1 is not supported"));
    }
    let base = holder("rope_theta").positive_or("rope_theta", 10_000.0)?;
    keys.insert("rope.freq_base", base);
    keys.insert("rope.dimension_count", head_dim);

    let Some(scaling) = &section else { return Ok(None) };
    let kind = scaling.optional::<String>(if scaling.has("rope_type") { "rope_type" } else { "type" })?;
    match kind.as_deref().unwrap_or("default") {
        // Dynamic scaling only begins beyond `max_position_embeddings`.
        "default" | "dynamic" => {}
        "linear" => {
            keys.insert("rope.scaling.type", "linear");
            keys.insert("rope.scaling.factor", scaling.positive("factor")?);
        }
        "yarn" => {
            keys.insert("rope.scaling.type", "yarn");
            keys.insert("rope.scaling.factor", scaling.positive("factor")?);
            let original = holder(ORIGINAL_CONTEXT).count_or(ORIGINAL_CONTEXT, context)?;
            keys.insert("rope.scaling.original_context_length", original);
            add_yarn_settings(scaling, keys)?;
        }
        "llama3" => return llama3_factors(scaling, base, head_dim).map(Some),
        other => {
            return Err(config.unsupported(format!("RoPE scaling {} is not supported", printable(other))));
        }
    }
    Ok(None)
}

fn add_yarn_settings(scaling: &Config, keys: &mut Metadata) -> Result<(), Error> {
    for (hub_key, key) in YARN_SETTINGS {
        if let Some(value) = scaling.optional::<f32>(hub_key)? {
            keys.insert(key, value);
        }
    }
    for key in ["attn_factor", "extrapolation_factor"] {
        if scaling.optional::<f32>(key)?.is_some_and(|value| value != 1.0) {
            tracing::warn!("the model's YaRN setting {key} is ignored, as it is by transformers");
        }
    }
    if (scaling.has("mscale") && scaling.has("mscale_all_dim"))
        || scaling.optional("truncate")? == Some(false)
    {
        tracing::warn!("the model's YaRN settings mscale, mscale_all_dim and truncate are not applied");
    }
    Ok(())
}

/// What each frequency is divided by: 1 for pairs that turn often within the original context, the full
/// factor for those that turn rarely, and a blend of the two frequencies in between.
fn llama3_factors(scaling: &Config, base: f32, head_dim: usize) -> Result<StoredTensor, Error> {
    let factor = f64::from(scaling.positive_or("factor", 8.0)?);
    let few_turns = f64::from(scaling.positive_or("low_freq_factor", 1.0)?);
    let many_turns = f64::from(scaling.positive_or("high_freq_factor", 4.0)?);
    let context = scaling.count_or(ORIGINAL_CONTEXT, 8192)? as f64;
    let divisor = |pair: usize| {
        let turns = context * f64::from(base).powf(-2.0 * pair as f64 / head_dim as f64) / TAU;
        if turns <= few_turns {
            factor
        } else if turns >= many_turns {
            1.0
        } else {
            let unscaled_share = (turns - few_turns) / (many_turns - few_turns);
            1.0 / (unscaled_share + (1.0 - unscaled_share) / factor)
        }
    };
    let divisors: Vec<_> = (0..head_dim / 2).map(|pair| divisor(pair) as f32).collect();
    let info = TensorInfo::new("rope_freqs.weight", DType::F32, [divisors.len()]);
    let data = info.encode(&divisors)?;
    Ok(StoredTensor::new(info, Source::Memory(data.into())))
}
