//! A template is the oracle for its format: what it writes must parse back, and satisfy the grammar.

use llamero_text::{ChatTemplate, Constraint, Conversation, Error, ToolChoice};
use serde_json::{Value as Json, json};

use crate::fixtures::*;
use crate::model::*;

const THOUGHT: &str = "Is 1 < 2?\n\nOù est 🦙";

fn tools() -> Vec<Json> {
    let point = json!({"type": "object", "properties": {"x": {"type": "number"}, "y": {"type": "array"}}});
    let properties = json!({
        "city": {"type": "string", "maxLength": 4_000_000_000_000_u64},
        "zip": {"type": "string", "pattern": "^\\d+$"},
        "unit": {"type": "string", "enum": ["C", "F"]},
        "days": {"type": "integer", "minimum": 1},
        "exact": {"type": "boolean"},
        "note": {"type": ["string", "null"]},
        "tags": {"type": "array", "items": {"type": "string"}},
        "near": {"$ref": "#/$defs/point"},
    });
    let parameters =
        json!({"type": "object", "properties": properties, "required": ["city"], "$defs": {"point": point}});
    vec![tool("get_sky", parameters), tool("get", json!({"type": "object", "properties": {}}))]
}

fn calls() -> [(&'static str, Json); 2] {
    let arguments = json!({
        "city": " Nîmes \"old\"\n\\ }</x> 🦙\n", "zip": "30000", "unit": "C", "days": 2, "exact": true, "note": null,
        "tags": ["a,b", ""], "near": {"x": -1.5, "y": [[], {"k": false}]},
    });
    [("get_sky", arguments), ("get", json!({}))]
}

/// What the template writes for `reply` after `prompt`, up to the end of generation.
fn written(
    model: &Model,
    template: &ChatTemplate,
    ask: &Conversation,
    prompt: &str,
    reply: &Reply,
) -> Option<String> {
    let mut message = turn("assistant", &reply.content);
    if !reply.reasoning.is_empty() {
        for key in ["reasoning_content", "thinking"] {
            message[key] = reply.reasoning.as_str().into();
        }
    }
    if !reply.calls.is_empty() {
        let call = |(name, arguments): &(String, Json)| json!({"id": "abcDEF123", "type": "function", "function": {"name": name, "arguments": arguments}});
        message["tool_calls"] = reply.calls.iter().map(call).collect();
    }
    let mut variables = ask.kwargs.clone();
    variables.insert("messages".into(), json!([ask.messages[0], message]));
    variables.insert("tools".into(), ask.tools.clone().into());
    let whole = template.render_variables(&variables).ok()?;
    let ids = model.encode(whole.strip_prefix(prompt)?);
    let ids = ids.iter().take_while(|&&id| !model.tokenizer.is_end_of_generation(id));
    Some(String::from_utf8(ids.flat_map(|&id| model.tokenizer.piece(id)).copied().collect()).unwrap())
}

/// Returns the replies that the template could write, as it wrote them.
fn check(model: &Model, name: &str, template: &ChatTemplate) -> Vec<Reply> {
    let [sky, get] = calls();
    let replies = [
        Reply::new(THOUGHT, "", std::slice::from_ref(&sky)),
        Reply::new(THOUGHT, "", &[get.clone(), sky.clone()]),
        Reply::new("", "", &[get]),
        Reply::new("", "I <will> look.", &[sky]),
        Reply::new(THOUGHT, r#"{"name": "Bob"}"#, &[]),
        Reply::new("", r#"{"name": "<tool"}"#, &[]),
    ];
    let kwargs = json!({"enable_thinking": true}).as_object().unwrap().clone();
    let ask =
        Conversation { messages: vec![turn("user", "Q")], tools: tools(), kwargs, ..Conversation::default() };
    let named = json!({"type": "object", "required": ["name"]});
    let variants = [
        ask.clone(),
        Conversation { tool_choice: ToolChoice::None, ..ask.clone() },
        Conversation { tool_choice: ToolChoice::Required, ..ask.clone() },
        Conversation { tool_choice: ToolChoice::Named("get".into()), ..ask.clone() },
        Conversation { parallel_tool_calls: false, ..ask.clone() },
        Conversation { constraint: Some(Constraint::JsonSchema(named)), ..ask.clone() },
    ];
    let prepared = variants.map(|variant| template.prepare(&model.tokenizer, &variant).expect(name));
    let matchers = prepared.each_ref().map(|prepared| model.reply_matcher(prepared));
    assert_eq!(prepared[0].warnings, [""; 0], "{name}");

    let mut checked = Vec::new();
    for mut reply in replies {
        let Some(text) = written(model, template, &ask, &prepared[0].text, &reply) else { continue };
        // The first template of Qwen3-Coder prints lists as Python does. The grammar holds its model to JSON.
        if name.starts_with("qwen3_coder_v2") && text.contains("['a,b', '']") {
            assert!(!model.accepts(&matchers[0], &text));
            let text = text.replace('\'', "\"").replace("False", "false");
            assert!(model.accepts(&matchers[0], &text));
            assert_eq!(
                model.parse(&prepared[0].parser, &text),
                Reply { reasoning: String::new(), ..reply.clone() }
            );
            checked.push(reply);
            continue;
        }
        // Templates leave out what their format has no place for. Harmony's turns remarks into analysis.
        reply.reasoning.retain(|_| text.contains(THOUGHT));
        let has_content = text.contains(&reply.content);
        reply.content.retain(|_| has_content);
        reply.calls.retain(|call| call.0 == "get" || text.contains("get_sky"));
        if text.contains("analysis<|message|>I <will>") {
            reply.reasoning = std::mem::take(&mut reply.content);
        }
        let (count, is_bare) = (reply.calls.len(), reply.content.is_empty());
        let is_only_get = is_bare && count == 1 && reply.calls[0].0 == "get";
        let expected = [true, count == 0, is_bare, is_only_get, count < 2, is_bare || count == 0];
        for (index, expected) in expected.into_iter().enumerate() {
            // With one call allowed, the reply ends with it, but Gemma's template writes remarks after.
            let expected =
                expected && !(index == 4 && count == 1 && !is_bare && text.ends_with(&reply.content));
            assert_eq!(model.accepts(&matchers[index], &text), expected, "{name}, {index}: {text:?}");
            if expected {
                assert_eq!(model.parse(&prepared[index].parser, &text), reply, "{name}, {index}: {text:?}");
            }
        }
        // Wherever the reply breaks off, its arguments are JSON.
        let ids = model.encode(&text);
        for len in 0..ids.len() {
            assert!(model.parse_ids(&prepared[0].parser, &ids[..len]).calls.len() <= count);
        }
        checked.push(reply);
    }
    checked
}

#[test]
fn each_format_parses_back_and_satisfies_its_grammar() {
    for model in Model::all() {
        // Phi's template writes no calls.
        for name in TEMPLATES.into_iter().filter(|&name| name != "phi") {
            let checked = check(&model, name, &ChatTemplate::new(&template(name), &model.tokenizer).unwrap());
            assert_eq!(checked.len(), if name == "llama" { 5 } else { 6 }, "{name}");
            assert_eq!(checked[0].calls[0].1, calls()[0].1, "{name}");
            assert_eq!(checked[0].reasoning.is_empty(), matches!(name, "llama" | "mistral_array"), "{name}");
        }
    }
}

#[test]
#[ignore = "needs what scripts/fixtures/trl_templates.py writes, in LLAMERO_TEXT_FIXTURES"]
fn replies_in_the_templates_of_trl_parse_back() {
    const WITH_TOOLS: [&str; 9] = [
        "qwen2_5",
        "qwen3",
        "llama3_1",
        "llama3_2",
        "mistral_large",
        "mistral_medium",
        "gemma4",
        "gptoss",
        "nemotron",
    ];
    let (fixture, mut count) = (load("trl_templates.json"), 0);
    for model in [Markers::Control, Markers::UserDefined].map(Model::new) {
        for case in list(&fixture["templates"]) {
            let (name, source) = (case["name"].as_str().unwrap(), case["source"].as_str().unwrap());
            let template = ChatTemplate::new(source, &model.tokenizer).unwrap();
            let is_supported =
                WITH_TOOLS.iter().any(|start| name.starts_with(start)) && source.contains("tools");
            if is_supported {
                let checked = check(&model, name, &template);
                assert!(
                    checked.iter().any(|reply| reply.calls.iter().any(|call| call.1 == calls()[0].1)),
                    "{name}"
                );
                count += checked.len();
            } else if !template.supports_tools() {
                let refusal = template.prepare(&model.tokenizer, &with_tools());
                assert!(matches!(refusal, Err(Error::NoTools | Error::UnknownToolFormat)), "{name}");
            }
            if template.supports_tools() {
                let prepared =
                    template.prepare(&model.tokenizer, &crate::conversations::with_history()).expect(name);
                for text in ["Rule A", "Rule B", "first result", "second result", "71", "72"] {
                    assert!(prepared.text.contains(text), "{name} loses {text:?}: {:?}", prepared.text);
                }
            }
        }
    }
    println!("{count} replies");
    assert!(count > 0);
}

/// Draws a first visible byte, and then a token. Commas and spaces have so many that lists would hardly end.
fn draw(model: &Model, mut options: Vec<u32>, rng: &mut fastrand::Rng) -> u32 {
    let first = |id: &u32| model.tokenizer.piece(*id).trim_ascii().first();
    options.sort_by_key(first);
    let groups: Vec<_> = options.chunk_by(|a, b| first(a) == first(b)).collect();
    let group = rng.choice(groups).unwrap();
    *rng.choice(group).unwrap()
}

/// Whatever the grammar allows must parse to arguments that are valid under the schema.
#[test]
fn random_forced_calls_satisfy_the_schema() {
    let node = json!({
        "type": "object",
        "properties": {"next": {"anyOf": [{"$ref": "#/$defs/node"}, {"type": "null"}]}},
        "required": ["next"],
        "additionalProperties": false,
    });
    let properties = json!({
        "n": {"type": "integer", "minimum": 3, "maximum": 12},
        "s": {"type": "string", "minLength": 1, "maxLength": 3},
        "e": {"enum": ["1", "b"]},
        "l": {"type": "array", "items": {"type": "boolean"}, "minItems": 1, "maxItems": 2},
        "r": {"$ref": "#/$defs/node"},
    });
    fn is_node(value: &Json) -> bool {
        value
            .as_object()
            .is_some_and(|map| map.len() == 1 && (map["next"].is_null() || is_node(&map["next"])))
    }
    let is_valid = |(key, value): (&String, &Json)| match key.as_str() {
        "n" => value.as_i64().is_some_and(|n| (3..=12).contains(&n)),
        "s" => value.as_str().is_some_and(|s| (1..=3).contains(&s.chars().count())),
        "e" => value == "1" || value == "b",
        "l" => value.as_array().is_some_and(|l| (1..=2).contains(&l.len()) && l.iter().all(Json::is_boolean)),
        "r" => is_node(value),
        _ => false,
    };
    let parameters = json!({"properties": properties, "required": ["n", "s"], "$defs": {"node": node}});
    let tools = vec![tool("f", parameters)];
    let mut rng = fastrand::Rng::with_seed(3);
    for model in Model::all() {
        for name in TEMPLATES {
            let ask =
                Conversation { tools: tools.clone(), tool_choice: ToolChoice::Required, ..with_tools() };
            let prepared = model.prepare(name, &ask).unwrap();
            let start = model.reply_matcher(&prepared);
            for _ in 0..12 {
                let (mut matcher, mut parser, mut ids) = (start.clone(), prepared.parser.clone(), Vec::new());
                while !ids.last().is_some_and(|&id| model.tokenizer.is_end_of_generation(id)) {
                    // The budget runs out at a random place.
                    let forced = parser.closing_tokens().filter(|_| rng.u8(..4) == 0).map(<[u32]>::to_vec);
                    for id in forced.unwrap_or_else(|| vec![draw(&model, allowed(&mut matcher), &mut rng)]) {
                        matcher.accept(id).expect(name);
                        parser.push(&model.tokenizer, id);
                        ids.push(id);
                    }
                    assert!(ids.len() < 5000, "{name}: {:?}", model.tokenizer.decode(&ids));
                }
                let reply = model.parse_ids(&prepared.parser, &ids);
                let context = format!("{name}: {:?} as {reply:?}", model.tokenizer.decode(&ids));
                assert!(reply.content.is_empty() && !reply.calls.is_empty(), "{context}");
                for arguments in reply.calls.iter().map(|call| call.1.as_object().unwrap()) {
                    let has_required = arguments.contains_key("n") && arguments.contains_key("s");
                    assert!(has_required && arguments.iter().all(is_valid), "{context}");
                }
            }
        }
    }
}
