//! What the caller asks of a placement.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind, ModelOptions, SessionOptions};

/// How many layers run on GPUs. As in llama.cpp, the output head counts as a layer and is the first to go; the
/// blocks follow, from the last one back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GpuLayers {
    /// The number that fits and is predicted to be fastest, which may be none.
    #[default]
    Auto,
    /// Every layer, and the embedding too.
    All,
    /// This many, or all if the model has fewer. With 0 no GPU driver is loaded.
    Count(usize),
}

impl FromStr for GpuLayers {
    type Err = Error;

    /// Reads a number, `all` or `auto`. As in llama.cpp, -1 is `auto` and -2 is `all`.
    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "auto" | "-1" => Ok(Self::Auto),
            "all" | "-2" => Ok(Self::All),
            _ => text
                .parse()
                .map(Self::Count)
                .map_err(|_| Error::new(ErrorKind::InvalidInput, "expected a number of layers, all or auto")),
        }
    }
}

impl fmt::Display for GpuLayers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::All => f.write_str("all"),
            Self::Count(count) => count.fmt(f),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub layers: GpuLayers,
    pub cpu_moe: Option<usize>,
    pub devices: Option<Vec<String>>,
    pub split: Option<Vec<f64>>,
    /// Patterns, and the devices that they send weights to.
    pub overrides: Vec<(String, String)>,
    pub state_on_host: bool,
    pub vram_limit: Option<u64>,
    pub session: SessionOptions,
}

/// # Placement
impl ModelOptions {
    /// How many layers run on GPUs: [`GpuLayers::Auto`] by default.
    pub fn gpu_layers(mut self, layers: GpuLayers) -> Self {
        self.placement.layers = layers;
        self
    }

    /// Keeps the experts of the first `blocks` on the CPU, or with `usize::MAX` those of all.
    ///
    /// By default [`GpuLayers::Auto`] leaves to the CPU as many blocks' experts as it must before it leaves any
    /// layer, and with a given number of layers experts stay with their blocks.
    pub fn cpu_moe(mut self, blocks: usize) -> Self {
        self.placement.cpu_moe = Some(blocks);
        self
    }

    /// The GPUs to use, by their names in [`tensor::devices`](crate::tensor::devices). One that cannot be used is
    /// an error, and an empty list keeps the model on the CPU.
    ///
    /// The default is the discrete GPUs, or else an integrated one. A software device is used only if named here.
    pub fn devices(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.placement.devices = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Each GPU's share of the offloaded layers, such as 3 and 1. By default the shares follow their free memory.
    pub fn tensor_split(mut self, shares: impl IntoIterator<Item = f64>) -> Self {
        self.placement.split = Some(shares.into_iter().collect());
        self
    }

    /// Puts the weights whose GGUF names contain a match of the regular expression `pattern` on `device`, wherever
    /// their layers are. `device` is `CPU` or a GPU in use. Of several calls, the first that matches counts.
    pub fn override_tensors(mut self, pattern: impl Into<String>, device: impl Into<String>) -> Self {
        self.placement.overrides.push((pattern.into(), device.into()));
        self
    }

    /// Whether an offloaded layer's keys and values are on its GPU (the default), or stay with the CPU.
    pub fn offload_state(mut self, offload: bool) -> Self {
        self.placement.state_on_host = !offload;
        self
    }

    /// The most bytes to use on each GPU, for the model and all its sessions. An allocation beyond it fails.
    pub fn vram_limit(mut self, bytes: u64) -> Self {
        self.placement.vram_limit = Some(bytes);
        self
    }

    /// The session that the GPUs must have room for beside the weights. Its settings also become the defaults of
    /// the model's sessions.
    pub fn plan_for(mut self, session: SessionOptions) -> Self {
        self.placement.session = session;
        self
    }
}
