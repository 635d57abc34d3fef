//! A folder's text files, in the forms in which editors and shells save them.

use std::fs;
use std::path::Path;

use llamero_gguf::Metadata;
use llamero_models::checkpoint::{Checkpoint, OpenOptions};
use llamero_text::{ChatTemplate, Message, Tokenizer};
use serde_json::Value as Json;

use crate::families::Case;

const TEMPLATE: &str = "{% for m in messages %}\nRéponds à\n{{ m.content }}{% endfor %}!";

/// `text`, whose lines end in LF except the last, as it may be saved.
fn saved(text: &str) -> [Vec<u8>; 7] {
    let windows = format!("{}\r\n", text.replace('\n', "\r\n"));
    let marked = format!("\u{feff}{windows}");
    [
        text.into(),
        format!("{text}\n").into(),
        format!("\u{feff}{text}").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into(),
        marked.into(),
    ]
}

/// Checks that a copy of `source` with the `added` files means the same in every form, and returns that meaning.
fn read(source: &Path, added: &[(&str, &str)]) -> Metadata {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("modèle à essayer");
    fs::create_dir_all(folder.join("1_Pooling")).unwrap();
    let mut texts = Vec::from_iter(added.iter().map(|&(name, text)| (folder.join(name), text.to_owned())));
    for file in fs::read_dir(source).unwrap().flatten() {
        let (path, bytes) = (folder.join(file.file_name()), fs::read(file.path()).unwrap());
        match path.extension().unwrap().to_str() {
            Some("json") => {
                texts.push((path, format!("{:#}", serde_json::from_slice::<Json>(&bytes).unwrap())))
            }
            Some("txt") => texts.push((path, str::from_utf8(&bytes).unwrap().trim_end().to_owned())),
            _ => fs::write(path, bytes).unwrap(),
        }
    }
    let forms = Vec::from_iter(texts.iter().map(|(path, text)| (path, saved(text))));
    let meaning = |form: usize| {
        forms.iter().for_each(|(path, bytes)| fs::write(path, &bytes[form]).unwrap());
        let mut metadata = Checkpoint::open(&folder, OpenOptions::default()).unwrap().metadata().clone();
        let template = ChatTemplate::from_metadata(&metadata, &Tokenizer::from_metadata(&metadata).unwrap());
        let prompt = template.unwrap().unwrap().render(&[Message::new("user", "ça")], true).unwrap();
        assert_eq!(prompt, "Réponds à\nça!", "form {form}");
        metadata.remove("tokenizer.chat_template");
        metadata
    };
    let plain = meaning(0);
    (1..saved("").len()).for_each(|form| assert!(meaning(form) == plain, "form {form}"));
    plain
}

#[test]
fn a_sharded_folder_with_each_place_for_its_template() {
    let in_json = format!("{:#}", serde_json::json!({"chat_template": TEMPLATE}));
    for template in [
        ("chat_template.jinja", TEMPLATE),
        ("tokenizer_config.json", &in_json),
        ("chat_template.json", &in_json),
    ] {
        let added = ("added_tokens.json", "{\n\"<|arrêt|>\": 7\n}");
        let roles = ("special_tokens_map.json", "{\n\"pad_token\": \"<|arrêt|>\"\n}");
        let metadata = read(&crate::fixture("hub"), &[template, added, roles]);
        assert_eq!(metadata.required::<u32>("tokenizer.ggml.padding_token_id").unwrap(), 7);
    }
}

#[test]
fn a_list_of_words_and_a_pooling() {
    let pooling = ("1_Pooling/config.json", "{\n\"pooling_mode\": \"cls\"\n}");
    let metadata = read(&Case::new("bert").folder, &[("chat_template.jinja", TEMPLATE), pooling]);
    assert_eq!(metadata.required::<u32>("bert.pooling_type").unwrap(), 2);
}
