//! `/v1/chat/completions`.

use llamero_text::{Conversation, ReplyEvent};
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use super::{StreamOptions, effort_variables, finish_reason, last_envelope, send_chunk, tool_choice};
use crate::api::content::text_of;
use crate::api::generate::{Dialect, Stream};
use crate::api::reply::{Choice, Reply, Step};
use crate::completion::Completion;
use crate::error::{Api, Error, Result};
use crate::http::parse;
use crate::model::Model;

const CHUNK: &str = "chat.completion.chunk";

#[derive(Deserialize)]
struct Prompt {
    messages: Vec<Map<String, Json>>,
    tools: Option<Vec<Json>>,
    parallel_tool_calls: Option<bool>,
    reasoning_effort: Option<String>,
}

#[derive(Deserialize)]
pub(in crate::api) struct Chat {
    logprobs: Option<bool>,
    top_logprobs: Option<usize>,
    stream_options: Option<StreamOptions>,
}

pub(in crate::api) fn conversation(body: &Json) -> Result<Conversation> {
    let Prompt { messages, tools, parallel_tool_calls, reasoning_effort } = parse(body)?;
    let flatten = |mut message: Map<String, Json>| {
        if let Some(content) = message.get_mut("content").filter(|content| content.is_array()) {
            *content = text_of(content)?.into();
        }
        Ok(Json::Object(message))
    };
    let mut kwargs = effort_variables(reasoning_effort.as_deref());
    if body["add_generation_prompt"] == false {
        kwargs.insert("add_generation_prompt".to_owned(), false.into());
    }
    Ok(Conversation {
        messages: messages.into_iter().map(flatten).collect::<Result<_>>()?,
        tools: tools.unwrap_or_default(),
        tool_choice: tool_choice(&body["tool_choice"])?,
        parallel_tool_calls: parallel_tool_calls != Some(false),
        kwargs,
        prefill: body["add_generation_prompt"] != true,
        constraint: None,
    })
}

impl Dialect for Chat {
    const ID: &str = "chatcmpl-";

    fn read(body: &Json) -> Result<(Self, Completion)> {
        if let Some(field) = ["functions", "audio", "web_search_options"]
            .iter()
            .find(|field| !body[field].is_null() && body[field] != json!([]))
        {
            return Err(Error::unsupported(field));
        }
        let chat: Self = parse(body)?;
        let logprobs = match (chat.logprobs, chat.top_logprobs) {
            (Some(true), count) => Some(count.unwrap_or(0)),
            (_, Some(1..)) => return Err(Error::invalid("top_logprobs needs logprobs to be true")),
            _ => None,
        };
        Ok((chat, Completion { logprobs, ..Completion::chat(conversation(body)?) }))
    }

    fn whole(&mut self, reply: &Reply, model: &Model) -> Json {
        let entry = |(index, choice): (usize, &Choice)| {
            let content =
                Some(&choice.content).filter(|content| !content.is_empty() || choice.calls.is_empty());
            let mut message = json!({"role": "assistant", "content": content});
            if !choice.reasoning.is_empty() {
                message["reasoning_content"] = json!(choice.reasoning);
            }
            if !choice.calls.is_empty() {
                let calls = choice.calls.iter();
                message["tool_calls"] = calls
                    .map(|call| json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}))
                    .collect();
            }
            json!({"index": index, "message": message, "logprobs": self.logprobs(choice, 0, model), "finish_reason": finish_reason(choice)})
        };
        last_envelope("chat.completion", reply, model, reply.choices.iter().enumerate().map(entry).collect())
    }

    fn open(&mut self, reply: &Reply, model: &Model, out: &mut Stream) {
        for index in 0..reply.choices.len() {
            let entry = json!({"index": index, "delta": {"role": "assistant", "content": null}, "finish_reason": null});
            send_chunk(CHUNK, reply, model, index, entry, out);
        }
    }

    fn step(&mut self, reply: &Reply, model: &Model, step: &Step, out: &mut Stream) {
        let (index, mut calls) = (step.index, step.calls_before);
        let choice = &reply.choices[index];
        let mut deltas = Vec::from_iter(step.events.iter().map(|event| match event {
            ReplyEvent::Reasoning(text) => json!({"reasoning_content": text}),
            ReplyEvent::Content(text) => json!({"content": text}),
            ReplyEvent::CallStart { name } => {
                calls += 1;
                let (id, function) = (&choice.calls[calls - 1].id, json!({"name": name, "arguments": ""}));
                json!({"tool_calls": [{"index": calls - 1, "id": id, "type": "function", "function": function}]})
            }
            ReplyEvent::CallArguments(text) => json!({"tool_calls": [{"index": calls.saturating_sub(1), "function": {"arguments": text}}]}),
        }));
        let mut logprobs = self.logprobs(choice, step.tokens_before, model).filter(|_| choice.end.is_none());
        if deltas.is_empty() && logprobs.is_some() {
            deltas.push(json!({}));
        }
        for delta in deltas {
            let entry =
                json!({"index": index, "delta": delta, "logprobs": logprobs.take(), "finish_reason": null});
            send_chunk(CHUNK, reply, model, index, entry, out);
        }
        if let Some(reason) = finish_reason(choice) {
            // Only a reply of calls has null for its content.
            let is_empty = choice.content.is_empty() && choice.calls.is_empty();
            let delta = if is_empty { json!({"content": ""}) } else { json!({}) };
            let entry = json!({"index": index, "delta": delta, "finish_reason": reason});
            send_chunk(CHUNK, reply, model, index, entry, out);
        }
    }

    fn close(&mut self, reply: &Reply, model: &Model, out: &mut Stream) {
        if StreamOptions::has_usage(&self.stream_options) {
            out.data(&last_envelope(CHUNK, reply, model, json!([])));
        }
        out.done();
    }

    fn fail(&mut self, _: &Reply, _: &Model, error: &Error, out: &mut Stream) {
        out.data(&error.body(Api::OpenAi));
    }
}

impl Chat {
    fn logprobs(&self, choice: &Choice, first: usize, model: &Model) -> Option<Json> {
        (self.logprobs == Some(true)).then(|| json!({"content": choice.probabilities(first, model)}))
    }
}
