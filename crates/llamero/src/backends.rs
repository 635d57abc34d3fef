//! Assembles the back ends. No other file names one.

use std::sync::Arc;

pub(crate) use llamero_cpu::Cpu;
use llamero_cpu::CpuOptions;
pub use llamero_cpu::{Limits as CpuLimits, OpTime};
use llamero_gpu::{self as gpu, Api};
use llamero_tensor::Backend;

use crate::survey::{DeviceClass, DeviceFacts, Heap};

/// The name of the CPU as a device.
pub(crate) const CPU: &str = "CPU";

/// The CPU's back end, and the name of the kernels that it chose.
pub(crate) struct Compute {
    pub backend: Arc<Cpu>,
    pub kernels: String,
}

/// The CPU. Weights loaded through one of these run on any other, whatever its number of threads.
pub(crate) fn cpu(threads: usize, keep_packed: bool) -> llamero_tensor::Result<Compute> {
    let cpu = Cpu::new(CpuOptions { threads, isa: None, keep_packed })?;
    Ok(Compute { kernels: cpu.isa().to_string(), backend: Arc::new(cpu) })
}

/// A GPU that is not open yet.
#[derive(Clone)]
pub(crate) struct FoundGpu(gpu::DeviceInfo);

/// What the GPU drivers offer.
#[derive(Default)]
pub(crate) struct Gpus {
    /// A card is listed once for each API that reaches it, the best first.
    pub found: Vec<FoundGpu>,
    /// Why each of the other APIs has no device.
    pub unavailable: Vec<llamero_tensor::Error>,
}

impl Gpus {
    /// Loads every driver.
    pub fn all() -> Self {
        Self::through(Api::all())
    }

    /// Loads only the drivers that could have devices with these names, or all of them if one is no such name.
    pub fn like<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let Some(mut apis) = names.into_iter().map(Api::of_device).collect::<Option<Vec<_>>>() else {
            return Self::all();
        };
        apis.sort_by_key(|&api| api as u8);
        apis.dedup();
        Self::through(apis)
    }

    fn through(apis: Vec<Api>) -> Self {
        let mut gpus = Self::default();
        for api in apis {
            match api.devices() {
                Ok(devices) => gpus.found.extend(devices.into_iter().map(FoundGpu)),
                Err(reason) => gpus.unavailable.push(reason),
            }
        }
        gpus
    }

    /// The one with this name, in either case. An error says why there is none.
    pub fn get(&self, name: &str) -> Result<&FoundGpu, Missing> {
        if let Some(gpu) = self.found.iter().find(|gpu| gpu.name().eq_ignore_ascii_case(name)) {
            return Ok(gpu);
        }
        let has_siblings = |api| self.found.iter().any(|gpu| gpu.0.api() == api);
        Err(match Api::of_device(name) {
            Some(api) if !has_siblings(api) => Missing::Unavailable(self.reasons()),
            _ if self.found.is_empty() => Missing::Unknown(format!("none. {}", self.reasons())),
            _ => Missing::Unknown(Vec::from_iter(self.found.iter().map(FoundGpu::name)).join(", ")),
        })
    }

    pub fn reasons(&self) -> String {
        Vec::from_iter(self.unavailable.iter().map(ToString::to_string)).join("; ")
    }
}

/// Why no GPU has some name.
pub(crate) enum Missing {
    /// The names that there are.
    Unknown(String),
    /// Why there are none like it.
    Unavailable(String),
}

impl FoundGpu {
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// Tells it from other devices, across runs.
    pub fn uuid(&self) -> &str {
        &self.0.uuid
    }

    /// All that its speed depends on: the device, the driver and the features in use.
    pub fn identity(&self) -> String {
        self.0.identity()
    }

    /// Whether `other` is this card, perhaps through another API.
    pub fn is_same_card(&self, other: &Self) -> bool {
        self.0.is_same_card(&other.0)
    }

    /// The bytes that were free when it was found.
    pub fn budget(&self) -> u64 {
        self.0.budget
    }

    pub fn is_software(&self) -> bool {
        self.0.class == gpu::DeviceClass::Software
    }

    pub fn shares_host_memory(&self) -> bool {
        self.is_software() || self.0.class == gpu::DeviceClass::Integrated
    }

    pub fn facts(&self) -> DeviceFacts {
        let gpu::DeviceInfo { limits, features, .. } = self.0;
        let limits = [
            ("max_allocation", limits.max_allocation),
            ("max_binding", limits.max_binding),
            ("binding_alignment", limits.binding_alignment),
            ("shared_memory", limits.shared_memory),
            ("subgroup_size", limits.subgroup_size),
        ];
        let tile = features.cooperative_matrix.map(|units| ("matrix_tile", units.tile as usize));
        let feature = |&name: &&str| (name.to_owned(), features.has(name));
        let heap = |&gpu::Heap { size, budget, device_local }| Heap {
            size_bytes: size,
            free_bytes: budget,
            device_local,
        };
        DeviceFacts {
            name: self.0.name.clone(),
            description: self.0.description.clone(),
            class: match self.0.class {
                gpu::DeviceClass::Discrete => DeviceClass::Discrete,
                gpu::DeviceClass::Integrated => DeviceClass::Integrated,
                gpu::DeviceClass::Virtual => DeviceClass::Virtual,
                gpu::DeviceClass::Software => DeviceClass::Software,
            },
            vendor: Some(self.0.vendor.clone()),
            driver: Some(self.0.driver.clone()),
            heaps: self.0.heaps.iter().map(heap).collect(),
            free_bytes: Some(self.0.budget),
            limits: limits.into_iter().chain(tile).map(|(name, size)| (name.into(), size as u64)).collect(),
            features: self.0.api().feature_names().iter().map(feature).collect(),
        }
    }

    /// Opens it, with a limit that allocations cannot pass.
    pub fn open(
        &self,
        memory_limit: Option<u64>,
        trusts_kernels: bool,
    ) -> llamero_tensor::Result<Arc<dyn Backend>> {
        let options = gpu::Options { memory_limit, cache_dir: crate::platform::cache_dir(), trusts_kernels };
        gpu::open(&self.0, &options)
    }
}
