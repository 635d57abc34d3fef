//! `llamero perplexity`: how well a model predicts a text, by llama.cpp's method.
//!
//! The text is cut into chunks of one context, and each is read from an empty state. Only the second half of a chunk
//! is scored, so that every prediction has at least half a context to go on.

use std::path::PathBuf;

use llamero::{Chunk, EncodeOptions, Logits, Session, Tokenizer};

use crate::cli::failure::{Failure, Result};
use crate::cli::{console, flags, input};

const DEFAULT_CONTEXT: usize = 512;
/// The shortest chunk that has a token to score.
const MIN_CONTEXT: usize = 3;

const EXAMPLES: &str = "\
Examples:
  llamero perplexity -m model.gguf -f wiki.test.raw
  llamero perplexity -m model.gguf -f wiki.test.raw -c 2048 --chunks 20";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("ctx_size", |arg| arg.help("Tokens in a chunk; 0 is 512")))]
pub struct Args {
    /// The text, in UTF-8 or UTF-16
    #[arg(short, long, value_name = "PATH")]
    file: PathBuf,
    /// The most chunks to score; -1 is all
    #[arg(long, value_name = "N", default_value = "-1", value_parser = chunk_limit)]
    chunks: usize,
    #[command(flatten)]
    source: flags::Source,
    #[command(flatten)]
    engine: flags::Engine,
}

fn chunk_limit(text: &str) -> Result<usize, &'static str> {
    if text == "-1" { Ok(usize::MAX) } else { flags::positive(text) }
}

pub fn execute(args: &Args) -> Result<()> {
    let context = args.engine.context().unwrap_or(DEFAULT_CONTEXT);
    if context < MIN_CONTEXT {
        return Err(Failure::new(format_args!("-c must be at least {MIN_CONTEXT}")));
    }
    let text = input::tidy(&input::read_file(&args.file)?);
    let options = args.engine.session_options().context(context);
    let model = args.engine.load_for(&args.source.locate()?, options.clone())?;
    let mut tokens = model.tokenizer().encode(&text);
    let count = (tokens.len() / context).min(args.chunks);
    if count == 0 {
        let problem =
            format!("the text has {} tokens, but one chunk takes {context}; lower -c", tokens.len());
        return Err(Failure::at(&args.file, problem));
    }
    let bos = added_bos(model.tokenizer());
    let mut session = Session::with_options(&model, &options)?;
    console::note(format_args!("scoring {count} chunks of {context} tokens"));

    let mut estimate = Estimate::default();
    for (chunk, number) in tokens.chunks_exact_mut(context).zip(1..=count) {
        chunk[0] = bos.unwrap_or(chunk[0]);
        score(&mut session, chunk, &mut estimate)?;
        console::print(format_args!("[{number}]{:.4},", estimate.perplexity()))?;
    }
    let (perplexity, uncertainty) = (estimate.perplexity(), estimate.uncertainty());
    console::print(format_args!("\nFinal estimate: PPL = {perplexity:.4} +/- {uncertainty:.5}\n"))
}

/// The token that the vocabulary puts before every text, if there is one.
fn added_bos(tokenizer: &Tokenizer) -> Option<u32> {
    let first = |add| tokenizer.encode_with("a", &EncodeOptions::new().add_special(add)).first().copied();
    first(true).filter(|&token| Some(token) != first(false))
}

fn score(session: &mut Session, chunk: &[u32], estimate: &mut Estimate) -> Result<()> {
    let (lead, scored) = chunk.split_at(chunk.len() / 2);
    let (inputs, mut targets) = (&scored[..scored.len() - 1], scored[1..].iter());
    let sequence = session.add_sequence()?;
    session.evaluate(&[Chunk::new(sequence, lead, Logits::None)], |_, _| {})?;
    session.evaluate(&[Chunk::new(sequence, inputs, Logits::All)], |_, logits| {
        let logit = targets.next().and_then(|&target| logits.get(target as usize));
        estimate.add(logit.map_or(f64::INFINITY, |&logit| surprise(logits, logit)));
    })?;
    Ok(session.remove(sequence)?)
}

/// The negative logarithm of the probability of the token that has `logit`.
fn surprise(logits: &[f32], logit: f32) -> f64 {
    let peak = logits.iter().copied().fold(f32::MIN, f32::max);
    let total: f64 = logits.iter().map(|other| f64::from((other - peak).exp())).sum();
    total.ln() - f64::from(logit - peak)
}

/// Running sums over the surprises.
#[derive(Default)]
struct Estimate {
    count: f64,
    sum: f64,
    squares: f64,
}

impl Estimate {
    fn add(&mut self, surprise: f64) {
        self.count += 1.0;
        self.sum += surprise;
        self.squares += surprise * surprise;
    }

    fn perplexity(&self) -> f64 {
        (self.sum / self.count).exp()
    }

    /// The standard error of the mean surprise, carried over to the perplexity.
    fn uncertainty(&self) -> f64 {
        let variance = (self.squares / self.count - (self.sum / self.count).powi(2)).max(0.0);
        self.perplexity() * (variance / (self.count - 1.0).max(1.0)).sqrt()
    }
}
