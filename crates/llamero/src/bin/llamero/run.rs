//! `llamero run`: one prompt, one streamed reply.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Instant;

use llamero::{EncodeOptions, FinishReason, Message, Reply, ReplyOptions, Sampling, Session, Tokenizer};

use crate::failure::{Failure, Result};
use crate::{console, flags, input, interrupt, prompt_cache, speculation_flags, timings};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: flags::Source,
    #[command(flatten)]
    prompt: input::Prompt,
    #[command(flatten)]
    chat: Chat,
    #[command(flatten)]
    prompt_cache: prompt_cache::Flags,
    #[command(flatten)]
    ending: Ending,
    #[command(flatten)]
    sampling: SamplingFlags,
    #[command(flatten)]
    speculation: speculation_flags::Flags,
    #[command(flatten)]
    engine: flags::Engine,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Prompt")]
struct Chat {
    /// A system message for the chat template
    #[arg(long, value_name = "TEXT", conflicts_with = "system_prompt_file")]
    system_prompt: Option<String>,
    /// A file with the system message
    #[arg(long, value_name = "PATH")]
    system_prompt_file: Option<PathBuf>,
    /// Require the chat template. By default it is used if the model has one
    #[arg(long)]
    conversation: bool,
    /// Continue the text as it is, without the chat template
    #[arg(long, overrides_with = "conversation")]
    no_conversation: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reply")]
struct Ending {
    /// The most tokens to generate; -1 is no limit but the context
    #[arg(short, long, alias = "predict", value_name = "N", default_value_t = -1)]
    #[arg(value_parser = clap::value_parser!(i64).range(-2..))]
    n_predict: i64,
    /// Stop before this text; can be given several times
    #[arg(short, long, value_name = "TEXT")]
    reverse_prompt: Vec<String>,
    /// Never let the model end its turn
    #[arg(long)]
    ignore_eos: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling")]
struct SamplingFlags {
    /// The seed; -1 picks one at random
    #[arg(short, long, value_name = "N", default_value_t = -1, value_parser = seed)]
    seed: i128,
    /// Higher is more varied; 0 takes the likeliest token
    #[arg(long, alias = "temperature", value_name = "X", default_value_t = 0.8)]
    temp: f32,
    /// Keep this many of the likeliest tokens; 0 keeps all
    #[arg(long, value_name = "N", default_value_t = 40)]
    top_k: i64,
    /// Keep the likeliest tokens up to this total probability; 1 keeps all
    #[arg(long, value_name = "X", default_value_t = 0.95)]
    top_p: f32,
    /// Drop tokens less likely than this fraction of the likeliest; 0 keeps all
    #[arg(long, value_name = "X", default_value_t = 0.05)]
    min_p: f32,
    /// Weaken recent tokens by this factor; 1 is off
    #[arg(long, value_name = "X", default_value_t = 1.0)]
    repeat_penalty: f32,
    /// How many tokens count as recent; -1 is all
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(i64).range(-1..))]
    repeat_last_n: i64,
    /// Subtract this once from the logit of a recent token
    #[arg(long, value_name = "X", default_value_t = 0.0)]
    presence_penalty: f32,
    /// Subtract this from a token's logit for each recent occurrence
    #[arg(long, value_name = "X", default_value_t = 0.0)]
    frequency_penalty: f32,
}

pub fn execute(args: &Args) -> Result<()> {
    let (text, system) = (args.prompt.trimmed_text()?, args.system_message()?);
    let (path, draft) = (args.source.locate()?, args.speculation.locate()?);

    let start = Instant::now();
    let options = if args.prompt_cache.is_used() {
        args.engine.rewinding_session_options()
    } else {
        args.engine.session_options()
    };
    let model = args.engine.load_for(&path, options.clone())?;
    let mut session = Session::with_options(&model, &options)?;
    args.speculation.apply(draft, &mut session, &args.engine)?;
    let load_time = start.elapsed();

    let prompt = args.chat.encode(model.tokenizer(), system, text)?;
    let (sequence, context) = (session.add_sequence()?, session.context());
    let setup = timings::describe(&session);
    let interrupt = interrupt::defer();
    let cache = args.prompt_cache.load(&mut session, sequence, &prompt);
    let mut reply = session.reply(sequence, &prompt, &args.reply_options().cancel_flag(interrupt.clone()))?;
    console::note(format_args!("{setup}, seed {}", reply.seed()));
    if cache.is_some() {
        let reused = reply.stats().reused_tokens;
        console::note(format_args!("prompt cache: reused {reused} of {} tokens", prompt.len()));
    }
    let streamed = stream(&mut reply);
    let (stats, is_full) = (reply.stats(), reply.finish_reason() == Some(&FinishReason::ContextFull));
    // What was computed is kept even if the reply was interrupted, or nobody read it.
    if let Some(cache) = cache {
        cache.save(&mut session, sequence);
    }
    // Ctrl-C also ends the other programs of a pipeline, so it outranks a closed pipe.
    let interrupted = interrupt.load(Ordering::Relaxed);
    if !interrupted {
        streamed?;
    }

    if is_full {
        tracing::warn!("the reply was cut short: the context of {context} tokens is full (-c sets its size)");
    }
    console::note(timings::report(load_time, &stats, start.elapsed()));
    if interrupted { Err(Failure::Interrupted) } else { Ok(()) }
}

/// Prints the reply as it comes, and closes its last line.
fn stream(reply: &mut Reply<'_>) -> Result<()> {
    let mut mid_line = false;
    let streamed = reply.try_for_each(|piece| {
        let piece = piece?;
        mid_line = !piece.ends_with('\n');
        console::print(piece)
    });
    streamed.and(if mid_line { console::print('\n') } else { Ok(()) })
}

impl Args {
    fn system_message(&self) -> Result<Option<String>> {
        match &self.chat.system_prompt_file {
            Some(path) => Ok(Some(input::without_final_newline(input::read_file(path)?))),
            None => Ok(self.chat.system_prompt.as_deref().map(|text| self.prompt.unescaped(text))),
        }
    }

    fn reply_options(&self) -> ReplyOptions {
        let Ending { n_predict, reverse_prompt, ignore_eos } = &self.ending;
        let options = ReplyOptions::new().sampling(self.sampling.settings()).ignore_end_of_turn(*ignore_eos);
        let options = usize::try_from(*n_predict).into_iter().fold(options, ReplyOptions::max_tokens);
        reverse_prompt.iter().map(|stop| self.prompt.unescaped(stop)).fold(options, ReplyOptions::stop)
    }
}

impl Chat {
    fn encode(&self, tokenizer: &Tokenizer, system: Option<String>, text: String) -> Result<Vec<u32>> {
        if self.conversation || (tokenizer.has_chat_template() && !self.no_conversation) {
            if text.is_empty() {
                return Err(Failure::new("the prompt is empty"));
            }
            let messages =
                Vec::from_iter(system.map(Message::system).into_iter().chain([Message::user(text)]));
            return Ok(tokenizer.encode_chat(&messages)?);
        }
        if system.is_some() {
            tracing::warn!("the system prompt is ignored, because no chat template is in use");
        }
        Ok(tokenizer.encode_with(&text, &EncodeOptions::new().parse_special(true)))
    }
}

impl SamplingFlags {
    fn settings(&self) -> Sampling {
        let sampling = Sampling::new()
            .temperature(self.temp)
            .top_k(usize::try_from(self.top_k).unwrap_or(0))
            .top_p(self.top_p)
            .min_p(self.min_p)
            .repeat_penalty(self.repeat_penalty)
            .repeat_last_n(usize::try_from(self.repeat_last_n).unwrap_or(usize::MAX))
            .presence_penalty(self.presence_penalty)
            .frequency_penalty(self.frequency_penalty);
        u64::try_from(self.seed).into_iter().fold(sampling, Sampling::seed)
    }
}

fn seed(text: &str) -> Result<i128, &'static str> {
    let seed = text.parse().ok().filter(|seed| (-1..=i128::from(u64::MAX)).contains(seed));
    seed.ok_or("expected -1 or a whole number below 2^64")
}
