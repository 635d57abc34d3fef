//! Describes the tokenizer of a Hugging Face folder with GGUF's keys, so that folders and GGUF
//! files load the same way.

mod sentence_piece_model;
mod settings;
mod tokenizer_json;

use std::io::ErrorKind;
use std::path::Path;

use llamero_gguf::Metadata;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::settings::Settings;
use self::tokenizer_json::TokenizerJson;
use crate::pre_tokenizers::PreTokenizer;
use crate::tokenizer::TokenKind;
use crate::tokenizer::sentence_piece::SPACE;
use crate::{Error, Result, keys};

/// Many times the largest real vocabulary. The size is read from a file, and we allocate by it.
const MAX_VOCAB_SIZE: usize = 1 << 22;

// The scores that GGUF files give to tokens which SentencePiece did not train.
const ADDED_SCORE: f32 = -1000.0;
const PADDING_SCORE: f32 = -10000.0;

/// A trained vocabulary, before any token was added to it.
struct Description {
    scheme: Scheme,
    tokens: Vec<Token>,
    bos: Option<u32>,
    eos: Option<u32>,
}

enum Scheme {
    ByteLevel { pre: &'static PreTokenizer, merges: Vec<String> },
    SentencePiece { add_space_prefix: bool },
}

struct Token {
    id: u32,
    text: String,
    score: f32,
    kind: TokenKind,
}

#[derive(Clone, Deserialize)]
struct AddedToken {
    id: u32,
    content: String,
    #[serde(default)]
    special: bool,
}

/// Adds the `tokenizer.*` keys for the tokenizer in `folder`. On an error, it adds none.
///
/// `vocab_size` is the number of rows in the model's embedding. The vocabulary is padded to it with
/// unused tokens, and added tokens beyond it are dropped.
pub fn add_tokenizer_metadata(folder: &Path, vocab_size: usize, metadata: &mut Metadata) -> Result<()> {
    let settings = Settings::read(folder)?;
    let (json_path, model_path) = (folder.join("tokenizer.json"), folder.join("tokenizer.model"));
    let json: Option<TokenizerJson> = read_json(&json_path)?;
    let has_model = model_path.is_file();
    let Description { scheme, tokens, bos, eos } = match &json {
        // Only SentencePiece's own file has the true scores.
        Some(json) if !(has_model && json.is_sentence_piece()) => json.describe(&json_path)?,
        _ if has_model => sentence_piece_model::read(&model_path)?,
        _ => return Err(file_error(folder, "has neither tokenizer.json nor tokenizer.model")),
    };

    let mut tokens = pad(tokens, vocab_size)?;
    let added = settings.added_tokens().chain(json.iter().flat_map(|json| json.added_tokens.iter().cloned()));
    added.for_each(|token| add_token(&mut tokens, token));

    let [first, last] = json.as_ref().map_or([None; 2], TokenizerJson::enclosing_tokens);
    let find = |text: &str| tokens.iter().rfind(|token| token.text == text).map(|token| token.id);
    let unknown = tokens.iter().find(|token| token.kind == TokenKind::Unknown).map(|token| token.id);
    for (key, role, fallback) in [
        (keys::BOS, "bos", first.and_then(find).or(bos)),
        (keys::EOS, "eos", last.and_then(find).or(eos)),
        (keys::UNKNOWN, "unk", unknown),
        (keys::PADDING, "pad", None),
    ] {
        let id = settings.token_text(role).and_then(find).or(settings.token_id(role)).or(fallback);
        if let Some(id) = id.filter(|&id| (id as usize) < vocab_size) {
            metadata.insert(key, id);
        }
    }
    for (key, name, enclosing) in
        [(keys::ADD_BOS, "add_bos_token", first), (keys::ADD_EOS, "add_eos_token", last)]
    {
        if let Some(add) = enclosing.map(|_| true).or(settings.flag(name)) {
            metadata.insert(key, add);
        }
    }

    match scheme {
        Scheme::ByteLevel { pre, merges } => {
            metadata.insert(keys::MODEL, keys::BYTE_LEVEL);
            metadata.insert(keys::PRE, pre.names[0]);
            metadata.insert(keys::MERGES, merges);
        }
        Scheme::SentencePiece { add_space_prefix } => {
            metadata.insert(keys::MODEL, keys::SENTENCE_PIECE);
            metadata.insert(keys::PRE, "default");
            metadata.insert(keys::SCORES, tokens.iter().map(|token| token.score).collect::<Vec<_>>());
            metadata.insert(
                keys::ADD_SPACE_PREFIX,
                settings.flag("add_prefix_space").unwrap_or(add_space_prefix),
            );
        }
    }
    metadata.insert(keys::TOKEN_TYPES, tokens.iter().map(|token| token.kind as i32).collect::<Vec<_>>());
    metadata.insert(keys::TOKENS, tokens.into_iter().map(|token| token.text).collect::<Vec<_>>());
    settings.write_chat_templates(metadata);
    Ok(())
}

/// Puts the tokens in order of id and fills the gaps.
fn pad(tokens: Vec<Token>, vocab_size: usize) -> Result<Vec<Token>> {
    let needed = tokens.iter().map(|token| u64::from(token.id) + 1).max().unwrap_or(0);
    if vocab_size > MAX_VOCAB_SIZE || needed > vocab_size as u64 {
        let reason = format!("the tokenizer has {needed} tokens, but the model has {vocab_size}");
        return Err(Error::InvalidVocabulary(reason));
    }
    let mut slots: Vec<Option<Token>> = std::iter::repeat_with(|| None).take(vocab_size).collect();
    for token in tokens {
        let id = token.id as usize;
        slots[id] = Some(token);
    }
    let padding =
        |id| Token { id, text: format!("[PAD{id}]"), score: PADDING_SCORE, kind: TokenKind::Unused };
    Ok(slots.into_iter().zip(0..).map(|(slot, id)| slot.unwrap_or_else(|| padding(id))).collect())
}

fn add_token(tokens: &mut [Token], AddedToken { id, content, special }: AddedToken) {
    let Some(token) = tokens.get_mut(id as usize) else { return };
    // Publishers often forget to flag these.
    let looks_special = [("<|", "|>"), ("<｜", "｜>"), ("<unused", ">")]
        .into_iter()
        .any(|(open, close)| content.starts_with(open) && content.ends_with(close));
    let (text, kind) = if special || looks_special {
        (content, TokenKind::Control)
    } else {
        // These are matched in the raw text, before its spaces are respelled.
        (content.replace(SPACE, " "), TokenKind::UserDefined)
    };
    *token = Token { id, text, score: ADDED_SCORE, kind };
}

/// The file's bytes, or `None` if it does not exist.
fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match std::fs::read(path) {
        Ok(bytes) if bytes.starts_with(b"version https://git-lfs") => {
            Err(file_error(path, "is a Git LFS pointer; fetch the file itself with `git lfs pull`"))
        }
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(file_error(path, error)),
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(bytes) = read(path)? else { return Ok(None) };
    let text = crate::decode_text(&bytes).map_err(|error| file_error(path, error))?;
    serde_json::from_str(&text).map(Some).map_err(|error| file_error(path, error))
}

fn file_error(path: &Path, reason: impl ToString) -> Error {
    Error::File { path: path.to_owned(), reason: reason.to_string() }
}
