//! A logical device, and allocations of its memory.

use std::ops::Deref;
use std::sync::Arc;

use ash::vk;
use llamero_tensor::{Error, Result};

use super::discover::{Physical, loader};
use super::{failed, heaps};
use crate::allowance::{Allowance, Share};
use crate::device::DeviceInfo;

/// Every object made from the device holds one of these, so it is destroyed last.
pub(super) struct Device {
    handle: ash::Device,
    pub queue_family: u32,
    tensor_types: Vec<usize>,
    staging_types: Vec<usize>,
    allowance: Arc<Allowance>,
}

impl Device {
    pub fn open(info: &DeviceInfo, physical: &Physical, allowance: Arc<Allowance>) -> Result<Self> {
        let (has_units, has_dot) = (info.features.cooperative_matrix.is_some(), info.features.integer_dot);
        let queues = [vk::DeviceQueueCreateInfo::default()
            .queue_family_index(physical.queue_family)
            .queue_priorities(&[1.0])];
        // A fault in a kernel then cannot reach beyond its bindings.
        let core = vk::PhysicalDeviceFeatures::default().robust_buffer_access(true);
        let mut v12 = vk::PhysicalDeviceVulkan12Features::default()
            .timeline_semaphore(true)
            .shader_float16(has_units)
            .vulkan_memory_model(has_units)
            .vulkan_memory_model_device_scope(has_units);
        let mut v13 = vk::PhysicalDeviceVulkan13Features::default()
            .shader_integer_dot_product(has_dot)
            .subgroup_size_control(has_units)
            .compute_full_subgroups(has_units);
        let mut units = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default().cooperative_matrix(true);
        let extensions = [
            (has_units, ash::khr::cooperative_matrix::NAME),
            (physical.is_layered, ash::khr::portability_subset::NAME),
        ];
        let extensions: Vec<_> =
            extensions.iter().filter(|(wanted, _)| *wanted).map(|(_, name)| name.as_ptr()).collect();
        let mut request = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_features(&core)
            .enabled_extension_names(&extensions)
            .push_next(&mut v12);
        if has_units || has_dot {
            request = request.push_next(&mut v13);
        }
        if has_units {
            request = request.push_next(&mut units);
        }
        // SAFETY: the handle comes from this instance, and the driver refuses features that the device lacks.
        let handle = unsafe { loader()?.1.create_device(physical.handle, &request, None) }
            .map_err(failed("open the device"))?;
        Ok(Self {
            handle,
            queue_family: physical.queue_family,
            tensor_types: heaps::tensor_types(&physical.memory_types, &info.heaps),
            staging_types: heaps::staging_types(&physical.memory_types),
            allowance,
        })
    }
}

impl Deref for Device {
    type Target = ash::Device;

    fn deref(&self) -> &ash::Device {
        &self.handle
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: every child object held an `Arc` of this, and has been destroyed.
        unsafe { self.handle.destroy_device(None) }
    }
}

/// A buffer with memory of its own. Its owner must see that the queue is done with it before dropping it.
pub(super) struct Allocation {
    pub buffer: vk::Buffer,
    memory: vk::DeviceMemory,
    counted: Option<Share>,
    device: Arc<Device>,
}

impl Allocation {
    /// In the device's own memory, within its limit.
    pub fn for_tensors(device: &Arc<Device>, size: usize) -> Result<Self> {
        let (mut allocation, needs) = Self::unbound(device, size)?;
        allocation.counted = Some(device.allowance.take(needs.size)?);
        allocation.bind(needs, &device.tensor_types).map(|()| allocation)
    }

    fn unbound(device: &Arc<Device>, size: usize) -> Result<(Self, vk::MemoryRequirements)> {
        let usage = vk::BufferUsageFlags::STORAGE_BUFFER
            | vk::BufferUsageFlags::TRANSFER_SRC
            | vk::BufferUsageFlags::TRANSFER_DST;
        let request =
            vk::BufferCreateInfo::default().size(size.max(1).next_multiple_of(16) as u64).usage(usage);
        // SAFETY: the size is not zero, and the buffer is owned from the moment it exists.
        unsafe {
            let buffer = device.create_buffer(&request, None).map_err(failed("create a buffer"))?;
            let allocation =
                Self { buffer, memory: vk::DeviceMemory::null(), counted: None, device: device.clone() };
            Ok((allocation, device.get_buffer_memory_requirements(buffer)))
        }
    }

    /// Takes memory from the first of `types` that has room.
    fn bind(&mut self, needs: vk::MemoryRequirements, types: &[usize]) -> Result<()> {
        for &index in types.iter().filter(|&&index| needs.memory_type_bits >> index & 1 != 0) {
            let request =
                vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(index as u32);
            // SAFETY: the type and the size are ones that the driver gave for this buffer, which has no memory yet.
            unsafe {
                if let Ok(memory) = self.device.allocate_memory(&request, None) {
                    self.memory = memory;
                    return self
                        .device
                        .bind_buffer_memory(self.buffer, memory, 0)
                        .map_err(failed("bind memory"));
                }
            }
        }
        Err(Error::out_of_memory(needs.size as usize, "GPU"))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: both are ours, a null handle is ignored, and the owner has waited for the queue.
        unsafe {
            self.device.destroy_buffer(self.buffer, None);
            self.device.free_memory(self.memory, None);
        }
    }
}

/// A buffer that the host and the device can both reach.
pub(super) struct Mapped {
    pub allocation: Allocation,
    bytes: *mut [u8],
}

// SAFETY: the mapping belongs to this value alone, and is valid on any thread.
unsafe impl Send for Mapped {}

impl Mapped {
    pub fn new(device: &Arc<Device>, size: usize) -> Result<Self> {
        let (mut allocation, needs) = Allocation::unbound(device, size)?;
        allocation.bind(needs, &device.staging_types)?;
        // SAFETY: staging types are mappable, and this memory is not mapped yet. Freeing it unmaps it.
        let start =
            unsafe { device.map_memory(allocation.memory, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty()) };
        let bytes =
            std::ptr::slice_from_raw_parts_mut(start.map_err(failed("map memory"))?.cast::<u8>(), size);
        Ok(Self { allocation, bytes })
    }

    /// # Safety
    /// No unfinished submission may touch `range` while the slice lives.
    pub unsafe fn get(&mut self, range: std::ops::Range<usize>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= self.bytes.len(), "a range leaves its mapping");
        // SAFETY: the range is inside the mapping, `&mut self` excludes other host access, and the caller the device.
        unsafe { std::slice::from_raw_parts_mut(self.bytes.cast::<u8>().add(range.start), range.len()) }
    }
}
