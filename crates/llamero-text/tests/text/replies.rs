//! Replies that no template writes: variants, near misses and broken calls.

use llamero_text::{Constraint, Conversation, Error, ReplyEvent, ReplyParser, ToolChoice};
use serde_json::json;

use crate::fixtures::PLAIN;
use crate::model::*;

#[test]
fn reads_and_allows_the_variants_that_models_write() {
    let one = [("f", json!({"x": 1}))];
    let two = [one[0].clone(), ("fn", json!({}))];
    let cases = [
        (
            "llama",
            r#"<|python_tag|>{"type": "function", "name":"f","parameters":{"x":1}}"#,
            Reply::new("", "", &one),
        ),
        ("mistral_named", r#"[TOOL_CALLS]f[CALL_ID]abc123XYZ[ARGS]{"x": 1}"#, Reply::new("", "", &one)),
        (
            "xml",
            "a</think><function=f>\n<parameter=x>\n1\n</parameter>\n</function>\n</tool_call>",
            Reply::new("a", "", &one),
        ),
        (
            "harmony",
            "<|channel|>commentary<|message|>Wait<|end|><|start|>assistant\
             <|channel|>commentary to=functions.f <|constrain|>json<|message|>{\"x\":1}",
            Reply::new("", "Wait", &one),
        ),
        (
            "phi",
            r#"<|tool_call|>[{"name": "f", "arguments": {"x": 1}}, {"name": "fn", "arguments": {}}]<|/tool_call|>"#,
            Reply::new("", "", &two),
        ),
        ("phi", r#"functools[{"name": "f", "arguments": {"x": 1}}]"#, Reply::new("", "", &one)),
        (
            "hermes",
            r#"A <tool_call>{"name":"f","arguments":{"s":"\ud83e\udd99\u00e9\t"}}</tool_call> B"#,
            Reply::new("", "A B", &[("f", json!({"s": "🦙é\t"}))]),
        ),
    ];
    for model in Model::all() {
        for (name, text, expected) in &cases {
            let prepared = model.prepare(name, &with_tools()).unwrap();
            assert_eq!(model.parse(&prepared.parser, text), *expected, "{name}");
            assert!(model.accepts(&model.reply_matcher(&prepared), text), "{name}: {text}");
        }
    }
}

#[test]
fn what_turns_out_not_to_be_a_call_is_content() {
    let cases = [
        ("hermes", " a <tool_ca <thin \n", true),
        ("hermes", "a\n<tool_call>\nhello", false),
        ("hermes", r#"<tool_call>{"name": "other", "arguments": {}}</tool_call>"#, false),
        ("hermes", r#"<tool_call>{"name": "f", "arguments": 3}"#, false),
        ("llama", r#"{"name": "Bob", "parameters": {}}"#, true),
        ("llama", r#"{"name": "f""#, true),
        ("mistral_named", "[TOOL_CALLS]fno", false),
        ("gemma", "<|tool_call>call:f", false),
    ];
    for model in Model::all() {
        for (name, text, is_allowed) in cases {
            let prepared = model.prepare(name, &with_tools()).unwrap();
            assert_eq!(model.parse(&prepared.parser, text), Reply::new("", text, &[]));
            assert_eq!(model.accepts(&model.reply_matcher(&prepared), text), is_allowed, "{text}");
        }
    }
}

#[test]
fn a_broken_call_is_closed_and_the_rest_is_content() {
    let model = Model::new(Markers::Control);
    let mut parser = model.prepare("mistral_named", &with_tools()).unwrap().parser;
    let text = r#"[TOOL_CALLS]f[ARGS]{"s": ["a", oops]}"#;
    assert_eq!(model.parse(&parser, text), Reply::new("", ", oops]}", &[("f", json!({"s": ["a"]}))]));
    model
        .encode(r#"[TOOL_CALLS]f[ARGS]{"s": "a"#)
        .into_iter()
        .for_each(|id| drop(parser.push(&model.tokenizer, id)));
    assert_eq!(parser.finish(), [ReplyEvent::CallArguments("\"}".into())]);
}

#[test]
fn holds_back_only_what_may_become_a_marker() {
    use ReplyEvent::{CallArguments, CallStart, Content, Reasoning};
    let steps: [(&[u8], &[ReplyEvent]); 8] = [
        (b"caf\xC3", &[Reasoning("caf".into())]),
        (b"\xA9\n</thi", &[Reasoning("é".into())]),
        (b"s", &[Reasoning("\n</this".into())]),
        (b"</think>\n\nHi <", &[Content("Hi".into())]),
        (b"b", &[Content(" <b".into())]),
        (b"<tool_call>\n<function=f", &[]),
        (b">\n<parameter=s>\n12\n", &[CallStart { name: "f".into() }, CallArguments(r#"{"s":"12"#.into())]),
        (b"3", &[CallArguments("\\n3".into())]),
    ];
    let mut parser = Model::new(Markers::Absent).prepare("xml", &with_tools()).unwrap().parser;
    for (index, (bytes, expected)) in steps.into_iter().enumerate() {
        assert_eq!(parser.push_bytes(bytes), expected);
        assert_eq!(
            (parser.is_reasoning(), parser.closing_tokens().is_some()),
            (index < 3, (1..3).contains(&index))
        );
    }
}

#[test]
fn the_spelling_of_a_control_token_is_text_and_the_plain_parser_reads_nothing() {
    let model = Model::new(Markers::Control);
    let text = "[TOOL_CALLS]f[ARGS]{}";
    let parser = model.prepare("mistral_named", &with_tools()).unwrap().parser;
    assert_eq!(model.parse_ids(&parser, &model.tokenizer.encode(text, PLAIN)), Reply::new("", text, &[]));
    let text = "<think>a</think> <tool_call>\n";
    assert_eq!(
        Model::new(Markers::UserDefined).parse(&ReplyParser::plain(), text),
        Reply::new("", text, &[])
    );
}

#[test]
fn only_call_and_return_end_a_harmony_reply() {
    let model = Model::new(Markers::Control);
    let ends = model
        .encode("<|end|><|call|><|return|>")
        .into_iter()
        .map(|id| model.tokenizer.is_end_of_generation(id));
    assert_eq!(ends.collect::<Vec<_>>(), [false, true, true]);
}

#[test]
fn reasoning_runs_free_before_each_kind_of_constrained_answer() {
    let constraints = [
        (Constraint::JsonSchema(json!({"enum": ["<t>"]})), "\"<t>\""),
        (Constraint::Regex("<t[a-z]*>".into()), "<title>"),
        (Constraint::Gbnf(r#"root ::= "<t" root? "x>""#.into()), "<tx>"),
        (Constraint::Lark("start: \"<thing>\" // no line end".into()), "<thing>"),
    ];
    let openings = [
        ("hermes", "<think>hm"),
        ("xml", "hm"),
        ("gemma", "<|channel>thought\nhm"),
        ("mistral_named", "[THINK]hm"),
        ("harmony", "<|channel|>analysis<|message|>hm"),
    ];
    for model in Model::all() {
        for ((constraint, answer), (name, opening)) in
            constraints.iter().flat_map(|c| openings.map(|o| (c, o)))
        {
            let ask =
                Conversation { tools: Vec::new(), constraint: Some(constraint.clone()), ..with_tools() };
            let prepared = model.prepare(name, &ask).unwrap();
            let (matcher, mut parser) = (model.reply_matcher(&prepared), prepared.parser.clone());
            model.encode(opening).into_iter().for_each(|id| drop(parser.push(&model.tokenizer, id)));
            let closing = parser.closing_tokens().unwrap().iter().flat_map(|&id| model.tokenizer.piece(id));
            let reasoned = opening.to_owned() + &String::from_utf8(closing.copied().collect()).unwrap();

            let text = reasoned.clone() + answer;
            assert!(model.accepts(&matcher, &text), "{name}: {text:?}");
            assert_eq!(model.parse(&prepared.parser, &text), Reply::new("hm", answer, &[]));
            assert!(
                !model.accepts(&matcher, &(reasoned + "other")) && !model.accepts(&matcher, opening),
                "{name}"
            );
            assert_eq!(
                model.accepts(&matcher, answer),
                !matches!(name, "xml" | "harmony"),
                "{name}: {answer}"
            );
        }
    }
}

#[test]
fn a_schema_that_does_not_compile_is_an_error_unless_calls_are_optional() {
    let model = Model::new(Markers::UserDefined);
    let broken = json!({"properties": {"x": {"$ref": "#/nowhere"}}});
    let ask = Conversation { tools: vec![tool("f", broken.clone())], ..with_tools() };
    let calls = [
        ("hermes", r#"<tool_call>{"name": "f", "arguments": {"y": [1]}}</tool_call>"#),
        ("xml", "</think><tool_call><function=f><parameter=y>\n[1]\n</parameter></function></tool_call>"),
        ("gemma", "<|tool_call>call:f{y:[1]}<tool_call|>"),
    ];
    for (name, text) in calls {
        let prepared = model.prepare(name, &ask).unwrap();
        assert!(
            prepared.warnings.len() == 1 && prepared.warnings[0].contains("nowhere"),
            "{:?}",
            prepared.warnings
        );
        assert!(model.accepts(&model.reply_matcher(&prepared), text), "{name}");
        assert_eq!(model.parse(&prepared.parser, text).calls, [("f".to_owned(), json!({"y": [1]}))]);
        let required = Conversation { tool_choice: ToolChoice::Required, ..ask.clone() };
        let answer =
            Conversation { constraint: Some(Constraint::JsonSchema(broken.clone())), ..with_tools() };
        for ask in [required, answer] {
            assert!(matches!(model.prepare(name, &ask), Err(Error::Constraint(_))), "{name}");
        }
    }
}

#[test]
fn a_hundred_kilobytes_of_schemas_are_enforced() {
    let model = Model::new(Markers::UserDefined);
    let parameters = |count: usize| {
        let property = |n| match n % 3 {
            0 => json!({"type": "integer", "maximum": 9_007_199_254_740_991_u64}),
            1 => json!({"type": "string", "maxLength": 500_000 + n}),
            _ => json!({"type": "array", "items": {"enum": [format!("v{n}"), null]}, "maxItems": 1e30}),
        };
        let properties: serde_json::Map<_, _> = (0..count).map(|n| (format!("p{n}"), property(n))).collect();
        json!({"type": "object", "properties": properties})
    };
    let tools: Vec<_> =
        (0..150).map(|n| tool(&format!("t{n}"), parameters(if n == 149 { 200 } else { 12 }))).collect();
    assert!(json!(tools).to_string().len() > 100_000);
    let calls = [
        ("llama", r#"{"name": "t149", "parameters": {"p198": 7}}"#),
        ("xml", "</think><tool_call><function=t149><parameter=p198>\n7\n</parameter></function></tool_call>"),
        ("gemma", "<|tool_call>call:t149{p198:7}<tool_call|>"),
    ];
    for (name, text) in calls {
        let prepared = model.prepare(name, &Conversation { tools: tools.clone(), ..with_tools() }).unwrap();
        let matcher = model.reply_matcher(&prepared);
        assert_eq!(prepared.warnings, [""; 0]);
        assert!(
            model.accepts(&matcher, text) && !model.accepts(&matcher, &text.replace('7', "true")),
            "{name}"
        );
    }
}
