//! Phi-3, Phi-3.5 and Phi-4.

use llamero_gguf::Metadata;

use crate::checkpoint::Error;
use crate::checkpoint::hub::{Config, Family, Tensors, settings};

pub(super) const PHI3: Family = Family {
    architecture: "phi3",
    classes: &[("Phi3ForCausalLM", "phi3")],
    names: &[("self_attn.qkv_proj", "attn_qkv"), ("mlp.gate_up_proj", "ffn_up")],
    defaults: &[("original_max_position_embeddings", 4096)],
    translate,
};

fn translate(config: &Config, tensors: &mut Tensors) -> Result<Metadata, Error> {
    let mut keys = settings::usual(config, tensors)?;
    keys.insert("attention.sliding_window", config.count_or("sliding_window", 0)?);
    Ok(keys)
}
