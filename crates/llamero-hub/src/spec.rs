//! What the user asked for.

use crate::{Error, Result};

/// Which model of a repository is meant.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Wanted<'a> {
    Default,
    Quant(&'a str),
    File(&'a str),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Spec<'a> {
    /// Safe as part of a URL, and of a folder's name once its slash is replaced.
    pub(crate) repo: &'a str,
    pub(crate) wanted: Wanted<'a>,
}

impl<'a> Spec<'a> {
    /// As in llama.cpp, a file overrides the quantization, and `latest` means the default.
    pub(crate) fn parse(text: &'a str, file: Option<&'a str>) -> Result<Self> {
        let (repo, quant) = text.split_once(':').unwrap_or((text, "latest"));
        let is_word = |word: &str| {
            word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
                && !word.is_empty()
                && !word.starts_with(['.', '-'])
                && !word.ends_with(['.', '-'])
        };
        // The cache writes the slash as two dashes, so the hub allows none in a name.
        if !repo.splitn(2, '/').all(is_word) || repo.contains("--") || !is_word(quant) {
            return Err(Error::InvalidSpec(text.to_owned()));
        }
        let wanted = match file {
            Some(file) => Wanted::File(file),
            None if quant.eq_ignore_ascii_case("latest") => Wanted::Default,
            None => Wanted::Quant(quant),
        };
        Ok(Self { repo, wanted })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_split() {
        for (text, file, repo, wanted) in [
            ("gpt2", None, "gpt2", Wanted::Default),
            ("a/b-1.5B:latest", None, "a/b-1.5B", Wanted::Default),
            ("a/b:UD-Q4_K_XL", None, "a/b", Wanted::Quant("UD-Q4_K_XL")),
            ("a/b:q8_0", Some("x.gguf"), "a/b", Wanted::File("x.gguf")),
        ] {
            assert_eq!(Spec::parse(text, file).unwrap(), Spec { repo, wanted });
        }
    }

    #[test]
    fn malformed_names_are_refused() {
        for text in ["", "a/", "/b", "a/b/c", "../b", "a/..", "a\\b", "a/b:", "a/b?x", "a--b", "https://x/y"]
        {
            assert!(matches!(Spec::parse(text, None), Err(Error::InvalidSpec(_))), "{text}");
        }
    }
}
