//! Llama and Mistral, which GGUF both calls `llama`.

use llamero_gguf::{Metadata, printable};

use super::config::Config;
use super::family::{Family, Translation};
use super::rope;
use crate::checkpoint::Error;

/// Far above any real head. A table of this length is computed from the config alone.
const MAX_HEAD_DIM: usize = 1 << 16;

pub(super) const FAMILY: Family = Family {
    architecture: "llama",
    classes: &[("LlamaForCausalLM", "llama"), ("MistralForCausalLM", "mistral")],
    translate,
    modules: &[("model.embed_tokens", "token_embd"), ("model.norm", "output_norm"), ("lm_head", "output")],
    layer_prefix: "model.layers.",
    layer_modules: &[
        ("input_layernorm", "attn_norm"),
        ("self_attn.q_proj", "attn_q"),
        ("self_attn.k_proj", "attn_k"),
        ("self_attn.v_proj", "attn_v"),
        ("self_attn.o_proj", "attn_output"),
        ("post_attention_layernorm", "ffn_norm"),
        ("mlp.gate_proj", "ffn_gate"),
        ("mlp.up_proj", "ffn_up"),
        ("mlp.down_proj", "ffn_down"),
    ],
    interleaved: &["attn_q", "attn_k"],
    unused: &[".rotary_emb.inv_freq"],
};

/// Absent keys take the defaults of `transformers`' `LlamaConfig`.
fn translate(config: &Config) -> Result<Translation, Error> {
    let width = config.count("hidden_size")?;
    let heads = config.count("num_attention_heads")?;
    let head_dim = config.count_or("head_dim", width / heads)?;
    let context = config.count_or("max_position_embeddings", 2048)?;
    if !(2..=MAX_HEAD_DIM).contains(&head_dim) || !head_dim.is_multiple_of(2) {
        return Err(config.invalid(format!("attention heads cannot have {head_dim} dimensions")));
    }
    if let Some(name) =
        config.optional::<String>("hidden_act")?.filter(|name| name != "silu" && name != "swish")
    {
        return Err(config.unsupported(format!("the activation {} is not supported", printable(&name))));
    }
    if let Some(window) = config.optional::<usize>("sliding_window")?.filter(|&window| window < context) {
        tracing::warn!("the model's sliding window is not applied, so results differ beyond {window} tokens");
    }

    let mut keys = Metadata::new();
    keys.insert("block_count", config.count("num_hidden_layers")?);
    keys.insert("context_length", context);
    keys.insert("embedding_length", width);
    keys.insert("feed_forward_length", config.count("intermediate_size")?);
    keys.insert("attention.head_count", heads);
    keys.insert("attention.head_count_kv", config.count_or("num_key_value_heads", heads)?);
    keys.insert("attention.layer_norm_rms_epsilon", config.positive_or("rms_norm_eps", 1e-6)?);
    keys.insert("attention.key_length", head_dim);
    keys.insert("attention.value_length", head_dim);
    keys.insert("vocab_size", config.count("vocab_size")?);
    let frequency_factors = rope::translate(config, head_dim, context, &mut keys)?;
    Ok(Translation {
        hyperparameters: keys,
        computed_tensors: frequency_factors.into_iter().collect(),
        head_dim,
    })
}
