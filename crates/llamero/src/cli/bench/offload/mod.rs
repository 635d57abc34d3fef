//! `llamero bench offload`: the speed of generating with each number of layers on the GPU.

mod chart;
mod table;
mod trial;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use llamero::{GpuLayers, Placement};

use self::table::{Row, Setting};
use crate::cli::failure::{Failure, Result};
use crate::cli::flags::{self, positive};
use crate::cli::{console, interrupt, output};

const EXAMPLES: &str = "\
Examples:
  llamero bench offload -m model.gguf --layers 0,8,16,all --csv results.csv --svg results.svg
  llamero bench offload -m model.gguf -c 8192 --save";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("n_gpu_layers", |arg| arg.hide(true)))]
pub struct Args {
    /// The values of -ngl to try: numbers, all or auto. With --save the default also has auto
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "0,1,2,3,4")]
    #[arg(default_value_if("save", "true", "0,1,2,3,4,auto"))]
    layers: Vec<GpuLayers>,
    /// Runs of each setting; the median counts
    #[arg(short, long, value_name = "N", default_value_t = 3, value_parser = positive)]
    repetitions: usize,
    /// Tokens to generate in each run
    #[arg(short, long, value_name = "N", default_value_t = 128, value_parser = positive)]
    n_gen: usize,
    /// Write the results to this CSV file
    #[arg(long, value_name = "PATH")]
    csv: Option<PathBuf>,
    /// Draw the results in this SVG file
    #[arg(long, value_name = "PATH")]
    svg: Option<PathBuf>,
    /// Store the fastest number of layers, for -ngl auto to use with this model
    #[arg(long)]
    save: bool,
    // These two are how this command starts its runs, and are not public.
    #[arg(long, hide = true, requires = "trial_model")]
    trial_layers: Option<GpuLayers>,
    #[arg(long, hide = true)]
    trial_model: Option<PathBuf>,
    #[command(flatten)]
    source: flags::Source,
    #[command(flatten)]
    engine: flags::Engine,
}

pub fn execute(args: &Args) -> Result<()> {
    if let (Some(layers), Some(path)) = (args.trial_layers, &args.trial_model) {
        return trial::perform(path, layers, &args.engine, args.n_gen);
    }
    if args.engine.gpu_layers() != GpuLayers::Auto {
        tracing::warn!("-ngl is ignored: --layers gives the values to try");
    }
    // The runs can take an hour, so a wrong path must not wait for their end.
    args.csv.iter().chain(&args.svg).try_for_each(|path| output::check_writable(path))?;
    let path = args.source.locate()?;
    Placement::plan(&path, &args.engine.model_options().gpu_layers(GpuLayers::Count(0)))?;

    let (rows, interrupted) = args.measure(&path)?;
    // A closed pipe must not cost the files.
    let printed = console::print(chart::text(&rows));
    if let Some(file) = &args.csv {
        output::write(file, &table::csv(&rows))?;
    }
    if let Some(file) = &args.svg {
        let name = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy();
        output::write(file, &chart::svg(&name, &rows))?;
    }
    if interrupted {
        return Err(Failure::Interrupted);
    }
    args.conclude(&path, &rows).and(printed)
}

impl Args {
    pub fn is_trial(&self) -> bool {
        self.trial_layers.is_some()
    }

    /// The rows, and whether Ctrl-C cut the runs short. Settings take turns, so that a machine that warms up or
    /// gets busy slows them all alike.
    fn measure(&self, path: &Path) -> Result<(Vec<Row>, bool)> {
        let new = |layers: &GpuLayers| Setting { name: layers.to_string(), runs: Ok(Vec::new()) };
        let mut settings = Vec::from_iter(self.layers.iter().map(new));
        let (interrupt, mut warnings) = (interrupt::defer(), HashSet::new());
        'rounds: for round in 1..=self.repetitions {
            for (setting, &layers) in settings.iter_mut().zip(&self.layers) {
                let Ok(runs) = &mut setting.runs else { continue };
                console::note(format_args!("round {round} of {}: -ngl {layers}", self.repetitions));
                let outcome = trial::launch(path, layers, |warning| {
                    if warnings.insert(warning.to_owned()) {
                        tracing::warn!("{warning}");
                    }
                })?;
                if interrupt.load(Ordering::Relaxed) {
                    break 'rounds;
                }
                match outcome {
                    Ok(sample) => {
                        console::note(format_args!("  {:.2} tokens per second", sample.rate()));
                        runs.push(sample);
                    }
                    Err(cause) => {
                        console::note(format_args!("  failed: {cause}"));
                        setting.runs = Err(cause);
                    }
                }
            }
        }
        Ok((settings.into_iter().filter_map(Setting::summarize).collect(), interrupt.load(Ordering::Relaxed)))
    }

    fn conclude(&self, path: &Path, rows: &[Row]) -> Result<()> {
        let (_, best) = table::winner(rows).ok_or_else(|| Failure::new("every setting failed"))?;
        let is_bounded =
            rows.iter().any(|row| row.outcome.as_ref().map_or(true, |run| run.layers > best.layers));
        if !is_bounded && (1..best.total_layers).contains(&best.layers) {
            let total = best.total_layers;
            tracing::warn!(
                "the most layers tried were the fastest, and the model has {total}: try more with --layers"
            );
        }
        if self.save {
            Placement::remember(
                path,
                &self.engine.model_options().gpu_layers(GpuLayers::Auto),
                best.layers,
                best.cpu_moe,
            )?;
            let experts =
                if best.cpu_moe > 0 { format!(" with -ncmoe {}", best.cpu_moe) } else { String::new() };
            console::note(format_args!("saved: -ngl auto now means {}{experts} for this model", best.layers));
        }
        Ok(())
    }
}
