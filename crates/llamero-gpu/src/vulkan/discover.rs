//! Finding the loader and the devices, and asking each what it can do.

use std::ffi::CStr;
use std::sync::LazyLock;

use ash::{Entry, Instance, khr, vk};
use llamero_tensor::{Error, Result};

use super::failed;
use super::heaps::{self, MemoryType};
use crate::capabilities::{CooperativeMatrix, Features, Limits, MAX_BINDING, OVERREAD};
use crate::device::{Api, DeviceClass, DeviceInfo, Handle, Heap};

/// The loader and one instance, kept until the process ends: some drivers do not survive being unloaded.
static LOADER: LazyLock<Result<(Entry, Instance)>> = LazyLock::new(load);

/// A device as the loader knows it.
#[derive(Clone)]
pub(crate) struct Physical {
    pub(super) handle: vk::PhysicalDevice,
    pub(super) queue_family: u32,
    /// Vulkan is layered over another API, as MoltenVK is.
    pub(super) is_layered: bool,
    pub(super) memory_types: Vec<MemoryType>,
}

/// The devices that can run our kernels, discrete cards first.
pub(crate) fn devices() -> Result<Vec<DeviceInfo>> {
    let (entry, instance) = loader()?;
    // SAFETY: the instance is never destroyed.
    let handles = unsafe { instance.enumerate_physical_devices() }.map_err(failed("list its devices"))?;
    let (mut found, mut reasons) = (Vec::new(), Vec::new());
    for handle in handles {
        match describe(entry, instance, handle) {
            // Two drivers can offer one card.
            Ok(info) if found.iter().any(|other: &DeviceInfo| other.uuid == info.uuid) => {}
            Ok(info) => found.push(info),
            Err(reason) => reasons.push(reason),
        }
    }
    if found.is_empty() {
        let reason = if reasons.is_empty() { "it has no devices".to_owned() } else { reasons.join("; ") };
        return Err(unavailable(reason));
    }
    reasons.iter().for_each(|reason| tracing::warn!("a Vulkan device is left out: {reason}"));
    found.sort_by_key(|info| info.class);
    for (index, info) in found.iter_mut().enumerate() {
        info.name = format!("Vulkan{index}");
    }
    Ok(found)
}

pub(super) fn loader() -> Result<&'static (Entry, Instance)> {
    LOADER.as_ref().map_err(Clone::clone)
}

fn unavailable(reason: impl std::fmt::Display) -> Error {
    Api::Vulkan.unavailable(reason)
}

fn load() -> Result<(Entry, Instance)> {
    // SAFETY: this runs the system's Vulkan loader, which is as trusted as the C library.
    let entry = unsafe { Entry::load() }
        .map_err(|cause| unavailable(format_args!("no loader is installed ({cause})")))?;
    let application =
        vk::ApplicationInfo::default().application_name(c"llamero").api_version(vk::API_VERSION_1_3);
    let mut request = vk::InstanceCreateInfo::default().application_info(&application);
    // The loader hides layered drivers, such as MoltenVK, unless it is asked for them.
    let layered = [khr::portability_enumeration::NAME.as_ptr()];
    // SAFETY: the loader is loaded.
    let offered = unsafe { entry.enumerate_instance_extension_properties(None) }.unwrap_or_default();
    if offered
        .iter()
        .any(|extension| extension.extension_name_as_c_str() == Ok(khr::portability_enumeration::NAME))
    {
        request = request
            .flags(vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR)
            .enabled_extension_names(&layered);
    }
    // SAFETY: the structures are valid for the call, and `entry` is kept as long as the instance.
    match unsafe { entry.create_instance(&request, None) } {
        Ok(instance) => Ok((entry, instance)),
        Err(vk::Result::ERROR_INCOMPATIBLE_DRIVER) => Err(unavailable("no driver is installed")),
        Err(code) => Err(unavailable(format_args!("the loader failed with {code:?}"))),
    }
}

/// The facts about a device, or why it cannot be used.
fn describe(entry: &Entry, instance: &Instance, handle: vk::PhysicalDevice) -> Result<DeviceInfo, String> {
    // SAFETY: `handle` comes from `instance`.
    let (properties, families, extensions) = unsafe {
        (
            instance.get_physical_device_properties(handle),
            instance.get_physical_device_queue_family_properties(handle),
            instance.enumerate_device_extension_properties(handle).unwrap_or_default(),
        )
    };
    let has_extension =
        |name: &CStr| extensions.iter().any(|extension| extension.extension_name_as_c_str() == Ok(name));
    let (description, limits) = (text(properties.device_name_as_c_str()), &properties.limits);
    let computes = |family: &vk::QueueFamilyProperties| family.queue_flags.contains(vk::QueueFlags::COMPUTE);
    // A queue without graphics does not take turns with the desktop.
    let queue_family = (0..families.len())
        .filter(|&index| computes(&families[index]))
        .min_by_key(|&index| families[index].queue_flags.contains(vk::QueueFlags::GRAPHICS))
        .ok_or_else(|| format!("{description} has no compute queue"))?;
    for (present, what) in [
        (properties.api_version >= vk::API_VERSION_1_2, "Vulkan 1.2"),
        (limits.max_compute_shared_memory_size >= 32 << 10, "32 KiB of shared memory"),
        (limits.max_per_stage_descriptor_storage_buffers >= 10, "ten storage buffers for a kernel"),
    ] {
        if !present {
            return Err(format!("{description} does not have {what}"));
        }
    }

    let (mut v11, mut v12) =
        (vk::PhysicalDeviceVulkan11Properties::default(), vk::PhysicalDeviceVulkan12Properties::default());
    // SAFETY: the device has Vulkan 1.2, which defines both structures.
    unsafe {
        instance.get_physical_device_properties2(
            handle,
            &mut vk::PhysicalDeviceProperties2::default().push_next(&mut v11).push_next(&mut v12),
        )
    };
    let class = match properties.device_type {
        vk::PhysicalDeviceType::DISCRETE_GPU => DeviceClass::Discrete,
        vk::PhysicalDeviceType::INTEGRATED_GPU => DeviceClass::Integrated,
        vk::PhysicalDeviceType::CPU => DeviceClass::Software,
        _ => DeviceClass::Virtual,
    };
    let subgroups = v11.subgroup_supported_stages.contains(vk::ShaderStageFlags::COMPUTE)
        && v11.subgroup_supported_operations.contains(vk::SubgroupFeatureFlags::ARITHMETIC);
    let mut features = Features { subgroups, ..Features::default() };
    if properties.api_version >= vk::API_VERSION_1_3 {
        let units = has_extension(khr::cooperative_matrix::NAME)
            .then(|| khr::cooperative_matrix::Instance::new(entry, instance));
        (features.integer_dot, features.cooperative_matrix) =
            newer_features(instance, handle, class, v12.driver_id, v11.subgroup_size, units);
    }
    let (heaps, memory_types) = memory(instance, handle, has_extension(ash::ext::memory_budget::NAME));
    Ok(DeviceInfo {
        name: String::new(),
        description,
        vendor: vendor(properties.vendor_id),
        class,
        driver: format!("{} {}", text(v12.driver_name_as_c_str()), text(v12.driver_info_as_c_str())),
        uuid: v11.device_uuid.iter().map(|byte| format!("{byte:02x}")).collect(),
        budget: heaps::tensor_budget(&memory_types, &heaps),
        heaps,
        limits: Limits {
            max_allocation: usize::try_from(v11.max_memory_allocation_size)
                .unwrap_or(usize::MAX)
                .min(isize::MAX as usize)
                .saturating_sub(OVERREAD)
                / 16
                * 16,
            max_binding: (limits.max_storage_buffer_range as usize).min(MAX_BINDING),
            binding_alignment: limits.min_storage_buffer_offset_alignment as usize,
            shared_memory: limits.max_compute_shared_memory_size as usize,
            subgroup_size: v11.subgroup_size as usize,
        },
        features,
        handle: Handle::Vulkan(Physical {
            handle,
            queue_family: queue_family as u32,
            is_layered: has_extension(khr::portability_subset::NAME),
            memory_types,
        }),
    })
}

/// Whether a Vulkan 1.3 device has fast integer dot products, and the matrix units that we can use.
fn newer_features(
    instance: &Instance,
    handle: vk::PhysicalDevice,
    class: DeviceClass,
    driver: vk::DriverId,
    subgroup_size: u32,
    units: Option<khr::cooperative_matrix::Instance>,
) -> (bool, Option<CooperativeMatrix>) {
    let mut properties = vk::PhysicalDeviceVulkan13Properties::default();
    let (mut v12, mut v13) =
        (vk::PhysicalDeviceVulkan12Features::default(), vk::PhysicalDeviceVulkan13Features::default());
    let mut matrix = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default();
    let mut features = vk::PhysicalDeviceFeatures2::default().push_next(&mut v12).push_next(&mut v13);
    if units.is_some() {
        features = features.push_next(&mut matrix);
    }
    // SAFETY: the device has Vulkan 1.3, and the extension if `units` exists.
    let shapes = unsafe {
        instance.get_physical_device_properties2(
            handle,
            &mut vk::PhysicalDeviceProperties2::default().push_next(&mut properties),
        );
        instance.get_physical_device_features2(handle, &mut features);
        units
            .as_ref()
            .filter(|_| has_real_units(driver, &properties))
            .and_then(|units| units.get_physical_device_cooperative_matrix_properties(handle).ok())
            .unwrap_or_default()
    };
    // Emulated dot products lose to floats. A software device is for checking kernels, so it runs them anyway.
    let accelerated = properties.integer_dot_product4x8_bit_packed_signed_accelerated != 0
        || class == DeviceClass::Software;

    let has_tile = |&tile: &u32| {
        shapes.iter().any(|shape| {
            [shape.m_size, shape.n_size, shape.k_size] == [tile; 3]
                && [shape.a_type, shape.b_type] == [vk::ComponentTypeKHR::FLOAT16; 2]
                && [shape.c_type, shape.result_type] == [vk::ComponentTypeKHR::FLOAT32; 2]
                && shape.scope == vk::ScopeKHR::SUBGROUP
        })
    };
    let needs = [
        matrix.cooperative_matrix,
        v12.shader_float16,
        v12.vulkan_memory_model,
        v12.vulkan_memory_model_device_scope,
        v13.subgroup_size_control,
        v13.compute_full_subgroups,
    ];
    let usable = !needs.contains(&0)
        && properties.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE);
    let tile = [16, 8].into_iter().find(has_tile).filter(|_| usable);
    (
        v13.shader_integer_dot_product != 0 && accelerated,
        tile.map(|tile| CooperativeMatrix { tile, subgroup_size }),
    )
}

/// Some drivers offer cooperative matrices on chips that only emulate them, slowly. A property that came with the real
/// units tells the generations apart: RDNA 3 for AMD, and Xe2 for Intel.
fn has_real_units(driver: vk::DriverId, properties: &vk::PhysicalDeviceVulkan13Properties<'_>) -> bool {
    match driver {
        vk::DriverId::AMD_PROPRIETARY | vk::DriverId::AMD_OPEN_SOURCE => {
            properties.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated != 0
        }
        vk::DriverId::INTEL_PROPRIETARY_WINDOWS | vk::DriverId::INTEL_OPEN_SOURCE_MESA => {
            properties.min_subgroup_size >= 16
        }
        _ => true,
    }
}

fn memory(instance: &Instance, handle: vk::PhysicalDevice, has_budget: bool) -> (Vec<Heap>, Vec<MemoryType>) {
    let mut budgets = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let mut query = vk::PhysicalDeviceMemoryProperties2::default();
    if has_budget {
        query = query.push_next(&mut budgets);
    }
    // SAFETY: the chain holds the extension's structure only if the device has the extension.
    unsafe { instance.get_physical_device_memory_properties2(handle, &mut query) };
    let memory = query.memory_properties;
    let heap = |(index, heap): (usize, &vk::MemoryHeap)| {
        let reported = has_budget.then(|| (budgets.heap_budget[index], budgets.heap_usage[index]));
        Heap::new(heap.size, heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL), reported)
    };
    let types =
        memory.memory_types_as_slice().iter().map(|kind| (kind.property_flags, kind.heap_index as usize));
    (memory.memory_heaps_as_slice().iter().enumerate().map(heap).collect(), types.collect())
}

fn text<E>(name: Result<&CStr, E>) -> String {
    name.map(|name| name.to_string_lossy().replace(char::is_control, " ")).unwrap_or_default()
}

fn vendor(id: u32) -> String {
    match id {
        0x1002 => "AMD",
        0x106b => "Apple",
        0x10de => "NVIDIA",
        0x13b5 => "Arm",
        0x5143 => "Qualcomm",
        0x8086 => "Intel",
        0x1_0005 => "Mesa",
        _ => return format!("{id:#06x}"),
    }
    .to_owned()
}
