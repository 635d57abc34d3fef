use llamero_gguf::Metadata;
use llamero_text::hub::add_tokenizer_metadata;
use llamero_text::{Result, Tokenizer};
use serde_json::{Value as Json, json};

use crate::fixtures::*;

const VOCAB_SIZE: usize = 1000;

fn convert(files: &[(&str, Vec<u8>)], vocab_size: usize) -> Result<Metadata> {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    let mut metadata = Metadata::new();
    add_tokenizer_metadata(folder.path(), vocab_size, &mut metadata).map(|()| metadata)
}

fn file<'a>(name: &'a str, json: &Json) -> (&'a str, Vec<u8>) {
    (name, json.to_string().into_bytes())
}

fn model_file() -> (&'static str, Vec<u8>) {
    ("tokenizer.model", std::fs::read(path("tokenizer.model")).unwrap())
}

fn byte_level_json(case: &Json) -> Json {
    let mut json = case["tokenizer.json"].clone();
    let tokens = strings(&VOCABULARIES["byte_level"]["tokens"]);
    let trained = tokens.len() - list(&json["added_tokens"]).len();
    json["model"]["vocab"] = tokens.into_iter().zip(0..trained).collect();
    json["model"]["merges"] = VOCABULARIES["byte_level"]["merges"].clone();
    json
}

pub fn sentence_piece_from_model_file() -> Tokenizer {
    Tokenizer::from_metadata(&convert(&[model_file()], VOCAB_SIZE).unwrap()).unwrap()
}

#[test]
fn byte_level_folders_give_the_ids_of_tokenizers() {
    for case in list(&VOCABULARIES["tokenizers"]) {
        let config = file("tokenizer_config.json", &json!({"add_bos_token": false}));
        let metadata =
            convert(&[file("tokenizer.json", &byte_level_json(case)), config], VOCAB_SIZE).unwrap();
        assert_eq!(case["pre"], metadata.required::<&str>("tokenizer.ggml.pre").unwrap());
        let tokenizer = Tokenizer::from_metadata(&metadata).unwrap();
        for (text, expected) in expectations(case) {
            assert_eq!(tokenizer.encode(text, SPECIAL), expected, "{} {text:?}", case["pre"]);
        }
    }
}

#[test]
fn both_forms_of_a_sentence_piece_model_give_the_ids_of_sentencepiece() {
    let case = &VOCABULARIES["sentencepiece"];
    for form in [model_file(), file("tokenizer.json", &case["tokenizer.json"])] {
        let name = form.0;
        let tokenizer = Tokenizer::from_metadata(&convert(&[form], VOCAB_SIZE).unwrap()).unwrap();
        for (text, expected) in expectations(case) {
            assert_eq!(tokenizer.encode(text, SPECIAL), expected, "{name} {text:?}");
        }
    }
}

#[test]
fn reads_added_tokens_roles_and_templates_and_pads() {
    let config = json!({
        "added_tokens_decoder": {
            "500": {"content": "[INST]", "special": true},
            "501": {"content": "▁▁▁", "special": false},
            "900": {"content": "<image>", "special": true},
        },
        "bos_token": {"content": "[INST]"},
        "chat_template": [{"name": "tool_use", "template": "T"}, {"name": "default", "template": "D"}],
    });
    let mut files = vec![
        model_file(),
        file("tokenizer_config.json", &config),
        file("added_tokens.json", &json!({"<|stop|>": 502})),
        file("special_tokens_map.json", &json!({"eos_token": "<|stop|>"})),
        file("config.json", &json!({"eos_token_id": 2, "pad_token_id": [7, 8]})),
    ];
    let metadata = convert(&files, 504).unwrap();
    let tokens: &[String] = metadata.required("tokenizer.ggml.tokens").unwrap();
    assert_eq!(tokens[499..], ["[PAD499]", "[INST]", "   ", "<|stop|>", "[PAD503]"]);
    assert_eq!(metadata.required::<Vec<i32>>("tokenizer.ggml.token_type").unwrap()[499..], [5, 3, 4, 3, 5]);
    let id = |role| metadata.required::<u32>(&format!("tokenizer.ggml.{role}_token_id")).unwrap();
    assert_eq!(["bos", "eos", "unknown", "padding"].map(id), [500, 502, 0, 7]);
    assert_eq!(metadata.required::<&str>("tokenizer.chat_template").unwrap(), "D");
    assert_eq!(metadata.required::<&str>("tokenizer.chat_template.tool_use").unwrap(), "T");

    files.push(("chat_template.jinja", b"J".to_vec()));
    assert_eq!(convert(&files, 504).unwrap().required::<&str>("tokenizer.chat_template").unwrap(), "J");
}

#[test]
fn a_vast_file_or_vocabulary_is_refused() {
    let why = convert(&[model_file()], 1 << 40).unwrap_err().to_string();
    assert!(why.contains("1099511627776 tokens, and may have 1 to 4194304"), "{why}");

    let folder = tempfile::tempdir().unwrap();
    std::fs::File::create(folder.path().join("tokenizer.json")).unwrap().set_len((256 << 20) + 1).unwrap();
    let why = add_tokenizer_metadata(folder.path(), 1, &mut Metadata::new()).unwrap_err().to_string();
    assert!(why.contains("tokenizer.json: is not a file of at most 256 MiB"), "{why}");
}

#[test]
fn a_bad_folder_is_an_error_that_names_the_cause() {
    let changed = |pointer, value| {
        let mut json = byte_level_json(&VOCABULARIES["tokenizers"][0]);
        *json.pointer_mut(pointer).unwrap() = value;
        file("tokenizer.json", &json)
    };
    for (file, cause) in [
        (("README.md", Vec::new()), "no tokenizer.json, tokenizer.model or vocab.txt"),
        (("tokenizer.json", b"{\"model\":".to_vec()), "tokenizer.json: EOF"),
        (("tokenizer.model", b"version https://git-lfs.github.com/spec/v1".to_vec()), "Git LFS pointer"),
        (("tokenizer.model", model_file().1[..999].to_vec()), "not a SentencePiece model"),
        (changed("/model/type", json!("Unigram")), "Unigram"),
        (changed("/model/vocab/a", json!(u32::MAX)), "4294967296 tokens, but the model has 1000"),
        (changed("/normalizer", json!({"type": "Lowercase"})), "Lowercase"),
        (changed("/pre_tokenizer", json!({"type": "Whitespace"})), "Whitespace"),
    ] {
        let message = convert(&[file], VOCAB_SIZE).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
