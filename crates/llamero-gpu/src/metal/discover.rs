//! Finding the devices, and choosing what kernels may use on each.

use std::sync::LazyLock;

use llamero_tensor::Result;
use wgpu::{Adapter, CooperativeScalarType as Scalar};

use super::device::{MATRIX_UNITS, NEEDED, now};
use super::mover::LARGEST_BINDING;
use super::system;
use crate::capabilities::{CooperativeMatrix, Features, Limits, MAX_BINDING, OVERREAD};
use crate::device::{Api, DeviceClass, DeviceInfo, Handle};

/// Kept until the process ends: some drivers do not survive being unloaded.
static INSTANCE: LazyLock<wgpu::Instance> = LazyLock::new(|| {
    wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends: system::BACKEND,
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    })
});

/// The devices that can run our kernels, discrete cards first.
pub(crate) fn devices() -> Result<Vec<DeviceInfo>> {
    let (mut found, mut reasons) = (Vec::<DeviceInfo>::new(), Vec::new());
    for adapter in now(INSTANCE.enumerate_adapters(system::BACKEND))? {
        let name = adapter.get_info().name;
        let namesakes = found.iter().filter(|other| other.description == name).count();
        match describe(adapter, namesakes) {
            Ok(info) => found.push(info),
            Err(lack) => reasons.push(format!("{name} does not have {lack}")),
        }
    }
    if found.is_empty() {
        let reason = if reasons.is_empty() { "it has no devices".to_owned() } else { reasons.join("; ") };
        return Err(Api::Metal.unavailable(reason));
    }
    reasons.iter().for_each(|reason| tracing::warn!("a Metal device is left out: {reason}"));
    found.sort_by_key(|info| info.class);
    for (index, info) in found.iter_mut().enumerate() {
        info.name = format!("Metal{index}");
    }
    Ok(found)
}

/// The facts about a device that comes after `namesakes` others of its name, or what it lacks.
fn describe(adapter: Adapter, namesakes: usize) -> Result<DeviceInfo, &'static str> {
    let (info, offered, limits) = (adapter.get_info(), adapter.features(), adapter.limits());
    let size = |bytes: u64| bytes.min(isize::MAX as u64) as usize;
    for (present, what) in [
        (offered.contains(NEEDED) && limits.max_immediate_size >= 128, "128 bytes of arguments for a kernel"),
        (limits.max_compute_workgroup_storage_size >= 32 << 10, "32 KiB of shared memory"),
        (limits.max_storage_buffers_per_shader_stage >= 10, "ten storage buffers for a kernel"),
        (size(limits.max_storage_buffer_binding_size) >= LARGEST_BINDING, "large enough bindings"),
    ] {
        if !present {
            return Err(what);
        }
    }
    let facts = system::facts(&adapter, namesakes).ok_or("a driver that describes it")?;
    let has_tile = adapter.cooperative_matrix_properties().iter().any(|shape| {
        [shape.m_size, shape.n_size, shape.k_size] == [8; 3]
            && (shape.ab_type, shape.cr_type) == (Scalar::F16, Scalar::F32)
    });
    let units = facts.matrix_subgroup.filter(|_| has_tile && offered.contains(MATRIX_UNITS));
    Ok(DeviceInfo {
        name: String::new(),
        description: info.name,
        vendor: facts.vendor,
        class: match info.device_type {
            wgpu::DeviceType::DiscreteGpu => DeviceClass::Discrete,
            wgpu::DeviceType::IntegratedGpu => DeviceClass::Integrated,
            wgpu::DeviceType::Cpu => DeviceClass::Software,
            wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => DeviceClass::Virtual,
        },
        driver: facts.driver,
        uuid: facts.uuid,
        heaps: facts.heaps,
        budget: facts.budget,
        limits: Limits {
            max_allocation: size(limits.max_buffer_size).saturating_sub(OVERREAD) / 16 * 16,
            max_binding: size(limits.max_storage_buffer_binding_size).min(MAX_BINDING),
            binding_alignment: limits.min_storage_buffer_offset_alignment as usize,
            shared_memory: limits.max_compute_workgroup_storage_size as usize,
            subgroup_size: facts.matrix_subgroup.unwrap_or(info.subgroup_max_size) as usize,
        },
        // Metal has no dot product of packed bytes, and emulating one loses to floats.
        features: Features {
            subgroups: offered.contains(wgpu::Features::SUBGROUP),
            cooperative_matrix: units.map(|subgroup_size| CooperativeMatrix { tile: 8, subgroup_size }),
            ..Features::default()
        },
        handle: Handle::Metal(adapter),
    })
}
