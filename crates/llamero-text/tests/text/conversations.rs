//! How messages are adapted to a template.

use llamero_text::{ChatTemplate, Constraint, Conversation, Error, ToolChoice};
use serde_json::{Value as Json, json};

use crate::fixtures::{list, load};
use crate::model::*;

const WITHOUT_SYSTEM: &str = "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('No') }}{% endif %}\
    {{ m.role }}:{{ m.content }};{% endfor %}";

fn of(messages: &[Json]) -> Conversation {
    Conversation { messages: messages.to_vec(), ..Conversation::default() }
}

/// Two instructions, then two calls and their results, as a client sends them.
pub fn with_history() -> Conversation {
    let call = |id, arguments| json!({"id": id, "type": "function", "function": {"name": "f", "arguments": arguments}});
    let messages = vec![
        turn("developer", "Rule A"),
        turn("system", "Rule B"),
        json!({"role": "user", "content": [{"type": "text", "text": "Q"}]}),
        json!({"role": "assistant", "content": null, "tool_calls": [call("a", r#"{"x":71}"#), call("b", r#"{"x":72}"#)]}),
        json!({"role": "tool", "tool_call_id": "a", "content": "first result"}),
        json!({"role": "tool", "tool_call_id": "b", "content": "second result"}),
    ];
    Conversation { messages, ..with_tools() }
}

#[test]
fn every_template_gets_the_whole_history() {
    let model = Model::new(Markers::Control);
    let expectations = [
        ("hermes", "<|im_start|>system\nRule A<|im_end|>\n<|im_start|>system\nRule B"),
        ("xml", "system\nRule A\n\nRule B<|im_end|>"),
        (
            "llama",
            "{\"x\": 71}}<|eot_id|><|start_header_id|>ipython\nfirst result<|eot_id|><|start_header_id|>assistant",
        ),
        ("mistral_array", "(c00000000first result)(c00000001second result)"),
        ("gemma", "call:f{x:72}"),
        ("harmony", "<|start|>developer<|message|>Rule A\n\nRule B<|end|>"),
        ("phi", r#"Rule A<|tool|>[{"name":"f","#),
        ("phi", r#"<|tool_call|>[{"name": "f", "arguments": {"x":71}}, {"name": "f", "#),
    ];
    for (name, expected) in expectations {
        let text = model.prepare(name, &with_history()).unwrap().text;
        for part in [expected, "Rule A", "Rule B", "71", "72", "first result", "second result"] {
            assert!(text.contains(part), "{name}: {part:?} in {text:?}");
        }
    }
}

#[test]
fn instructions_go_where_the_template_takes_them() {
    let model = Model::new(Markers::Control);
    let template = ChatTemplate::new(WITHOUT_SYSTEM, &model.tokenizer).unwrap();
    let early = of(&[turn("developer", "D"), turn("system", "S"), turn("user", "Q")]);
    assert_eq!(template.prepare(&model.tokenizer, &early).unwrap().text, "user:D\n\nS\n\nQ;");
    let late = of(&[turn("user", "Q"), turn("system", "S")]);
    assert!(model.prepare("harmony", &late).unwrap().text.contains("<|start|>user<|message|>S"));
    assert!(matches!(model.prepare("xml", &late), Err(Error::Rejected(_))));
}

#[test]
fn tools_need_a_template_that_has_them() {
    let model = Model::new(Markers::Control);
    let prepare = |source, ask| ChatTemplate::new(source, &model.tokenizer)?.prepare(&model.tokenizer, &ask);
    assert!(matches!(prepare(WITHOUT_SYSTEM, with_tools()), Err(Error::NoTools)));
    assert!(matches!(prepare(WITHOUT_SYSTEM, of(&with_history().messages)), Err(Error::NoTools)));
    assert!(matches!(prepare("{{ tools }}", with_tools()), Err(Error::UnknownToolFormat)));
}

#[test]
fn a_malformed_conversation_is_an_error_that_says_where() {
    let model = Model::new(Markers::Control);
    let call = json!({"function": {"name": "f", "arguments": "{"}});
    let cases = [
        (of(&[]), "no message"),
        (of(&[json!(3)]), "messages[0] has no role"),
        (of(&[json!({"role": "user", "content": [{"type": "image_url"}]})]), "not text"),
        (
            of(&[turn("user", "Q"), json!({"role": "assistant", "tool_calls": [call]})]),
            "messages[1] has a call",
        ),
        (Conversation { tools: vec![tool("a b", json!({}))], ..with_tools() }, "tools[0] needs a name"),
        (Conversation { tools: vec![tool("a", json!({})); 2], ..with_tools() }, "tools[1]"),
        (Conversation { tool_choice: ToolChoice::Named("g".into()), ..with_tools() }, "\"g\""),
        (Conversation { tool_choice: ToolChoice::Required, ..of(&[turn("user", "Q")]) }, "no tools"),
    ];
    for (ask, expected) in cases {
        let result = model.prepare("hermes", &ask);
        assert!(
            matches!(&result, Err(Error::Conversation(reason)) if reason.contains(expected)),
            "{result:?}"
        );
    }
}

#[test]
fn kwargs_reach_the_template_and_its_default_stays() {
    let model = Model::new(Markers::UserDefined);
    let mut ask = of(&[turn("user", "Q")]);
    let default = model.prepare("hermes", &ask).unwrap();
    assert!(default.text.ends_with("assistant\n") && default.constraint.is_none());
    ask.kwargs.insert("enable_thinking".into(), false.into());
    ask.constraint = Some(Constraint::Regex("a".into()));
    let off = model.prepare("hermes", &ask).unwrap();
    assert!(off.text.ends_with("</think>\n\n"));
    assert_eq!(
        ["a", "<think></think>a"].map(|text| model.accepts(&model.reply_matcher(&off), text)),
        [true, false]
    );
}

#[test]
fn a_prefilled_turn_is_continued() {
    let model = Model::new(Markers::UserDefined);
    let thought = json!({"role": "assistant", "reasoning_content": "So"});
    let cases = [
        ("xml", turn("assistant", "It is "), "</think>\n\nIt is ", false),
        ("xml", turn("assistant", ""), "assistant\n<think>\n", true),
        ("xml", thought.clone(), "assistant\n<think>\nSo", true),
        ("hermes", turn("assistant", "<think>So"), "assistant\n<think>\nSo", true),
        ("hermes", turn("assistant", "<think>So</think>"), "assistant\n<think>\nSo\n</think>\n\n", false),
        ("hermes", turn("assistant", "<think>So</think> A"), "assistant\n<think>\nSo\n</think>\n\nA", false),
        ("harmony", turn("assistant", "A"), "<|start|>assistant<|channel|>final<|message|>A", false),
        ("harmony", thought, "<|start|>assistant<|channel|>analysis<|message|>So", true),
    ];
    for (name, last, end, is_reasoning) in cases {
        let prepared =
            model.prepare(name, &Conversation { prefill: true, ..of(&[turn("user", "Q"), last]) }).unwrap();
        assert!(prepared.text.ends_with(end), "{name}: {:?}", prepared.text);
        assert_eq!(prepared.ids, model.encode(&prepared.text));
        let expected = if is_reasoning { Reply::new("b", "", &[]) } else { Reply::new("", "b", &[]) };
        assert_eq!(model.parse(&prepared.parser, "b"), expected);
    }
}

#[test]
fn a_prefill_is_shielded_and_counts_toward_the_constraint() {
    let model = Model::new(Markers::Control);
    let ask = |written| Conversation {
        prefill: true,
        constraint: Some(Constraint::JsonSchema(json!({"type": "array"}))),
        ..of(&[turn("user", "Q"), turn("assistant", written)])
    };
    let prepared = model.prepare("hermes", &ask(r#"["<|im_end|>"#)).unwrap();
    assert_eq!(prepared.ids.iter().filter(|&&id| [id] == model.encode("<|im_end|>")[..]).count(), 1);
    assert_eq!(["\"]", "[]"].map(|text| model.accepts(&model.reply_matcher(&prepared), text)), [true, false]);
    let constraint = model.prepare("hermes", &ask("{")).unwrap().constraint.unwrap();
    assert!(model.compile(&constraint).unwrap_err().to_string().contains("prefilled"));
}

#[test]
#[ignore = "needs what scripts/fixtures/trl_templates.py writes, in LLAMERO_TEXT_FIXTURES"]
fn the_templates_of_trl_take_a_developer_and_a_prefill() {
    const FAMILIES: [&str; 7] = ["qwen", "llama", "mistral", "gemma", "gptoss", "phi", "smollm"];
    let (model, fixture) = (Model::new(Markers::Control), load("trl_templates.json"));
    let messages = [turn("developer", "Rule A"), turn("user", "Why?"), turn("assistant", "It is ")];
    let mut count = 0;
    for case in list(&fixture["templates"]) {
        let name = case["name"].as_str().unwrap();
        if FAMILIES.iter().any(|family| name.starts_with(family)) {
            let template = ChatTemplate::new(case["source"].as_str().unwrap(), &model.tokenizer).unwrap();
            let ask = Conversation { prefill: true, ..of(&messages) };
            let text = template.prepare(&model.tokenizer, &ask).expect(name).text;
            assert!(
                text.contains("Rule A") && text.contains("Why?") && text.ends_with("It is "),
                "{name}: {text:?}"
            );
            count += 1;
        }
    }
    println!("{count} templates");
    assert!(count > 0);
}
