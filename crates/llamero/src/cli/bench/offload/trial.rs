//! One run of one setting, in a process of its own. It then inherits no memory, on the host or a GPU, its peak is
//! its own, and a driver that crashes takes only that run with it.

use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use llamero::{GpuLayers, Model, Placement, ReplyOptions, Sampling, Session};
use serde::{Deserialize, Serialize};

use crate::cli::failure::{Failure, Result};
use crate::cli::{console, flags, names, units};

const PROMPT: &str = "Write a long story about a lighthouse.";

/// What one run measured.
#[derive(Serialize, Deserialize)]
pub struct Sample {
    /// `CPU`, or the back end of the first GPU.
    pub backend: String,
    pub layers: usize,
    pub cpu_moe: usize,
    pub total_layers: usize,
    pub load_ms: f64,
    /// The time to generate `tokens`.
    pub eval_ms: f64,
    pub tokens: usize,
    pub peak_bytes: Option<u64>,
}

impl Sample {
    pub fn rate(&self) -> f64 {
        self.tokens as f64 * 1e3 / self.eval_ms
    }

    pub fn peak_mebibytes(&self) -> Option<f64> {
        self.peak_bytes.map(units::mebibytes)
    }
}

/// Starts this command again as a trial, so that every flag carries over. `warn` gets each of its warnings.
pub fn launch(path: &Path, layers: GpuLayers, warn: impl FnMut(&str)) -> Result<Result<Sample, String>> {
    let mut command = names::rerun()?;
    command.arg(format!("--trial-layers={layers}")).arg("--trial-model").arg(path).stdin(Stdio::null());
    let output = command.output().map_err(|error| Failure::at(command.get_program().as_ref(), error))?;

    let messages = String::from_utf8_lossy(&output.stderr);
    let marked = |mark| messages.lines().filter_map(move |line| line.strip_prefix(mark));
    marked("warning: ").for_each(warn);
    // A driver may print to standard output too.
    let printed = String::from_utf8_lossy(&output.stdout);
    let sample = printed.lines().find_map(|line| serde_json::from_str(line).ok());
    Ok(sample.filter(|_| output.status.success()).ok_or_else(|| match marked("error: ").next_back() {
        Some(cause) => cause.to_owned(),
        None => format!("the process ended with {}", output.status),
    }))
}

/// The trial's side: loads the model and replies as `run` does, then prints a [`Sample`].
pub fn perform(path: &Path, layers: GpuLayers, engine: &flags::Engine, tokens: usize) -> Result<()> {
    let start = Instant::now();
    let model = Model::open_with(path, &engine.model_options().gpu_layers(layers))?;
    let mut session = Session::with_options(&model, &engine.session_options())?;
    let load_time = start.elapsed();
    let placement = model.placement();
    check_honoured(placement, layers)?;

    let (prompt, context) = (model.tokenizer().encode(PROMPT), session.context());
    if prompt.len().saturating_add(tokens) >= context {
        let problem = format!(
            "a prompt of {} tokens and {tokens} more overflow the context of {context}",
            prompt.len()
        );
        return Err(Failure::new(problem));
    }
    // The first token comes with the prompt.
    let options = ReplyOptions::new().max_tokens(tokens + 1).ignore_end_of_turn(true);
    let sequence = session.add_sequence()?;
    let mut reply = session.reply(sequence, &prompt, &options.sampling(Sampling::new().seed(0)))?;
    reply.try_for_each(|piece| piece.map(drop))?;
    let stats = reply.stats();

    let device = placement.devices.first().unwrap_or(&placement.host);
    let sample = Sample {
        backend: device.name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned(),
        layers: placement.gpu_layers,
        cpu_moe: placement.cpu_moe,
        total_layers: placement.total_layers,
        load_ms: load_time.as_secs_f64() * 1e3,
        eval_ms: stats.generation_time.as_secs_f64() * 1e3,
        tokens: stats.generated_evaluated,
        peak_bytes: llamero::system::peak_memory(),
    };
    console::print(format_args!("\n{}\n", serde_json::to_string(&sample).map_err(Failure::new)?))
}

/// Loading falls back to fewer layers when it must, and that time would be credited to the wrong setting.
fn check_honoured(placement: &Placement, layers: GpuLayers) -> Result<()> {
    let Placement { gpu_layers, total_layers, .. } = *placement;
    let wanted = match layers {
        GpuLayers::Count(count) => count.min(total_layers),
        GpuLayers::All => total_layers,
        _ => 0,
    };
    if gpu_layers < wanted {
        return Err(Failure::new(format_args!("{gpu_layers} of {wanted} layers could be offloaded")));
    }
    Ok(())
}
