//! WordPiece, as in BERT: each word is covered from the left by the longest tokens that fit.

use std::collections::BTreeSet;

use llamero_gguf::Metadata;
use regex_automata::meta::Regex;
use unicode_normalization::char::decompose_canonical;

use super::sentence_piece::SPACE;
use super::vocabulary::Vocabulary;
use crate::{Error, Result, keys};

/// Characters that are each a word: punctuation, ASCII symbols and the ideographs that BERT knows.
const SOLITARY: &str = concat!(
    r"\p{P}$+<=>^`|~\u{3400}-\u{4DBF}\u{4E00}-\u{9FFF}\u{F900}-\u{FAFF}\u{20000}-\u{2A6DF}",
    r"\u{2A700}-\u{2B81F}\u{2B920}-\u{2CEAF}\u{2F800}-\u{2FA1F}",
);
/// Characters that are dropped, without ending the word that they are in.
const INVISIBLE: &str = r"\p{Cc}\p{Cf}\p{Co}\u{FFFD}";

pub(super) struct WordPiece {
    lowercase: bool,
    strip_accents: bool,
    dropped: Regex,
    word: Regex,
    /// The lengths in bytes that tokens have, longest first.
    lengths: Vec<usize>,
    unknown: Option<u32>,
}

impl WordPiece {
    pub fn new(tokens: &[String], unknown: Option<u32>, metadata: &Metadata) -> Result<Self> {
        let lowercase = metadata.optional(keys::LOWERCASE)?.unwrap_or(true);
        let strip_accents = metadata.optional(keys::STRIP_ACCENTS)?.unwrap_or(lowercase);
        let accents = if strip_accents { r"\p{M}" } else { "" };
        let compile = |pattern: String| {
            Regex::new(&pattern).map_err(|error| Error::UnsupportedTokenizer(format!("WordPiece: {error}")))
        };
        let lengths: BTreeSet<usize> = tokens.iter().map(String::len).filter(|&len| len > 0).collect();
        Ok(Self {
            lowercase,
            strip_accents,
            dropped: compile(format!(r"[{INVISIBLE}{accents}--\s]+"))?,
            word: compile(format!(r"[{SOLITARY}]|[^{SOLITARY}\s]+"))?,
            lengths: lengths.into_iter().rev().collect(),
            unknown,
        })
    }

    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, ids: &mut Vec<u32>) {
        let text = self.normalize(text);
        let mut spelling = String::new();
        for word in self.word.find_iter(&text) {
            // GGUF marks the tokens that start a word, where BERT marks the others with `##`.
            spelling.clear();
            spelling.extend([SPACE, &text[word.range()]]);
            let before = ids.len();
            if self.cover(vocabulary, &spelling, ids).is_none() {
                ids.truncate(before);
                ids.extend(self.unknown);
            }
        }
    }

    /// Appends the tokens of one word, or gives up where none fits.
    fn cover(&self, vocabulary: &Vocabulary, mut rest: &str, ids: &mut Vec<u32>) -> Option<()> {
        while !rest.is_empty() {
            let fitting = |&len: &usize| Some((vocabulary.find_plain(rest.get(..len)?)?, len));
            let (id, len) = self.lengths.iter().find_map(fitting)?;
            ids.push(id);
            rest = &rest[len..];
        }
        Some(())
    }

    fn normalize(&self, text: &str) -> String {
        let fold = |character: char| {
            let base = if self.strip_accents { base_of(character) } else { character };
            if self.lowercase { base.to_lowercase().next().unwrap_or(base) } else { base }
        };
        let folded: String = text.chars().map(fold).collect();
        self.dropped.split(&folded).map(|kept| &folded[kept.range()]).collect()
    }
}

/// The first character of a canonical decomposition. llama.cpp keeps no more, even of a Hangul syllable.
fn base_of(character: char) -> char {
    let mut base = None;
    decompose_canonical(character, |part| base = base.or(Some(part)));
    base.unwrap_or(character)
}
