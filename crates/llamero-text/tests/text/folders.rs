//! A Hugging Face folder of each family, against llama.cpp's converter and `transformers`.

use llamero_gguf::{Array, Metadata, Value};
use llamero_text::Tokenizer;
use llamero_text::hub::add_tokenizer_metadata;
use serde_json::{Value as Json, json};

use crate::fixtures::*;

fn convert(case: &Json, shared: &Json) -> Metadata {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in case["files"].as_object().unwrap() {
        let bytes = match content.clone() {
            Json::Null => std::fs::read(path(name)).unwrap(),
            Json::String(text) => text.into_bytes(),
            mut json => {
                for pointer in ["/model/vocab", "/model/merges"] {
                    if let Some(part) = json.pointer_mut(pointer) {
                        *part = shared[part.as_u64().unwrap() as usize].clone();
                    }
                }
                json.to_string().into_bytes()
            }
        };
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    let mut metadata = Metadata::new();
    add_tokenizer_metadata(folder.path(), case["vocab_size"].as_u64().unwrap() as usize, &mut metadata)
        .unwrap();
    metadata
}

/// A value as the generator records it. llama.cpp accepts no other types.
fn summarize(value: &Value) -> Json {
    let numbers: Vec<u32> = match value {
        Value::Bool(flag) => return json!(flag),
        Value::U32(id) => return json!(id),
        Value::String(text) => return json!(text),
        Value::Array(Array::I32(kinds)) => kinds.iter().map(|&kind| kind as u32).collect(),
        Value::Array(Array::F32(scores)) => scores.iter().map(|score| score.to_bits()).collect(),
        Value::Array(Array::String(texts)) => {
            texts.iter().flat_map(|text| text.bytes().map(u32::from).chain([256])).collect()
        }
        other => panic!("{other:?}"),
    };
    json!(digest(&numbers))
}

#[test]
fn each_family_gets_the_converters_keys_and_the_ids_of_transformers() {
    let fixture = load("folders.json");
    let mut wrong = Vec::new();
    for case in list(&fixture["cases"]) {
        let (name, metadata) = (&case["name"], convert(case, &fixture["shared"]));
        for (key, expected) in case["keys"].as_object().unwrap() {
            let found = metadata.get(key).map(summarize);
            if found.as_ref() != Some(expected) {
                wrong.push(format!("{name}: {key} is {found:?}, not {expected}"));
            }
        }
        let tokenizer = Tokenizer::from_metadata(&metadata).unwrap();
        for (index, text) in strings(&fixture["texts"]).into_iter().enumerate() {
            let (found, expected) =
                (tokenizer.encode(text, SPECIAL), ids(case["ids"][index].as_str().unwrap()));
            if found != expected {
                wrong.push(format!("{name}: {text:?} is {found:?}, not {expected:?}"));
            }
        }
        for (unit, expected) in case["runs"].as_object().unwrap() {
            if *expected != digest(&tokenizer.encode(&unit.repeat(1 << 20), SPECIAL)) {
                wrong.push(format!("{name}: a megabyte of {unit:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
