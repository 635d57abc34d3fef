//! llama.cpp's `/completion`.

use std::collections::BTreeSet;

use llamero_engine::End;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::generate::{Dialect, Stream};
use super::reply::{Reply, Step};
use super::status::describe_sampling;
use crate::completion::{Completion, Prompt};
use crate::error::{Api, Error, Result};
use crate::http::parse;
use crate::model::Model;

#[derive(Deserialize)]
pub(super) struct Native {
    n_probs: Option<usize>,
    return_tokens: Option<bool>,
    /// The only fields that the reply has. A slash leads into an object.
    response_fields: Option<BTreeSet<String>>,
}

impl Dialect for Native {
    const ID: &str = "";

    fn read(body: &Json) -> Result<(Self, Completion)> {
        let native: Self = parse(body)?;
        let logprobs = native.n_probs.filter(|&count| count > 0);
        if logprobs.is_some() && body["post_sampling_probs"] == true {
            return Err(Error::unsupported("post_sampling_probs"));
        }
        Ok((native, Completion { logprobs, ..Completion::new(Prompt::Raw(body["prompt"].clone())) }))
    }

    fn whole(&mut self, reply: &Reply, model: &Model) -> Json {
        let mut entries = Vec::from_iter((0..reply.choices.len()).map(|index| {
            let mut entry = entry(reply, model, index, 0, &reply.choices[index].content);
            if self.return_tokens != Some(true) {
                entry["tokens"] = json!([]);
            }
            self.narrow(entry)
        }));
        if entries.len() == 1 { entries.remove(0) } else { entries.into() }
    }

    fn step(&mut self, reply: &Reply, model: &Model, step: &Step, out: &mut Stream) {
        let (choice, mut text) = (&reply.choices[step.index], step.content());
        // Clients take no text from the last event.
        if choice.end.is_some() && !text.is_empty() {
            out.data(&json!({"index": step.index, "content": std::mem::take(&mut text), "tokens": [], "stop": false}));
        }
        let entry = entry(reply, model, step.index, step.tokens_before, &text);
        out.data(&if choice.end.is_some() { self.narrow(entry) } else { entry });
    }

    fn fail(&mut self, _: &Reply, _: &Model, error: &Error, out: &mut Stream) {
        out.data(&error.body(Api::LlamaCpp));
    }
}

impl Native {
    fn narrow(&self, entry: Json) -> Json {
        let Some(paths) = self.response_fields.as_ref().filter(|paths| !paths.is_empty()) else {
            return entry;
        };
        paths.iter().filter_map(|path| Some((path, entry.pointer(&format!("/{path}"))?.clone()))).collect()
    }
}

/// The part of a choice from its token number `first` on, whose text is `text`.
fn entry(reply: &Reply, model: &Model, index: usize, first: usize, text: &str) -> Json {
    let choice = &reply.choices[index];
    let mut entry = json!({
        "index": index, "content": text, "tokens": choice.tokens[first..], "stop": choice.end.is_some(),
        "id_slot": choice.end.as_ref().map_or(-1, |_| choice.usage.slot as i64),
        "tokens_predicted": choice.tokens.len(), "tokens_evaluated": choice.prompt.len(),
    });
    if choice.logprobs.len() > first {
        entry["completion_probabilities"] = choice.probabilities(first, model).into();
    }
    let Some(end) = &choice.end else { return entry };
    let (stop_type, word) = match end {
        End::Turn => ("eos", ""),
        End::Stop(word) => ("word", word.as_str()),
        End::Length | End::ContextFull => ("limit", ""),
    };
    let ending = json!({
        "model": model.name, "prompt": model.spell_all(&choice.prompt),
        "generation_settings": describe_sampling(&choice.sampling),
        "has_new_line": choice.content.contains('\n'), "truncated": *end == End::ContextFull,
        "stop_type": stop_type, "stopping_word": word,
        "tokens_cached": choice.prompt.len() + choice.tokens.len().saturating_sub(1), "timings": choice.timings(),
    });
    ending.as_object().into_iter().flatten().for_each(|(field, value)| entry[field] = value.clone());
    entry
}
