//! GPT-2.

use llamero_gguf::Metadata;

use crate::checkpoint::Error;
use crate::checkpoint::hub::{Config, Family, Tensors, settings};

pub(super) const GPT2: Family = Family {
    architecture: "gpt2",
    classes: &[("GPT2LMHeadModel", "gpt2")],
    names: &[
        ("wte", "token_embd"),
        ("wpe", "position_embd"),
        ("ln_f", "output_norm"),
        ("ln_1", "attn_norm"),
        ("attn.c_attn", "attn_qkv"),
        ("attn.c_proj", "attn_output"),
        ("ln_2", "ffn_norm"),
        ("mlp.c_fc", "ffn_up"),
        ("mlp.c_proj", "ffn_down"),
    ],
    defaults: &[("n_positions", 1024)],
    translate,
};

fn translate(config: &Config, tensors: &mut Tensors) -> Result<Metadata, Error> {
    settings::require_activation(config, "activation_function", settings::TANH_GELU)?;
    settings::require(config, "scale_attn_weights", true)?;
    settings::require(config, "scale_attn_by_inverse_layer_idx", false)?;
    let (width, mut keys) = (config.count("n_embd")?, Metadata::new());
    keys.insert("block_count", config.count("n_layer")?);
    keys.insert("context_length", config.count("n_positions")?);
    keys.insert("embedding_length", width);
    keys.insert("feed_forward_length", config.count_or("n_inner", width.saturating_mul(4))?);
    keys.insert("attention.head_count", config.count("n_head")?);
    keys.insert("attention.layer_norm_epsilon", config.positive_or("layer_norm_epsilon", 1e-5)?);

    // Its matrices have a row for each input.
    let matrices = ["attn_qkv.weight", "attn_output.weight", "ffn_up.weight", "ffn_down.weight"];
    tensors.change(&matrices, |matrix| matrix.transposed())?;
    Ok(keys)
}
