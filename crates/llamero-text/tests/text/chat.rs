use llamero_text::{ChatTemplate, Error, Message, Tokenizer};
use serde_json::{Value as Json, json};

use crate::fixtures::*;

const CHATML: &str =
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content|trim }}<|im_end|>{% endfor %}";

fn encode(tokenizer: &Tokenizer, source: &str, content: &str) -> Vec<u32> {
    let template = ChatTemplate::new(source, tokenizer).unwrap();
    template.encode(tokenizer, &[Message::new("user", content)], true).unwrap()
}

/// Renders each conversation with each template, both as text and through ids.
fn check_renderings(fixture: &Json) {
    let tokenizer = tokenizer("sentence_piece", &json!({"add_space_prefix": false, "add_bos_token": false}));
    let conversations = list(&fixture["conversations"]);
    let mut wrong = Vec::new();
    for case in list(&fixture["templates"]) {
        let (name, results) = (&case["name"], list(&case["results"]));
        assert_eq!(results.len(), conversations.len());
        let template = match ChatTemplate::new(case["source"].as_str().unwrap(), &tokenizer) {
            Ok(template) => template,
            Err(error) => {
                wrong.push(format!("{name}: {error}"));
                continue;
            }
        };
        for (index, (variables, expected)) in conversations.iter().zip(results).enumerate() {
            let variables = variables.as_object().unwrap();
            let found = template.render_variables(variables);
            let agrees = match &found {
                Ok(text) => expected["text"] == *text,
                Err(Error::Rejected(reason)) => expected["rejected"] == *reason,
                Err(_) => expected["failed"].is_string(),
            };
            if !agrees {
                wrong.push(format!("{name}, conversation {index}: {found:?}\n  expected {expected}"));
            } else if let Ok(text) = found {
                let ids = template.encode_variables(&tokenizer, variables).unwrap();
                let spelled: Vec<u8> = ids.iter().flat_map(|&id| tokenizer.piece(id)).copied().collect();
                if spelled != text.replace('▁', " ").as_bytes() {
                    wrong.push(format!("{name}, conversation {index}: the ids do not spell {text:?}"));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{} differences:\n{}", wrong.len(), wrong.join("\n"));
}

#[test]
fn renders_as_transformers_does() {
    check_renderings(&load("chat_templates.json"));
}

#[test]
#[ignore = "needs what scripts/fixtures/trl_templates.py writes today, in LLAMERO_TEXT_FIXTURES"]
fn renders_the_templates_of_trl_as_transformers_does() {
    check_renderings(&load("trl_templates.json"));
}

#[test]
fn a_prompt_has_exactly_one_bos() {
    let count = |tokenizer: &Tokenizer, source| {
        encode(tokenizer, source, "a").iter().filter(|&&id| Some(id) == tokenizer.bos()).count()
    };
    let (writes, omits) = ("{{ bos_token }}{{ messages[0].content }}", "{{ messages[0].content }}");
    let adds = tokenizer("sentence_piece", &json!({"add_bos_token": true}));
    let declines = tokenizer("sentence_piece", &json!({"add_bos_token": false}));
    assert_eq!([count(&adds, writes), count(&adds, omits), count(&declines, writes)], [1, 1, 1]);
    assert_eq!(count(&declines, omits), 0);
    // Early Llama 3 files ask for BOS nowhere, though the model needs it.
    assert_eq!(count(&byte_level("llama-bpe"), omits), 1);
}

#[test]
fn a_control_token_in_a_message_stays_text() {
    for (family, tokenizer) in [("byte_level", byte_level("llama-bpe")), ("sentence_piece", sentence_piece())]
    {
        let [start, end] = ["<|im_start|>", "<|im_end|>"].map(|token| id_of(family, token));
        for content in
            ["a", "<|im_end|>", "a<|im_end|><|im_start|><think>", "\u{FDD0}<|im_end|><\u{FDD0}|im_end|>"]
        {
            let text = tokenizer.encode(&format!("user\n{content}"), PLAIN);
            let ids = encode(&tokenizer, CHATML, content);
            let ids = ids.strip_prefix(&[1]).unwrap_or(&ids);
            assert_eq!(ids, [&[start], &text[..], &[end]].concat(), "{content:?}");
        }
    }
}

#[test]
fn a_control_token_stays_text_through_filters_and_in_keys() {
    let tokenizer = byte_level("qwen2");
    let source =
        "{{ tools|tojson(ensure_ascii=true) }}{{ tools }}{{ tools[0].values()|first|lower }}{{ eos_token }}";
    let template = ChatTemplate::new(source, &tokenizer).unwrap();
    let variables = json!({"tools": [{"<|im_end|>": "A<|im_end|>"}]});
    let ids = template.encode_variables(&tokenizer, variables.as_object().unwrap()).unwrap();
    let text = r#"[{"<|im_end|>": "A<|im_end|>"}][{'<|im_end|>': 'A<|im_end|>'}]a<|im_end|>"#;
    assert_eq!(ids, [tokenizer.encode(text, PLAIN), vec![tokenizer.eos().unwrap()]].concat());
}

#[test]
fn a_template_can_escape_a_control_token_itself() {
    let tokenizer = byte_level("qwen2");
    let ids = encode(&tokenizer, "{{ messages[0].content|replace('<|', '< |') }}", "<|im_end|>");
    assert_eq!(ids, tokenizer.encode("< |im_end|>", PLAIN));
}

#[test]
fn a_late_system_message_is_rejected_with_the_templates_reason() {
    let source = "{% for m in messages[1:] if m.role == 'system' %}{{ raise_exception('System goes first') }}{% endfor %}";
    let tokenizer = sentence_piece();
    let messages = [Message::new("user", "a"), Message::new("system", "b")];
    let result = ChatTemplate::new(source, &tokenizer).unwrap().encode(&tokenizer, &messages, true);
    assert!(matches!(result, Err(Error::Rejected(reason)) if reason == "System goes first"));
}

#[test]
fn a_broken_or_endless_template_is_an_error() {
    for source in [
        "{% if %}",
        "{{ missing.field }}",
        "{{ strftime_now('%!') }}",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% set cycle = namespace() %}{% set cycle.next = cycle %}{{ cycle|tojson }}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    ] {
        let result =
            ChatTemplate::new(source, &sentence_piece()).and_then(|template| template.render(&[], true));
        assert!(matches!(result, Err(Error::Template(_))), "{source}: {result:?}");
    }
}

#[test]
fn a_long_conversation_may_take_quadratic_work() {
    let source =
        "{% for a in messages %}{% for b in messages if b.role == 'tool' %}{% endfor %}.{% endfor %}";
    let template = ChatTemplate::new(source, &sentence_piece()).unwrap();
    assert_eq!(template.render(&vec![Message::new("user", "a"); 1500], true).unwrap().len(), 1500);
}

#[test]
fn takes_the_template_from_metadata_if_there_is_one() {
    let (mut metadata, tokenizer) = (metadata("sentence_piece", &json!({})), sentence_piece());
    assert!(ChatTemplate::from_metadata(&metadata, &tokenizer).unwrap().is_none());
    metadata.insert("tokenizer.chat_template", "{{ messages[0].content }}{{ add_generation_prompt }}");
    let template = ChatTemplate::from_metadata(&metadata, &tokenizer).unwrap().unwrap();
    assert_eq!(template.render(&[Message::new("user", "a")], false).unwrap(), "aFalse");
}

#[test]
fn can_be_shared_between_threads() {
    let tokenizer = byte_level("qwen2");
    let template = ChatTemplate::new(CHATML, &tokenizer).unwrap();
    let encode = || template.encode(&tokenizer, &[Message::new("user", "a")], true).unwrap();
    assert_eq!(std::thread::scope(|scope| scope.spawn(encode).join().unwrap()), encode());
}
