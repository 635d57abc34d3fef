//! All that has been generated for a request.

use llamero_engine::sampling::{Logprobs, SamplingParams};
use llamero_engine::serving::{Event, Outcome, Task, Usage};
use llamero_engine::{End, Written};
use llamero_text::ReplyEvent;
use serde_json::{Value as Json, json};

use crate::app::fresh_id;
use crate::jobs::Order;
use crate::model::Model;

pub(super) struct Reply {
    pub id: String,
    pub created: u64,
    /// For each prompt.
    pub choices_each: usize,
    pub choices: Vec<Choice>,
}

#[derive(Default)]
pub(super) struct Choice {
    pub prompt: Vec<u32>,
    pub sampling: SamplingParams,
    /// Of each token of the prompt but the first, if they were asked for.
    pub scores: Vec<Logprobs>,
    pub reasoning: String,
    /// The tokens up to the last that added to it.
    pub reasoning_tokens: usize,
    pub content: String,
    pub calls: Vec<Call>,
    pub tokens: Vec<u32>,
    /// Of each token, if they were asked for.
    pub logprobs: Vec<Logprobs>,
    pub end: Option<End>,
    pub usage: Usage,
}

pub(super) struct Call {
    pub id: String,
    pub name: String,
    pub arguments: String,
}

/// What one token, or the end, has added to a choice.
pub(super) struct Step {
    pub index: usize,
    pub events: Vec<ReplyEvent>,
    /// The choice's calls and tokens before it.
    pub calls_before: usize,
    pub tokens_before: usize,
}

impl Reply {
    /// Of all choices together. Each prompt counts once.
    pub fn usage(&self) -> Usage {
        let mut total = Usage::default();
        for (index, Choice { usage, prompt, .. }) in self.choices.iter().enumerate() {
            if index.is_multiple_of(self.choices_each) {
                total.prompt_tokens += prompt.len();
                total.cached_tokens += usage.cached_tokens;
            }
            total.generated_tokens += usage.generated_tokens;
        }
        total
    }
}

impl Choice {
    pub fn new(order: &Order) -> Self {
        let sampling = match &order.task {
            Task::Generate { writer, .. } => writer.sampling(),
            Task::Embed(_) => SamplingParams::default(),
        };
        Self { prompt: order.tokens.clone(), sampling, ..Self::default() }
    }

    /// Whether it ended because it had no more room.
    pub fn is_cut(&self) -> bool {
        matches!(self.end, Some(End::Length | End::ContextFull))
    }

    /// llama.cpp's `timings`. The first token comes with the prompt, so the rate is that of the others.
    pub fn timings(&self) -> Json {
        let Usage { prompt_tokens, cached_tokens, generated_tokens, prompt_time, generation_time, .. } =
            self.usage;
        let ratio = |a: f64, b: f64| if b > 0.0 { a / b } else { 0.0 };
        let (computed, later) =
            ((prompt_tokens - cached_tokens) as f64, generated_tokens.saturating_sub(1) as f64);
        let [prompt_ms, predicted_ms] = [prompt_time, generation_time].map(|time| 1e3 * time.as_secs_f64());
        json!({
            "cache_n": cached_tokens,
            "prompt_n": prompt_tokens - cached_tokens,
            "prompt_ms": prompt_ms,
            "prompt_per_token_ms": ratio(prompt_ms, computed),
            "prompt_per_second": 1e3 * ratio(computed, prompt_ms),
            "predicted_n": generated_tokens,
            "predicted_ms": predicted_ms,
            "predicted_per_token_ms": ratio(predicted_ms, later),
            "predicted_per_second": 1e3 * ratio(later, predicted_ms),
        })
    }

    /// The probabilities of the tokens from number `first` on, as chat completions and llama.cpp give them.
    pub fn probabilities(&self, first: usize, model: &Model) -> Vec<Json> {
        let describe = |token: u32, logprob: f32| json!({"id": token, "token": model.spell(token), "bytes": model.tokenizer().piece(token), "logprob": finite(logprob)});
        let entry = |(&token, logprobs): (&u32, &Logprobs)| {
            let mut entry = describe(token, logprobs.own);
            entry["top_logprobs"] =
                logprobs.top.iter().map(|&(token, logprob)| describe(token, logprob)).collect();
            entry
        };
        self.tokens.iter().zip(&self.logprobs).skip(first).map(entry).collect()
    }

    pub fn take_in(&mut self, index: usize, event: Event) -> Option<Step> {
        let (calls_before, tokens_before) = (self.calls.len(), self.tokens.len());
        let events = match event {
            Event::Token(Written { token, events, logprobs }) => {
                self.tokens.push(token);
                self.logprobs.extend(logprobs);
                events
            }
            Event::Done(Outcome { end, events, usage }) => {
                (self.end, self.usage) = (Some(end), usage);
                events
            }
            Event::Scored(logprobs) => {
                self.scores.push(logprobs);
                return None;
            }
            Event::Embedding(_) | Event::Failed(_) => return None,
        };
        for event in &events {
            match event {
                ReplyEvent::Reasoning(text) => {
                    self.reasoning += text;
                    self.reasoning_tokens = self.tokens.len();
                }
                ReplyEvent::Content(text) => self.content += text,
                ReplyEvent::CallStart { name } => self.calls.push(Call {
                    id: fresh_id("call_"),
                    name: name.clone(),
                    arguments: String::new(),
                }),
                ReplyEvent::CallArguments(text) => {
                    self.calls.last_mut().into_iter().for_each(|call| call.arguments += text)
                }
            }
        }
        Some(Step { index, events, calls_before, tokens_before })
    }
}

impl Step {
    /// What it adds to the answer.
    pub fn content(&self) -> String {
        self.events
            .iter()
            .filter_map(
                |event| if let ReplyEvent::Content(text) = event { Some(text.as_str()) } else { None },
            )
            .collect()
    }
}

/// JSON has no infinity. This is OpenAI's stand-in.
pub(super) fn finite(logprob: f32) -> f32 {
    logprob.max(-9999.0)
}
