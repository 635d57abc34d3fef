//! BERT.

use llamero_gguf::Metadata;

use crate::checkpoint::Error;
use crate::checkpoint::hub::{Config, Family, Tensors, settings};

pub(super) const BERT: Family = Family {
    architecture: "bert",
    classes: &[("BertModel", "bert"), ("BertForMaskedLM", "bert")],
    names: &[
        ("embeddings.word_embeddings", "token_embd"),
        ("embeddings.position_embeddings", "position_embd"),
        ("embeddings.token_type_embeddings", "token_types"),
        ("embeddings.LayerNorm", "token_embd_norm"),
        ("attention.self.query", "attn_q"),
        ("attention.self.key", "attn_k"),
        ("attention.self.value", "attn_v"),
        ("attention.output.dense", "attn_output"),
        ("attention.output.LayerNorm", "attn_output_norm"),
        ("intermediate.dense", "ffn_up"),
        ("output.dense", "ffn_down"),
        ("output.LayerNorm", "layer_output_norm"),
    ],
    defaults: &[("max_position_embeddings", 512)],
    translate,
};

fn translate(config: &Config, tensors: &mut Tensors) -> Result<Metadata, Error> {
    settings::require_activation(config, "hidden_act", &["gelu"])?;
    settings::require(config, "position_embedding_type", "absolute".to_owned())?;
    settings::require(config, "is_decoder", false)?;
    let mut keys = Metadata::new();
    keys.insert("block_count", settings::layers(config)?);
    keys.insert("context_length", config.count("max_position_embeddings")?);
    keys.insert("embedding_length", config.count("hidden_size")?);
    keys.insert("feed_forward_length", config.count("intermediate_size")?);
    keys.insert("attention.head_count", config.count("num_attention_heads")?);
    keys.insert("attention.layer_norm_epsilon", config.positive_or("layer_norm_eps", 1e-12)?);
    keys.insert("attention.causal", false);
    tensors.change(&["token_types.weight"], |segments| segments.loaded())?;
    Ok(keys)
}
