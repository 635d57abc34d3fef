//! The other crates' test fixtures, and the small models and vocabularies made of them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use llamero_engine::{Chunk, Engine, Logits, Options, SequenceId};
use llamero_gguf::{Metadata, Value};
use llamero_models::checkpoint::{Checkpoint, OpenOptions};
use llamero_tensor::{Reference, Tensor};
use llamero_text::Tokenizer;
use serde_json::{Value as Json, json};

use crate::Verdict;

/// Those of the formats of replies, which a vocabulary may hold as control tokens or not at all.
const MARKERS: &str = r#"<think> </think> <tool_call> </tool_call> [THINK] [/THINK] [TOOL_CALLS] [ARGS] [CALL_ID]
    <|python_tag|> <|tool_call> <tool_call|> <|"|> <|channel> <channel|> <|tool_call|> <|/tool_call|>
    <|start|> <|end|> <|channel|> <|message|> <|constrain|>"#;

pub static VOCABULARIES: LazyLock<Json> = LazyLock::new(|| read_json(&path("text", "vocabularies.json")));

/// Byte-level vocabularies without the markers, and with them.
pub static TOKENIZERS: LazyLock<[Arc<Tokenizer>; 2]> = LazyLock::new(|| {
    ["", MARKERS].map(|markers| {
        let mut keys = VOCABULARIES["byte_level"].clone();
        keys["pre"] = json!("qwen2");
        for marker in markers.split_whitespace() {
            keys["tokens"].as_array_mut().unwrap().push(marker.into());
            keys["token_type"].as_array_mut().unwrap().push(3.into());
        }
        Tokenizer::from_metadata(&vocabulary(&keys)).unwrap().into()
    })
});

/// A fixture of the crate `llamero-OWNER`.
pub fn path(owner: &str, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../crates/llamero-{owner}/tests/fixtures/{name}"))
}

/// What a folder holds, in order, without hidden files.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    paths.retain(|path| !path.file_name().unwrap().as_encoded_bytes().starts_with(b"."));
    paths.sort();
    paths
}

pub fn read_json(path: &Path) -> Json {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn list(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}

/// The folder of each tiny model.
pub fn model_folders() -> Vec<PathBuf> {
    [entries(&path("models", "families")), vec![path("models", "checkpoint/hub")]].concat()
}

/// The source of the template that has this format of calls.
pub fn template(format: &str) -> String {
    fs::read_to_string(path("text", &format!("templates/{format}.jinja"))).unwrap()
}

/// Two tools, of which one's name starts with the other's.
pub fn tools() -> Json {
    let properties = json!({
        "x": {"type": "integer", "minimum": 0},
        "s": {"type": "string", "maxLength": 40},
        "l": {"anyOf": [{"type": "array", "items": {"$ref": "#"}}, {"enum": ["a", null]}]},
    });
    let parameters = json!({"type": "object", "properties": properties, "required": ["x"]});
    json!([
        {"type": "function", "function": {"name": "f", "description": "d", "parameters": parameters}},
        {"type": "function", "function": {"name": "fn"}},
    ])
}

/// Metadata with each of `keys` under `tokenizer.ggml`.
pub fn vocabulary(keys: &Json) -> Metadata {
    let mut metadata = Metadata::new();
    for (key, json) in keys.as_object().into_iter().flatten() {
        let numbers = list(json).iter().filter_map(Json::as_f64);
        let value: Value = match json {
            Json::Bool(flag) => (*flag).into(),
            Json::String(text) => text.as_str().into(),
            Json::Number(number) => number.as_i64().unwrap_or(i64::MAX).into(),
            _ if key == "scores" => Vec::from_iter(numbers.map(|score| score as f32)).into(),
            _ if json[0].is_number() => Vec::from_iter(numbers.map(|number| number as i32)).into(),
            _ => Vec::from_iter(list(json).iter().filter_map(Json::as_str)).into(),
        };
        metadata.insert(format!("tokenizer.ggml.{key}"), value);
    }
    metadata
}

/// The model in `checkpoint`, on the reference back end.
pub fn engine(checkpoint: &Checkpoint, options: Options) -> Verdict<Engine> {
    let backend = Arc::new(Reference::new());
    let model = llamero_models::load(checkpoint, &mut |weight| {
        Ok(Tensor::weight(&*backend, weight.dtype, weight.shape, weight.read()?)?)
    })?;
    Ok(Engine::new(model.into(), backend, options)?)
}

pub fn feed(engine: &mut Engine, sequence: SequenceId, tokens: &[u32]) -> Verdict {
    Ok(engine.embed(&[Chunk { sequence, tokens, logits: Logits::Last }], |_, _| ())?)
}

/// Does with the model at `path` what a command would, as far as a first token.
pub fn run_model(path: &Path) -> Verdict {
    let mut checkpoint = Checkpoint::open(path, OpenOptions::default())?;
    checkpoint.fingerprint()?;
    checkpoint.limit_context(4)?;
    let mut engine = engine(&checkpoint, Options { max_batch: 2, ..Options::new(4) })?;
    let sequence = engine.add_sequence()?;
    feed(&mut engine, sequence, &[1, 2])
}
