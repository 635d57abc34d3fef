//! What clients rely on, held to its record: routes, the fields of requests, the shapes of replies, and metrics.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::calls::{scripted, tools};
use super::client::{Response, Served};
use super::{CHAT, COMPLETIONS, MESSAGES, RESPONSES, hi, with};
use crate::snapshot;

const COUNT_TOKENS: &str = "/v1/messages/count_tokens";
const NATIVE: &str = "/completion";
const GENERATING: [&str; 5] = [CHAT, COMPLETIONS, RESPONSES, MESSAGES, NATIVE];

/// Each is tried with and without `/v1`.
const PATHS: &str = "/ /apply-template /chat/completions /completion /completions /detokenize /embedding /embeddings \
    /health /messages /messages/count_tokens /metrics /models /models/m /props /responses /slots /slots/0 /tokenize";

fn record(name: &str, lines: impl IntoIterator<Item = String>) {
    snapshot::check(name, &String::from_iter(lines.into_iter().map(|line| line + "\n")));
}

/// The least that `path` answers.
fn least(path: &str) -> Json {
    match path {
        COMPLETIONS | NATIVE => json!({"prompt": "x"}),
        "/tokenize" | "/embedding" => json!({"content": "x"}),
        "/detokenize" => json!({"tokens": [100]}),
        _ => hi(json!({})),
    }
}

fn type_of(value: &Json) -> &'static str {
    match value {
        Json::Null => "null",
        Json::Bool(_) => "boolean",
        Json::Number(_) => "number",
        Json::String(_) => "string",
        Json::Array(_) => "list",
        Json::Object(_) => "object",
    }
}

#[test]
fn routes() {
    let served = scripted("--alias m");
    let paths = PATHS.split(' ').flat_map(|path| [path.to_owned(), format!("/v1{path}")]);
    let lines = paths.flat_map(|path| ["GET", "POST"].map(|method| format!("{method} {path}")));
    record(
        "http-routes",
        lines.filter(|line| ![404, 405].contains(&served.open(line, "", "").response().status)),
    );
}

#[test]
fn metrics() {
    let served = scripted("--alias m");
    served.ok(NATIVE, least(NATIVE));
    let text = served.get("/metrics").body;
    let line = |line: &str| match line.strip_prefix("# ") {
        Some(comment) => comment.strip_prefix("TYPE ").map(str::to_owned),
        None => line.rsplit_once(' ').map(|(series, _)| series.to_owned()),
    };
    record("http-metrics", text.lines().filter_map(line));
}

/// The fields of requests, each with a value that is accepted.
fn fields() -> Vec<(&'static [&'static str], Json)> {
    let schema = json!({"const": 17});
    let format = json!({"type": "json_schema", "schema": schema});
    let said = json!([{"role": "user", "content": "hello"}]);
    let sampling = json!({
        "temperature": 0.5, "top_k": 9, "top_p": 0.5, "min_p": 0.5, "typical_p": 0.5, "seed": 1,
        "repeat_penalty": 1.5, "repetition_penalty": 1.5, "repeat_last_n": 9, "presence_penalty": 0.5,
        "frequency_penalty": 0.5, "xtc_probability": 0.5, "xtc_threshold": 0.5, "dry_multiplier": 0.5,
        "dry_base": 1.5, "dry_allowed_length": 9, "dry_penalty_last_n": 9, "dry_sequence_breakers": ["a"],
        "logit_bias": {"9": 1}, "ignore_eos": false,
    });
    let generating = json!({
        "stop": ["a"], "stop_sequences": ["a"], "n_predict": 9, "max_tokens": 9, "max_completion_tokens": 9,
        "max_output_tokens": 9, "json_schema": schema, "grammar": "root ::= \"a\"", "regex": "a",
        "response_format": format, "n": 1, "n_cmpl": 1, "id_slot": 0, "stream": false, "cache_prompt": false,
        "chat_template_kwargs": {"a": 1}, "reasoning_format": "none", "thinking_budget_tokens": 1,
    });
    let chat = json!({
        "messages": said, "tools": tools(CHAT)["tools"], "tool_choice": "none", "parallel_tool_calls": false,
        "reasoning_effort": "none", "add_generation_prompt": false,
    });
    let responses = json!({
        "input": said, "instructions": "be", "tools": tools(RESPONSES)["tools"], "tool_choice": "none",
        "parallel_tool_calls": false, "reasoning": {"effort": "none"}, "text": {"format": format},
        "include": ["message.output_text.logprobs"], "metadata": {"a": "b"}, "user": "a",
    });
    let messages = json!({
        "messages": said, "system": "be", "tools": tools(MESSAGES)["tools"], "tool_choice": {"type": "none"},
        "thinking": {"type": "disabled"},
    });
    let usage = json!({"include_usage": true});
    let embedding = json!({"input": "a", "encoding_format": "base64", "dimensions": 2, "embd_normalize": 1});
    vec![
        (&GENERATING, with(sampling, generating)),
        (&[CHAT, "/apply-template"], chat),
        (&[CHAT], json!({"logprobs": true, "top_logprobs": 0, "stream_options": usage})),
        (&[COMPLETIONS], json!({"prompt": "a", "echo": true, "logprobs": 1, "stream_options": usage})),
        (&[RESPONSES], responses),
        (&[MESSAGES, COUNT_TOKENS], messages),
        (&[MESSAGES], json!({"output_config": {"format": format}, "output_format": format})),
        (
            &[NATIVE],
            json!({"prompt": "a", "n_probs": 1, "return_tokens": true, "response_fields": ["content"]}),
        ),
        (&["/v1/embeddings", "/embedding"], embedding),
        (&["/embedding"], json!({"content": "a"})),
        (
            &["/tokenize"],
            json!({"content": "a", "add_special": true, "parse_special": false, "with_pieces": true}),
        ),
        (&["/detokenize"], json!({"tokens": [9]})),
    ]
}

/// A reply without what differs between equal requests.
fn lasting(reply: Json) -> Json {
    const FLEETING: [&str; 7] =
        ["id", "call_id", "id_slot", "created", "created_at", "completed_at", "timings"];
    match reply {
        Json::Object(fields) => fields
            .into_iter()
            .filter(|(key, _)| !FLEETING.contains(&key.as_str()))
            .map(|(key, value)| (key, lasting(value)))
            .collect(),
        Json::Array(items) => items.into_iter().map(lasting).collect(),
        other => other,
    }
}

/// Unknown fields are ignored, so a field counts as read if it refuses nonsense or changes the reply.
#[test]
fn request_fields() {
    let (served, mut lines) = (scripted("--alias m -n 20 -s 1"), Vec::new());
    let ask =
        |path, fields| served.post(path, &with(with(least(path), json!({"cache_prompt": false})), fields));
    let is_read = |path: &&'static str, field: &str, value: &Json| {
        let reply = lasting(ask(path, json!({field: value})).json(200));
        ask(path, json!({field: [[[]]]})).status == 400 || reply != lasting(ask(path, json!({})).json(200))
    };
    for (paths, fields) in fields() {
        assert!(!paths.iter().any(|path| is_read(path, "unknown", &json!(1))));
        for (field, value) in fields.as_object().unwrap() {
            let reading = Vec::from_iter(paths.iter().copied().filter(|path| is_read(path, field, value)));
            lines.push(format!("{field}: {} in {}", type_of(value), reading.join(" ")));
        }
    }
    record("http-requests", lines);
}

/// The path and the type of every value in some replies.
#[derive(Default)]
struct Shapes(BTreeSet<String>);

impl Shapes {
    fn add(&mut self, path: &str, value: &Json) {
        match value {
            // These hold the client's own keys, or tokens.
            Json::Object(_)
                if ["top_logprobs[]", "tools[]"].iter().any(|end| path.ends_with(end))
                    && value["token"].is_null() => {}
            Json::Object(fields) if !fields.is_empty() => {
                // Events, blocks and items are told apart by one of these.
                let kind = value["type"].as_str().or(value["object"].as_str());
                let path = kind.map_or_else(|| path.to_owned(), |kind| format!("{path}<{kind}>"));
                return fields.iter().for_each(|(key, value)| self.add(&format!("{path}.{key}"), value));
            }
            Json::Array(items) if !items.is_empty() => {
                return items.iter().for_each(|item| self.add(&format!("{path}[]"), item));
            }
            _ => {}
        }
        self.0.insert(format!("{path}: {}", type_of(value)));
    }

    fn post(&mut self, served: &Served, path: &str, body: Json) {
        self.add(&format!("{path} "), &served.ok(path, body));
    }

    fn refusal(&mut self, path: &str, response: &Response) {
        self.add(&format!("{path} {} ", response.status), &response.json(response.status));
    }
}

#[test]
fn replies() {
    let folder = tempfile::tempdir().unwrap();
    let served = scripted(&format!("--alias m --slot-save-path {}", folder.path().display()));
    let mut shapes = Shapes::default();
    for (path, body) in [
        (CHAT, with(tools(CHAT), json!({"logprobs": true, "top_logprobs": 1}))),
        (COMPLETIONS, json!({"prompt": "x", "logprobs": 1, "echo": true})),
        (RESPONSES, with(tools(RESPONSES), json!({"include": ["message.output_text.logprobs"]}))),
        (MESSAGES, tools(MESSAGES)),
        (NATIVE, json!({"prompt": "x", "n_probs": 1, "return_tokens": true})),
    ] {
        shapes.post(&served, path, body.clone());
        let events = served.stream(path, with(body, json!({"stream_options": {"include_usage": true}})));
        events.iter().for_each(|event| shapes.add(&format!("{path} stream "), event));

        shapes.refusal(path, &served.post(path, &json!({})));
        let long = "x".repeat(5000);
        let prompt = (path != RESPONSES).then_some(&long);
        let long = json!({"prompt": prompt, "input": long, "messages": [{"role": "user", "content": long}]});
        shapes.refusal(&format!("{path} too long"), &served.post(path, &long));
    }
    for path in [COUNT_TOKENS, "/v1/embeddings", "/embedding", "/tokenize", "/detokenize", "/apply-template"]
    {
        shapes.post(&served, path, least(path));
    }
    shapes.post(&served, "/tokenize", json!({"content": "aé", "with_pieces": true}));
    for action in ["save", "restore", "erase"] {
        shapes.post(&served, &format!("/slots/0?action={action}"), json!({"filename": "slot"}));
    }
    for path in ["/health", "/v1/models", "/v1/models/m", "/props", "/slots"] {
        shapes.add(&format!("{path} "), &served.get(path).json(200));
    }
    shapes.refusal("/v1/models/absent", &served.get("/v1/models/absent"));
    record("http-replies", shapes.0);
}
