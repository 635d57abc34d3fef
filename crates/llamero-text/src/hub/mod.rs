//! Describes the tokenizer of a Hugging Face folder with GGUF's keys, so that folders and GGUF
//! files load the same way.

mod sentence_piece_model;
mod settings;
mod tokenizer_json;
mod word_list;

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use llamero_gguf::Metadata;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::settings::Settings;
use self::tokenizer_json::TokenizerJson;
use crate::pre_tokenizers::PreTokenizer;
use crate::tokenizer::sentence_piece::SPACE;
use crate::tokenizer::{TokenKind, check_size};
use crate::{Error, Result, keys};

/// The largest real `tokenizer.json` takes some tens of megabytes.
const MAX_FILE_BYTES: u64 = 256 << 20;

// The scores that GGUF files give to tokens which SentencePiece did not train.
const ADDED_SCORE: f32 = -1000.0;
const PADDING_SCORE: f32 = -10000.0;

/// Gemma 4 writes these around reasoning and tool calls. They are not control tokens, so that replies show them.
const GEMMA4_SHOWN: &[&str] = &[
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    "<|tool_response>",
    "<tool_response|>",
    "<|\"|>",
];

/// A trained vocabulary, before any token was added to it.
struct Description {
    scheme: Scheme,
    tokens: Vec<Token>,
    bos: Option<u32>,
    eos: Option<u32>,
}

impl Description {
    fn new(scheme: Scheme, tokens: Vec<Token>) -> Self {
        Self { scheme, tokens, bos: None, eos: None }
    }
}

enum Scheme {
    ByteLevel { pre: &'static PreTokenizer, merges: Vec<String> },
    CharacterLevel { merges: Vec<String> },
    SentencePiece { add_space_prefix: bool },
    WordPiece { lowercase: bool, strip_accents: Option<bool> },
}

/// A part that one token plays.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Bos,
    Eos,
    Unknown,
    Separator,
    Padding,
    Mask,
}

/// Each role's GGUF key, and its names in the settings, the preferred one first.
const ROLES: [(Role, &str, &[&str]); 6] = [
    (Role::Bos, keys::BOS, &["bos", "cls"]),
    (Role::Eos, keys::EOS, &["eos", "sep"]),
    (Role::Unknown, keys::UNKNOWN, &["unk"]),
    (Role::Separator, keys::SEPARATOR, &["sep"]),
    (Role::Padding, keys::PADDING, &["pad"]),
    (Role::Mask, keys::MASK, &["mask"]),
];

struct Token {
    id: u32,
    text: String,
    score: f32,
    kind: TokenKind,
}

impl Token {
    fn normal(id: u32, text: String) -> Self {
        Self { id, text, score: 0.0, kind: TokenKind::Normal }
    }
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
    let json: Option<TokenizerJson> = read_json(&folder.join("tokenizer.json"))?;
    let Description { scheme, tokens, bos, eos } = describe(folder, json.as_ref(), &settings)?;

    let mut tokens = pad(tokens, vocab_size)?;
    let added = settings.added_tokens().chain(json.iter().flat_map(|json| json.added_tokens.iter().cloned()));
    added.for_each(|token| add_token(&mut tokens, token));

    let is_word_piece = matches!(scheme, Scheme::WordPiece { .. });
    let [first, last] = json.as_ref().map_or([None; 2], TokenizerJson::enclosing_tokens);
    for (role, key, names) in ROLES {
        let find = |text: &str| tokens.iter().rfind(|token| token.text == text).map(|token| token.id);
        let (text, trained) = match role {
            _ if is_word_piece => (Some(word_list::usual_token(role)), None),
            Role::Bos => (first, bos),
            Role::Eos => (last, eos),
            Role::Unknown => {
                (None, tokens.iter().find(|token| token.kind == TokenKind::Unknown).map(|token| token.id))
            }
            _ => (None, None),
        };
        let named = names.iter().find_map(|name| settings.token_text(name)).and_then(find);
        let id = named.or(settings.token_id(names[0])).or(text.and_then(find)).or(trained);
        if let Some(token) = id.and_then(|id| tokens.get_mut(id as usize)) {
            metadata.insert(key, token.id);
            // `vocab.txt` has no other way to tell them from words.
            if is_word_piece && token.text.starts_with(['[', '<']) {
                token.kind = TokenKind::Control;
            }
        }
    }
    let separates = json.as_ref().and_then(TokenizerJson::separates_pairs);
    for (key, name, implied) in [
        (keys::ADD_BOS, "add_bos_token", (is_word_piece || first.is_some()).then_some(true)),
        (keys::ADD_EOS, "add_eos_token", (is_word_piece || last.is_some()).then_some(true)),
        (keys::ADD_SEPARATOR, "add_sep_token", separates.or(is_word_piece.then_some(false))),
    ] {
        if let Some(add) = settings.flag(name).or(implied) {
            metadata.insert(key, add);
        }
    }

    write_scheme(scheme, &mut tokens, &settings, metadata);
    metadata.insert(keys::TOKEN_TYPES, tokens.iter().map(|token| token.kind as i32).collect::<Vec<_>>());
    metadata.insert(keys::TOKENS, tokens.into_iter().map(|token| token.text).collect::<Vec<_>>());
    settings.write_chat_templates(metadata);
    Ok(())
}

/// Reads the vocabulary from the best file that `folder` has.
fn describe(folder: &Path, json: Option<&TokenizerJson>, settings: &Settings) -> Result<Description> {
    let [json_path, model, list] =
        ["tokenizer.json", "tokenizer.model", "vocab.txt"].map(|name| folder.join(name));
    let is_gemma4 = settings.model_type().starts_with("gemma4");
    match json {
        // Only SentencePiece's own file has the true scores, which Gemma 4 does without.
        Some(json) if is_gemma4 || !(model.is_file() && json.is_sentence_piece()) => {
            json.describe(&json_path, is_gemma4)
        }
        _ if model.is_file() => sentence_piece_model::read(&model),
        _ if list.is_file() => word_list::read(&list),
        _ => Err(file_error(folder, "has no tokenizer.json, tokenizer.model or vocab.txt")),
    }
}

/// Adds the keys that depend on the kind of tokenizer, and adapts the tokens to its conventions.
fn write_scheme(scheme: Scheme, tokens: &mut [Token], settings: &Settings, metadata: &mut Metadata) {
    match scheme {
        Scheme::ByteLevel { pre, merges } => {
            metadata.insert(keys::MODEL, keys::BYTE_LEVEL);
            metadata.insert(keys::PRE, pre.names[0]);
            metadata.insert(keys::MERGES, merges);
        }
        Scheme::CharacterLevel { merges } => {
            for token in tokens.iter_mut().filter(|token| GEMMA4_SHOWN.contains(&token.text.as_str())) {
                token.kind = TokenKind::UserDefined;
            }
            metadata.insert(keys::MODEL, keys::CHARACTER_LEVEL);
            metadata.insert(keys::MERGES, merges);
            metadata.insert(keys::SCORES, vec![ADDED_SCORE; tokens.len()]);
            metadata.insert(keys::ADD_SPACE_PREFIX, false);
            metadata.insert(keys::ADD_BOS, true);
        }
        Scheme::SentencePiece { add_space_prefix } => {
            let is_gemma = settings.model_type().starts_with("gemma");
            metadata.insert(keys::MODEL, keys::SENTENCE_PIECE);
            metadata.insert(keys::PRE, "default");
            metadata.insert(keys::SCORES, tokens.iter().map(|token| token.score).collect::<Vec<_>>());
            metadata.insert(
                keys::ADD_SPACE_PREFIX,
                !is_gemma && settings.flag("add_prefix_space").unwrap_or(add_space_prefix),
            );
        }
        Scheme::WordPiece { lowercase, strip_accents } => {
            tokens.iter_mut().for_each(word_list::respell);
            let lowercase = settings.flag("do_lower_case").unwrap_or(lowercase);
            metadata.insert(keys::MODEL, keys::WORD_PIECE);
            // WordPiece has one set of rules, and readers ignore this name.
            metadata.insert(keys::PRE, "bert-bge");
            metadata.insert(keys::SEGMENT_COUNT, settings.segment_count());
            metadata.insert(keys::LOWERCASE, lowercase);
            metadata.insert(
                keys::STRIP_ACCENTS,
                settings.flag("strip_accents").or(strip_accents).unwrap_or(lowercase),
            );
        }
    }
}

/// Puts the tokens in order of id and fills the gaps.
fn pad(tokens: Vec<Token>, vocab_size: usize) -> Result<Vec<Token>> {
    let needed = tokens.iter().map(|token| u64::from(token.id) + 1).max().unwrap_or(0);
    check_size(vocab_size)?;
    if needed > vocab_size as u64 {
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
        .any(|(open, close)| content.starts_with(open) && content.ends_with(close))
        || ["<pad>", "<mask>", "<2mass>", "[@BOS@]"].contains(&content.as_str());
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
    // Asked first, because a pipe or a device may never end.
    if fs::metadata(path).is_ok_and(|file| !file.is_file() || file.len() > MAX_FILE_BYTES) {
        return Err(file_error(path, format_args!("is not a file of at most {} MiB", MAX_FILE_BYTES >> 20)));
    }
    match fs::read(path) {
        Ok(bytes) if bytes.starts_with(b"version https://git-lfs") => {
            Err(file_error(path, "is a Git LFS pointer; fetch the file itself with `git lfs pull`"))
        }
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(file_error(path, error)),
    }
}

fn read_text(path: &Path) -> Result<Option<String>> {
    read(path)?.map(|bytes| crate::decode_text(&bytes).map_err(|error| file_error(path, error))).transpose()
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(text) = read_text(path)? else { return Ok(None) };
    serde_json::from_str(&text).map(Some).map_err(|error| file_error(path, error))
}

fn file_error(path: &Path, reason: impl ToString) -> Error {
    Error::File { path: path.to_owned(), reason: reason.to_string() }
}
