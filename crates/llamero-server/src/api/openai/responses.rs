//! The reply of `/v1/responses`.

use llamero_engine::serving::Usage;
use serde_json::{Value as Json, json};

use super::input::conversation;
use crate::api::blocks::{Block, Blocks, Change, Kind};
use crate::api::generate::{Dialect, Stream};
use crate::api::reply::{Reply, Step};
use crate::app::now;
use crate::completion::Completion;
use crate::error::{Error, Result};
use crate::model::Model;

/// The fields of a request that its response repeats.
const REPEATED: [&str; 8] =
    ["instructions", "max_output_tokens", "metadata", "reasoning", "temperature", "text", "top_p", "user"];

pub(in crate::api) struct Responses {
    repeated: Json,
    blocks: Blocks,
    /// The events sent so far.
    sequence: usize,
    /// The tokens up to the last that added to a block.
    tokens_sent: usize,
}

impl Dialect for Responses {
    const ID: &str = "resp_";

    fn read(body: &Json) -> Result<(Self, Completion)> {
        let conversation = conversation(body)?;
        let mut repeated = Json::from_iter(REPEATED.map(|field| (field, body[field].clone())));
        repeated["tools"] = body["tools"].as_array().cloned().unwrap_or_default().into();
        repeated["tool_choice"] =
            if body["tool_choice"].is_null() { json!("auto") } else { body["tool_choice"].clone() };
        repeated["parallel_tool_calls"] = conversation.parallel_tool_calls.into();
        let has_logprobs = body["include"]
            .as_array()
            .is_some_and(|list| list.contains(&json!("message.output_text.logprobs")));
        let completion = Completion {
            format: Some(body["text"]["format"].clone()).filter(|format| !format.is_null()),
            logprobs: has_logprobs.then(|| body["top_logprobs"].as_u64().unwrap_or(0) as usize),
            has_choices: false,
            ..Completion::chat(conversation)
        };
        Ok((Self { repeated, blocks: Blocks::default(), sequence: 0, tokens_sent: 0 }, completion))
    }

    fn whole(&mut self, reply: &Reply, model: &Model) -> Json {
        self.blocks = Blocks::of(&reply.choices[0]);
        self.response(reply, model)
    }

    fn open(&mut self, reply: &Reply, model: &Model, out: &mut Stream) {
        for kind in ["response.created", "response.in_progress"] {
            self.send(kind, json!({"response": self.response(reply, model)}), out);
        }
    }

    fn step(&mut self, reply: &Reply, model: &Model, step: &Step, out: &mut Stream) {
        for (index, change) in self.blocks.take_in(&reply.choices[0], step) {
            let block = &self.blocks.0[index];
            let (subject, field) = match block.kind {
                Kind::Reasoning => ("reasoning_text", "text"),
                Kind::Text => ("output_text", "text"),
                Kind::Call { .. } => ("function_call_arguments", "arguments"),
            };
            let item = self.item(index, block, matches!(change, Change::End), reply, model);
            let (id, part) = (item["id"].clone(), item["content"].get(0).map(|part| json!({"part": part})));
            let events = match change {
                Change::Start => {
                    let mut bare = item;
                    bare.get_mut("content").into_iter().for_each(|content| *content = json!([]));
                    vec![
                        ("output_item.added".to_owned(), Some(json!({"item": bare}))),
                        ("content_part.added".to_owned(), part),
                    ]
                }
                Change::Text(text) => {
                    let first = std::mem::replace(&mut self.tokens_sent, reply.choices[0].tokens.len());
                    let logprobs = reply.choices[0].probabilities(first, model);
                    vec![(format!("{subject}.delta"), Some(json!({"delta": text, "logprobs": logprobs})))]
                }
                Change::End => vec![
                    (
                        format!("{subject}.done"),
                        Some(
                            json!({field: block.text, "name": item["name"], "logprobs": item["content"][0]["logprobs"]}),
                        ),
                    ),
                    ("content_part.done".to_owned(), part),
                    ("output_item.done".to_owned(), Some(json!({"item": item}))),
                ],
            };
            for (kind, mut event) in events.into_iter().filter_map(|(kind, event)| Some((kind, event?))) {
                (event["output_index"], event["item_id"], event["content_index"]) =
                    (index.into(), id.clone(), 0.into());
                self.send(&format!("response.{kind}"), event, out);
            }
        }
    }

    fn close(&mut self, reply: &Reply, model: &Model, out: &mut Stream) {
        let kind = if reply.choices[0].is_cut() { "response.incomplete" } else { "response.completed" };
        self.send(kind, json!({"response": self.response(reply, model)}), out);
    }

    fn fail(&mut self, reply: &Reply, model: &Model, error: &Error, out: &mut Stream) {
        let mut response = self.response(reply, model);
        (response["status"], response["error"]) =
            (json!("failed"), json!({"code": "server_error", "message": error.message}));
        self.send("response.failed", json!({"response": response}), out);
    }
}

impl Responses {
    fn send(&mut self, kind: &str, mut event: Json, out: &mut Stream) {
        (event["type"], event["sequence_number"]) = (kind.into(), self.sequence.into());
        self.sequence += 1;
        out.typed(&event);
    }

    fn response(&self, reply: &Reply, model: &Model) -> Json {
        let (choice, Usage { prompt_tokens, cached_tokens, generated_tokens, .. }) =
            (&reply.choices[0], reply.usage());
        let usage = json!({
            "input_tokens": prompt_tokens, "input_tokens_details": {"cached_tokens": cached_tokens, "cache_write_tokens": 0},
            "output_tokens": generated_tokens, "output_tokens_details": {"reasoning_tokens": choice.reasoning_tokens},
            "total_tokens": prompt_tokens + generated_tokens,
        });
        let output = self
            .blocks
            .0
            .iter()
            .enumerate()
            .map(|(index, block)| self.item(index, block, true, reply, model));
        let mut response = json!({
            "id": reply.id, "object": "response", "created_at": reply.created, "model": model.name,
            "status": if choice.end.is_none() { "in_progress" } else if choice.is_cut() { "incomplete" } else { "completed" },
            "incomplete_details": choice.is_cut().then(|| json!({"reason": "max_output_tokens"})),
            "completed_at": (choice.end.is_some() && !choice.is_cut()).then(now),
            "error": null, "store": false, "output": Json::from_iter(output), "usage": choice.end.as_ref().map(|_| usage),
        });
        self.repeated
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(field, value)| response[field] = value.clone());
        response
    }

    fn item(&self, index: usize, block: &Block, has_text: bool, reply: &Reply, model: &Model) -> Json {
        let (choice, text) = (&reply.choices[0], if has_text { block.text.as_str() } else { "" });
        let is_cut = choice.is_cut() && index + 1 == self.blocks.0.len();
        let status = if !has_text {
            "in_progress"
        } else if is_cut {
            "incomplete"
        } else {
            "completed"
        };
        let id = |prefix| format!("{prefix}_{}{index}", reply.id.trim_start_matches(Self::ID));
        match &block.kind {
            Kind::Reasoning => {
                let content = json!([{"type": "reasoning_text", "text": text}]);
                json!({"id": id("rs"), "type": "reasoning", "status": status, "summary": [], "content": content})
            }
            Kind::Text => {
                let logprobs = if has_text { choice.probabilities(0, model) } else { Vec::new() };
                let content =
                    json!([{"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}]);
                json!({"id": id("msg"), "type": "message", "status": status, "role": "assistant", "content": content})
            }
            Kind::Call { id: call, name } => {
                json!({"id": id("fc"), "type": "function_call", "status": status, "call_id": call, "name": name, "arguments": text})
            }
        }
    }
}
