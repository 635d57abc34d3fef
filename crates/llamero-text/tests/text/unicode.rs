//! Seeded random Unicode against llama.cpp, with vocabularies whose ids show where each word ends.

use llamero_gguf::Metadata;
use llamero_text::Tokenizer;
use serde_json::{Value as Json, json};

use crate::fixtures::*;

/// Compares each variant of the vocabulary in `metadata` with the fixture's cases for `family`.
fn check(fixture: &Json, family: &str, mut metadata: Metadata) {
    let texts = strings(&fixture["texts"]);
    let mut wrong = Vec::new();
    for case in list(&fixture[family]) {
        let digests = case["digests"].as_str().unwrap();
        for variant in list(&case["variants"]) {
            insert_keys(&mut metadata, variant);
            let tokenizer = Tokenizer::from_metadata(&metadata).unwrap();
            for key in variant.as_object().unwrap().keys() {
                metadata.remove(&format!("tokenizer.ggml.{key}"));
            }
            for (index, text) in texts.iter().enumerate() {
                let ids = tokenizer.encode(text, [SPECIAL, PLAIN][index % 2]);
                if format!("{:04x}", digest(&ids) % 65521) != digests[4 * index..][..4] {
                    wrong.push(format!("{variant} {index} {text:?}"));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{} differences:\n{}", wrong.len(), wrong.join("\n"));
}

fn word_piece_vocabulary(pieces: &[&str]) -> Metadata {
    let plain = ["[UNK]", "[CLS]", "[SEP]"].iter().chain(pieces).map(|&piece| piece.to_owned());
    let tokens: Vec<String> = plain.chain(pieces.iter().map(|piece| format!("▁{piece}"))).collect();
    let mut metadata = Metadata::new();
    insert_keys(
        &mut metadata,
        &json!({"model": "bert", "tokens": tokens, "unknown_token_id": 0, "bos_token_id": 1, "seperator_token_id": 2}),
    );
    metadata
}

#[test]
fn every_pre_tokenizer_cuts_where_llama_cpp_does() {
    let mut spare = '\u{100}'..;
    let letters: Vec<char> =
        (0..=u8::MAX)
            .map(|byte| {
                if matches!(byte, 0..=0x20 | 0x7F..=0xA0 | 0xAD) {
                    spare.next().unwrap()
                } else {
                    byte.into()
                }
            })
            .collect();
    // Any character's last byte joins any character's first.
    let firsts = [&letters[..0x80], &letters[0xC2..0xF5]].concat();
    let pairs = || letters[..0xC0].iter().flat_map(|last| firsts.iter().map(move |first| (last, first)));
    let joined = pairs().map(|(left, right)| format!("{left}{right}"));
    let tokens: Vec<String> = letters.iter().map(char::to_string).chain(joined).collect();
    let merges: Vec<String> = pairs().map(|(left, right)| format!("{left} {right}")).collect();
    let mut metadata = Metadata::new();
    insert_keys(
        &mut metadata,
        &json!({"model": "gpt2", "tokens": tokens, "merges": merges, "add_bos_token": false}),
    );
    check(&load("random_unicode.json"), "byte_level", metadata);
}

#[test]
fn word_piece_normalizes_and_cuts_as_llama_cpp_does() {
    let fixture = load("random_unicode.json");
    check(&fixture, "word_piece", word_piece_vocabulary(&strings(&fixture["pieces"])));
}

/// Trying every end of a word for each piece would take hours here.
#[test]
fn word_piece_covers_a_megabyte_with_its_longest_pieces() {
    let tokenizer = Tokenizer::from_metadata(&word_piece_vocabulary(&["a", "aaaa"])).unwrap();
    let (aaaa, first_aaaa, len) = (4, 6, 1 << 20);
    let word = "a".repeat(len);
    assert!(tokenizer.encode(&word, PLAIN) == [vec![first_aaaa], vec![aaaa; len / 4 - 1]].concat());
    assert_eq!(tokenizer.encode(&(word + "b"), SPECIAL), [1, 0, 2]);
    assert_eq!(tokenizer.encode(&" ".repeat(len), SPECIAL), [1, 2]);
}
