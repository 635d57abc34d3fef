//! `tokenizer.json`, the format of Hugging Face's `tokenizers`.

use std::collections::HashMap;
use std::path::Path;

use llamero_gguf::printable;
use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::word_list::CONTINUATION;
use super::{AddedToken, Description, Scheme, Token, file_error};
use crate::pre_tokenizers::{DIGIT, GPT2, NUMBER, PUNCTUATION, PreTokenizer};
use crate::tokenizer::TokenKind;
use crate::tokenizer::sentence_piece::{SPACE, parse_byte};
use crate::{Error, Result};

#[derive(Deserialize)]
pub(super) struct TokenizerJson {
    #[serde(default)]
    pub added_tokens: Vec<AddedToken>,
    #[serde(default)]
    normalizer: Json,
    #[serde(default)]
    pre_tokenizer: Json,
    #[serde(default)]
    post_processor: Json,
    model: Model,
}

#[derive(Deserialize)]
struct Model {
    #[serde(rename = "type")]
    algorithm: Option<String>,
    /// Its shape depends on the algorithm.
    vocab: Box<RawValue>,
    merges: Option<Vec<Merge>>,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    #[serde(default)]
    byte_fallback: bool,
    #[serde(default)]
    ignore_merges: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Pair(String, String),
    Spaced(String),
}

impl Merge {
    fn join(&self, separator: &str) -> String {
        match self {
            Self::Pair(left, right) => [left, separator, right].concat(),
            Self::Spaced(both) => both.replacen(' ', separator, 1),
        }
    }
}

impl TokenizerJson {
    /// Whether this is a SentencePiece model in another form.
    pub fn is_sentence_piece(&self) -> bool {
        self.model.byte_fallback && !steps(&self.pre_tokenizer).iter().any(|step| step["type"] == "ByteLevel")
    }

    /// The vocabulary. With `keep_merges`, a SentencePiece model keeps its merges instead of getting scores.
    pub fn describe(&self, path: &Path, keep_merges: bool) -> Result<Description> {
        let spaced = |merges: &[Merge]| merges.iter().map(|merge| merge.join(" ")).collect();
        let (scheme, tokens) = match (self.model.algorithm.as_deref(), &self.model.merges) {
            (None | Some("BPE"), Some(merges)) if !self.is_sentence_piece() => {
                (Scheme::ByteLevel { pre: self.recognize()?, merges: spaced(merges) }, self.tokens(path)?)
            }
            (None | Some("BPE"), Some(merges)) if keep_merges && !self.adds_space_prefix() => {
                (Scheme::CharacterLevel { merges: spaced(merges) }, self.tokens(path)?)
            }
            (None | Some("BPE"), Some(merges)) => {
                let tokens = score_by_merges(self.tokens(path)?, merges);
                (Scheme::SentencePiece { add_space_prefix: self.adds_space_prefix() }, tokens)
            }
            (None | Some("WordPiece"), None)
                if self.model.continuing_subword_prefix.as_deref() == Some(CONTINUATION) =>
            {
                (self.word_piece_scheme()?, self.tokens(path)?)
            }
            (algorithm, _) => {
                let name = printable(algorithm.unwrap_or("one without merges"));
                return Err(Error::UnsupportedTokenizer(format!(
                    "{name}, where BPE or BERT's WordPiece is needed"
                )));
            }
        };
        Ok(Description::new(scheme, tokens))
    }

    /// The special tokens that the post-processor puts before and after a text.
    pub fn enclosing_tokens(&self) -> [Option<&str>; 2] {
        let template = steps(&self.post_processor).into_iter().find_map(|step| step["single"].as_array());
        let ends = template.map_or([None; 2], |parts| [parts.first(), parts.last()]);
        ends.map(|part| part?["SpecialToken"]["id"].as_str())
    }

    /// Whether two texts are parted by a token beyond the one that ends the first, if any parts them.
    pub fn separates_pairs(&self) -> Option<bool> {
        let pair = steps(&self.post_processor).into_iter().find_map(|step| step["pair"].as_array())?;
        let between =
            pair.split(|part| part["Sequence"].is_object()).nth(1).filter(|parts| !parts.is_empty())?;
        let [first, last] = self.enclosing_tokens();
        let others = between.iter().filter(|part| part["SpecialToken"]["id"].as_str() != first).count();
        Some(others > usize::from(last.is_some()))
    }

    fn tokens(&self, path: &Path) -> Result<Vec<Token>> {
        let vocab: HashMap<String, u32> = serde_json::from_str(self.model.vocab.get())
            .map_err(|error| file_error(path, format!("vocab: {error}")))?;
        let mut tokens: Vec<Token> = vocab.into_iter().map(|(text, id)| Token::normal(id, text)).collect();
        if self.is_sentence_piece() {
            for token in &mut tokens {
                if parse_byte(&token.text).is_some() {
                    token.kind = TokenKind::Byte;
                } else if self.model.unk_token.as_ref() == Some(&token.text) {
                    token.kind = TokenKind::Unknown;
                }
            }
        }
        Ok(tokens)
    }

    fn word_piece_scheme(&self) -> Result<Scheme> {
        if self.pre_tokenizer["type"] != "BertPreTokenizer" {
            return Err(self.unknown_pre_tokenizer());
        }
        let normalizer = &self.normalizer;
        if normalizer["type"] != "BertNormalizer" || normalizer["handle_chinese_chars"] == false {
            return Err(unsupported_normalizer(normalizer));
        }
        Ok(Scheme::WordPiece {
            lowercase: normalizer["lowercase"] != false,
            strip_accents: normalizer["strip_accents"].as_bool(),
        })
    }

    fn adds_space_prefix(&self) -> bool {
        steps(&self.normalizer).iter().any(|step| step["prepend"] == SPACE)
            || steps(&self.pre_tokenizer).iter().any(|step| {
                step["type"] == "Metaspace"
                    && step["prepend_scheme"] != "never"
                    && step["add_prefix_space"] != false
            })
    }

    fn recognize(&self) -> Result<&'static PreTokenizer> {
        // GGUF has no normalizers. By convention NFC is dropped, as nearly all text already has that form.
        if let Some(step) = steps(&self.normalizer).into_iter().find(|step| step["type"] != "NFC") {
            return Err(unsupported_normalizer(step));
        }
        patterns(&steps(&self.pre_tokenizer))
            .and_then(|patterns| PreTokenizer::with_patterns(&patterns, self.model.ignore_merges))
            .ok_or_else(|| self.unknown_pre_tokenizer())
    }

    fn unknown_pre_tokenizer(&self) -> Error {
        Error::UnknownPreTokenizer(self.pre_tokenizer.to_string().chars().take(400).collect())
    }
}

fn unsupported_normalizer(step: &Json) -> Error {
    Error::UnsupportedTokenizer(format!("normalizer {}", printable(&step.to_string())))
}

/// Recovers SentencePiece's scores, from which the order of the merges was made.
fn score_by_merges(mut tokens: Vec<Token>, merges: &[Merge]) -> Vec<Token> {
    let ranks: HashMap<String, usize> =
        merges.iter().enumerate().rev().map(|(rank, merge)| (merge.join(""), rank)).collect();
    for token in &mut tokens {
        token.score = -(*ranks.get(&token.text).unwrap_or(&merges.len()) as f32);
    }
    tokens
}

/// The steps of a normalizer, pre-tokenizer or post-processor, with sequences unrolled.
fn steps(node: &Json) -> Vec<&Json> {
    match ["normalizers", "pretokenizers", "processors"].into_iter().find_map(|key| node[key].as_array()) {
        Some(children) => children.iter().flat_map(steps).collect(),
        None if node.is_null() => Vec::new(),
        None => vec![node],
    }
}

/// The patterns that a byte-level pre-tokenizer applies, if that is all it does.
fn patterns(steps: &[&Json]) -> Option<Vec<String>> {
    steps.iter().find(|step| step["type"] == "ByteLevel")?;
    let mut patterns = Vec::new();
    for step in steps {
        // Removing what does not match isolates what does, for patterns that match everything.
        let isolates =
            step["behavior"] == "Isolated" || (step["behavior"] == "Removed" && step["invert"] == true);
        let pattern = match step["type"].as_str()? {
            "ByteLevel" if step["add_prefix_space"] == true => return None,
            "ByteLevel" if step["use_regex"] == false => continue,
            "ByteLevel" => GPT2,
            "Digits" if step["individual_digits"] == true => DIGIT,
            "Digits" => NUMBER,
            "Punctuation" if step["behavior"] == "Contiguous" => PUNCTUATION,
            "Split" if isolates => step["pattern"]["Regex"].as_str()?,
            _ => return None,
        };
        patterns.push(pattern.replace('\r', r"\r").replace('\n', r"\n"));
    }
    Some(patterns)
}
