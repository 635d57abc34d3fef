//! Reasoning and tool calls, through the three chat APIs.

use serde_json::{Value as Json, json};

use super::client::Served;
use super::{CHAT, MESSAGES, RESPONSES, check, hi, joined, with};
use crate::tiny::Tiny;

const TEMPLATE: &str = "{% for tool in tools or [] %}<tool:{{ tool.function.name }}{% endfor %}\
    {% for m in messages %}<{{ m.role }}:{{ m.reasoning_content or '' }}{{ m.content or '' }}\
    {% for call in m.tool_calls or [] %}<tool_call>{{ call.function.arguments | tojson }}{% endfor %}{% endfor %}\
    {% if add_generation_prompt %}>{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}";

const PIECES: [&str; 10] = [
    "<think>",
    "Let me",
    " look.",
    "</think>",
    "One moment.",
    "\n<tool_call>\n{\"name\": \"sky\", \"arguments\": {\"city\": \"Par",
    "is\"}}\n</tool_call>",
    "\n<tool_call>\n{\"name\": \"clock\", ",
    "\"arguments\": {}",
    "}\n</tool_call>",
];

fn start(tiny: Tiny, flags: &str) -> Served {
    tiny.write("template.jinja", TEMPLATE);
    tiny.serve(&format!("--chat-template-file template.jinja -c 4096 {flags}"))
}

pub fn scripted(flags: &str) -> Served {
    start(Tiny::saying(&PIECES), flags)
}

/// `sky`, and `clock` with no parameters, in the shape of a route.
pub fn tools(path: &str) -> Json {
    let schema =
        json!({"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]});
    let tools = match path {
        CHAT => json!([
            {"type": "function", "function": {"name": "sky", "parameters": schema}},
            {"type": "function", "function": {"name": "clock"}},
        ]),
        RESPONSES => {
            json!([{"type": "function", "name": "sky", "parameters": schema}, {"type": "function", "name": "clock"}])
        }
        _ => json!([{"name": "sky", "input_schema": schema}, {"name": "clock"}]),
    };
    hi(json!({"tools": tools}))
}

#[track_caller]
fn parsed(arguments: &Json) -> Json {
    serde_json::from_str(arguments.as_str().unwrap()).unwrap()
}

/// The prompt of the turn after the calls, with BOS.
fn next_prompt() -> String {
    let calls = r#"<tool_call>{"city": "Paris"}<tool_call>{}"#;
    format!("^<tool:sky<tool:clock<user:hi<assistant:Let me look.One moment.{calls}<tool:sun<tool:noon>")
        .replace(' ', "\u{2581}")
}

#[test]
fn chat_completions() {
    let served = scripted("");
    let choice = served.ok(CHAT, tools(CHAT))["choices"][0].take();
    let calls = json!([{"type": "function", "function": {"name": "sky"}}, {"function": {"name": "clock"}}]);
    let message = json!({"reasoning_content": "Let me look.", "content": "One moment.", "tool_calls": calls});
    check(&choice, json!({"message": message, "finish_reason": "tool_calls"}));
    let [first, second] = [0, 1].map(|index| &choice["message"]["tool_calls"][index]);
    assert_eq!(
        [first, second].map(|call| parsed(&call["function"]["arguments"])),
        [json!({"city": "Paris"}), json!({})]
    );
    assert_ne!(first["id"], second["id"]);

    let events = served.stream(CHAT, tools(CHAT));
    let streamed = ["delta/reasoning_content", "delta/content", "finish_reason"]
        .map(|at| joined(&events, &format!("/choices/0/{at}")));
    assert_eq!(streamed, ["Let me look.", "One moment.", "tool_calls"]);
    for (index, call) in [first, second].into_iter().enumerate() {
        let deltas = events
            .iter()
            .map(|event| &event["choices"][0]["delta"]["tool_calls"][0])
            .filter(|delta| delta["index"] == index);
        for field in ["name", "arguments"] {
            assert_eq!(call["function"][field], joined(deltas.clone(), &format!("/function/{field}")));
        }
    }

    let result =
        |call: &Json, text: &str| json!({"role": "tool", "tool_call_id": call["id"], "content": text});
    let messages = json!([
        {"role": "user", "content": "hi"}, choice["message"], result(first, "sun"), result(second, "noon"),
    ]);
    let next = served.ok(CHAT, with(tools(CHAT), json!({"messages": messages})));
    assert_eq!(next["usage"]["prompt_tokens"], next_prompt().len());

    // A call that is cut off still has JSON for arguments.
    let cut = served.ok(CHAT, with(tools(CHAT), json!({"max_tokens": 6})))["choices"][0].take();
    assert_eq!(parsed(&cut["message"]["tool_calls"][0]["function"]["arguments"]), json!({"city": "Par"}));
    assert_eq!(cut["finish_reason"], "length");
}

#[test]
fn responses() {
    let served = scripted("");
    let output = served.ok(RESPONSES, tools(RESPONSES))["output"].take();
    let expected = json!([
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Let me look."}]},
        {"type": "message", "content": [{"text": "One moment."}]},
        {"type": "function_call", "name": "sky", "status": "completed"},
        {"type": "function_call", "name": "clock"},
    ]);
    check(&output, expected.clone());
    assert_eq!(
        [2, 3].map(|index| parsed(&output[index]["arguments"])),
        [json!({"city": "Paris"}), json!({})]
    );

    let events = served.stream(RESPONSES, tools(RESPONSES));
    let done = events.iter().filter(|event| event["type"] == "response.output_item.done");
    check(&done.map(|event| event["item"].clone()).collect(), expected);
    let deltas =
        |index: usize| joined(events.iter().filter(|event| event["output_index"] == index), "/delta");
    assert_eq!([0, 1].map(deltas), ["Let me look.", "One moment."]);
    assert_eq!(output[2]["arguments"], deltas(2));

    let result = |index: usize, text: &str| {
        json!({
            "type": "function_call_output", "call_id": output[index]["call_id"], "output": text,
        })
    };
    let input = json!([
        {"role": "user", "content": "hi"}, output[0], output[1], output[2], output[3], result(2, "sun"),
        result(3, "noon"),
    ]);
    let next = served.ok(RESPONSES, with(tools(RESPONSES), json!({"input": input})));
    assert_eq!(next["usage"]["input_tokens"], next_prompt().len());
}

#[test]
fn messages() {
    let served = scripted("");
    let message = served.ok(MESSAGES, tools(MESSAGES));
    let content = json!([
        {"type": "thinking", "thinking": "Let me look."},
        {"type": "text", "text": "One moment."},
        {"type": "tool_use", "name": "sky", "input": {"city": "Paris"}},
        {"type": "tool_use", "name": "clock", "input": {}},
    ]);
    check(&message, json!({"content": content, "stop_reason": "tool_use"}));

    let events = served.stream(MESSAGES, tools(MESSAGES));
    let of = |index: usize, pointer| joined(events.iter().filter(|event| event["index"] == index), pointer);
    assert_eq!(
        [of(0, "/delta/thinking"), of(1, "/delta/text"), of(3, "/content_block/name")],
        ["Let me look.", "One moment.", "clock"]
    );
    assert_eq!(parsed(&of(2, "/delta/partial_json").into()), json!({"city": "Paris"}));
    assert_eq!(events.iter().filter(|event| event["type"] == "content_block_stop").count(), 4);
    assert_eq!(joined(&events, "/delta/stop_reason"), "tool_use");

    let result = |index: usize, text: &str| {
        json!({
            "type": "tool_result", "tool_use_id": message["content"][index]["id"], "content": text,
        })
    };
    let messages = json!([
        {"role": "user", "content": "hi"},
        {"role": "assistant", "content": message["content"]},
        {"role": "user", "content": [result(2, "sun"), result(3, "noon")]},
    ]);
    let counted =
        served.ok("/v1/messages/count_tokens", with(tools(MESSAGES), json!({"messages": messages})));
    assert_eq!(counted["input_tokens"], next_prompt().len());
}

#[test]
fn flags_and_fields_limit_reasoning_or_leave_it_inline() {
    let served = scripted("--reasoning-budget 1");
    let message = |fields| served.ok(CHAT, hi(fields))["choices"][0]["message"].take();
    assert_eq!(message(json!({}))["reasoning_content"], "Let me");
    assert_eq!(message(json!({"thinking_budget_tokens": -1}))["reasoning_content"], "Let me look.");
    let thinking = json!({"thinking": {"type": "enabled", "budget_tokens": 9}});
    assert_eq!(served.ok(MESSAGES, hi(thinking))["content"][0]["thinking"], "Let me look.");

    let served = scripted("--reasoning-format none -n 5");
    let expected = json!({"content": PIECES[..5].concat(), "reasoning_content": null});
    check(&served.ok(CHAT, hi(json!({})))["choices"][0]["message"], expected);
    let limited = served.ok(CHAT, hi(json!({"thinking_budget_tokens": 1, "max_tokens": 20})));
    let text = limited["choices"][0]["message"]["content"].as_str().unwrap();
    assert!(text.starts_with("<think>Let me\n</think>"), "{text}");
    assert_eq!(
        served.ok("/apply-template", hi(json!({"add_generation_prompt": false})))["prompt"],
        "<user:hi"
    );

    for flags in
        ["--reasoning off", "--reasoning-budget 0", r#"--chat-template-kwargs {"enable_thinking":false}"#]
    {
        let served = scripted(flags);
        assert_eq!(served.ok("/apply-template", hi(json!({})))["prompt"], "<user:hi><think></think>");
        let overruled = hi(json!({"chat_template_kwargs": {"enable_thinking": true}}));
        assert_eq!(served.ok("/apply-template", overruled)["prompt"], "<user:hi>");
    }
}

#[test]
fn a_model_that_knows_no_tools_is_made_to_call_one() {
    let served = start(Tiny::random(), "--reasoning off -s 1");
    let is_valid = |arguments: Json| ["Paris", "Rome"].iter().any(|city| arguments == json!({"city": city}));
    let ask = |path, choice: Json| served.ok(path, with(tools(path), json!({"tool_choice": choice})));
    let call = ask(CHAT, json!({"type": "function", "function": {"name": "sky"}}));
    assert!(
        is_valid(parsed(&call["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"])),
        "{call}"
    );
    let call = ask(RESPONSES, json!({"type": "function", "name": "sky"}));
    assert!(is_valid(parsed(&call["output"][0]["arguments"])), "{call}");
    let call = ask(MESSAGES, json!({"type": "tool", "name": "sky"}));
    assert!(is_valid(call["content"][0]["input"].clone()), "{call}");
    let any = ask(MESSAGES, json!({"type": "any", "disable_parallel_tool_use": true}));
    check(&any, json!({"content": [{"type": "tool_use"}], "stop_reason": "tool_use"}));
}

#[test]
fn a_bare_tool_a_huge_length_and_100_kb_of_schemas_are_accepted() {
    let served = start(Tiny::random(), "--reasoning off -s 1");
    let long = json!({"type": "string", "maxLength": 1u64 << 40});
    let fields = Json::from_iter((0..25).map(|field| (format!("field_number_{field}"), long.clone())));
    let tool = |number| {
        json!({
            "type": "function", "function": {"name": format!("t{number}"), "parameters": {"properties": fields}},
        })
    };
    let tools =
        Json::from_iter((0..80).map(tool).chain([json!({"type": "function", "function": {"name": "bare"}})]));
    assert!(tools.to_string().len() > 100_000);
    for choice in [json!("required"), json!({"type": "function", "function": {"name": "bare"}})] {
        let body = served.ok(CHAT, hi(json!({"tools": tools, "tool_choice": choice, "max_tokens": 400})));
        assert!(parsed(&body["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]).is_object());
    }
}

#[test]
fn a_required_tool_whose_schema_does_not_compile_is_a_400() {
    let served = start(Tiny::saying(&PIECES), "");
    let parameters =
        json!({"type": "object", "properties": {"city": {"$ref": "#/absent"}}, "required": ["city"]});
    let tools = json!([{"type": "function", "function": {"name": "sky", "parameters": parameters}}]);
    served.post(CHAT, &hi(json!({"tools": tools, "tool_choice": "required"}))).refused(400, "absent");
}
