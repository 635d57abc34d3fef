//! The table of model families that load from a Hugging Face folder.

use std::path::Path;

use llamero_gguf::{Metadata, printable};
use llamero_quant::DType;

use super::config::Config;
use super::llama;
use crate::checkpoint::Error;
use crate::checkpoint::stored::StoredTensor;

const FAMILIES: &[Family] = &[llama::FAMILY];

/// How one family's config and tensors are spelled in GGUF.
pub(super) struct Family {
    /// The value of `general.architecture`.
    pub architecture: &'static str,
    /// The `transformers` classes of the family, each with its `model_type`.
    pub classes: &'static [(&'static str, &'static str)],
    pub translate: fn(&Config) -> Result<Translation, Error>,
    /// The hub's and GGUF's name of each module outside the layers.
    pub modules: &'static [(&'static str, &'static str)],
    /// What comes before a layer's number in the hub's names.
    pub layer_prefix: &'static str,
    /// The hub's and GGUF's name of each module in a layer.
    pub layer_modules: &'static [(&'static str, &'static str)],
    /// The layer modules, by GGUF name, whose outputs RoPE turns in adjacent pairs. The hub pairs each
    /// element with the one half a head further on, so their rows are reordered.
    pub interleaved: &'static [&'static str],
    /// The endings of the names of tensors that inference does not use.
    pub unused: &'static [&'static str],
}

/// What a config says, in GGUF's terms.
pub(super) struct Translation {
    /// Keys without the architecture's prefix.
    pub hyperparameters: Metadata,
    /// Tensors that GGUF stores and `transformers` derives from the config.
    pub computed_tensors: Vec<StoredTensor>,
    /// An even number.
    pub head_dim: usize,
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

    /// Gives a tensor of `file` its GGUF name, type and row order. `None` means that it is not used.
    pub fn present(
        &self,
        mut tensor: StoredTensor,
        head_dim: usize,
        file: &Path,
    ) -> Result<Option<StoredTensor>, Error> {
        let info = &mut tensor.info;
        if self.unused.iter().any(|ending| info.name.ends_with(ending)) {
            return Ok(None);
        }
        let shown = printable(&info.name);
        let Some((name, module)) = self.rename(&info.name) else {
            return Err(Error::unsupported(
                file,
                format!("a {} model has no tensor {shown}", self.architecture),
            ));
        };
        if !info.dtype.is_float() {
            return Err(Error::unsupported(file, format!("tensor {shown} holds {}, not floats", info.dtype)));
        }
        if self.interleaved.contains(&module) {
            if !matches!(info.shape[..], [rows] | [_, rows] if rows.is_multiple_of(head_dim)) {
                return Err(Error::invalid(
                    file,
                    format!("tensor {shown} is not made of heads of {head_dim} rows"),
                ));
            }
            let rows = info.shape[info.shape.len() - 1];
            let run = info.byte_len() / rows.max(1);
            let axes = vec![(2, head_dim / 2 * run), (head_dim / 2, run), (rows / head_dim, head_dim * run)];
            let derived = crate::checkpoint::derived::Derived::Strided {
                source: tensor.source.clone(),
                start: 0,
                run,
                axes,
            };
            tensor.source = crate::checkpoint::stored::Source::Derived(derived.into());
        }
        if info.shape.len() < 2 || info.dtype == DType::F64 {
            info.dtype = DType::F32;
        }
        info.name = name;
        Ok(Some(tensor))
    }

    /// A tensor's full GGUF name, and the name of its module alone.
    fn rename(&self, hub_name: &str) -> Option<(String, &'static str)> {
        let (path, part) =
            hub_name.rsplit_once('.').filter(|(_, part)| matches!(*part, "weight" | "bias"))?;
        let find =
            |table: &[(&str, &'static str)], name| table.iter().find(|row| row.0 == name).map(|row| row.1);
        let Some(in_layers) = path.strip_prefix(self.layer_prefix) else {
            return find(self.modules, path).map(|module| (format!("{module}.{part}"), module));
        };
        let (layer, module) = in_layers.split_once('.')?;
        let (layer, module) = (layer.parse::<usize>().ok()?, find(self.layer_modules, module)?);
        Some((format!("blk.{layer}.{module}.{part}"), module))
    }
}
