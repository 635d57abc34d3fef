//! How a family's config and tensors are spelled in GGUF.

use llamero_gguf::{Metadata, printable};

use super::config::Config;
use super::families::FAMILIES;
use super::tensors::Tensors;
use crate::checkpoint::Error;

/// Pairs of the hub's and GGUF's names. A name with no suffix also matches `NAME.weight` and `NAME.bias`.
pub(super) type Names = &'static [(&'static str, &'static str)];

/// What wraps the language model in one class or another.
const WRAPPERS: &[&str] = &["model.", "language_model.", "transformer.", "bert."];

/// The beginnings of the names of other models in the same files, and of heads for other tasks.
const OTHER_MODELS: &[&str] = &[
    "visual.",
    "vision_",
    "audio_",
    "embed_vision.",
    "embed_audio.",
    "multi_modal_projector.",
    "mtp.",
    "pooler.",
    "cls.",
];

/// The endings of the names of constants that some versions of `transformers` save.
const CONSTANTS: &[&str] = &[".inv_freq", ".position_ids", ".attn.bias", ".attn.masked_bias"];

/// The names that most families share.
const USUAL_NAMES: Names = &[
    ("embed_tokens", "token_embd"),
    ("norm", "output_norm"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
    ("mlp.gate", "ffn_gate_inp"),
    ("mlp.experts.gate_proj", "ffn_gate_exps.weight"),
    ("mlp.experts.up_proj", "ffn_up_exps.weight"),
    ("mlp.experts.gate_up_proj", "ffn_gate_up_exps.weight"),
    ("mlp.experts.down_proj", "ffn_down_exps.weight"),
];

pub(super) struct Family {
    /// The value of `general.architecture`.
    pub architecture: &'static str,
    /// The `transformers` classes of the family, each with its `model_type`.
    pub classes: Names,
    /// They come before the usual ones. A name in a layer is given without the layer's prefix.
    pub names: Names,
    /// What `transformers` assumes for keys that released configs leave out.
    pub defaults: &'static [(&'static str, u32)],
    /// Gives the settings, without the architecture's prefix, and makes the renamed tensors what GGUF stores.
    pub translate: fn(&Config, &mut Tensors) -> Result<Metadata, Error>,
}

/// What becomes of a tensor of the hub's.
pub(super) enum Renamed {
    Unused,
    Whole(String),
    /// It is the matrix of this expert in a stack.
    Expert(String, usize),
}

impl Family {
    pub fn of(config: &Config) -> Result<&'static Self, Error> {
        let class = config.one_or_many::<String>("architectures")?.into_iter().next();
        let by_class = class.is_some();
        let name = class.map_or_else(|| config.required("model_type"), Ok)?;
        let matches = |&(class, model_type): &(&str, &str)| name == if by_class { class } else { model_type };
        FAMILIES.iter().find(|family| family.classes.iter().any(matches)).ok_or_else(|| {
            let known: Vec<_> =
                FAMILIES.iter().flat_map(|family| family.classes).map(|class| class.0).collect();
            config.unsupported(format!(
                "unknown architecture {}; known are {}",
                printable(&name),
                known.join(", ")
            ))
        })
    }

    /// `None` means that the family has no such tensor.
    pub fn rename(&self, mut name: &str) -> Option<Renamed> {
        while let Some(rest) = WRAPPERS.iter().find_map(|wrapper| name.strip_prefix(wrapper)) {
            name = rest;
        }
        if OTHER_MODELS.iter().any(|start| name.starts_with(start))
            || CONSTANTS.iter().any(|end| name.ends_with(end))
        {
            return Some(Renamed::Unused);
        }
        let mut path = Vec::from_iter(name.split('.'));
        let mut take_number = |keep_before: bool| {
            let (at, number) =
                path.iter().enumerate().find_map(|(at, part)| Some((at, part.parse::<usize>().ok()?)))?;
            path.drain(if keep_before { at } else { 0 }..=at);
            Some(number)
        };
        let (layer, expert) = (take_number(false), take_number(true));
        let module = self.rename_module(&path.join("."))?;
        let name = layer.map_or(module.clone(), |layer| format!("blk.{layer}.{module}"));
        Some(match expert {
            Some(expert) => Renamed::Expert(name, expert),
            None => Renamed::Whole(name),
        })
    }

    fn rename_module(&self, name: &str) -> Option<String> {
        let find = |name| self.names.iter().chain(USUAL_NAMES).find(|row| row.0 == name).map(|row| row.1);
        find(name).map(str::to_owned).or_else(|| {
            let (module, suffix) = name.rsplit_once('.')?;
            // Early BERT files call them gamma and beta.
            let suffix = match suffix {
                "weight" | "gamma" => ".weight",
                "bias" | "beta" => ".bias",
                _ => return None,
            };
            find(module).map(|module| module.trim_end_matches(".weight").to_owned() + suffix)
        })
    }
}
