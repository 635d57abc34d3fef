//! The routes of OpenAI and Anthropic, whole and streamed.

use serde_json::{Value as Json, json};

use super::{CHAT, COMPLETIONS, HI_TOKENS, MESSAGES, RESPONSES, chatty, check, hi, joined, kinds, with};
use crate::tiny::{SCRIPT, SCRIPTED_LOGIT, TEMPLATE, Tiny, prompt};

/// With the end of the turn.
const SCRIPT_TOKENS: usize = SCRIPT.len() + 1;

#[test]
fn chat_completions() {
    let served = chatty().serve("--alias mine");
    let usage = json!({
        "prompt_tokens": HI_TOKENS, "completion_tokens": SCRIPT_TOKENS,
        "total_tokens": HI_TOKENS + SCRIPT_TOKENS,
    });
    for (path, cached) in [(CHAT, 0), ("/chat/completions", HI_TOKENS - 1)] {
        let choice =
            json!({"index": 0, "message": {"role": "assistant", "content": SCRIPT}, "finish_reason": "stop"});
        let usage = with(usage.clone(), json!({"prompt_tokens_details": {"cached_tokens": cached}}));
        let expected =
            json!({"object": "chat.completion", "model": "mine", "choices": [choice], "usage": usage});
        check(&served.ok(path, hi(json!({"model": "any"}))), expected);
    }
    let events = served.stream(CHAT, hi(json!({"stream_options": {"include_usage": true}})));
    let [first, .., last, totals, done] = &events[..] else { panic!("{events:?}") };
    check(
        first,
        json!({
            "object": "chat.completion.chunk", "id": last["id"],
            "choices": [{"delta": {"role": "assistant"}}],
        }),
    );
    check(totals, json!({"choices": [], "usage": usage}));
    assert_eq!(done, "[DONE]");

    let prefilled = json!([{"role": "user", "content": "hi"}, {"role": "assistant", "content": "o"}]);
    for (fields, text, reason) in [
        (json!({}), SCRIPT, "stop"),
        (json!({"max_completion_tokens": 2}), "Ca", "length"),
        (json!({"max_tokens": 4}), "Caf\u{fffd}", "length"),
        (json!({"stop": ["fé;", "é,"]}), "Caf", "stop"),
        (json!({"stop": "k!?"}), SCRIPT, "stop"),
        (json!({"messages": prefilled}), "k!", "stop"),
        (json!({"logit_bias": {"123": 100}, "max_tokens": 2}), "xx", "length"),
        (
            json!({"response_format": {"type": "json_schema", "json_schema": {"schema": {"const": 17}}}}),
            "17",
            "stop",
        ),
    ] {
        let choice = json!({"message": {"content": text}, "finish_reason": reason});
        check(&served.ok(CHAT, hi(fields.clone())), json!({"choices": [choice]}));
        let events = served.stream(CHAT, hi(fields));
        assert_eq!(
            ["delta/content", "finish_reason"].map(|at| joined(&events, &format!("/choices/0/{at}"))),
            [text, reason]
        );
    }
}

#[test]
fn logprobs_cover_the_reply_or_an_echoed_prompt() {
    let (served, unlikely) = (chatty().serve(""), -SCRIPTED_LOGIT);
    let request =
        hi(json!({"logprobs": true, "top_logprobs": 2, "max_tokens": 1, "logit_bias": [["x", 100]]}));
    let top = json!([{"token": "C", "logprob": 0}, {"logprob": unlikely}]);
    let expected = json!({
        "logprobs": {"content": [{"token": "x", "bytes": b"x", "logprob": unlikely, "top_logprobs": top}]},
    });
    check(&served.ok(CHAT, request.clone())["choices"][0], expected.clone());
    check(&served.stream(CHAT, request)[1]["choices"][0], expected);

    let request = json!({"prompt": "Cax", "echo": true, "logprobs": 1, "max_tokens": 0});
    let logprobs = json!({
        "tokens": ["<s>", "C", "a", "x"], "token_logprobs": [null, 0, 0, unlikely], "text_offset": [0, 0, 1, 2],
        "top_logprobs": [null, {"C": 0}, {"a": 0}, {"f": 0}],
    });
    let expected = json!({"choices": [{"text": "Cax", "logprobs": logprobs, "finish_reason": "length"}]});
    check(&served.ok(COMPLETIONS, request.clone()), expected.clone());
    check(&served.stream(COMPLETIONS, request)[0], expected);
}

#[test]
fn completions() {
    let served = chatty().serve("-n 3");
    let choices = ["Caf", "Caf", "k!", "k!"]
        .iter()
        .enumerate()
        .map(|(index, text)| json!({"index": index, "text": text}));
    let usage = json!({"prompt_tokens": 5, "completion_tokens": 12});
    let expected = json!({"object": "text_completion", "choices": Json::from_iter(choices), "usage": usage});
    check(&served.ok(COMPLETIONS, json!({"prompt": ["xy", prompt("o")], "n": 2})), expected);
    check(
        &served.ok("/completions", json!({"model": "m", "prompt": "o"})),
        json!({"choices": [{"text": "k!"}]}),
    );
    let events = served.stream(COMPLETIONS, json!({"prompt": "x", "max_tokens": 99, "echo": true}));
    assert_eq!(joined(&events, "/choices/0/text"), format!("x{SCRIPT}"));
    assert_eq!(events.last().unwrap(), "[DONE]");
}

#[test]
fn responses() {
    let served = chatty().serve("");
    let message =
        json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": SCRIPT}]});
    let usage = json!({"input_tokens": HI_TOKENS + "<system:be".len(), "output_tokens": SCRIPT_TOKENS});
    let expected = json!({"object": "response", "status": "completed", "output": [message], "usage": usage});
    let input = json!([{"role": "user", "content": [{"type": "input_text", "text": "hi"}]}]);
    check(&served.ok(RESPONSES, json!({"instructions": "be", "input": input})), expected.clone());

    let events = served.stream(RESPONSES, hi(json!({"instructions": "be"})));
    let order = "created in_progress output_item.added content_part.added output_text.delta output_text.done \
                 content_part.done output_item.done completed";
    assert_eq!(kinds(&events).join(" ").replace("response.", ""), order);
    assert!(events.iter().enumerate().all(|(index, event)| event["sequence_number"] == index));
    assert_eq!(joined(&events, "/delta"), SCRIPT);
    check(&events.last().unwrap()["response"], expected);
    let cut = json!({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}});
    check(&served.ok("/responses", hi(json!({"max_output_tokens": 2}))), cut);
}

#[test]
fn messages() {
    let served = chatty().serve("-c 64");
    let usage =
        json!({"input_tokens": HI_TOKENS, "cache_read_input_tokens": 0, "output_tokens": SCRIPT_TOKENS});
    let expected = json!({
        "type": "message", "role": "assistant", "content": [{"type": "text", "text": SCRIPT}], "usage": usage,
    });
    check(&served.ok(MESSAGES, hi(json!({"max_tokens": 99}))), expected);
    for (fields, reason, sequence) in [
        (json!({}), "end_turn", None),
        (json!({"max_tokens": 2}), "max_tokens", None),
        (json!({"stop_sequences": [","]}), "stop_sequence", Some(",")),
        (json!({"ignore_eos": true}), "model_context_window_exceeded", None),
    ] {
        let (request, ending) =
            (hi(with(fields, json!({"seed": 1}))), json!({"stop_reason": reason, "stop_sequence": sequence}));
        let (whole, events) = (served.ok(MESSAGES, request.clone()), served.stream(MESSAGES, request));
        check(&whole, ending.clone());
        let order = "message_start content_block_start content_block_delta content_block_stop message_delta message_stop";
        assert_eq!(kinds(&events).join(" "), order);
        assert_eq!(whole["content"][0]["text"], joined(&events, "/delta/text"));
        let usage = json!({"input_tokens": 1, "cache_read_input_tokens": HI_TOKENS - 1});
        check(&events[events.len() - 2], json!({"delta": ending, "usage": usage}));
    }
    let counted =
        served.ok("/v1/messages/count_tokens", hi(json!({"system": [{"type": "text", "text": "be"}]})));
    assert_eq!(counted, json!({"input_tokens": HI_TOKENS + "<system:be".len()}));
}

#[test]
fn embeddings_may_be_longer_than_a_batch() {
    // A token's hidden state is 8 at its place in the script, and BOS has place 0.
    let served = chatty().serve("-ub 16");
    let body = served.ok(
        "/v1/embeddings",
        json!({"input": ["x".repeat(89) + &"C".repeat(120), "xxaaaa"], "dimensions": 3}),
    );
    let data = json!([{"index": 0, "embedding": [0.6, 0.8, 0]}, {"index": 1, "embedding": [0.6, 0, 0.8]}]);
    check(&body, json!({"object": "list", "data": data, "usage": {"prompt_tokens": 217}}));
    let body = served
        .ok("/embeddings", json!({"model": "m", "input": "x", "dimensions": 1, "encoding_format": "base64"}));
    // The bytes of 1.0 are 00 00 80 3f.
    assert_eq!(body["data"][0]["embedding"], "AACAPw==");
    let body = served.ok("/embedding", json!({"content": "C", "dimensions": 2}));
    check(&body, json!([{"index": 0, "embedding": [[8, 0], [0, 8]]}]));
}

#[test]
fn sixteen_requests_at_once_get_what_each_gets_alone() {
    let served = Tiny::random().with("tokenizer.chat_template", TEMPLATE).serve("-np 8 -c 512");
    let ask = |number: usize, reuses: bool| {
        let messages = json!([{"role": "user", "content": "abcdefg".repeat(number) + &number.to_string()}]);
        let fields = json!({"temperature": 0, "max_tokens": 80, "logprobs": true, "ignore_eos": true});
        served.ok(CHAT, with(fields, json!({"messages": messages, "cache_prompt": reuses})))["choices"].take()
    };
    let together = std::thread::scope(|scope| {
        std::array::from_fn::<_, 16, _>(|number| scope.spawn(move || ask(number, true)))
            .map(|asked| asked.join().unwrap())
    });
    for (number, reply) in together.iter().enumerate() {
        assert_eq!(reply[0]["logprobs"]["content"].as_array().unwrap().len(), 80);
        assert!(*reply == ask(number, false), "{number}");
    }
}

#[test]
fn a_seed_gives_the_reply_of_run_and_each_further_choice_the_next_seed() {
    let tiny = Tiny::random();
    let expected =
        [5, 6].map(|seed| tiny.ok(&format!("run -p abc -s {seed} --temp 2 --regex [a-z]{{20}}")).stdout);
    assert_ne!(expected[0], expected[1]);
    let body = tiny
        .serve("--temp 2")
        .ok(COMPLETIONS, json!({"prompt": "abc", "seed": 5, "n": 2, "regex": "[a-z]{20}"}));
    check(&body["choices"], expected.iter().map(|text| json!({"text": text.trim_end()})).collect());
}

#[test]
fn an_echo_leaves_out_the_space_that_the_tokenizer_added() {
    let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
    let tokens = Vec::from_iter(["▁", "<s>", "</s>"].map(String::from).into_iter().chain(bytes));
    let tiny = crate::tiny::Tiny::random()
        .with("tokenizer.ggml.tokens", tokens)
        .with("tokenizer.ggml.token_type", [vec![1i32, 3, 3], vec![6; 256]].concat())
        .with("tokenizer.ggml.add_space_prefix", true);
    let reply = tiny
        .serve("")
        .ok("/v1/completions", json!({"prompt": "ab", "echo": true, "logprobs": 0, "max_tokens": 0}));
    let logprobs = json!({"tokens": ["<s>", " ", "a", "b"], "text_offset": [0, 0, 0, 1]});
    check(&reply["choices"][0], json!({"text": "ab", "logprobs": logprobs}));
}
