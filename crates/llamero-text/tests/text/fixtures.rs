use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use llamero_gguf::{Metadata, Value};
use llamero_text::{EncodeOptions, Tokenizer};
use serde_json::{Value as Json, json};

pub const PLAIN: EncodeOptions = EncodeOptions { add_special: false, parse_special: false };
pub const SPECIAL: EncodeOptions = EncodeOptions { add_special: true, parse_special: true };

pub static VOCABULARIES: LazyLock<Json> = LazyLock::new(|| load("vocabularies.json"));

/// The generators can write larger fixtures to another folder, which then takes precedence.
pub fn path(name: &str) -> PathBuf {
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let other = std::env::var_os("LLAMERO_TEXT_FIXTURES").map(|folder| Path::new(&folder).join(name));
    other.filter(|path| path.exists()).unwrap_or_else(|| own.join(name))
}

pub fn load(name: &str) -> Json {
    serde_json::from_slice(&std::fs::read(path(name)).unwrap()).unwrap()
}

pub fn list(json: &Json) -> &[Json] {
    let items = json.as_array().unwrap();
    assert!(!items.is_empty());
    items
}

pub fn strings(json: &Json) -> Vec<&str> {
    list(json).iter().map(|item| item.as_str().unwrap()).collect()
}

pub fn ids(spelled: &str) -> Vec<u32> {
    spelled.split_whitespace().map(|id| id.parse().unwrap()).collect()
}

/// Stands for a list that is too long to store.
pub fn digest(ids: &[u32]) -> u64 {
    ids.iter().fold(0, |value: u64, &id| value.wrapping_mul(1_000_003).wrapping_add(u64::from(id) + 1))
}

/// Each text with the ids that `case` expects for it.
pub fn expectations(case: &Json) -> impl Iterator<Item = (&str, Vec<u32>)> {
    let (texts, expected) = (strings(&VOCABULARIES["texts"]), strings(&case["ids"]));
    assert_eq!(texts.len(), expected.len());
    texts.into_iter().zip(expected.into_iter().map(ids))
}

/// The vocabulary of `family`, with the `tokenizer.ggml.*` keys in `changes` replaced.
pub fn metadata(family: &str, changes: &Json) -> Metadata {
    let mut metadata = Metadata::new();
    insert_keys(&mut metadata, &VOCABULARIES[family]);
    insert_keys(&mut metadata, changes);
    metadata
}

/// Sets `tokenizer.ggml.*` keys.
pub fn insert_keys(metadata: &mut Metadata, keys: &Json) {
    for (key, json) in keys.as_object().unwrap() {
        let numbers = || list(json).iter().map(|number| number.as_f64().unwrap());
        let value: Value = match json {
            Json::Bool(flag) => (*flag).into(),
            Json::String(text) => text.as_str().into(),
            Json::Number(number) => number.as_i64().unwrap().into(),
            _ if key == "scores" => numbers().map(|score| score as f32).collect::<Vec<_>>().into(),
            _ if key == "token_type" => numbers().map(|kind| kind as i32).collect::<Vec<_>>().into(),
            _ => strings(json).into(),
        };
        metadata.insert(format!("tokenizer.ggml.{key}"), value);
    }
}

pub fn tokenizer(family: &str, changes: &Json) -> Tokenizer {
    Tokenizer::from_metadata(&metadata(family, changes)).unwrap()
}

pub fn byte_level(pre: &str) -> Tokenizer {
    tokenizer("byte_level", &json!({"pre": pre}))
}

pub fn sentence_piece() -> Tokenizer {
    tokenizer("sentence_piece", &json!({}))
}

pub fn id_of(family: &str, spelling: &str) -> u32 {
    strings(&VOCABULARIES[family]["tokens"]).iter().position(|&token| token == spelling).unwrap() as u32
}
