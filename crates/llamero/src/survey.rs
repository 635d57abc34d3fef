//! A description of every device, for people and for bug reports.

use std::fmt;

use crate::backends::{self, FoundGpu, Gpus};
use crate::platform;

/// The devices of this machine, as they were when it was made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Survey {
    /// The devices that [`tensor::open`](crate::tensor::open) accepts. The CPU is last, and a card is listed once for
    /// each API that reaches it.
    pub devices: Vec<DeviceFacts>,
    /// For each back end that has no device, a sentence that names it and says why.
    pub unavailable: Vec<String>,
}

/// One device of a [`Survey`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceFacts {
    /// A short name, such as `Vulkan0`.
    pub name: String,
    /// The maker's name for it.
    pub description: String,
    /// The kind of hardware.
    pub class: DeviceClass,
    /// A GPU's maker.
    pub vendor: Option<String>,
    /// A GPU's driver and its version.
    pub driver: Option<String>,
    /// A GPU's pools of memory.
    pub heaps: Vec<Heap>,
    /// The bytes that tensors can take now, if that is known.
    pub free_bytes: Option<u64>,
    /// Sizes that it can handle. The names depend on the back end, and may change.
    pub limits: Vec<(String, u64)>,
    /// Optional features, and whether kernels use each. The names depend on the back end, and may change.
    pub features: Vec<(String, bool)>,
}

/// The kind of hardware behind a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceClass {
    /// A card with memory of its own.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A GPU seen through a hypervisor.
    Virtual,
    /// The processor, acting as a GPU.
    Software,
    /// The processor.
    Cpu,
}

/// A pool of memory that a GPU can use.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Heap {
    /// Its size.
    pub size_bytes: u64,
    /// The bytes that this process can still allocate in it.
    pub free_bytes: u64,
    /// Whether it is the device's own, fast memory.
    pub device_local: bool,
}

/// Asks each back end for its devices. This loads the GPU drivers.
pub fn survey() -> Survey {
    let Gpus { found, mut unavailable } = Gpus::all();
    let cpu = cpu_facts().map_err(|reason| unavailable.push(reason));
    Survey {
        devices: found.iter().map(FoundGpu::facts).chain(cpu).collect(),
        unavailable: unavailable.iter().map(ToString::to_string).collect(),
    }
}

fn cpu_facts() -> llamero_tensor::Result<DeviceFacts> {
    Ok(DeviceFacts {
        name: backends::CPU.to_owned(),
        description: platform::cpu_name(),
        class: DeviceClass::Cpu,
        vendor: None,
        driver: None,
        heaps: Vec::new(),
        free_bytes: platform::available_memory(),
        limits: vec![("threads".to_owned(), platform::default_threads() as u64)],
        features: vec![(backends::cpu(1, false)?.kernels, true)],
    })
}

impl fmt::Display for DeviceClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Discrete => "discrete",
            Self::Integrated => "integrated",
            Self::Virtual => "virtual",
            Self::Software => "software",
            Self::Cpu => "cpu",
        })
    }
}
