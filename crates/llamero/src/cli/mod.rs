//! The `llamero` command, for the binary and the Python package. It is not part of the public API.

mod arguments;
mod bench;
mod completions;
mod console;
mod convert;
mod devices;
mod download;
mod embed;
mod failure;
mod fit;
mod flags;
mod input;
mod inspect;
mod interrupt;
mod link;
mod logits;
mod models;
mod names;
mod output;
mod perplexity;
mod run;
mod serve;
mod spelling;
mod timings;
mod tokenize;
mod units;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Parser;

#[doc(hidden)]
pub use crate::cli::arguments::rehearse;
use crate::cli::failure::{Failure, Result};
pub use crate::cli::serve::Deployment;

const AFTER_HELP: &str = r#"Examples:
  llamero run -hf HuggingFaceTB/SmolLM2-135M-Instruct -p "What is the capital of France?"
  llamero serve -m model.gguf
  llamero run --help

Environment:
  LLAMA_ARG_*             llama.cpp's variables, which each command's help shows beside their flags
  LLAMERO_CACHE           The folder for measurements, compiled kernels and the chat's history
  LLAMERO_ISA             The set of CPU kernels to use
  LLAMERO_NVRTC           The folder of NVIDIA's run-time compiler
  LLAMERO_CUDA_DISABLE    Optional features of CUDA devices to leave unused
  LLAMERO_METAL_DISABLE   The same for Metal
  LLAMERO_VULKAN_DISABLE  The same for Vulkan
  HF_HOME                 The folder for downloaded models
  HF_TOKEN                A token for private or gated models
  HF_ENDPOINT             A mirror of the Hugging Face hub
  HF_HUB_OFFLINE          1 means --offline"#;

/// Runs language models from GGUF files and Hugging Face folders.
#[derive(Parser)]
#[command(name = "llamero", version, args_override_self = true, max_term_width = 110, after_help = AFTER_HELP)]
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
    /// List the models that -hf has downloaded, or remove some
    Models(models::Args),
    /// Make links to this program under the names of llama.cpp's tools
    Link(link::Args),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Args),
}

/// Takes over the process and its signals, and returns its exit status. The first of `arguments` is the program's name.
///
/// `script` is the file that starts this command, where the process's own executable is an interpreter.
pub fn main(script: Option<PathBuf>, arguments: Vec<OsString>) -> u8 {
    console::show_warnings();
    interrupt::install();
    names::remember(script, arguments.clone());
    let mut warnings = Vec::new();
    let parsed = arguments::parse(arguments, &mut warnings);
    // The process that starts a trial has given them.
    if !matches!(&parsed, Ok(Command::Bench(args)) if args.is_trial()) {
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    }
    match parsed {
        Ok(command) => command.execute().map_or_else(Failure::report, |()| 0),
        Err(error) => explain(&error),
    }
}

/// Shows a mistake in the arguments, or the help that they ask for, and returns the exit status.
fn explain(error: &clap::Error) -> u8 {
    if error.use_stderr() {
        // It may quote an argument, which clap would hand to a terminal as it is.
        console::note(error.to_string().trim_end());
    } else {
        let _ = error.print();
    }
    error.exit_code() as u8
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
            Self::Models(args) => models::execute(&args),
            Self::Link(args) => link::execute(&args),
            Self::Completions(args) => completions::execute(&args),
        }
    }
}
