//! `llamero run`: one prompt and one streamed reply, or a chat.

mod chat;
mod prompt_cache;
mod stream;

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Instant;

use llamero::{EncodeOptions, FinishReason, Grammar, Message, Model, ReplyOptions, Session, Tokenizer};

use crate::cli::failure::{Failure, Result};
use crate::cli::{console, flags, input, interrupt, timings};

const EXAMPLES: &str = r#"Examples:
  llamero run -hf HuggingFaceTB/SmolLM2-135M-Instruct
  llamero run -m model.gguf -p "What is the capital of France?"
  llamero run -m model.gguf -no-cnv -p "Once upon a time" -n 100 -s 1
  llamero run -m model.gguf -f notes.txt -sys "Summarize this." -ngl 20"#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    source: flags::Source,
    #[command(flatten)]
    prompt: input::Prompt,
    #[command(flatten)]
    chat: Chat,
    #[command(flatten)]
    template: flags::Template,
    #[command(flatten)]
    prompt_cache: prompt_cache::Flags,
    #[command(flatten)]
    ending: Ending,
    #[command(flatten)]
    form: flags::grammar::Flags,
    #[command(flatten)]
    sampling: flags::sampling::Flags,
    #[command(flatten)]
    speculation: flags::speculation::Flags,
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

pub fn execute(args: &Args) -> Result<()> {
    let is_chat = args.prompt.is_interactive() && !args.chat.no_conversation;
    let text = if is_chat { String::new() } else { args.prompt.tidied_text()? };
    let (system, grammar) = (args.system_message()?, args.form.read()?);
    let (path, draft) = (args.source.locate()?, args.speculation.locate(&args.source)?);

    let start = Instant::now();
    let options = if is_chat || args.prompt_cache.is_used() {
        args.engine.rewinding_session_options()
    } else {
        args.engine.session_options()
    };
    let model = args.engine.load_for_chat(&path, options.clone(), &args.template)?;
    let mut session = Session::with_options(&model, &options)?;
    args.speculation.apply(draft, &mut session, &args.engine)?;
    let load_time = start.elapsed();

    let (sequence, context) = (session.add_sequence()?, session.context());
    let (setup, options) = (timings::describe(&session), args.reply_options(&model, grammar));
    if is_chat {
        if !model.tokenizer().has_chat_template() {
            return Err(Failure::new(
                "the model has no chat template: give a prompt with -p or -f, or --chat-template-file",
            ));
        }
        if args.prompt_cache.is_used() {
            tracing::warn!("--prompt-cache is ignored in a chat");
        }
        console::note(setup);
        let messages = Vec::from_iter(system.map(Message::system));
        return chat::Chat { session: &mut session, sequence, options, messages }.converse();
    }

    let prompt = args.chat.encode(model.tokenizer(), system, text)?;
    let interrupt = interrupt::defer();
    let cache = args.prompt_cache.load(&mut session, sequence, &prompt);
    let mut reply = session.reply(sequence, &prompt, &options.cancel_flag(interrupt.clone()))?;
    console::note(format_args!("{setup}, seed {}", reply.seed()));
    if cache.is_some() {
        let reused = reply.stats().reused_tokens;
        console::note(format_args!("prompt cache: reused {reused} of {} tokens", prompt.len()));
    }
    let streamed = stream::print(&mut reply);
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

impl Args {
    fn system_message(&self) -> Result<Option<String>> {
        match &self.chat.system_prompt_file {
            Some(path) => Ok(Some(input::tidy(&input::read_file(path)?))),
            None => Ok(self.chat.system_prompt.as_deref().map(|text| self.prompt.unescaped(text))),
        }
    }

    fn reply_options(&self, model: &Model, grammar: Option<Grammar>) -> ReplyOptions {
        let Ending { n_predict, reverse_prompt, ignore_eos } = &self.ending;
        let options = ReplyOptions::new()
            .sampling(self.sampling.apply(model.sampling()))
            .ignore_end_of_turn(*ignore_eos);
        let options = grammar.into_iter().fold(options, ReplyOptions::grammar);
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
