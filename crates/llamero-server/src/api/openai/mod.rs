//! OpenAI's chat completions, completions and responses.

mod chat;
mod input;
mod responses;
mod text;

use llamero_engine::serving::Usage;
use llamero_text::ToolChoice;
use serde::Deserialize;
use serde_json::{Value as Json, json};

pub(super) use self::chat::{Chat, conversation};
pub(super) use self::responses::Responses;
pub(super) use self::text::Text;
use super::generate::Stream;
use super::reply::{Choice, Reply};
use crate::error::{Error, Result};
use crate::model::Model;

const FINGERPRINT: &str = concat!("llamero-", env!("CARGO_PKG_VERSION"));

#[derive(Default, Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

impl StreamOptions {
    /// Whether a chunk without choices, which has the totals, comes last.
    fn has_usage(options: &Option<Self>) -> bool {
        options.as_ref().is_some_and(|options| options.include_usage == Some(true))
    }
}

fn envelope(object: &str, reply: &Reply, model: &Model, choices: Json) -> Json {
    json!({
        "id": reply.id, "object": object, "created": reply.created, "model": model.name,
        "system_fingerprint": FINGERPRINT, "choices": choices,
    })
}

/// An envelope with the totals.
fn last_envelope(object: &str, reply: &Reply, model: &Model, choices: Json) -> Json {
    let (mut body, Usage { prompt_tokens, cached_tokens, generated_tokens, .. }) =
        (envelope(object, reply, model, choices), reply.usage());
    let reasoning_tokens: usize = reply.choices.iter().map(|choice| choice.reasoning_tokens).sum();
    body["usage"] = json!({
        "prompt_tokens": prompt_tokens, "completion_tokens": generated_tokens,
        "total_tokens": prompt_tokens + generated_tokens, "prompt_tokens_details": {"cached_tokens": cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": reasoning_tokens},
    });
    body["timings"] = reply.choices[0].timings();
    body
}

/// Sends a chunk of one choice. Its last has the timings.
fn send_chunk(object: &str, reply: &Reply, model: &Model, index: usize, entry: Json, out: &mut Stream) {
    let is_last = !entry["finish_reason"].is_null();
    let mut chunk = envelope(object, reply, model, json!([entry]));
    if is_last {
        chunk["timings"] = reply.choices[index].timings();
    }
    out.data(&chunk);
}

fn finish_reason(choice: &Choice) -> Option<&'static str> {
    choice.end.as_ref().map(|_| match choice.calls.len() {
        _ if choice.is_cut() => "length",
        0 => "stop",
        _ => "tool_calls",
    })
}

/// Responses put the name of a chosen tool one level higher than chat completions do.
fn tool_choice(choice: &Json) -> Result<ToolChoice> {
    match (choice.as_str(), choice["function"]["name"].as_str().or(choice["name"].as_str())) {
        _ if choice.is_null() => Ok(ToolChoice::Auto),
        (Some("auto"), _) => Ok(ToolChoice::Auto),
        (Some("none"), _) => Ok(ToolChoice::None),
        (Some("required"), _) => Ok(ToolChoice::Required),
        (_, Some(name)) => Ok(ToolChoice::Named(name.to_owned())),
        _ => Err(Error::invalid("tool_choice is auto, none, required or a function")),
    }
}

/// The template's variables for an effort of reasoning.
fn effort_variables(effort: Option<&str>) -> serde_json::Map<String, Json> {
    let variable = |effort| {
        if effort == "none" { ("enable_thinking", json!(false)) } else { ("reasoning_effort", json!(effort)) }
    };
    effort.map(variable).map(|(name, value)| (name.to_owned(), value)).into_iter().collect()
}
