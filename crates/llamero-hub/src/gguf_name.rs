//! What the name of a GGUF file says about it.

/// A path such as `folder/name-Q4_K_M-00001-of-00003.gguf`, taken apart.
#[derive(Debug, Clone, Copy)]
pub(crate) struct GgufName<'a> {
    pub(crate) path: &'a str,
    /// The path without its shard numbers and extension.
    pub(crate) stem: &'a str,
    extension: &'a str,
    shard_count: Option<u32>,
}

impl<'a> GgufName<'a> {
    /// `None` unless the file is a GGUF model. Vision projectors, importance matrices and the drafting heads that
    /// are published beside a model are not.
    pub(crate) fn parse(path: &'a str) -> Option<Self> {
        let (stem, extension) = path.rsplit_once('.').filter(|(_, end)| end.eq_ignore_ascii_case("gguf"))?;
        let (stem, shard_count) = split_shard(stem).map_or((stem, None), |(stem, count)| (stem, Some(count)));
        let name = Self { path, stem, extension, shard_count };
        let lower = stem.to_ascii_lowercase();
        let is_draft = |part: &str| {
            part == "mtp" || ["mtp-", "dflash-", "eagle3-"].iter().any(|start| part.starts_with(start))
        };
        let auxiliary = lower.split('/').any(is_draft)
            || lower.contains("mmproj")
            || (lower.contains("imatrix") && name.quant().is_none());
        (!auxiliary).then_some(name)
    }

    /// The last quantization named in the path, in upper case, with any `UD-` before it.
    pub(crate) fn quant(&self) -> Option<String> {
        let upper = self.stem.to_ascii_uppercase();
        let word_starts = upper.rmatch_indices(['-', '.', '_', '/', ' ']).map(|(index, _)| index + 1);
        let start = word_starts.chain([0]).find(|&start| starts_with_quant(&upper[start..]))?;
        let (before, rest) = upper.split_at(start);
        let quant = rest.split(['-', '.', '/', ' ']).next()?;
        Some(if before.ends_with("UD-") { format!("UD-{quant}") } else { quant.to_owned() })
    }

    /// What follows the colon in this model's name: its quantization, or else the file's own name.
    pub(crate) fn tag(&self) -> String {
        self.quant().unwrap_or_else(|| self.own_name().to_owned())
    }

    /// The stem without its folder.
    pub(crate) fn own_name(&self) -> &'a str {
        self.stem.rsplit('/').next().unwrap_or_default()
    }

    /// The paths of all the model's files, in order. There is at least one.
    pub(crate) fn shards(self) -> impl Iterator<Item = String> {
        (1..=self.shard_count.unwrap_or(1)).map(move |index| match self.shard_count {
            Some(count) => format!("{}-{index:05}-of-{count:05}.{}", self.stem, self.extension),
            None => self.path.to_owned(),
        })
    }
}

fn split_shard(name: &str) -> Option<(&str, u32)> {
    let number = |digits: &str| digits.parse::<u32>().ok().filter(|&n| digits.len() == 5 && n > 0);
    let (rest, count) = name.rsplit_once("-of-")?;
    let (stem, index) = rest.rsplit_once('-')?;
    number(index).and(number(count)).map(|count| (stem, count))
}

fn starts_with_quant(text: &str) -> bool {
    let digit_after =
        |prefix| text.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    ["Q", "IQ", "TQ", "MXFP", "NVFP"].into_iter().any(digit_after)
        || ["F16", "BF16", "F32", "FP16", "FP32"].iter().any(|float| text.starts_with(float))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantizations_are_found() {
        for (path, quant) in [
            ("Qwen3-8B-Q4_K_M.gguf", Some("Q4_K_M")),
            ("llama-2-7b.q5_k_s.GGUF", Some("Q5_K_S")),
            ("modèle_iq4_xs.gguf", Some("IQ4_XS")),
            ("UD-Q4_K_XL/m-UD-Q4_K_XL-00002-of-00003.gguf", Some("UD-Q4_K_XL")),
            ("Q8_0/model.gguf", Some("Q8_0")),
            ("m-bf16-Q6_K-imatrix.gguf", Some("Q6_K")),
            ("m-BF16.gguf", Some("BF16")),
            ("gpt-oss-20b-mxfp4.gguf", Some("MXFP4")),
            ("QwQ-32B.gguf", None),
        ] {
            assert_eq!(GgufName::parse(path).unwrap().quant().as_deref(), quant, "{path}");
        }
    }

    #[test]
    fn other_files_are_not_models() {
        for path in ["mmproj-F16.gguf", "m.MMPROJ-Q8_0.gguf", "imatrix.gguf", "m.gguf.part1of2", "gguf"] {
            assert!(GgufName::parse(path).is_none(), "{path}");
        }
    }
}
