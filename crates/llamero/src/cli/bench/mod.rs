//! `llamero bench`: the speed of reading prompts and of generating, with llama-bench's flags and fields.

mod formats;
mod measure;
mod offload;
mod profile;
mod report;
mod state;

use std::path::PathBuf;

use llamero::{DType, GpuLayers, HubModel, Model};

use self::formats::Format;
use self::measure::{Phase, Test};
use self::report::{Report, Row};
use crate::cli::download;
use crate::cli::failure::{Failure, Result};
use crate::cli::flags::{self, positive};

const EXAMPLES: &str = "\
A LIST is values separated by commas. Every combination is measured.

Examples:
  llamero bench -m model.gguf
  llamero bench -m model.gguf -p 512 -n 128 -t 2,4 -r 3 -o json
  llamero bench --synthetic 7b:q4_0 -ngl all";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("source").args(["model", "hf_repo", "synthetic"]).required(true).multiple(true))]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(disable_help_subcommand = true)]
pub struct Args {
    #[command(subcommand)]
    other: Option<Other>,
    /// GGUF files or Hugging Face folders
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    model: Vec<PathBuf>,
    /// Models on the Hugging Face hub, as OWNER/REPO or OWNER/REPO:QUANT
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    hf_repo: Vec<String>,
    /// A GGUF file of the repository, in place of QUANT
    #[arg(long, value_name = "FILE", requires = "hf_repo")]
    hf_file: Option<String>,
    /// Models of random weights, as 1b:TYPE or 7b:TYPE, such as 7b:q4_0
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "quant")]
    synthetic: Vec<String>,
    /// Tokens of a prompt to read; 0 drops the test
    #[arg(short = 'p', long, value_name = "LIST", value_delimiter = ',', default_value = "512")]
    n_prompt: Vec<usize>,
    /// Tokens to generate; 0 drops the test
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', default_value = "128")]
    n_gen: Vec<usize>,
    /// Tokens that each sequence holds before the test
    #[arg(short = 'd', long, value_name = "LIST", value_delimiter = ',', default_value = "0")]
    n_depth: Vec<usize>,
    /// Sequences that run at once; the rate is their total
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "1", value_parser = positive)]
    parallel: Vec<usize>,
    /// Threads; -1 is one for each core
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', default_value = "-1")]
    threads: Vec<i64>,
    /// An upper limit on -ub
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', value_parser = positive)]
    #[arg(default_values_t = [flags::BATCH_SIZE])]
    batch_size: Vec<usize>,
    /// Tokens in one pass through the model
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = positive)]
    #[arg(default_values_t = [flags::UBATCH_SIZE])]
    ubatch_size: Vec<usize>,
    /// The type that keys are stored in
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "f16")]
    cache_type_k: Vec<DType>,
    /// The type that values are stored in
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "f16")]
    cache_type_v: Vec<DType>,
    /// Whether to map the file
    #[arg(long, value_name = "0|1", default_value = "1", action = clap::ArgAction::Set)]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    mmap: bool,
    /// Quantize floating-point weights while loading
    #[arg(long, value_name = "TYPE")]
    quant: Option<llamero::Quantization>,
    /// Timed runs of each test
    #[arg(short, long, value_name = "N", default_value_t = 5, value_parser = positive)]
    repetitions: usize,
    /// Also show the time of each op on the CPU, beside this machine's limits
    #[arg(long)]
    profile: bool,
    /// The format of the results
    #[arg(short, long, value_name = "FORMAT", default_value = "md")]
    output: Format,
    /// Layers to run on GPUs: numbers, all or auto
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "auto", help_heading = "GPU")]
    n_gpu_layers: Vec<GpuLayers>,
    /// Whether to keep keys and values, and attention, on the CPU
    #[arg(long, value_name = "0|1", default_value = "0", action = clap::ArgAction::Set, help_heading = "GPU")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    no_kv_offload: bool,
    #[command(flatten)]
    devices: flags::gpu::Devices,
}

#[derive(clap::Subcommand)]
enum Other {
    /// Measure the speed of generating with each number of layers on the GPU
    Offload(offload::Args),
    /// Measure the time to save and restore a sequence's state
    State(state::Args),
}

pub fn execute(args: &Args) -> Result<()> {
    match &args.other {
        Some(Other::Offload(args)) => offload::execute(args),
        Some(Other::State(args)) => state::execute(args),
        None => measure_speed(args),
    }
}

fn measure_speed(args: &Args) -> Result<()> {
    let tests = args.tests();
    if tests.is_empty() {
        return Err(Failure::new("there is nothing to measure, because -p and -n are both 0"));
    }
    if args.devices.has_commas() {
        tracing::warn!("unlike in llama-bench, all that is given to -dev, -ts and -ot makes one setting");
    }
    let options = flags::model_options(args.mmap, args.quant).offload_state(!args.no_kv_offload);
    let options = args.devices.apply(options).plan_for(Test::room_for(&tests));
    let mut report = Report::new(args.output);
    let measured = args.models()?.iter().try_for_each(|(name, path)| {
        args.n_gpu_layers.iter().try_for_each(|&layers| {
            let options = options.clone().gpu_layers(layers);
            let model = match path {
                Some(path) => Model::open_with(path, &options)?,
                None => Model::synthetic(name, &options)?,
            };
            let mmap = args.mmap && path.is_some();
            tests.iter().try_for_each(|test| {
                let measurement = test.measure(&model, args.repetitions, args.profile)?;
                report.add(&Row { name, model: &model, mmap, test, measurement })
            })
        })
    });
    // The rows before a failure are still a whole document.
    measured.and(report.finish())
}

impl Args {
    /// Whether this process is one run of `bench offload`.
    pub fn is_trial(&self) -> bool {
        matches!(&self.other, Some(Other::Offload(args)) if args.is_trial())
    }

    /// Each model's name as it was given, and its path unless it is synthetic.
    fn models(&self) -> Result<Vec<(String, Option<PathBuf>)>> {
        let local = self.model.iter().map(|path| Ok((path.display().to_string(), Some(path.clone()))));
        let fetch = |name: &String| {
            let model = self.hf_file.iter().fold(HubModel::new(name), HubModel::file);
            Ok((name.clone(), Some(download::fetch(&model)?)))
        };
        let synthetic = self.synthetic.iter().map(|name| Ok((name.clone(), None)));
        local.chain(self.hf_repo.iter().map(fetch)).chain(synthetic).collect()
    }

    fn tests(&self) -> Vec<Test> {
        let prompts = self.n_prompt.iter().map(|&tokens| (Phase::Prompt, tokens));
        let generations = self.n_gen.iter().map(|&tokens| (Phase::Generation, tokens));
        let phases = Vec::from_iter(prompts.chain(generations).filter(|&(_, tokens)| tokens > 0));

        let tests = vary(&[Test::default()], &self.batch_size, |test, size| test.batch_size = size);
        let tests = vary(&tests, &self.ubatch_size, |test, size| test.ubatch_size = size);
        let tests = vary(&tests, &self.cache_type_k, |test, dtype| test.key_type = dtype);
        let tests = vary(&tests, &self.cache_type_v, |test, dtype| test.value_type = dtype);
        let tests = vary(&tests, &self.threads, |test, threads| test.threads = threads);
        let tests = vary(&tests, &self.parallel, |test, sequences| test.sequences = sequences);
        let tests = vary(&tests, &self.n_depth, |test, depth| test.depth = depth);
        vary(&tests, &phases, |test, phase| (test.phase, test.tokens) = phase)
    }
}

/// Each of `tests` with each of `values`.
fn vary<T: Copy>(tests: &[Test], values: &[T], set: impl Fn(&mut Test, T)) -> Vec<Test> {
    let mut varied = Vec::new();
    for mut test in tests.iter().copied() {
        for &value in values {
            set(&mut test, value);
            varied.push(test);
        }
    }
    varied
}
