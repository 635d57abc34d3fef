//! The bodies of HTTP requests, from the router to the reply. There is no socket.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, StatusCode};
use llamero_engine::sampling::SamplingParams;
use llamero_engine::{Engine, Options};
use llamero_models::{AttentionShape, Model, Pass, Spec, StateShape};
use llamero_server::{Catalog, Config, Description, Loaded};
use llamero_tensor::{DType, Reference, Tensor};
use llamero_text::{ChatTemplate, GrammarCache};
use serde_json::{Value as Json, json};
use tokio::runtime::{Builder, Runtime};
use tower::ServiceExt;

use crate::Verdict;
use crate::fixtures::{TOKENIZERS, template, tools};

/// Each model is named after the format of its calls.
const MODELS: [&str; 4] = ["hermes", "xml", "gemma", "harmony"];
const CONTEXT: usize = 1024;
const WIDTH: usize = 4;

static SERVER: LazyLock<(Runtime, Router)> = LazyLock::new(|| {
    let config = Config { max_tokens: Some(4), ..Config::default() };
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    (runtime, llamero_server::router(config, Box::new(Bigrams)))
});

/// An input is JSON with a `path` and a `body`, or else the body of a chat completion. No reply may be a 500, and
/// each must be JSON or a stream of it.
pub fn check(input: &[u8]) -> Verdict {
    let case: Json = serde_json::from_slice(input).unwrap_or_default();
    let request = match case["path"].as_str() {
        Some(path) if path.starts_with('/') => {
            Request::post(path).body(Body::from(case["body"].to_string()))?
        }
        _ => Request::post("/v1/chat/completions").body(Body::from(input.to_vec()))?,
    };
    let (runtime, router) = &*SERVER;
    let exchange = async {
        let response = router.clone().oneshot(request).await.unwrap();
        (response.status(), to_bytes(response.into_body(), usize::MAX).await.unwrap())
    };
    // A request may ask for minutes of tokens. Its client leaves, so that the fuzzer can go on.
    let patience = Duration::from_secs(if cfg!(feature = "libfuzzer") { 2 } else { 600 });
    let (status, body) = runtime.block_on(async { tokio::time::timeout(patience, exchange).await })?;

    let body = str::from_utf8(&body).unwrap();
    assert_ne!(status, StatusCode::INTERNAL_SERVER_ERROR, "{body}");
    let documents = body.lines().filter(|line| !line.is_empty() && !line.starts_with(['e', ':']));
    for document in documents.map(|line| line.trim_start_matches("data: ")).filter(|&data| data != "[DONE]") {
        assert!(serde_json::from_str::<serde::de::IgnoredAny>(document).is_ok(), "{document}");
    }
    if status.is_success() { Ok(()) } else { Err(body.into()) }
}

/// Models that look only at the last token, so that nearly all the time goes to the server.
struct Bigrams;

struct Bigram {
    spec: Spec,
    table: Tensor,
}

impl Catalog for Bigrams {
    fn names(&self) -> Vec<String> {
        MODELS.map(str::to_owned).into()
    }

    fn capacity(&self) -> Option<usize> {
        Some(MODELS.len())
    }

    fn load(&self, name: &str) -> Result<Loaded, String> {
        let (tokenizer, backend) = (TOKENIZERS[1].clone(), Arc::new(Reference::new()));
        let mut rng = fastrand::Rng::with_seed(0);
        let weights = Vec::from_iter((0..WIDTH * tokenizer.len()).flat_map(|_| rng.f32().to_le_bytes()));
        let table = Tensor::weight(&*backend, DType::F32, &[WIDTH, tokenizer.len()], weights).unwrap();
        let layer = AttentionShape { kv_heads: 1, key_width: WIDTH, value_width: WIDTH, window: None };
        let spec = Spec {
            vocabulary: tokenizer.len(),
            width: WIDTH,
            trained_context: CONTEXT,
            has_fixed_context: false,
            is_causal: true,
            pooling: None,
            layers: vec![StateShape::Attention(layer)],
            blocks: 0..1,
        };
        let options = Options { max_sequences: 2, ..Options::new(CONTEXT) };
        let grammars = Arc::new(GrammarCache::new(tokenizer.clone(), tokenizer.len()));
        let description = Description {
            template: Ok(ChatTemplate::new(&template(name), &tokenizer).unwrap()),
            tokenizer,
            sampling: SamplingParams { seed: Some(0), ..SamplingParams::default() },
            pooling: None,
            grammars,
            parameters: 0,
            size: 0,
        };
        let engine = Engine::new(Arc::new(Bigram { spec, table }), backend, options).unwrap();
        Ok(Loaded { engine, fingerprint: 0, description })
    }
}

impl Model for Bigram {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn hidden(&self, pass: &mut Pass) -> llamero_tensor::Result<Tensor> {
        self.table.get_rows(&pass.tokens)?.get_rows(&pass.wanted)
    }

    fn logits(&self, hidden: &Tensor) -> llamero_tensor::Result<Tensor> {
        self.table.matmul(hidden)
    }
}

/// A request for each route, whole and streamed. Together they have nearly every field.
pub fn seeds() -> Vec<Vec<u8>> {
    let (tools, mut seeds) = (tools(), Vec::new());
    let schema = &tools[0]["function"]["parameters"];
    let call = json!({"id": "a", "type": "function", "function": {"name": "f", "arguments": "{\"x\": 1}"}});
    let chat = json!({
        "messages": [
            {"role": "system", "content": [{"type": "text", "text": "é"}]}, {"role": "user", "content": "a"},
            {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "a", "content": "b"},
        ],
        "tools": tools, "tool_choice": "required", "parallel_tool_calls": false, "reasoning_effort": "low",
        "logprobs": true, "top_logprobs": 2, "stream_options": {"include_usage": true}, "max_completion_tokens": 6,
    });
    let messages = json!({
        "system": [{"type": "text", "text": "a"}], "max_tokens": 6, "stop_sequences": ["b"],
        "messages": [
            {"role": "user", "content": "a"},
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "b"}, {"type": "tool_use", "id": "a", "name": "f", "input": {"x": 1}},
            ]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "c"}]},
        ],
        "tools": [{"name": "f", "input_schema": schema}], "tool_choice": {"type": "tool", "name": "f"},
        "thinking": {"type": "enabled", "budget_tokens": 2},
    });
    let requests = json!({
        "/v1/chat/completions": chat, "/apply-template": chat,
        "/v1/messages": messages, "/v1/messages/count_tokens": messages,
        "/chat/completions": {
            "messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "{"}], "n": 2,
            "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
            "chat_template_kwargs": {"enable_thinking": true}, "thinking_budget_tokens": 1, "reasoning_format": "none",
        },
        "/v1/responses": {
            "instructions": "a", "max_output_tokens": 6, "reasoning": {"effort": "low"},
            "input": [
                {"role": "user", "content": [{"type": "input_text", "text": "a"}]},
                {"type": "reasoning", "summary": [{"type": "summary_text", "text": "b"}]},
                {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "a", "output": "c"},
            ],
            "tools": [{"type": "function", "name": "f"}], "text": {"format": {"type": "json_object"}},
            "include": ["message.output_text.logprobs"], "top_logprobs": 1,
        },
        "/v1/completions": {
            "prompt": ["a é", [1, "b"]], "echo": true, "logprobs": 2, "best_of": 1, "stop": "a", "regex": "[a-c]+",
            "logit_bias": {"5": 2, "a": false}, "presence_penalty": 0.5, "frequency_penalty": 0.5, "seed": 1,
        },
        "/completion": {
            "prompt": [1, "a a a"], "n_predict": 6, "n_probs": 2, "n_cmpl": 1, "return_tokens": true, "id_slot": 0,
            "cache_prompt": false, "ignore_eos": true, "response_fields": ["timings/prompt_n"], "logit_bias": [[5, 1]],
            "temperature": 1.5, "top_k": 9, "top_p": 0.9, "min_p": 0.1, "typical_p": 0.9, "repeat_penalty": 1.1,
            "repeat_last_n": 4, "xtc_probability": 0.5, "xtc_threshold": 0.1, "dry_multiplier": 1, "dry_base": 2,
            "dry_allowed_length": 1, "dry_penalty_last_n": -1, "dry_sequence_breakers": ["\n"], "mirostat": 0,
        },
        "/completions": {"prompt": "a", "grammar": "root ::= [a-z]{2,}", "max_tokens": 3},
        "/v1/embeddings": {"input": ["a", [1, 2]], "dimensions": 2, "encoding_format": "base64"},
        "/embeddings": {"content": "a", "embd_normalize": 1},
        "/tokenize": {"content": "é <think>", "add_special": true, "parse_special": false, "with_pieces": true},
        "/detokenize": {"tokens": [1, 200]},
        "/slots/0?action=erase": {"filename": "a"},
    });
    for (path, body) in requests.as_object().unwrap() {
        for is_streamed in [false, true] {
            let mut body = body.clone();
            (body["model"], body["stream"]) =
                (MODELS[seeds.len() * 3 / 2 % MODELS.len()].into(), is_streamed.into());
            seeds.push(json!({"path": path, "body": body}).to_string().into_bytes());
        }
    }
    seeds
}
