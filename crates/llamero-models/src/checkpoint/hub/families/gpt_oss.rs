//! gpt-oss, with its experts in MXFP4 as released or as floats.

use llamero_gguf::Metadata;

use crate::checkpoint::Error;
use crate::checkpoint::hub::{Config, Family, Tensors, settings};
use crate::families::gpt_oss::ACTIVATION_LIMIT;

pub(super) const GPT_OSS: Family = Family {
    architecture: "gpt-oss",
    classes: &[("GptOssForCausalLM", "gpt_oss")],
    names: &[
        ("post_attention_layernorm", "post_attention_norm"),
        ("self_attn.sinks", "attn_sinks.weight"),
        ("mlp.router", "ffn_gate_inp"),
        ("mlp.experts.gate_up_proj_bias", "ffn_gate_up_exps.bias"),
        ("mlp.experts.gate_up_proj_blocks", "ffn_gate_up_exps.codes"),
        ("mlp.experts.gate_up_proj_scales", "ffn_gate_up_exps.exponents"),
        ("mlp.experts.down_proj_bias", "ffn_down_exps.bias"),
        ("mlp.experts.down_proj_blocks", "ffn_down_exps.codes"),
        ("mlp.experts.down_proj_scales", "ffn_down_exps.exponents"),
    ],
    defaults: &[("head_dim", 64), ("sliding_window", 128), ("rope_theta", 150_000)],
    translate,
};

fn translate(config: &Config, tensors: &mut Tensors) -> Result<Metadata, Error> {
    settings::require(config, "swiglu_limit", ACTIVATION_LIMIT)?;
    settings::require(config, "swiglu_alpha", 1.702f32)?;
    let mut keys = settings::usual(config, tensors)?;
    settings::add_windows(config, 2, &mut keys)?;
    keys.insert("expert_feed_forward_length", config.count("intermediate_size")?);

    // Experts in floats have a row for each input. Either way, the outputs of gate and up alternate.
    tensors.change(&["_exps.weight"], |experts| experts.transposed())?;
    tensors.join_mxfp4()?;
    tensors.split_gate_and_up(|both, which| match both.info.shape.len() {
        2 => both.loaded()?.half(0, which, true),
        _ => both.half(1, which, true),
    })?;
    Ok(keys)
}
