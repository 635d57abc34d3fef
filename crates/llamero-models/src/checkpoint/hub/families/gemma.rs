//! Gemma 3 and Gemma 4.

use llamero_gguf::Metadata;

use crate::checkpoint::Error;
use crate::checkpoint::hub::{Config, Family, Names, Tensors, rope, settings};
use crate::families::gemma3::query_scalar;

const NAMES: Names = &[
    ("post_attention_layernorm", "post_attention_norm"),
    ("pre_feedforward_layernorm", "ffn_norm"),
    ("post_feedforward_layernorm", "post_ffw_norm"),
    ("layer_scalar", "layer_output_scale.weight"),
    ("embed_tokens_per_layer", "per_layer_token_embd"),
    ("per_layer_model_projection", "per_layer_model_proj"),
    ("per_layer_projection_norm", "per_layer_proj_norm"),
    ("per_layer_input_gate", "inp_gate"),
    ("per_layer_projection", "proj"),
    ("post_per_layer_input_norm", "post_norm"),
    ("router.proj", "ffn_gate_inp"),
    ("router.scale", "ffn_gate_inp.scale"),
    ("router.per_expert_scale", "ffn_down_exps.scale"),
    ("experts.gate_up_proj", "ffn_gate_up_exps.weight"),
    ("experts.down_proj", "ffn_down_exps.weight"),
    ("pre_feedforward_layernorm_2", "pre_ffw_norm_2"),
    ("post_feedforward_layernorm_1", "post_ffw_norm_1"),
    ("post_feedforward_layernorm_2", "post_ffw_norm_2"),
];

pub(super) const GEMMA3: Family = Family {
    architecture: "gemma3",
    classes: &[("Gemma3ForConditionalGeneration", "gemma3"), ("Gemma3ForCausalLM", "gemma3_text")],
    names: NAMES,
    defaults: &[
        ("vocab_size", 262_208),
        ("num_attention_heads", 8),
        ("num_key_value_heads", 4),
        ("head_dim", 256),
        ("query_pre_attn_scalar", 256),
        ("max_position_embeddings", 131_072),
        ("sliding_window", 4096),
        ("rope_theta", 1_000_000),
    ],
    translate: translate_3,
};

pub(super) const GEMMA4: Family = Family {
    architecture: "gemma4",
    classes: &[("Gemma4ForConditionalGeneration", "gemma4"), ("Gemma4ForCausalLM", "gemma4_text")],
    names: NAMES,
    defaults: &[("head_dim", 256), ("global_head_dim", 512), ("hidden_size_per_layer_input", 256)],
    translate: translate_4,
};

pub(super) const GEMMA4_UNIFIED: Family = Family {
    classes: &[
        ("Gemma4UnifiedForConditionalGeneration", "gemma4_unified"),
        ("Gemma4UnifiedForCausalLM", "gemma4_unified_text"),
    ],
    defaults: &[("head_dim", 256), ("global_head_dim", 512), ("hidden_size_per_layer_input", 0)],
    ..GEMMA4
};

/// `full` is the config as the layers without a window see it.
fn translate_shared(config: &Config, full: &Config, tensors: &mut Tensors) -> Result<Metadata, Error> {
    settings::require_activation(config, "hidden_activation", settings::TANH_GELU)?;
    if config
        .optional::<serde_json::Value>("use_bidirectional_attention")?
        .is_some_and(|way| way == true || way == "all")
    {
        return Err(config.unsupported("attention in both directions is not supported"));
    }
    let (mut keys, ropes) = (settings::sizes(full)?, rope::parameters(config)?);
    rope::translate(&ropes.with_section("full_attention")?, settings::head_dim(full)?, &mut keys, tensors)?;
    let local_base = match ropes.section("sliding_attention")? {
        Some(local) => local.positive_or("rope_theta", 10_000.0)?,
        None => config.positive_or("rope_local_base_freq", 10_000.0)?,
    };
    keys.insert("rope.freq_base_swa", local_base);
    if config.has("final_logit_softcapping") {
        keys.insert("final_logit_softcapping", config.positive("final_logit_softcapping")?);
    }
    Ok(keys)
}

fn translate_3(config: &Config, tensors: &mut Tensors) -> Result<Metadata, Error> {
    let mut keys = translate_shared(config, config, tensors)?;
    settings::add_windows(config, config.count_or("sliding_window_pattern", 6)?, &mut keys)?;
    // Its norms multiply by one more than their weight.
    tensors.change(&["norm.weight"], |norm| norm.map(|x| x + 1.0))?;

    let (width, heads) = (config.count("hidden_size")?, config.count("num_attention_heads")?);
    let assumed = query_scalar(settings::layers(config)?, width, heads, settings::head_dim(config)?);
    let correction = (assumed as f32 / config.positive("query_pre_attn_scalar")?).sqrt();
    tensors.change(&["q_norm.weight"], |norm| norm.map(|x| x * correction))?;
    Ok(keys)
}

fn translate_4(config: &Config, tensors: &mut Tensors) -> Result<Metadata, Error> {
    let mut slides = settings::cheap_layers(config, 6)?;
    let last = slides.len() - 1;
    slides[last] = false;
    let full = full_attention_config(config, last)?;
    let mut keys = translate_shared(config, &full, tensors)?;
    for key in ["attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"] {
        keys.insert(key, settings::head_dim(config)?);
    }
    keys.insert("attention.sliding_window", config.count("sliding_window")?);
    keys.insert("embedding_length_per_layer_input", config.required::<u32>("hidden_size_per_layer_input")?);

    let [local_heads, full_heads] =
        [config, &full].map(|config| config.required::<i32>("num_key_value_heads"));
    let kv_heads = [full_heads?, local_heads?];
    keys.insert(
        "attention.head_count_kv",
        Vec::from_iter(slides.iter().map(|&slides| kv_heads[usize::from(slides)])),
    );

    let borrowing = config.optional::<usize>("num_kv_shared_layers")?.unwrap_or(0);
    let owners = slides.len().saturating_sub(borrowing);
    keys.insert("attention.shared_kv_layers", borrowing);
    if config.optional("use_double_wide_mlp")? == Some(true) {
        let hidden = config.required::<i32>("intermediate_size")?;
        let widths = (0..slides.len()).map(|layer| hidden.saturating_mul(if layer < owners { 1 } else { 2 }));
        keys.insert("feed_forward_length", Vec::from_iter(widths));
    }
    keys.insert("attention.sliding_window_pattern", slides);
    Ok(keys)
}

/// Newer configs list each such layer's own settings, and the first had keys for them all.
fn full_attention_config(config: &Config, layer: usize) -> Result<Config, Error> {
    if let Some(per_layer) = config.section("per_layer_config")? {
        let key = per_layer.keys().find(|key| key.parse() == Ok(layer)).unwrap_or_default();
        return Ok(config.overlaid(per_layer.section(key)?));
    }
    let full = config.without("head_dim").with_default("head_dim", config.count("global_head_dim")?);
    Ok(match config.optional::<u32>("num_global_key_value_heads")? {
        Some(heads) if config.optional("attention_k_eq_v")? == Some(true) => {
            full.without("num_key_value_heads").with_default("num_key_value_heads", heads)
        }
        _ => full,
    })
}
