//! Generating text.

use std::time::{Duration, Instant};

use llamero::{FinishReason, Grammar, Message, ReplyOptions, ReplyStats, Sampling};

use super::jobs::Link;
use super::{Conversation, Model, encode, tokens};
use crate::Result;
use crate::bridge::{Args, Value};

/// R takes a quarter of a millisecond from a core each time that it wakes. So pieces that come faster than this go to it
/// together.
const FRAME: Duration = Duration::from_millis(33);

type Setter<T> = (&'static str, fn(Sampling, T) -> Sampling);

const FLOAT_SETTINGS: [Setter<f32>; 7] = [
    ("temperature", Sampling::temperature),
    ("top_p", Sampling::top_p),
    ("min_p", Sampling::min_p),
    ("typical_p", Sampling::typical_p),
    ("repeat_penalty", Sampling::repeat_penalty),
    ("presence_penalty", Sampling::presence_penalty),
    ("frequency_penalty", Sampling::frequency_penalty),
];
const SIZE_SETTINGS: [Setter<usize>; 3] = [
    ("top_k", Sampling::top_k),
    ("repeat_last_n", Sampling::repeat_last_n),
    ("seed", |sampling, seed| sampling.seed(seed as u64)),
];

/// What is remembered of a reply.
#[derive(Clone)]
pub struct Summary {
    stats: ReplyStats,
    reason: Option<FinishReason>,
}

impl From<Summary> for Value {
    fn from(Summary { stats, reason }: Summary) -> Self {
        let reason = match reason {
            Some(FinishReason::EndOfTurn) => "end_of_turn",
            Some(FinishReason::Length) => "length",
            Some(FinishReason::Stop(_)) => "stop",
            Some(FinishReason::ContextFull) => "context_full",
            _ => "cancelled",
        };
        Self::record([
            ("finish_reason", reason.into()),
            ("prompt_tokens", Self::count(stats.prompt_tokens)),
            ("reused_tokens", Self::count(stats.reused_tokens)),
            ("generated_tokens", Self::count(stats.generated_tokens)),
            ("prompt_seconds", stats.prompt_time.as_secs_f64().into()),
            ("generation_seconds", (stats.generation_time + stats.sampling_time).as_secs_f64().into()),
        ])
    }
}

pub fn start(model: &Model, args: &Args) -> Result<Value> {
    let (prompt, options) = (prompt(&model.weights, args)?, options(&model.weights, args)?);
    // Without a listener, R's thread sleeps and leaves the cores to the model.
    let is_streamed = args.get("stream").flag()?;
    let generate = move |conversation: &mut Conversation, link: &Link| {
        let options = options.cancel_flag(link.cancelled.clone());
        let mut reply = conversation.session.reply(conversation.sequence, &prompt, &options)?;
        let (mut text, mut held, mut due) = (String::new(), Vec::new(), Instant::now());
        let outcome: llamero::Result<()> = reply.by_ref().try_for_each(|piece| {
            let piece = piece?;
            text += &piece;
            held.extend(is_streamed.then_some(piece));
            if Instant::now() >= due {
                held.drain(..).for_each(|piece| link.text(piece));
                due = Instant::now() + FRAME;
            }
            Ok(())
        });
        held.into_iter().for_each(|piece| link.text(piece));
        outcome?;
        let summary = Summary { stats: reply.stats(), reason: reply.finish_reason().cloned() };
        if summary.reason == Some(FinishReason::ContextFull) {
            tracing::warn!("the reply was cut short because the context is full");
        }
        conversation.last = Some(summary);
        Ok(text)
    };
    model.start(generate, Value::from)
}

fn prompt(model: &llamero::Model, args: &Args) -> Result<Vec<u32>> {
    if args.has("role") {
        let (roles, contents) = (args.get("role").texts()?, args.get("content").texts()?);
        ensure!(roles.len() == contents.len(), "each message needs one role and one content");
        let messages = roles.into_iter().zip(contents).map(|(role, content)| Message::new(role, content));
        return Ok(model.tokenizer().encode_chat(&Vec::from_iter(messages))?);
    }
    let prompt = args.get("prompt");
    if prompt.is_text() { Ok(encode(model, &prompt.text()?)) } else { tokens(model, &prompt) }
}

fn options(model: &llamero::Model, args: &Args) -> Result<ReplyOptions> {
    let mut sampling = model.sampling();
    for (name, set) in FLOAT_SETTINGS {
        if let Some(value) = args.given(name) {
            sampling = set(sampling, value.float()?);
        }
    }
    for (name, set) in SIZE_SETTINGS {
        if let Some(value) = args.given(name) {
            sampling = set(sampling, value.size()?);
        }
    }
    let mut options =
        ReplyOptions::new().sampling(sampling).ignore_end_of_turn(args.get("ignore_end").flag()?);
    if let Some(most) = args.given("max_tokens") {
        options = options.max_tokens(most.size()?);
    }
    if let Some(stops) = args.given("stop") {
        options = stops.texts()?.into_iter().fold(options, ReplyOptions::stop);
    }
    Ok(match ["json_schema", "regex", "gbnf"].map(|name| args.given(name)) {
        [None, None, None] => options,
        [Some(schema), None, None] => options.grammar(Grammar::json_schema(&schema.text()?)?),
        [None, Some(pattern), None] => options.grammar(Grammar::regex(pattern.text()?)),
        [None, None, Some(rules)] => options.grammar(Grammar::gbnf(rules.text()?)),
        _ => bail!("give only one of `json_schema`, `regex` and `gbnf`"),
    })
}
