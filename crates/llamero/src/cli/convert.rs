//! `llamero convert` and `llamero quantize`: a model as a new GGUF file.

use std::path::{Path, PathBuf};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use llamero::{Conversion, ConvertOptions, Quantization};

use crate::cli::failure::{Failure, Result};
use crate::cli::{console, flags, interrupt, output};

const TEMPLATE: &str = "[{wide_bar}] {bytes} of {total_bytes}, {eta} left";

const CONVERT_EXAMPLES: &str = "\
Examples:
  llamero convert -hf HuggingFaceTB/SmolLM2-135M-Instruct -o smol.gguf
  llamero convert model-folder -o model.gguf --type q8_0";

#[derive(clap::Args)]
#[command(after_help = CONVERT_EXAMPLES)]
pub struct ConvertArgs {
    /// The GGUF file to write
    #[arg(short, long, alias = "outfile", value_name = "PATH")]
    output: PathBuf,
    /// The type of the matrices, such as f16, q8_0 or q4_k_m. By default they keep theirs
    #[arg(long = "type", alias = "outtype", value_name = "TYPE")]
    quantization: Option<Quantization>,
    #[command(flatten)]
    rounding: Rounding,
    #[command(flatten)]
    source: flags::Operand,
}

const QUANTIZE_EXAMPLES: &str = "\
Examples:
  llamero quantize model.gguf model-q4_k_m.gguf q4_k_m
  llamero quantize --imatrix imatrix.gguf model.gguf model-iq4_xs.gguf iq4_xs";

#[derive(clap::Args)]
#[command(after_help = QUANTIZE_EXAMPLES)]
pub struct QuantizeArgs {
    /// A GGUF file or a Hugging Face folder
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The GGUF file to write
    #[arg(value_name = "OUT")]
    output: PathBuf,
    /// The type of the matrices, such as q8_0, q4_k_m or iq4_xs
    #[arg(value_name = "TYPE")]
    quantization: Quantization,
    #[arg(value_name = "THREADS", hide = true)]
    thread_count: Option<usize>,
    #[command(flatten)]
    rounding: Rounding,
}

#[derive(clap::Args)]
struct Rounding {
    /// An importance matrix from llama-imatrix, which says what to round most carefully
    #[arg(long, value_name = "PATH")]
    imatrix: Option<PathBuf>,
    /// Convert tensors that are already quantized, which adds a second error to their first
    #[arg(long)]
    allow_requantize: bool,
}

pub fn convert(args: &ConvertArgs) -> Result<()> {
    // Before a download, which may be long.
    output::check_writable(&args.output)?;
    write(&args.source.locate()?, &args.output, args.quantization, &args.rounding)
}

pub fn quantize(args: &QuantizeArgs) -> Result<()> {
    if args.thread_count.is_some() {
        tracing::warn!("llama-quantize's number of threads is ignored: all cores are used");
    }
    output::check_writable(&args.output)?;
    write(&args.input, &args.output, Some(args.quantization), &args.rounding)
}

fn write(
    source: &Path,
    output: &Path,
    quantization: Option<Quantization>,
    rounding: &Rounding,
) -> Result<()> {
    let options = ConvertOptions::new().allow_requantize(rounding.allow_requantize);
    let options = quantization.into_iter().fold(options, ConvertOptions::quantize);
    let options = rounding.imatrix.iter().fold(options, ConvertOptions::importance_matrix);

    let signals = interrupt::hold();
    let mut conversion = Conversion::start(source, output, &options)?;
    let total = conversion.total_bytes();
    console::note(format_args!("writing {} ({} of weights)", output.display(), HumanBytes(total)));
    let style = ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(total).with_style(style.progress_chars("=> "));
    let mut tenths = 0;
    while conversion.advance()? {
        signals.check()?;
        let written = conversion.written_bytes();
        bar.set_position(written);
        // A log gets a few lines in place of the bar.
        let reached = written.saturating_mul(10) / total.max(1);
        if bar.is_hidden() && reached > tenths && bar.elapsed().as_secs() > 0 {
            tenths = reached;
            console::note(format_args!("{}% written", 10 * tenths));
        }
    }
    conversion.finish().map_err(Failure::from)
}
