//! Llama, Mistral and Mixtral, which GGUF all calls `llama`, and Mistral 3.

use llamero_gguf::Metadata;

use crate::checkpoint::Error;
use crate::checkpoint::hub::{Config, Family, Tensors, settings};

pub(super) const LLAMA: Family = Family {
    architecture: "llama",
    classes: &[
        ("LlamaForCausalLM", "llama"),
        ("MistralForCausalLM", "mistral"),
        ("MixtralForCausalLM", "mixtral"),
    ],
    names: &[
        ("block_sparse_moe.gate", "ffn_gate_inp"),
        ("block_sparse_moe.experts.w1", "ffn_gate_exps"),
        ("block_sparse_moe.experts.w2", "ffn_down_exps"),
        ("block_sparse_moe.experts.w3", "ffn_up_exps"),
    ],
    defaults: &[],
    translate,
};

pub(super) const MISTRAL3: Family = Family {
    architecture: "mistral3",
    classes: &[("Mistral3ForConditionalGeneration", "mistral3"), ("Ministral3ForCausalLM", "ministral3")],
    ..LLAMA
};

fn translate(config: &Config, tensors: &mut Tensors) -> Result<Metadata, Error> {
    settings::warn_of_window(config)?;
    settings::require(config, "partial_rotary_factor", 1.0)?;
    // The hub's RoPE pairs each value with the one half a head further on, and GGUF's with its neighbour.
    let pairs = [2, settings::head_dim(config)? / 2, 1];
    tensors.change(&["attn_q.weight", "attn_k.weight"], |matrix| matrix.regrouped(1, pairs))?;
    tensors.change(&["attn_q.bias", "attn_k.bias"], |bias| bias.loaded()?.regrouped(0, pairs))?;
    tensors.split_gate_and_up(|both, which| both.half(1, which, false))?;
    settings::usual(config, tensors)
}
