//! Picks a model's files from a list of names: the hub's, or those of a cached snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use crate::error::at;
use crate::gguf_name::GgufName;
use crate::spec::{Spec, Wanted};
use crate::{Error, Result};

/// The default, then its neighbours in size, then larger and at last smaller types.
const PREFERRED_QUANTS: &[&str] = &[
    "Q4_K_M", "Q4_K", "Q4_K_XL", "Q4_K_L", "Q4_K_S", "Q4_0", "Q4_1", "Q5_K_M", "Q5_K_S", "Q5_0", "Q5_1",
    "Q6_K", "Q8_0", "IQ4_XS", "IQ4_NL", "MXFP4", "F16", "FP16", "BF16", "F32", "FP32", "Q3_K_L", "Q3_K_M",
    "Q3_K_S",
];

const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const MAX_INDEX_BYTES: u64 = 256 << 20;
/// A safetensors model needs one of these.
const VOCABULARIES: [&str; 4] = ["tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt"];
const EXTRAS: [&str; 8] = [
    "1_Pooling/config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
];

pub(crate) struct Selection {
    /// In the order to fetch them. Weights come last, so a model that has its weights has the rest.
    pub(crate) files: Vec<String>,
    /// The file to open, or `None` for the folder.
    pub(crate) entry: Option<String>,
}

/// A repository's file names, and what is wanted from them.
pub(crate) struct Selector<'a> {
    pub(crate) spec: Spec<'a>,
    pub(crate) names: BTreeSet<&'a str>,
}

impl Selector<'_> {
    pub(crate) fn select(&self) -> Result<Selection> {
        let models: Vec<GgufName> = self.names.iter().filter_map(|name| GgufName::parse(name)).collect();
        let (wanted, chosen) = match self.spec.wanted {
            Wanted::Default => {
                return self.best(&models, default_rank).map_or_else(|| self.folder(), |m| self.gguf(m));
            }
            Wanted::Quant(quant) => (quant, self.best(&models, |model| quant_rank(model, quant))),
            Wanted::File(file) => (file, self.best(&models, |model| file_rank(model, file))),
        };
        if let Some(model) = chosen {
            return self.gguf(model);
        }
        let label = |model: &GgufName| match self.spec.wanted {
            Wanted::File(_) => model.shards().next(),
            _ => model.quant().or_else(|| model.shards().next()),
        };
        let offered = Vec::from_iter(models.iter().filter_map(label).collect::<BTreeSet<_>>());
        let (repo, wanted) = (self.spec.repo.to_owned(), wanted.to_owned());
        Err(if offered.is_empty() {
            Error::NoGguf { repo, wanted }
        } else {
            Error::NotOffered { repo, wanted, offered }
        })
    }

    /// The shards that the selection's index names, once its files are in `snapshot`.
    pub(crate) fn indexed_shards(&self, selection: &Selection, snapshot: &Path) -> Result<Vec<String>> {
        #[derive(serde::Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }

        if !selection.files.iter().any(|file| file == INDEX) {
            return Ok(Vec::new());
        }
        let path = snapshot.join(INDEX);
        let reader = BufReader::new(File::open(&path).map_err(at(&path))?.take(MAX_INDEX_BYTES));
        let index: Index =
            serde_json::from_reader(reader).map_err(|error| Error::Protocol(format!("{INDEX}: {error}")))?;
        let shards: BTreeSet<String> = index.weight_map.into_values().collect();
        shards.into_iter().map(|shard| self.require(shard)).collect()
    }

    /// The model of lowest rank. Among equals a whole one wins, then the shortest name.
    fn best<'m>(
        &self,
        models: &[GgufName<'m>],
        rank: impl Fn(&GgufName) -> Option<usize>,
    ) -> Option<GgufName<'m>> {
        let partial = |model: &GgufName| model.shards().any(|shard| !self.names.contains(shard.as_str()));
        let ranked = models.iter().filter_map(|model| Some((rank(model)?, *model)));
        ranked.min_by_key(|(rank, model)| (*rank, partial(model), model.path.len())).map(|(_, model)| model)
    }

    fn gguf(&self, model: GgufName) -> Result<Selection> {
        let files = model.shards().map(|shard| self.require(shard)).collect::<Result<Vec<_>>>()?;
        Ok(Selection { entry: files.first().cloned(), files })
    }

    fn folder(&self) -> Result<Selection> {
        let present = |name: &&str| self.names.contains(name);
        let no_model = || Error::NoModel { repo: self.spec.repo.to_owned() };
        let weights = [WEIGHTS, INDEX].into_iter().find(present).ok_or_else(no_model)?;
        self.require(CONFIG.to_owned())?;
        self.require(VOCABULARIES.into_iter().find(present).unwrap_or(VOCABULARIES[0]).to_owned())?;
        let files = [CONFIG].into_iter().chain(VOCABULARIES).chain(EXTRAS).chain([weights]);
        Ok(Selection { files: files.filter(present).map(str::to_owned).collect(), entry: None })
    }

    fn require(&self, file: String) -> Result<String> {
        if self.names.contains(file.as_str()) {
            return Ok(file);
        }
        Err(Error::MissingFile { repo: self.spec.repo.to_owned(), file })
    }
}

fn default_rank(model: &GgufName) -> Option<usize> {
    let quant = model.quant().unwrap_or_default();
    let position =
        PREFERRED_QUANTS.iter().position(|&preferred| preferred == quant.trim_start_matches("UD-"));
    Some(position.unwrap_or(usize::MAX))
}

/// An exact match, then the `UD-` variant, then any name that ends with the tag.
fn quant_rank(model: &GgufName, tag: &str) -> Option<usize> {
    let (tag, stem) = (tag.to_ascii_uppercase(), model.stem.to_ascii_uppercase());
    let quant = model.quant().unwrap_or_default();
    let ends_name =
        stem.strip_suffix(&tag).is_some_and(|rest| rest.is_empty() || rest.ends_with(['-', '.', '/']));
    [quant == tag, quant.strip_prefix("UD-") == Some(&tag), ends_name].iter().position(|&matches| matches)
}

/// The exact path, then the path in any case, then the name without its folder.
fn file_rank(model: &GgufName, file: &str) -> Option<usize> {
    let base_name = model.path.rsplit('/').next()?;
    let matches =
        [model.path == file, model.path.eq_ignore_ascii_case(file), base_name.eq_ignore_ascii_case(file)];
    matches.iter().position(|&matches| matches)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(names: &[&str], wanted: Wanted) -> String {
        let selector =
            Selector { spec: Spec { repo: "a/b", wanted }, names: names.iter().copied().collect() };
        selector.select().map_or_else(|error| error.to_string(), |selection| selection.files.join(" "))
    }

    #[test]
    fn a_tag_matches_a_whole_quantization() {
        let names = [
            "m-BF16.gguf",
            "m-Q6_K.gguf",
            "m-Q6_K_L.gguf",
            "m-UD-Q4_K_XL.gguf",
            "m-tiny.gguf",
            "mmproj-F16.gguf",
        ];
        assert_eq!(choose(&names, Wanted::Quant("q6_k")), "m-Q6_K.gguf");
        assert_eq!(choose(&names, Wanted::Quant("Q4_K_XL")), "m-UD-Q4_K_XL.gguf");
        assert_eq!(choose(&names, Wanted::Quant("tiny")), "m-tiny.gguf");
        let unknown = "a/b has no F16; it offers BF16, Q6_K, Q6_K_L, UD-Q4_K_XL, m-tiny.gguf";
        assert_eq!(choose(&names, Wanted::Quant("F16")), unknown);
    }

    #[test]
    fn the_default_is_q4_k_m_or_the_next_best() {
        let names = [
            "big-Q4_K_M.gguf",
            "mtp-big-Q4_K_M.gguf",
            "m-Q8_0.gguf",
            "m-F16.gguf",
            "m-Q2_K.gguf",
            "mmproj-Q4_0.gguf",
        ];
        for (skipped, expected) in [(0, names[0]), (1, names[2]), (3, names[3]), (4, names[4])] {
            assert_eq!(choose(&names[skipped..], Wanted::Default), expected);
        }
        assert_eq!(
            choose(&names[5..], Wanted::Default),
            "a/b has neither a GGUF model nor a safetensors model"
        );
    }

    #[test]
    fn any_shard_brings_all() {
        let names = ["x/m-00001-of-00002.gguf", "x/m-00002-of-00002.gguf"];
        assert_eq!(choose(&names, Wanted::File("M-00002-of-00002.gguf")), names.join(" "));
        assert_eq!(choose(&names[..1], Wanted::Default), "a/b lacks \"x/m-00002-of-00002.gguf\"");
    }

    #[test]
    fn a_folder_needs_its_config_and_vocabulary() {
        assert_eq!(choose(&[WEIGHTS, "tokenizer.json"], Wanted::Default), "a/b lacks \"config.json\"");
        assert_eq!(choose(&[WEIGHTS, CONFIG], Wanted::Default), "a/b lacks \"tokenizer.json\"");
        assert_eq!(choose(&[WEIGHTS, CONFIG], Wanted::Quant("Q8_0")), "a/b has no GGUF model, so no Q8_0");
    }
}
