//! LoRA adapters. Their tensors join the checkpoint's, so that they are placed and fingerprinted like any other.

use std::collections::HashMap;
use std::path::Path;

use llamero_gguf::{Gguf, printable};

use super::stored::{Source, StoredTensor};
use super::{ARCHITECTURE, Checkpoint, EMBEDDING, Error};

/// The setting that lists each adapter's scale, and the one that lists its alpha.
pub(crate) const ADAPTER_SETTINGS: [&str; 2] = ["adapters.scales", "adapters.alphas"];
const HALVES: [&str; 2] = [".lora_a", ".lora_b"];

/// The names of the two matrices with which the adapter of this number changes `weight`.
pub(crate) fn adapter_names(weight: &str, number: usize) -> [String; 2] {
    HALVES.map(|half| format!("{weight}{half}.{number}"))
}

/// Whether `name` is the first of some [`adapter_names`].
pub(crate) fn is_adapter(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(half, _)| half.ends_with(HALVES[0]))
}

impl Checkpoint {
    /// Adds the LoRA adapter in the GGUF file at `path`, `scale` times as strong as it was trained.
    pub fn add_adapter(&mut self, path: &Path, scale: f32, mmap: bool) -> Result<(), Error> {
        let Gguf { metadata, tensors } = Gguf::open(path, mmap)?;
        let architecture = self.metadata.required::<&str>(ARCHITECTURE)?.to_owned();
        let refuse = |problem: String| Err(Error::invalid(path, problem));
        if metadata.optional("adapter.type")? != Some("lora") || tensors.is_empty() {
            return refuse("this is not a LoRA adapter".into());
        }
        if metadata.get("adapter.alora.invocation_tokens").is_some() {
            return Err(Error::unsupported(path, "activated LoRA adapters are not supported"));
        }
        let made_for: &str = metadata.required(ARCHITECTURE)?;
        if made_for != architecture {
            return refuse(format!(
                "the adapter is for {}, not for {}",
                printable(made_for),
                printable(&architecture)
            ));
        }
        let alpha = metadata.optional::<f32>("adapter.lora.alpha")?.unwrap_or(0.0);
        if !scale.is_finite() || !alpha.is_finite() {
            return refuse(format!("an adapter cannot have a scale of {scale} and an alpha of {alpha}"));
        }

        let keys = ADAPTER_SETTINGS.map(|key| format!("{architecture}.{key}"));
        let list = |key| self.metadata.optional::<Vec<f32>>(key).map(Option::unwrap_or_default);
        let lists = [list(&keys[0])?, list(&keys[1])?];
        let shapes = HashMap::<_, _>::from_iter(tensors.iter().map(|(info, _)| (&info.name, &info.shape)));
        let mut added = Vec::new();
        for (info, data) in &tensors {
            let shown = printable(&info.name);
            let Some(weight) = HALVES.iter().find_map(|half| info.name.strip_suffix(half)) else {
                tracing::warn!("the adapter's tensor {shown} is not applied, since it is no LoRA matrix");
                continue;
            };
            let shape_of = |half| shapes.get(&format!("{weight}{half}"));
            let (Some(base), [Some(down), Some(up)]) = (self.info(weight), HALVES.map(shape_of)) else {
                return refuse(format!(
                    "tensor {shown} lacks its other half, or the model has no such matrix"
                ));
            };
            let along = |shape: &[usize], dim: usize| shape.get(dim).copied().unwrap_or(1);
            // An embedding's first matrix is looked up, not multiplied by.
            let changed = if weight == EMBEDDING {
                [along(up, 1), along(down, 1)]
            } else {
                [along(down, 0), along(up, 1)]
            };
            if changed != [along(&base.shape, 0), along(&base.shape, 1)] {
                return refuse(format!("tensor {shown} was made for a model of another size"));
            }
            let mut tensor = StoredTensor::new(info.clone(), Source::File(data.clone()));
            tensor.info.name = format!("{}.{}", info.name, lists[0].len());
            added.push((tensor.info.name.clone(), tensor));
        }

        self.tensors.extend(added);
        for ((key, mut list), value) in keys.into_iter().zip(lists).zip([scale, alpha]) {
            list.push(value);
            self.metadata.insert(key, list);
        }
        Ok(())
    }
}
