//! `/v1/completions`.

use llamero_engine::sampling::Logprobs;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value as Json, json};

use super::{StreamOptions, finish_reason, last_envelope, send_chunk};
use crate::api::generate::{Dialect, Stream};
use crate::api::reply::{Choice, Reply, Step, finite};
use crate::completion::{Completion, Prompt};
use crate::error::{Api, Error, Result};
use crate::http::parse;
use crate::model::Model;

const OBJECT: &str = "text_completion";

#[derive(Deserialize)]
pub(in crate::api) struct Text {
    echo: Option<bool>,
    #[serde(default, deserialize_with = "count_or_switch")]
    logprobs: Option<usize>,
    stream_options: Option<StreamOptions>,
    /// For each choice, the characters so far.
    #[serde(skip)]
    offsets: Vec<isize>,
}

impl Dialect for Text {
    const ID: &str = "cmpl-";

    fn read(body: &Json) -> Result<(Self, Completion)> {
        if body["suffix"].as_str().is_some_and(|suffix| !suffix.is_empty()) {
            return Err(Error::unsupported("suffix"));
        }
        if body["best_of"].as_u64() > body["n"].as_u64().or(Some(1)) {
            return Err(Error::unsupported("a best_of above n"));
        }
        let text: Self = parse(body)?;
        let completion = Completion::new(Prompt::Raw(body["prompt"].clone()));
        let completion =
            Completion { logprobs: text.logprobs, scores_prompt: text.echo == Some(true), ..completion };
        Ok((text, completion))
    }

    fn whole(&mut self, reply: &Reply, model: &Model) -> Json {
        let choices = reply
            .choices
            .iter()
            .enumerate()
            .map(|(index, choice)| self.entry(index, choice, 0, &choice.content, model));
        last_envelope(OBJECT, reply, model, choices.collect())
    }

    fn step(&mut self, reply: &Reply, model: &Model, step: &Step, out: &mut Stream) {
        let entry =
            self.entry(step.index, &reply.choices[step.index], step.tokens_before, &step.content(), model);
        // llama-server's clients find the totals in the last chunk without asking.
        if !StreamOptions::has_usage(&self.stream_options)
            && reply.choices.iter().all(|choice| choice.end.is_some())
        {
            return out.data(&last_envelope(OBJECT, reply, model, json!([entry])));
        }
        send_chunk(OBJECT, reply, model, step.index, entry, out);
    }

    fn close(&mut self, reply: &Reply, model: &Model, out: &mut Stream) {
        if StreamOptions::has_usage(&self.stream_options) {
            out.data(&last_envelope(OBJECT, reply, model, json!([])));
        }
        out.done();
    }

    fn fail(&mut self, _: &Reply, _: &Model, error: &Error, out: &mut Stream) {
        out.data(&error.body(Api::OpenAi));
    }
}

impl Text {
    /// The part of a choice from its token number `first` on, whose text is `text`.
    fn entry(&mut self, index: usize, choice: &Choice, first: usize, text: &str, model: &Model) -> Json {
        let echoed = if self.echo == Some(true) && first == 0 { &choice.prompt[..] } else { &[] };
        let (prompt, added) = if echoed.is_empty() { (String::new(), 0) } else { model.spell_prompt(echoed) };
        let logprobs = self.logprobs.map(|_| {
            // Nothing predicts the first token.
            let prompt = echoed.iter().zip([None].into_iter().chain(choice.scores.iter().map(Some)));
            let generated = choice.tokens.iter().zip(choice.logprobs.iter().map(Some)).skip(first);
            self.offsets.resize(self.offsets.len().max(index + 1), 0);
            self.offsets[index] -= added as isize;
            let mut logprobs = columns(prompt.chain(generated), &mut self.offsets[index], model);
            // llama-server has the shape of chat completions here.
            logprobs["content"] = choice.probabilities(first, model).into();
            logprobs
        });
        let text = prompt + text;
        json!({"index": index, "text": text, "logprobs": logprobs, "finish_reason": finish_reason(choice)})
    }
}

/// llama-server also takes `true`.
fn count_or_switch<'de, D: Deserializer<'de>>(field: D) -> Result<Option<usize>, D::Error> {
    match Json::deserialize(field)? {
        Json::Bool(is_on) => Ok(is_on.then_some(1)),
        count => Option::deserialize(count).map_err(D::Error::custom),
    }
}

fn columns<'a>(
    rows: impl Iterator<Item = (&'a u32, Option<&'a Logprobs>)>,
    offset: &mut isize,
    model: &Model,
) -> Json {
    let (mut tokens, mut own, mut top, mut offsets) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (&token, logprobs) in rows {
        let spelled = model.spell(token);
        offsets.push(0.max(*offset));
        // Each character counts at its first byte.
        let bytes = if logprobs.is_none() && model.is_added_bos(token) {
            &[]
        } else {
            model.tokenizer().piece(token)
        };
        *offset += bytes.iter().filter(|&&byte| byte & 0xc0 != 0x80).count() as isize;
        tokens.push(spelled);
        own.push(logprobs.map(|logprobs| finite(logprobs.own)));
        top.push(logprobs.map(|logprobs| {
            // Parts of characters are spelled alike. The likeliest keeps the name.
            let mut named = Map::new();
            for &(token, logprob) in &logprobs.top {
                named.entry(model.spell(token)).or_insert(finite(logprob).into());
            }
            named
        }));
    }
    json!({"tokens": tokens, "token_logprobs": own, "top_logprobs": top, "text_offset": offsets})
}
