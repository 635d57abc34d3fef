//! Qwen 3.5 and its successors.

use llamero_gguf::Metadata;

use crate::checkpoint::Error;
use crate::checkpoint::hub::{Config, Family, Tensors, rope, settings};

pub(super) const DENSE: Family = Family {
    architecture: "qwen35",
    classes: &[("Qwen3_5ForConditionalGeneration", "qwen3_5"), ("Qwen3_5ForCausalLM", "qwen3_5_text")],
    names: &[
        ("post_attention_layernorm", "post_attention_norm"),
        ("linear_attn.in_proj_qkv", "attn_qkv"),
        ("linear_attn.in_proj_z", "attn_gate"),
        ("linear_attn.in_proj_a", "ssm_alpha"),
        ("linear_attn.in_proj_b", "ssm_beta"),
        ("linear_attn.conv1d", "ssm_conv1d"),
        ("linear_attn.A_log", "ssm_a"),
        ("linear_attn.dt_bias", "ssm_dt.bias"),
        ("linear_attn.norm", "ssm_norm"),
        ("linear_attn.out_proj", "ssm_out"),
        ("mlp.shared_expert_gate", "ffn_gate_inp_shexp"),
        ("mlp.shared_expert.gate_proj", "ffn_gate_shexp"),
        ("mlp.shared_expert.up_proj", "ffn_up_shexp"),
        ("mlp.shared_expert.down_proj", "ffn_down_shexp"),
    ],
    defaults: &[("head_dim", 256)],
    translate,
};

pub(super) const MOE: Family = Family {
    architecture: "qwen35moe",
    classes: &[
        ("Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe"),
        ("Qwen3_5MoeForCausalLM", "qwen3_5_moe_text"),
    ],
    ..DENSE
};

fn translate(config: &Config, tensors: &mut Tensors) -> Result<Metadata, Error> {
    let config = &config.with_default("partial_rotary_factor", 0.25);
    let mut keys = settings::usual(config, tensors)?;
    let mut sections: Vec<i32> =
        rope::parameters(config)?.optional("mrope_section")?.unwrap_or(vec![11, 11, 10]);
    sections.resize(4, 0);
    keys.insert("rope.dimension_sections", sections);
    let recurrent = settings::cheap_layers(config, config.count_or("full_attention_interval", 4)?)?;
    if let Some(period) = settings::period_of(&recurrent) {
        keys.insert("full_attention_interval", period);
    }
    if config.has("shared_expert_intermediate_size") {
        keys.insert("expert_shared_feed_forward_length", config.count("shared_expert_intermediate_size")?);
    }
    tensors.split_gate_and_up(|both, which| both.half(1, which, false))?;
    tensors.change(&["ffn_gate_inp_shexp.weight"], |gate| Ok(gate.squeezed()))?;

    // These norms multiply by one more than their weight.
    let norms = ["attn_norm", "attention_norm", "q_norm", "k_norm", "output_norm"]
        .map(|norm| format!("{norm}.weight"));
    tensors.change(&norms.each_ref().map(String::as_str), |norm| norm.map(|x| x + 1.0))?;
    translate_delta_net(config, &mut keys, tensors)?;
    Ok(keys)
}

fn translate_delta_net(config: &Config, keys: &mut Metadata, tensors: &mut Tensors) -> Result<(), Error> {
    let (key_heads, key_width) =
        (config.count("linear_num_key_heads")?, config.count("linear_key_head_dim")?);
    let (heads, width) = (config.count("linear_num_value_heads")?, config.count("linear_value_head_dim")?);
    if !heads.is_multiple_of(key_heads) {
        return Err(config.invalid(format!("{heads} value heads cannot share {key_heads} key heads")));
    }
    keys.insert("ssm.conv_kernel", config.count("linear_conv_kernel_dim")?);
    keys.insert("ssm.state_size", key_width);
    keys.insert("ssm.group_count", key_heads);
    keys.insert("ssm.time_step_rank", heads);
    keys.insert("ssm.inner_size", heads.saturating_mul(width));

    // The hub puts the value heads of one key head side by side. GGUF takes the key heads in turn.
    let [per_head, per_value] = [1, width].map(|lines| [key_heads, heads / key_heads, lines]);
    let before_values = key_heads.saturating_mul(key_width).saturating_mul(2);
    tensors.change(&["attn_qkv.weight"], |matrix| matrix.regrouped_from(before_values, per_value))?;
    tensors.change(&["ssm_conv1d.weight"], |kernel| {
        kernel.squeezed().loaded()?.regrouped_from(before_values, per_value)
    })?;
    tensors.change(&["attn_gate.weight"], |matrix| matrix.regrouped(1, per_value))?;
    tensors.change(&["ssm_out.weight"], |matrix| matrix.regrouped(0, per_value))?;
    tensors.change(&["ssm_alpha.weight", "ssm_beta.weight"], |matrix| matrix.regrouped(1, per_head))?;
    tensors.change(&["ssm_dt.bias"], |bias| bias.regrouped(0, per_head))?;
    tensors.change(&["ssm_a"], |logarithms| logarithms.map(|x| -x.exp())?.regrouped(0, per_head))
}
