//! Which layers go on which devices: the options, the plan, and what is kept between runs.

mod options;
mod planning;
mod rates;
mod select;
mod store;

use std::fmt::Display;
use std::path::Path;

use llamero_engine::placement::survey;
use serde_json::json;

pub use self::options::GpuLayers;
pub(crate) use self::options::Settings;
pub(crate) use self::planning::{Placed, Planning};
use crate::error::Internal;
use crate::{Error, ErrorKind, ModelOptions, Result};

/// Where a model's layers are, what that takes, and why.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Placement {
    /// The layers on GPUs.
    pub gpu_layers: usize,
    /// The layers that there are: the blocks and the output head.
    pub total_layers: usize,
    /// The first blocks, whose experts are on the CPU wherever the rest of them is. It is 0 if no block is divided so.
    pub cpu_moe: usize,
    /// The context that it was planned for.
    pub context: usize,
    /// The GPUs that hold something.
    pub devices: Vec<DeviceUse>,
    /// What stays with the CPU.
    pub host: DeviceUse,
    /// If the number of layers was chosen and is not simply all of them, one sentence that says what decided it.
    pub verdict: Option<String>,
    /// Why, in sentences for people.
    pub reasons: Vec<String>,
}

/// One device's part of a [`Placement`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DeviceUse {
    /// Its name, such as `Vulkan0`.
    pub name: String,
    /// A line for people.
    pub description: String,
    /// The layers on it.
    pub layers: usize,
    /// Bytes of weights.
    pub weight_bytes: u64,
    /// Bytes of keys, values and recurrent state.
    pub state_bytes: u64,
    /// Bytes for the inputs and intermediate results of the largest batch.
    pub scratch_bytes: u64,
    /// Bytes that the back end takes there for itself. A GPU's staging buffer is in host memory, and not among them.
    pub overhead_bytes: u64,
    /// The bytes that the plan could use there, if that is known.
    pub available_bytes: Option<u64>,
}

impl DeviceUse {
    /// All the bytes that the model and one session take there.
    pub fn bytes(&self) -> u64 {
        [self.weight_bytes, self.state_bytes, self.scratch_bytes, self.overhead_bytes]
            .into_iter()
            .fold(0, u64::saturating_add)
    }
}

impl Placement {
    /// The placement that [`Model::open_with`](crate::Model::open_with) would start from. No weight is loaded,
    /// but GPUs are opened, and measured if their speeds are not in the cache.
    pub fn plan(path: impl AsRef<Path>, options: &ModelOptions) -> Result<Self> {
        let checkpoint = options.checkpoint(path.as_ref())?;
        Planning::new(&checkpoint, checkpoint.fingerprint().map_err(Internal::public)?, options)?.plan()
    }

    /// Stores `gpu_layers`, with the experts of the first `cpu_moe` blocks on the CPU, as the fastest for this model
    /// on the GPUs that `options` select. From then on [`GpuLayers::Auto`] takes that whenever it fits.
    pub(crate) fn remember(
        path: impl AsRef<Path>,
        options: &ModelOptions,
        gpu_layers: usize,
        cpu_moe: usize,
    ) -> Result<()> {
        let refuse = |kind, cause: &dyn Display| {
            Error::new(kind, format_args!("the number of layers cannot be saved: {cause}"))
        };
        let checkpoint = options.checkpoint(path.as_ref())?;
        let fingerprint = checkpoint.fingerprint().map_err(Internal::public)?;
        let total = survey(&checkpoint).map_err(Internal::public)?.layers.len() + 1;
        let gpus = select::gpus(options.placement.devices.as_deref(), &mut Vec::new())?;
        let gpus = gpus.map_err(|reason| refuse(ErrorKind::Device, &reason))?;
        let entry = planning::saved_layers(fingerprint, &gpus, &options.placement);
        let entry =
            entry.ok_or_else(|| refuse(ErrorKind::Io, &"there is no cache folder; set LLAMERO_CACHE"))?;
        let written = entry.write(json!({ "layers": gpu_layers.min(total), "cpu_moe": cpu_moe.min(total) }));
        written.map_err(|error| refuse(ErrorKind::Io, &format_args!("{}: {error}", entry.path().display())))
    }

    /// The bytes on all GPUs together.
    pub fn device_bytes(&self) -> u64 {
        self.devices.iter().map(DeviceUse::bytes).fold(0, u64::saturating_add)
    }
}

/// What one device holds and has done. A GPU's figures are running totals for the model and all its sessions, so
/// measure by taking differences.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceStats {
    /// The device's name.
    pub device: String,
    /// The ops of the model that this session has run on it. The CPU counts nothing else.
    pub operations: u64,
    /// Bytes of its memory that are allocated now.
    pub allocated_bytes: u64,
    /// Kernels run.
    pub dispatches: u64,
    /// Barriers between them.
    pub barriers: u64,
    /// Submissions to it.
    pub submissions: u64,
    /// Times that the host waited for it.
    pub waits: u64,
}
