//! The `llamero` command, for the binary and the Python package. It uses only the library's public API, and is not
//! part of it.

mod adaptation_flags;
mod bench;
mod chat;
mod console;
mod convert;
mod devices;
mod download;
mod embed;
mod failure;
mod fit;
mod flags;
mod gpu_flags;
mod grammar_flags;
mod input;
mod inspect;
mod interrupt;
mod logits;
mod names;
mod output;
mod perplexity;
mod prompt_cache;
mod run;
mod sampling_flags;
mod serve;
mod speculation_flags;
mod spelling;
mod timings;
mod tokenize;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser};

use crate::cli::failure::Result;
pub use crate::cli::serve::Deployment;

/// Runs language models from GGUF files and Hugging Face folders.
#[derive(Parser)]
#[command(name = "llamero", version, args_override_self = true, max_term_width = 110)]
enum Command {
    /// Answer a prompt, or chat on a terminal
    Run(Box<run::Args>),
    /// Serve the APIs of OpenAI, Anthropic and llama.cpp, and a chat page
    Serve(Box<serve::Args>),
    /// Print an embedding for each line of a text
    Embed(embed::Args),
    /// Measure the speed of reading prompts and of generating
    Bench(Box<bench::Args>),
    /// List the devices, and check that they compute correctly
    Devices(devices::Args),
    /// Show which layers would go on which devices, and why
    Fit(fit::Args),
    /// Show the tokens of a text
    Tokenize(tokenize::Args),
    /// Write the logits of a list of tokens to a NumPy file
    Logits(logits::Args),
    /// Measure how well a model predicts a text
    Perplexity(perplexity::Args),
    /// Show a model's metadata, tensors and sizes
    Inspect(inspect::Args),
    /// Write a Hugging Face model as a GGUF file
    Convert(convert::ConvertArgs),
    /// Write a model with smaller weights
    Quantize(convert::QuantizeArgs),
    /// Make links to this program under the names of llama.cpp's tools
    Link(names::Args),
}

/// Takes over the process and its signals, and returns its exit status. The first of `arguments` is the program's name.
///
/// `script` is the file that starts this command, where the process's own executable is an interpreter.
pub fn main(script: Option<PathBuf>, arguments: Vec<OsString>) -> u8 {
    console::show_warnings();
    interrupt::install();
    names::remember(script, arguments.clone());
    match parse(arguments).unwrap_or_else(|error| error.exit()).execute() {
        Ok(()) => 0,
        Err(failure) => failure.report(),
    }
}

fn parse(arguments: Vec<OsString>) -> Result<Command, clap::Error> {
    let mut definition = spelling::document(Command::command());
    let arguments = spelling::normalize(&mut definition, names::expand(arguments))?;
    Command::from_arg_matches(&definition.try_get_matches_from(arguments)?)
}

impl Command {
    fn execute(self) -> Result<()> {
        match self {
            Self::Run(args) => run::execute(&args),
            Self::Serve(args) => serve::execute(args.into()),
            Self::Embed(args) => embed::execute(&args),
            Self::Bench(args) => bench::execute(&args),
            Self::Devices(args) => devices::execute(&args),
            Self::Fit(args) => fit::execute(&args),
            Self::Tokenize(args) => tokenize::execute(&args),
            Self::Logits(args) => logits::execute(&args),
            Self::Perplexity(args) => perplexity::execute(&args),
            Self::Inspect(args) => inspect::execute(&args),
            Self::Convert(args) => convert::convert(&args),
            Self::Quantize(args) => convert::quantize(&args),
            Self::Link(args) => names::link(&args),
        }
    }
}
