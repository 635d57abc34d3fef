//! What cannot be honoured, in the shape and with the status of each API.

use serde_json::{Value as Json, json};

use super::{CHAT, COMPLETIONS, MESSAGES, RESPONSES, chatty, check, hi};
use crate::command::finish;
use crate::tiny::{SCRIPT, TEMPLATE, Tiny, ids};

const GENERATING: [&str; 5] = [CHAT, COMPLETIONS, RESPONSES, MESSAGES, "/completion"];

#[test]
fn a_prompt_beyond_the_context_gets_both_numbers() {
    let (served, text) = (chatty().serve("-c 32"), "x".repeat(40));
    let openai = |tokens: usize| {
        let message = format!("the prompt has {tokens} tokens, but the context holds only 32");
        let message = format!("the request exceeds the available context size: {message}");
        json!({"error": {"message": message, "type": "invalid_request_error", "code": "context_length_exceeded"}})
    };
    let anthropic =
        json!({"type": "invalid_request_error", "message": "prompt is too long: 48 tokens > 32 maximum"});
    for (path, expected) in [
        (CHAT, openai(48)),
        (RESPONSES, openai(48)),
        (COMPLETIONS, openai(41)),
        ("/v1/embeddings", openai(41)),
        (MESSAGES, json!({"type": "error", "error": anthropic})),
        (
            "/completion",
            json!({
                "error": {"code": 400, "type": "exceed_context_size_error", "n_prompt_tokens": 41, "n_ctx": 32},
            }),
        ),
    ] {
        for stream in [false, true] {
            let prompt = (path != RESPONSES).then_some(&text);
            let body = json!({
                "messages": [{"role": "user", "content": text}], "input": text, "prompt": prompt,
                "stream": stream,
            });
            check(&served.post(path, &body).json(400), expected.clone());
        }
    }
}

#[test]
fn a_constraint_that_does_not_compile_is_a_400_on_every_route() {
    let served = chatty().serve("");
    for schema in [
        json!({"type": "colour"}),
        json!({"$ref": "#/absent"}),
        json!({"type": "string", "pattern": "("}),
        json!(false),
    ] {
        let format = json!({"type": "json_schema", "schema": schema});
        for (path, fields) in [
            (
                CHAT,
                json!({
                    "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
                    "stream": true,
                }),
            ),
            (RESPONSES, json!({"text": {"format": format}})),
            (MESSAGES, json!({"output_config": {"format": format}})),
            ("/completion", json!({"prompt": "x", "json_schema": schema})),
            (COMPLETIONS, json!({"prompt": "x", "grammar": "root ::= absent"})),
            (COMPLETIONS, json!({"prompt": "x", "regex": "("})),
        ] {
            served.post(path, &hi(fields)).refused(400, "constraint");
        }
    }
    assert_eq!(served.metric("llamero_batches_total"), 0.0);
}

#[test]
fn what_cannot_be_honoured_is_named() {
    let template = format!("{{{{ raise_exception('only one') if messages[1] }}}}{TEMPLATE}");
    let served = Tiny::scripted().with("tokenizer.chat_template", template).serve("");
    let part = |kind: &str| json!([{"role": "user", "content": [{"type": kind}]}]);
    let late = json!([{"role": "user", "content": "a"}, {"role": "system", "content": "b"}]);
    for (path, fields, cause) in [
        (CHAT, json!({"messages": part("image_url")}), "image_url"),
        (RESPONSES, json!({"input": part("input_image")}), "input_image"),
        (MESSAGES, json!({"messages": part("image")}), "'image'"),
        (RESPONSES, json!({"previous_response_id": "r"}), "previous_response_id"),
        (RESPONSES, json!({"tools": [{"type": "web_search"}]}), "web_search"),
        (CHAT, json!({"tools": [{"type": "function", "function": {"name": "f"}}]}), "tools"),
        (CHAT, json!({"messages": late}), "only one"),
        (CHAT, json!({"messages": []}), "no message"),
        (CHAT, json!({"temperature": "hot"}), "temperature"),
        (CHAT, json!({"top_p": 2}), "top_p"),
        (CHAT, json!({"n": 129}), "128"),
        (CHAT, json!({"n": 0}), "128"),
        (CHAT, json!({"logprobs": true, "top_logprobs": 101}), "100"),
        (CHAT, json!({"logit_bias": {"259": 1}}), "token 259"),
        (CHAT, json!({"id_slot": 4}), "no slot 4"),
        (CHAT, json!({"stop": vec!["a"; 257]}), "256"),
        (COMPLETIONS, json!({"prompt": "x", "suffix": "y"}), "suffix"),
        (COMPLETIONS, json!({"prompt": [1, 259]}), "token 259"),
        (COMPLETIONS, json!({"prompt": []}), "empty"),
        ("/completion", json!({"prompt": "x", "mirostat": 2}), "mirostat"),
        ("/detokenize", json!({"tokens": [259]}), "token 259"),
        ("/v1/embeddings", json!({"dimensions": 65}), "64"),
    ] {
        served.post(path, &hi(fields)).refused(400, cause);
    }
    Tiny::scripted().serve("").post(CHAT, &hi(json!({}))).refused(400, "no chat template");
}

#[test]
fn malformed_bodies_and_wrong_routes() {
    let served = chatty().serve("");
    let nested = |depth| format!(r#"{{"prompt": "k", "x": {}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    for path in GENERATING {
        for body in ["{", "[]", "\"x\"", &nested(128), &nested(100_000)] {
            served.begin(path, "", body).response().refused(400, "not a JSON object");
        }
        served.post(path, &json!({})).refused(400, "");
        served.get(path).refused(405, "method");
    }
    assert_eq!(served.begin("/completion", "", &nested(120)).response().json(200)["content"], "!");
    check(
        &served.get("/v1/absent").json(404),
        json!({"error": {"type": "invalid_request_error", "param": null}}),
    );
    check(
        &served.get("/v1/messages/absent").json(404),
        json!({"type": "error", "error": {"type": "not_found_error"}}),
    );
    check(&served.get("/absent").json(404), json!({"error": {"code": 404, "type": "not_found_error"}}));
    assert!(served.connect().send("not HTTP\r\n\r\n").rest().starts_with(b"HTTP/1.1 400"));
}

#[test]
fn a_reply_that_fails_half_way_ends_in_an_error_of_its_api() {
    let served = chatty().serve("");
    for (path, pointer) in
        GENERATING.map(|path| (path, if path == RESPONSES { "/response/error" } else { "/error" }))
    {
        let prompt = (path != RESPONSES).then_some("x");
        let request = hi(json!({"prompt": prompt, "regex": "ab", "logit_bias": [[ids("b")[0], false]]}));
        served.post(path, &request).refused(400, "ruled out");
        let events = served.stream(path, request);
        let error = events.last().unwrap().pointer(pointer).unwrap_or(&Json::Null);
        assert_eq!(error["message"], "every token is ruled out", "{events:?}");
    }
    assert_eq!(served.ok(CHAT, hi(json!({})))["choices"][0]["message"]["content"], SCRIPT);
}

#[test]
fn a_server_that_cannot_start_says_why() {
    let (tiny, taken) = (chatty(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    tiny.write("empty", "\n");
    tiny.write("broken.jinja", "{% if");
    for (flags, status, cause) in [
        (&format!("--port {}", taken.local_addr().unwrap().port())[..], 1, "cannot listen"),
        ("--top-p 2", 1, "top_p"),
        ("--api-key=", 1, "cannot be empty"),
        ("--api-key-file empty", 1, "no key"),
        ("--chat-template-kwargs [1]", 1, "not a JSON object"),
        ("--chat-template-file broken.jinja", 1, "template"),
        ("--cache-dir empty", 1, "empty"),
        ("-np 9999", 1, "sequences"),
        ("--models-dir .", 2, "--models-dir"),
    ] {
        finish(&mut tiny.command(&format!("serve --host 127.0.0.1 --port 0 {flags}")), b"")
            .failed(status, cause);
    }
    std::fs::write(tiny.path(), "<!DOCTYPE html>").unwrap();
    finish(&mut tiny.command("serve --host 127.0.0.1 --port 0"), b"").failed(1, "HTML page");
}
