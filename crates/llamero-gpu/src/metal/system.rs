//! What wgpu does not tell about a device, from the API beneath it.

use crate::device::Heap;

pub(super) const BACKEND: wgpu::Backends =
    if cfg!(target_os = "macos") { wgpu::Backends::METAL } else { wgpu::Backends::VULKAN };

pub(super) struct Facts {
    pub vendor: String,
    pub driver: String,
    pub uuid: String,
    pub heaps: Vec<Heap>,
    pub budget: u64,
    /// The size of every subgroup, if the device's matrix units can be used through wgpu.
    pub matrix_subgroup: Option<u32>,
}

#[cfg(target_os = "macos")]
pub(super) fn facts(adapter: &wgpu::Adapter, namesakes: usize) -> Option<Facts> {
    use objc2_foundation::NSProcessInfo;
    use objc2_metal::{MTLDevice, MTLGPUFamily};

    let name = adapter.get_info().name;
    // SAFETY: the device is only asked questions, and is not destroyed.
    let native = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() }?;
    let device = native.raw_device();
    let size = device.recommendedMaxWorkingSetSize();
    let budget = size.saturating_sub(device.currentAllocatedSize() as u64);
    // Names are like "Apple M2" and "Intel(R) Iris(TM) Plus Graphics".
    let vendor = name.chars().take_while(char::is_ascii_alphabetic).collect();
    // wgpu also offers cooperative matrices on the GPUs of Intel Macs, which have no units. It can ask about families
    // wherever it offers them.
    let has_units = adapter.features().contains(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX)
        && device.supportsFamily(MTLGPUFamily::Apple7);
    Some(Facts {
        vendor,
        driver: format!("macOS {}", NSProcessInfo::processInfo().operatingSystemVersionString()),
        // Metal's own number for a device changes when the machine restarts.
        uuid: format!("{:032x}", xxhash_rust::xxh3::xxh3_128(format!("{name} {namesakes}").as_bytes())),
        heaps: vec![Heap { size, budget, device_local: true }],
        budget,
        matrix_subgroup: has_units.then_some(32),
    })
}

#[cfg(not(target_os = "macos"))]
pub(super) fn facts(adapter: &wgpu::Adapter, namesakes: usize) -> Option<Facts> {
    let info = adapter.get_info();
    let cards = crate::vulkan::devices().ok()?;
    let card = cards.into_iter().filter(|card| card.description == info.name).nth(namesakes)?;
    // wgpu cannot fix the size of subgroups, and does not repair naga's SPIR-V, which only lavapipe forgives.
    let has_units =
        info.device_type == wgpu::DeviceType::Cpu && info.subgroup_min_size == info.subgroup_max_size;
    Some(Facts {
        vendor: card.vendor,
        driver: format!("wgpu over Vulkan, {}", card.driver),
        uuid: card.uuid,
        heaps: card.heaps,
        budget: card.budget,
        matrix_subgroup: has_units.then_some(info.subgroup_max_size),
    })
}
