//! `llamero fit`: the placement that a model would get, and the reasons, without loading its weights.

use llamero::{DeviceUse, Placement};
use serde_json::{Value, json};

use crate::cli::failure::Result;
use crate::cli::{console, flags, units};

const EXAMPLES: &str = "\
Examples:
  llamero fit -m model.gguf
  llamero fit -m model.gguf -c 8192 --vram-limit 3.5G --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: flags::Source,
    #[command(flatten)]
    engine: flags::Engine,
}

pub fn execute(args: &Args) -> Result<()> {
    let placement = Placement::plan(args.source.locate()?, &args.engine.model_options())?;
    if args.json {
        console::print_json(format_args!("{:#}\n", object(&placement)))
    } else {
        console::print(text(&placement))
    }
}

fn object(placement: &Placement) -> Value {
    let device = |device: &DeviceUse| {
        json!({
            "name": device.name,
            "description": device.description,
            "layers": device.layers,
            "weight_bytes": device.weight_bytes,
            "state_bytes": device.state_bytes,
            "scratch_bytes": device.scratch_bytes,
            "overhead_bytes": device.overhead_bytes,
            "bytes": device.bytes(),
            "available_bytes": device.available_bytes,
        })
    };
    json!({
        "n_gpu_layers": placement.gpu_layers,
        "n_layers": placement.total_layers,
        "n_cpu_moe": placement.cpu_moe,
        "n_ctx": placement.context,
        "device_bytes": placement.device_bytes(),
        "devices": Vec::from_iter(placement.devices.iter().map(device)),
        "host": device(&placement.host),
        "reasons": placement.reasons,
    })
}

fn text(placement: &Placement) -> String {
    let Placement { gpu_layers, total_layers, cpu_moe, context, devices, host, reasons, .. } = placement;
    let row = |name: &str, cells: [String; 7]| {
        format!("{name:10}{}\n", cells.map(|cell| format!("{cell:>11}")).concat())
    };
    let mebibytes = |bytes| format!("{:.1}", units::mebibytes(bytes));

    let experts =
        if *cpu_moe > 0 { format!(", experts of the first {cpu_moe} on CPU") } else { String::new() };
    let mut text = format!("{gpu_layers}/{total_layers} layers on GPU{experts}, context {context}\n\n");
    let headings = ["layers", "weights", "state", "scratch", "overhead", "total MiB", "available"];
    text += &row("device", headings.map(String::from));
    for device in devices.iter().chain([host]) {
        let cells = [
            device.layers.to_string(),
            mebibytes(device.weight_bytes),
            mebibytes(device.state_bytes),
            mebibytes(device.scratch_bytes),
            mebibytes(device.overhead_bytes),
            mebibytes(device.bytes()),
            device.available_bytes.map_or("unknown".to_owned(), mebibytes),
        ];
        text += &row(&device.name, cells);
    }
    text + "\n" + &String::from_iter(reasons.iter().map(|reason| format!("- {reason}\n")))
}
