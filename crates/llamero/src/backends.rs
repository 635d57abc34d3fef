//! Assembles the back ends. No other file names one.

use std::sync::Arc;

pub(crate) use llamero_cpu::Cpu;
use llamero_cpu::CpuOptions;
pub use llamero_cpu::{Limits as CpuLimits, OpTime};
use llamero_gpu::vulkan;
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
pub(crate) struct FoundGpu(vulkan::DeviceInfo);

/// Every GPU, cards first. This loads their drivers, and an error says why there is none.
pub(crate) fn gpus() -> llamero_tensor::Result<Vec<FoundGpu>> {
    Ok(vulkan::devices()?.into_iter().map(FoundGpu).collect())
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
        let vulkan::DeviceInfo { description, uuid, driver, features, .. } = &self.0;
        format!("{description} {uuid}, Vulkan {driver}, {features:?}")
    }

    /// The bytes that were free when it was found.
    pub fn budget(&self) -> u64 {
        self.0.budget
    }

    pub fn is_software(&self) -> bool {
        self.0.class == vulkan::DeviceClass::Software
    }

    pub fn shares_host_memory(&self) -> bool {
        self.is_software() || self.0.class == vulkan::DeviceClass::Integrated
    }

    pub fn facts(&self) -> DeviceFacts {
        let vulkan::DeviceInfo { limits, features, .. } = self.0;
        let limits = [
            ("max_allocation", limits.max_allocation),
            ("max_binding", limits.max_binding),
            ("binding_alignment", limits.binding_alignment),
            ("shared_memory", limits.shared_memory),
            ("subgroup_size", limits.subgroup_size),
        ];
        let tile = features.cooperative_matrix.map(|units| ("matrix_tile", units.tile as usize));
        let features = [
            ("subgroups", features.subgroups),
            ("integer_dot", features.integer_dot),
            ("cooperative_matrix", tile.is_some()),
        ];
        let heap = |&vulkan::Heap { size, budget, device_local }| Heap { size, budget, device_local };
        DeviceFacts {
            name: self.0.name.clone(),
            description: self.0.description.clone(),
            class: match self.0.class {
                vulkan::DeviceClass::Discrete => DeviceClass::Discrete,
                vulkan::DeviceClass::Integrated => DeviceClass::Integrated,
                vulkan::DeviceClass::Virtual => DeviceClass::Virtual,
                vulkan::DeviceClass::Software => DeviceClass::Software,
            },
            vendor: Some(self.0.vendor.clone()),
            driver: Some(self.0.driver.clone()),
            heaps: self.0.heaps.iter().map(heap).collect(),
            budget: Some(self.0.budget),
            limits: limits.into_iter().chain(tile).map(|(name, size)| (name.into(), size as u64)).collect(),
            features: features.map(|(name, used)| (name.into(), used)).into(),
        }
    }

    /// Opens it, with a limit that allocations cannot pass.
    pub fn open(&self, memory_limit: Option<u64>) -> llamero_tensor::Result<Arc<dyn Backend>> {
        let options = vulkan::Options { memory_limit, cache_dir: crate::platform::cache_dir() };
        Ok(Arc::new(vulkan::Vulkan::open(&self.0, &options)?))
    }
}
