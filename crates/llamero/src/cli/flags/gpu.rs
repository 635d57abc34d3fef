//! The flags that choose GPUs and share a model out among them.

use llamero::{ModelOptions, Placement};

use crate::cli::console;

/// llama-cli separates the items of a list with commas, and llama-bench with slashes.
const SEPARATORS: [char; 2] = [',', '/'];

#[derive(clap::Args)]
#[command(next_help_heading = "GPU")]
pub struct Devices {
    /// The GPUs to use, such as CUDA0,CUDA1, Vulkan0 or Metal0; or none
    #[arg(long, value_name = "NAMES")]
    device: Option<String>,
    /// Each GPU's share of the layers, such as 3,1
    #[arg(long, value_name = "SHARES", value_parser = shares)]
    tensor_split: Option<Shares>,
    /// Put the weights whose names match on a device, such as ffn_up=CPU
    #[arg(long, value_name = "PATTERN=DEVICE", value_delimiter = ',', value_parser = tensor_overrides)]
    override_tensor: Vec<Overrides>,
    /// Keep all experts on the CPU
    #[arg(long)]
    cpu_moe: bool,
    /// Keep the experts of the first N layers on the CPU
    #[arg(long, value_name = "N")]
    n_cpu_moe: Option<usize>,
    /// The most memory to use on each GPU, such as 3434M or 3.5G
    #[arg(long, value_name = "SIZE", value_parser = size)]
    vram_limit: Option<u64>,
}

#[derive(Clone)]
struct Shares {
    shares: Vec<f64>,
    has_commas: bool,
}

#[derive(Clone)]
struct Overrides(Vec<(String, String)>);

impl Devices {
    /// Applies only the choice of devices.
    pub fn choose(&self, options: ModelOptions) -> ModelOptions {
        match self.device.as_deref().map(str::trim) {
            None | Some("" | "auto") => options,
            Some("none") => options.devices([""; 0]),
            Some(names) => options.devices(names.split(SEPARATORS).map(str::trim)),
        }
    }

    /// Whether llama-bench would read a flag as a list of settings to try.
    pub fn has_commas(&self) -> bool {
        self.device.as_ref().is_some_and(|names| names.contains(','))
            || self.tensor_split.as_ref().is_some_and(|split| split.has_commas)
            || self.override_tensor.len() > 1
    }

    pub fn apply(&self, options: ModelOptions) -> ModelOptions {
        let mut options = self.choose(options);
        if let Some(Shares { shares, .. }) = &self.tensor_split {
            options = options.tensor_split(shares.iter().copied());
        }
        for (pattern, device) in self.override_tensor.iter().flat_map(|overrides| &overrides.0) {
            options = options.override_tensors(pattern, device);
        }
        if let Some(blocks) = self.n_cpu_moe.or(self.cpu_moe.then_some(usize::MAX)) {
            options = options.cpu_moe(blocks);
        }
        self.vram_limit.into_iter().fold(options, ModelOptions::vram_limit)
    }
}

/// Says where the layers went. Scripts look for the first line, which is llama.cpp's.
pub fn announce(placement: &Placement) {
    let Placement { gpu_layers, total_layers, cpu_moe, devices, verdict, .. } = placement;
    console::note(format_args!("offloaded {gpu_layers}/{total_layers} layers to GPU"));
    if *cpu_moe > 0 {
        console::note(format_args!("the experts of the first {cpu_moe} layers stay on the CPU"));
    }
    for device in devices {
        let (name, description, size) = (&device.name, &device.description, device.bytes().div_ceil(1 << 20));
        console::note(format_args!("{name}: {description}, {size} MiB"));
    }
    verdict.iter().for_each(console::note);
}

fn shares(text: &str) -> Result<Shares, &'static str> {
    let shares = text.split(SEPARATORS).map(|share| share.trim().parse()).collect::<Result<_, _>>();
    let shares = shares.map_err(|_| "expected a number for each GPU, such as 3,1")?;
    Ok(Shares { shares, has_commas: text.contains(',') })
}

/// llama-bench separates them with semicolons.
fn tensor_overrides(text: &str) -> Result<Overrides, &'static str> {
    let pair = |pair: &str| pair.rsplit_once('=').map(|(pattern, device)| (pattern.into(), device.into()));
    let pairs = text.split(';').map(pair).collect::<Option<_>>();
    pairs.map(Overrides).ok_or("expected PATTERN=DEVICE, such as ffn_up=CPU")
}

/// Bytes, or with a suffix binary multiples of them.
fn size(text: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "expected a size such as 3434M or 3.5G";
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return Err(EXPECTED),
    };
    let number = number.trim().parse::<f64>().ok().filter(|&number| number >= 0.0).ok_or(EXPECTED)?;
    Ok((number * f64::from(1 << shift)) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overrides_are_also_separated_as_in_llama_bench() {
        let expected =
            [("a", "CPU"), ("b", "Vulkan0")].map(|(pattern, device)| (pattern.into(), device.into()));
        assert_eq!(tensor_overrides("a=CPU;b=Vulkan0").unwrap().0, expected);
        assert!(tensor_overrides("a=CPU;b").is_err());
    }

    #[test]
    fn sizes_are_binary() {
        assert_eq!(size("3434M"), Ok(3_600_809_984));
        assert_eq!(size("3.5GiB"), Ok(3_758_096_384));
        assert_eq!(size("1000"), Ok(1000));
        for wrong in ["", "M", "-1M", "3T", "nan", "1e9"] {
            assert!(size(wrong).is_err(), "{wrong}");
        }
    }
}
