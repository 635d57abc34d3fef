//! Qwen 2 and Qwen 3.

use llamero_gguf::Metadata;

use crate::checkpoint::Error;
use crate::checkpoint::hub::{Config, Family, Tensors, settings};

pub(super) const QWEN2: Family = Family {
    architecture: "qwen2",
    classes: &[("Qwen2ForCausalLM", "qwen2"), ("Qwen2Model", "qwen2")],
    names: &[],
    defaults: &[],
    translate,
};

pub(super) const QWEN3: Family = Family {
    architecture: "qwen3",
    classes: &[("Qwen3ForCausalLM", "qwen3"), ("Qwen3Model", "qwen3")],
    defaults: &[("head_dim", 128)],
    ..QWEN2
};

pub(super) const QWEN3_MOE: Family =
    Family { architecture: "qwen3moe", classes: &[("Qwen3MoeForCausalLM", "qwen3_moe")], ..QWEN2 };

fn translate(config: &Config, tensors: &mut Tensors) -> Result<Metadata, Error> {
    settings::warn_of_window(config)?;
    settings::require(config, "norm_topk_prob", true)?;
    tensors.split_gate_and_up(|both, which| both.half(1, which, false))?;
    settings::usual(config, tensors)
}
