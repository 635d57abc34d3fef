//! Anthropic's `/v1/messages`, and its count of tokens.

mod input;

use llamero_engine::End;
use llamero_engine::serving::Usage;
use serde_json::{Value as Json, json};

use super::blocks::{Block, Blocks, Change, Kind};
use super::generate::{Dialect, Stream};
use super::reply::{Choice, Reply, Step};
use crate::app::blocking;
use crate::completion::{Completion, render};
use crate::error::{Api, Error, Result};
use crate::http::{Posted, parse};
use crate::model::Model;

#[derive(Default)]
pub(super) struct Messages {
    blocks: Blocks,
}

pub(super) async fn count_tokens(
    Posted { app, model, body, place: _place }: Posted,
) -> Result<axum::Json<Json>> {
    let count = move || {
        render(
            input::conversation(&body)?,
            budget(&body).or(app.config.reasoning_budget),
            &parse(&body)?,
            &model,
            &app.config,
        )
    };
    Ok(json!({"input_tokens": blocking(count).await?.ids.len()}).into())
}

fn budget(body: &Json) -> Option<usize> {
    body["thinking"]["budget_tokens"].as_u64().map(|tokens| tokens as usize)
}

impl Dialect for Messages {
    const ID: &str = "msg_";

    fn read(body: &Json) -> Result<(Self, Completion)> {
        let format = [&body["output_config"]["format"], &body["output_format"]]
            .into_iter()
            .find(|format| !format.is_null())
            .cloned();
        let completion = Completion::chat(input::conversation(body)?);
        Ok((
            Self::default(),
            Completion { format, reasoning_budget: budget(body), has_choices: false, ..completion },
        ))
    }

    fn whole(&mut self, reply: &Reply, model: &Model) -> Json {
        message(
            reply,
            model,
            Blocks::of(&reply.choices[0]).0.iter().map(|block| content(block, &block.text)).collect(),
        )
    }

    fn open(&mut self, reply: &Reply, model: &Model, out: &mut Stream) {
        out.typed(&json!({"type": "message_start", "message": message(reply, model, json!([]))}));
    }

    fn step(&mut self, reply: &Reply, _: &Model, step: &Step, out: &mut Stream) {
        for (index, change) in self.blocks.take_in(&reply.choices[0], step) {
            let block = &self.blocks.0[index];
            let delta = |delta: Json| json!({"type": "content_block_delta", "index": index, "delta": delta});
            out.typed(&match (change, &block.kind) {
                (Change::Start, _) => json!({"type": "content_block_start", "index": index, "content_block": content(block, "")}),
                (Change::Text(text), Kind::Reasoning) => delta(json!({"type": "thinking_delta", "thinking": text})),
                (Change::Text(text), Kind::Text) => delta(json!({"type": "text_delta", "text": text})),
                (Change::Text(text), Kind::Call { .. }) => delta(json!({"type": "input_json_delta", "partial_json": text})),
                (Change::End, _) => json!({"type": "content_block_stop", "index": index}),
            });
        }
    }

    fn close(&mut self, reply: &Reply, _: &Model, out: &mut Stream) {
        let (reason, sequence) = stop(&reply.choices[0]);
        let delta = json!({"stop_reason": reason, "stop_sequence": sequence});
        out.typed(&json!({"type": "message_delta", "delta": delta, "usage": usage(reply)}));
        out.typed(&json!({"type": "message_stop"}));
    }

    fn fail(&mut self, _: &Reply, _: &Model, error: &Error, out: &mut Stream) {
        out.typed(&error.body(Api::Anthropic));
    }
}

fn message(reply: &Reply, model: &Model, content: Json) -> Json {
    let (reason, sequence) = stop(&reply.choices[0]);
    json!({
        "id": reply.id, "type": "message", "role": "assistant", "model": model.name, "content": content,
        "stop_reason": reason, "stop_sequence": sequence, "usage": usage(reply),
    })
}

fn content(block: &Block, text: &str) -> Json {
    match &block.kind {
        Kind::Reasoning => json!({"type": "thinking", "thinking": text, "signature": ""}),
        Kind::Text => json!({"type": "text", "text": text}),
        Kind::Call { id, name } => {
            json!({"type": "tool_use", "id": id, "name": name, "input": serde_json::from_str(text).unwrap_or(json!({}))})
        }
    }
}

/// The reason, and any stop string.
fn stop(choice: &Choice) -> (Option<&'static str>, Option<&str>) {
    match &choice.end {
        None => (None, None),
        Some(End::Length) => (Some("max_tokens"), None),
        Some(End::ContextFull) => (Some("model_context_window_exceeded"), None),
        Some(_) if !choice.calls.is_empty() => (Some("tool_use"), None),
        Some(End::Stop(text)) => (Some("stop_sequence"), Some(text)),
        Some(End::Turn) => (Some("end_turn"), None),
    }
}

/// Here the cached tokens are not among the input's.
fn usage(reply: &Reply) -> Json {
    let Usage { prompt_tokens, cached_tokens, generated_tokens, .. } = reply.usage();
    json!({
        "input_tokens": prompt_tokens - cached_tokens, "cache_read_input_tokens": cached_tokens,
        "cache_creation_input_tokens": 0, "output_tokens": generated_tokens,
    })
}
