//! `llamero devices`: what this machine can compute on, and with `--check`, whether each device computes correctly.

mod check;
mod speed;

use std::fmt::{Display, Write};

use llamero::system::{self, DeviceFacts, Heap};
use serde_json::{Value, json};

use self::check::Check;
use crate::cli::console;
use crate::cli::failure::{Failure, Result};

const EXAMPLES: &str = "\
Examples:
  llamero devices
  llamero devices --check CUDA0";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Only these devices, such as CUDA0
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Test each device against the reference, and measure its speed
    #[arg(long)]
    check: bool,
}

pub fn execute(args: &Args) -> Result<()> {
    let mut survey = system::survey();
    let is_named = |device: &DeviceFacts, name: &String| device.name.eq_ignore_ascii_case(name);
    if let Some(name) =
        args.names.iter().find(|name| !survey.devices.iter().any(|device| is_named(device, name)))
    {
        let known = Vec::from_iter(survey.devices.iter().map(|device| device.name.as_str())).join(", ");
        let reasons = String::from_iter(survey.unavailable.iter().map(|reason| format!(". {reason}")));
        return Err(Failure::new(format_args!("no device is named '{name:.40}'; found {known}{reasons}")));
    }
    survey
        .devices
        .retain(|device| args.names.is_empty() || args.names.iter().any(|name| is_named(device, name)));
    let (version, platform) =
        (env!("CARGO_PKG_VERSION"), format!("{} {}", std::env::consts::OS, std::env::consts::ARCH));
    // Text comes as it is known, so that it shows which device crashed or hung.
    let show = |text: String| if args.json { Ok(()) } else { console::print(text) };
    show(format!("llamero {version} on {platform}\n"))?;
    survey.unavailable.iter().try_for_each(|reason| show(format!("\n{reason}\n")))?;

    let (mut objects, mut failed) = (Vec::new(), Vec::new());
    for device in &survey.devices {
        show(text(device))?;
        let mut object = object(device);
        if args.check {
            let check = Check::of_device(device);
            show(check.text())?;
            object["check"] = check.object();
            failed.extend((!check.failures.is_empty()).then_some(device.name.as_str()));
        }
        objects.push(object);
    }
    if args.json {
        let unavailable = &survey.unavailable;
        let whole = json!({ "version": version, "platform": platform, "devices": objects, "unavailable": unavailable });
        console::print_json(format_args!("{whole:#}\n"))?;
    }
    if failed.is_empty() {
        Ok(())
    } else {
        Err(Failure::new(format_args!("the check failed on {}", failed.join(", "))))
    }
}

fn object(device: &DeviceFacts) -> Value {
    let heap = |heap: &Heap| json!({ "size": heap.size_bytes, "budget": heap.free_bytes, "device_local": heap.device_local });
    json!({
        "name": device.name,
        "description": device.description,
        "vendor": device.vendor,
        "type": device.class.to_string(),
        "driver": device.driver,
        "heaps": Vec::from_iter(device.heaps.iter().map(heap)),
        "budget": device.free_bytes,
        "limits": Value::from_iter(device.limits.clone()),
        "features": Value::from_iter(device.features.clone()),
    })
}

fn text(device: &DeviceFacts) -> String {
    let mut text = format!("\n{}: {}\n", device.name, device.description);
    line(&mut text, "type", device.class);
    for (name, value) in [("vendor", &device.vendor), ("driver", &device.driver)] {
        value.iter().for_each(|value| line(&mut text, name, value));
    }
    for (index, Heap { size_bytes, free_bytes, device_local, .. }) in device.heaps.iter().enumerate() {
        let place = if *device_local { "device" } else { "host" };
        let heap = format!("{} MiB of {place} memory, budget {} MiB", size_bytes >> 20, free_bytes >> 20);
        line(&mut text, &format!("heap {index}"), heap);
    }
    device.free_bytes.iter().for_each(|bytes| line(&mut text, "budget", format_args!("{} MiB", bytes >> 20)));
    device.limits.iter().for_each(|(name, value)| line(&mut text, name, value));
    device.features.iter().for_each(|(name, used)| line(&mut text, name, if *used { "yes" } else { "no" }));
    text
}

fn line(text: &mut String, name: &str, value: impl Display) {
    let _ = writeln!(text, "  {name:24}{value}");
}
