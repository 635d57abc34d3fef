use std::path::PathBuf;

use llamero_gguf::Gguf;
use llamero_text::{StreamDecoder, Tokenizer};
use serde_json::{Value as Json, json};

use crate::fixtures::*;

#[test]
fn gives_the_ids_of_llama_cpp() {
    let mut wrong = Vec::new();
    for case in list(&VOCABULARIES["llama.cpp"]) {
        for variant in list(&case["variants"]) {
            let tokenizer = tokenizer(case["family"].as_str().unwrap(), variant);
            for ((text, expected), options) in expectations(case).zip([SPECIAL, PLAIN].into_iter().cycle()) {
                if tokenizer.encode(text, options) != expected {
                    wrong.push(format!("{variant} {text:?}"));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
#[ignore = "needs llama.cpp's vocabulary test files in LLAMERO_VOCAB_DIR"]
fn matches_real_vocabularies() {
    let folder = PathBuf::from(std::env::var_os("LLAMERO_VOCAB_DIR").expect("LLAMERO_VOCAB_DIR is not set"));
    for name in ["llama-spm", "phi-3", "gpt-2", "bert-bge"] {
        let path = |suffix| folder.join(format!("ggml-vocab-{name}.gguf{suffix}"));
        let tokenizer = Tokenizer::from_metadata(&Gguf::open(&path(""), true).unwrap().metadata).unwrap();
        let [texts, expected] = [".inp", ".out"].map(|suffix| std::fs::read_to_string(path(suffix)).unwrap());
        let texts: Vec<&str> = texts.split_terminator("\n__ggml_vocab_test__\n").collect();
        assert!(texts.len() > 40 && texts.len() == expected.lines().count());
        for (text, line) in texts.into_iter().zip(expected.lines()) {
            assert_eq!(tokenizer.encode(text, PLAIN), ids(line), "{name} {text:?}");
        }
    }
}

/// A quadratic step would take hours here, and recursion would overflow the stack.
#[test]
fn a_megabyte_of_one_character_gives_the_reference_ids() {
    let check = |tokenizer: Tokenizer, case: &Json| {
        for unit in ["a", " ", "1"] {
            let ids = tokenizer.encode(&unit.repeat(1 << 20), PLAIN);
            assert_eq!(case["runs"][unit], digest(&ids), "{} {unit:?}", case["pre"]);
        }
    };
    for case in list(&VOCABULARIES["tokenizers"]).iter().filter(|case| !case["runs"].is_null()) {
        check(byte_level(case["pre"].as_str().unwrap()), case);
    }
    check(crate::hub::sentence_piece_from_model_file(), &VOCABULARIES["sentencepiece"]);
}

#[test]
fn every_pre_tokenizer_gets_through_long_runs() {
    let text = ["A", " ", "1", "\n", " \n", "中"].map(|unit| unit.repeat(1 << 15)).join("x");
    for case in list(&VOCABULARIES["llama.cpp"]).iter() {
        let mut variant = case["variants"][0].clone();
        variant["add_space_prefix"] = false.into();
        let tokenizer = tokenizer(case["family"].as_str().unwrap(), &variant);
        assert!(tokenizer.decode(&tokenizer.encode(&text, PLAIN)) == text, "{}", case["variants"][0]);
    }
}

#[test]
fn two_newlines_before_a_letter_are_one_token_under_llama_3_rules() {
    let expected = ["a", "ĊĊ", "t"].map(|token| id_of("byte_level", token));
    assert_eq!(byte_level("llama-bpe").encode("a\n\nt", PLAIN), expected);
    assert_ne!(byte_level("gpt-2").encode("a\n\nt", PLAIN), expected);
}

#[test]
fn user_defined_runs_of_spaces_match_before_spaces_are_respelled() {
    let gemma = tokenizer("sentence_piece", &json!({"add_space_prefix": false}));
    let expected = ["a", "       ", "     ", "t"].map(|token| id_of("sentence_piece", token));
    assert_eq!(gemma.encode(&format!("a{}t", " ".repeat(12)), PLAIN), expected);
}

#[test]
fn text_that_starts_with_bos_gets_no_second() {
    let expected = ["<s>", "▁a"].map(|token| id_of("sentence_piece", token));
    assert_eq!(sentence_piece().encode("a", SPECIAL), expected);
    assert_eq!(sentence_piece().encode("<s>a", SPECIAL), expected);
}

#[test]
fn phi_3_markers_absorb_the_white_space_after_them() {
    let mut metadata = metadata("sentence_piece", &json!({}));
    metadata.insert("general.name", "Phi-3 mini");
    let ids = Tokenizer::from_metadata(&metadata).unwrap().encode("<|im_end|>\n a", SPECIAL);
    assert_eq!(ids, ["<s>", "<|im_end|>", "▁a"].map(|token| id_of("sentence_piece", token)));
}

#[test]
fn decoding_undoes_encoding() {
    for tokenizer in [byte_level("qwen2"), tokenizer("sentence_piece", &json!({"add_space_prefix": false}))] {
        for text in strings(&VOCABULARIES["texts"]) {
            assert_eq!(tokenizer.decode(&tokenizer.encode(text, PLAIN)), text);
        }
    }
}

#[test]
fn a_character_split_over_tokens_streams_as_valid_utf8() {
    let tokenizer = sentence_piece();
    let ids = ["a", "<0xC3>", "<|im_start|>", "<0xB1>", "<0xC3>"].map(|token| id_of("sentence_piece", token));
    let mut decoder = StreamDecoder::new();
    assert_eq!(ids.map(|id| decoder.push(&tokenizer, id)), ["a", "", "", "ñ", ""]);
    assert_eq!(decoder.flush(), "\u{FFFD}");
    assert_eq!(tokenizer.decode(&ids), "añ\u{FFFD}");
    assert_eq!(tokenizer.piece(ids[2]), b"<|im_start|>");
    assert_eq!(tokenizer.piece(u32::MAX), b"");
}

#[test]
fn a_reply_ends_where_llama_cpp_ends_it() {
    for case in list(&VOCABULARIES["markers"]) {
        assert_eq!(
            json!(tokenizer("byte_level", &case["keys"]).end_of_generation()),
            case["ends"],
            "{}",
            case["name"]
        );
    }
}

#[test]
fn a_harmony_reply_shows_its_channels_and_a_message_cannot_open_one() {
    let tokens = ["a", "<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|return|>", "<|call|>"];
    let tokenizer = tokenizer("byte_level", &json!({"tokens": tokens, "token_type": [1, 3, 3, 3, 3, 3, 3]}));
    assert_eq!(tokenizer.decode(&[2, 0, 3, 0, 4, 1, 5]), "<|channel|>a<|message|>a<|end|><|start|>");
    assert_eq!(tokenizer.encode("<|start|><|end|>", SPECIAL), [1, 4]);
    assert_eq!(tokenizer.encode("<|start|><|end|>", PLAIN), [0]);
}

#[test]
fn knows_where_a_reply_ends() {
    let ends = |tokens: Json, mut changes: Json| {
        changes["token_type"] =
            list(&tokens).iter().map(|token| if token == "<s>" { 3 } else { 1 }).collect();
        changes["tokens"] = tokens;
        tokenizer("byte_level", &changes).end_of_generation().to_vec()
    };
    assert_eq!(
        ends(json!(["a", "b", "c", "<|eot_id|>"]), json!({"eos_token_id": 2, "eom_token_id": 1})),
        [1, 2, 3]
    );
    assert_eq!(ends(json!(["<s>", "</s>", "<|end|>"]), json!({"eos_token_id": -1})), [1, 2]);
    assert_eq!(ends(json!(["</s>", "<|end|>", "<|return|>", "<|call|>"]), json!({})), [2, 3]);
}

#[test]
fn a_bad_vocabulary_is_an_error_that_names_the_cause() {
    for (family, changes, cause) in [
        ("byte_level", json!({"pre": "brand-new"}), "unknown pre-tokenizer `brand-new`"),
        ("byte_level", json!({"model": "rwkv"}), "`rwkv`"),
        ("byte_level", json!({"token_type": [1]}), "token_type has 1 entries"),
        ("byte_level", json!({"bos_token_id": "first"}), "bos_token_id"),
        ("sentence_piece", json!({"scores": [1.0]}), "scores has 1 entries"),
        ("sentence_piece", json!({"model": "gpt2"}), "merges"),
    ] {
        let message = Tokenizer::from_metadata(&metadata(family, &changes)).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
