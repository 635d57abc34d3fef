//! The devices that each API offers.

use std::fmt;

use llamero_tensor::{Error, ErrorKind, Result};

use crate::capabilities::{Features, Limits};
use crate::{cuda, vulkan};

/// A way of reaching GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// NVIDIA's.
    Cuda,
    /// Apple's.
    Metal,
    /// Everyone's.
    Vulkan,
}

/// The kind of hardware behind a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceClass {
    /// A card with memory of its own.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A GPU seen through a hypervisor.
    Virtual,
    /// The CPU, acting as a GPU.
    Software,
}

/// A pool of memory that a device can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heap {
    /// Its size in bytes.
    pub size: u64,
    /// The bytes that this process can still allocate in it.
    pub budget: u64,
    /// Whether it is the device's own, fast memory.
    pub device_local: bool,
}

/// A usable device, as it was when it was listed.
#[derive(Clone)]
pub struct DeviceInfo {
    /// Its API and a number, such as `Vulkan0`.
    pub name: String,
    /// The maker's name for it.
    pub description: String,
    /// The maker.
    pub vendor: String,
    /// The kind of hardware.
    pub class: DeviceClass,
    /// The driver and its version.
    pub driver: String,
    /// Tells it from other devices, across runs.
    pub uuid: String,
    /// Its pools of memory.
    pub heaps: Vec<Heap>,
    /// The bytes that tensors can take now.
    pub budget: u64,
    /// The sizes that it can handle.
    pub limits: Limits,
    /// The optional features that kernels will use.
    pub features: Features,
    pub(crate) handle: Handle,
}

/// What an executor needs in order to open a device.
#[derive(Clone)]
pub(crate) enum Handle {
    Cuda(cuda::Card),
    #[cfg(any(target_os = "macos", feature = "wgpu"))]
    Metal(wgpu::Adapter),
    Vulkan(vulkan::Physical),
}

impl DeviceInfo {
    /// The API that listed it.
    pub fn api(&self) -> Api {
        match self.handle {
            Handle::Cuda(_) => Api::Cuda,
            #[cfg(any(target_os = "macos", feature = "wgpu"))]
            Handle::Metal(_) => Api::Metal,
            Handle::Vulkan(_) => Api::Vulkan,
        }
    }

    /// All that its speed and its results depend on: the device, the driver and the features in use.
    pub fn identity(&self) -> String {
        let Self { description, uuid, driver, features, .. } = self;
        format!("{description} {uuid}, {} {driver}, {features:?}", self.api())
    }

    /// Whether `other` is the same hardware. Metal has no UUID to compare, but MoltenVK repeats its names.
    pub fn is_same_card(&self, other: &Self) -> bool {
        let across_metal = (self.api() == Api::Metal) != (other.api() == Api::Metal);
        self.uuid == other.uuid || (across_metal && self.description == other.description)
    }
}

impl Api {
    /// Those that are worth asking on this system. For a card that several of them reach, the first is the best.
    pub fn all() -> Vec<Self> {
        vec![if cfg!(target_os = "macos") { Self::Metal } else { Self::Cuda }, Self::Vulkan]
    }

    /// The one whose devices have names like this, in either case.
    pub fn of_device(name: &str) -> Option<Self> {
        let prefix = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        [Self::Cuda, Self::Metal, Self::Vulkan]
            .into_iter()
            .find(|api| api.to_string().eq_ignore_ascii_case(prefix))
    }

    /// The devices that can run our kernels. This loads the driver.
    ///
    /// An error says why there is none. Its kind is `Unsupported` unless the user has something to put right.
    pub fn devices(self) -> Result<Vec<DeviceInfo>> {
        let disabled = self.disabled_features()?;
        let mut found = match self {
            Self::Cuda => cuda::devices()?,
            #[cfg(any(target_os = "macos", feature = "wgpu"))]
            Self::Metal => crate::metal::devices()?,
            #[cfg(not(any(target_os = "macos", feature = "wgpu")))]
            Self::Metal => return Err(self.unavailable("it is not built in")),
            Self::Vulkan => vulkan::devices()?,
        };
        for info in &mut found {
            disabled.iter().for_each(|name| info.features.disable(name));
        }
        Ok(found)
    }

    /// The names of the features that its kernels can use.
    pub fn feature_names(self) -> &'static [&'static str] {
        match self {
            Self::Cuda => &["integer_dot", "tensor_cores"],
            Self::Metal | Self::Vulkan => &["subgroups", "integer_dot", "cooperative_matrix"],
        }
    }

    /// The features that the user switched off.
    fn disabled_features(self) -> Result<Vec<&'static str>> {
        let variable = format!("LLAMERO_{}_DISABLE", self.to_string().to_uppercase());
        let known = |name: &str| {
            let names = self.feature_names();
            let message = || format!("{variable} lists some of {}, not {name:?}", names.join(", "));
            let found = names.iter().copied().find(|&known| known == name);
            found.ok_or_else(|| Error::new(ErrorKind::Invalid, message()))
        };
        let names = std::env::var(&variable).unwrap_or_default();
        names.split(',').map(str::trim).filter(|name| !name.is_empty()).map(known).collect()
    }

    pub(crate) fn unavailable(self, reason: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Unsupported, format_args!("{self} is unavailable: {reason}"))
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cuda => "CUDA",
            Self::Metal => "Metal",
            Self::Vulkan => "Vulkan",
        })
    }
}
