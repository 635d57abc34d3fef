//! Tokenizers: GGUF vocabularies, `tokenizer.json`, `vocab.txt` and `tokenizer.model`, and the texts given to them.

use std::fs;
use std::path::Path;

use llamero_gguf::Metadata;
use llamero_text::hub::add_tokenizer_metadata;
use llamero_text::{EncodeOptions, StreamDecoder, Tokenizer, decode_text};
use serde_json::{Value as Json, json};

use crate::fixtures::{TOKENIZERS, VOCABULARIES, list, path, read_json, vocabulary};
use crate::{Verdict, folder};

const VOCABULARY_SIZE: usize = 1024;
const TEXT: &str = "It's  Café 123\n\n<s>中 🦙<|im_end|> [SEP]";

/// An input is JSON with a vocabulary and a text, or a `tokenizer.model`, or else only a text.
pub fn check(input: &[u8]) -> Verdict {
    match input.first() {
        Some(b'{') => {
            let case: Json = serde_json::from_slice(input)?;
            let metadata = match case.get("files") {
                Some(files) => of_folder(folder::unpack(files).path())?,
                None => vocabulary(&case["keys"]),
            };
            stream(&Tokenizer::from_metadata(&metadata)?, case["text"].as_str().unwrap_or(TEXT));
        }
        Some(b'\n') => {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join("tokenizer.model"), input).unwrap();
            stream(&Tokenizer::from_metadata(&of_folder(folder.path())?)?, TEXT);
        }
        _ => {
            let (tokenizer, text) = (&TOKENIZERS[1], decode_text(input)?);
            stream(tokenizer, &text);
            assert_eq!(tokenizer.decode(&tokenizer.encode(&text, EncodeOptions::default())), text);
        }
    }
    Ok(())
}

fn of_folder(folder: &Path) -> Verdict<Metadata> {
    let mut metadata = Metadata::new();
    add_tokenizer_metadata(folder, VOCABULARY_SIZE, &mut metadata)?;
    Ok(metadata)
}

/// Every id must be in the vocabulary, and decoding by token must give what decoding all at once does.
fn stream(tokenizer: &Tokenizer, text: &str) {
    for special in [false, true] {
        let ids = tokenizer.encode(text, EncodeOptions { add_special: special, parse_special: special });
        assert!(ids.iter().all(|&id| (id as usize) < tokenizer.len()));
        let mut decoder = StreamDecoder::new();
        let streamed: String = ids.iter().map(|&id| decoder.push(tokenizer, id)).collect();
        assert_eq!(streamed + &decoder.flush(), tokenizer.decode(&ids));
    }
}

/// Each family's folder and the keys that it gives, with short vocabularies; a `tokenizer.model`; and texts.
pub fn seeds() -> Vec<Vec<u8>> {
    let fixture = read_json(&path("text", "folders.json"));
    let mut cases = Vec::new();
    for case in list(&fixture["cases"]).iter().filter(|case| case["files"].get("tokenizer.model").is_none()) {
        let mut files = case["files"].clone();
        for pointer in ["/tokenizer.json/model/vocab", "/tokenizer.json/model/merges"] {
            if let Some(part) = files.pointer_mut(pointer) {
                *part = sample(&fixture["shared"][part.as_u64().unwrap() as usize]);
            }
        }
        cases.push(json!({"files": files, "text": TEXT}));
    }
    for model in ["gpt2", "llama", "gemma4", "bert"] {
        let keys = json!({
            "model": model, "pre": "llama-bpe", "merges": ["I t", "▁ C", "\n \n", "1 2"],
            "tokens": ["<unk>", "<s>", "</s>", "<0x0A>", "I", "t", "It", "▁C", "▁it", "12", "\n\n", "<|im_end|>", "é 1"],
            "token_type": [2, 3, 3, 6, 1, 1, 1, 1, 1, 1, 1, 3, 4], "scores": Vec::from_iter(-13..0),
            "bos_token_id": 1, "eos_token_id": 2, "unknown_token_id": 0, "suppress_tokens": [3],
            "add_bos_token": true, "add_eos_token": true, "add_space_prefix": true,
        });
        cases.push(json!({"keys": keys, "text": TEXT}));
    }
    let texts = list(&VOCABULARIES["texts"]).iter().map(|text| format!("a{}", text.as_str().unwrap()));
    let seeds = cases.iter().map(Json::to_string).chain(texts.take(12)).map(String::into_bytes);
    seeds.chain([fs::read(path("text", "tokenizer.model")).unwrap()]).collect()
}

/// One in sixteen of a vocabulary or of its merges, so that most mutations land elsewhere.
fn sample(json: &Json) -> Json {
    match json {
        Json::Object(map) => map.iter().step_by(16).map(|(token, id)| (token, id.clone())).collect(),
        _ => list(json).iter().step_by(16).cloned().collect(),
    }
}
