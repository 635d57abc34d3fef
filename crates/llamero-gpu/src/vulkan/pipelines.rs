//! Compiling each kernel once for a process, and once for a driver with the help of a file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ash::vk;
use llamero_tensor::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::device::Device;
use super::{failed, spirv};
use crate::cache_file;
use crate::device::DeviceInfo;
use crate::dispatch::{Dispatch, Kernel};

/// Saving rewrites the whole file, so it waits for this many new pipelines, or else for the end.
const SAVE_AFTER: usize = 8;

pub(super) struct Pipeline {
    pub handle: vk::Pipeline,
    pub layout: vk::PipelineLayout,
    pub set_layout: vk::DescriptorSetLayout,
    device: Arc<Device>,
}

pub(super) struct Pipelines {
    compiled: HashMap<Kernel, Arc<Pipeline>>,
    cache: vk::PipelineCache,
    file: Option<PathBuf>,
    unsaved: usize,
    /// The checksum of what the file holds.
    saved: u64,
    device: Arc<Device>,
}

impl Pipelines {
    pub fn new(device: Arc<Device>, info: &DeviceInfo, folder: Option<&Path>) -> Result<Self> {
        let identity = xxh3_64(format!("{} {}", info.uuid, info.driver).as_bytes());
        let file = folder.map(|folder| folder.join(format!("vulkan-{identity:016x}.pipelines")));
        let data = &file.as_deref().and_then(cache_file::read).unwrap_or_default();
        // SAFETY: the data is empty or is what a driver once gave us; a driver ignores that of another.
        let cache = unsafe {
            device.create_pipeline_cache(&vk::PipelineCacheCreateInfo::default().initial_data(data), None)
        };
        let cache = cache.map_err(failed("create a pipeline cache"))?;
        Ok(Self { compiled: HashMap::new(), cache, file, unsaved: 0, saved: xxh3_64(data), device })
    }

    /// The pipeline of each dispatch.
    pub fn get_all(&mut self, dispatches: &[Dispatch]) -> Result<Vec<Arc<Pipeline>>> {
        let pipelines = dispatches.iter().map(|dispatch| self.get(&dispatch.kernel)).collect();
        if self.unsaved >= SAVE_AFTER {
            self.save();
        }
        pipelines
    }

    fn get(&mut self, kernel: &Kernel) -> Result<Arc<Pipeline>> {
        if let Some(pipeline) = self.compiled.get(kernel) {
            return Ok(pipeline.clone());
        }
        let pipeline = Arc::new(Pipeline::new(self.device.clone(), self.cache, kernel)?);
        self.compiled.insert(kernel.clone(), pipeline.clone());
        self.unsaved += 1;
        Ok(pipeline)
    }

    fn save(&mut self) {
        self.unsaved = 0;
        // SAFETY: the cache is ours, and `&mut self` excludes other users.
        let (Some(file), Ok(data)) = (&self.file, unsafe { self.device.get_pipeline_cache_data(self.cache) })
        else {
            return;
        };
        let checksum = xxh3_64(&data);
        if std::mem::replace(&mut self.saved, checksum) != checksum
            && let Err(error) = cache_file::write(file, &data)
        {
            tracing::warn!("compiled GPU kernels cannot be kept in {}: {error}", file.display());
            self.file = None;
        }
    }
}

impl Drop for Pipelines {
    fn drop(&mut self) {
        if self.unsaved > 0 {
            self.save();
        }
        // SAFETY: the cache is ours, and pipelines do not need it once they exist.
        unsafe { self.device.destroy_pipeline_cache(self.cache, None) }
    }
}

impl Pipeline {
    fn new(device: Arc<Device>, cache: vk::PipelineCache, kernel: &Kernel) -> Result<Self> {
        const STAGE: vk::ShaderStageFlags = vk::ShaderStageFlags::COMPUTE;
        let code = spirv::compile(kernel)?;
        let binding = |index: usize| {
            vk::DescriptorSetLayoutBinding::default()
                .binding(index as u32)
                .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
                .descriptor_count(1)
                .stage_flags(STAGE)
        };
        let bindings: Vec<_> = (0..=kernel.slots.len()).map(binding).collect();
        let arguments = [vk::PushConstantRange {
            stage_flags: STAGE,
            offset: 0,
            size: 4 * kernel.parameters.len() as u32,
        }];
        let mut own = Self {
            handle: vk::Pipeline::null(),
            layout: vk::PipelineLayout::null(),
            set_layout: vk::DescriptorSetLayout::null(),
            device,
        };
        let (device, refused) = (&own.device, failed("compile a kernel"));

        // SAFETY: the layouts describe exactly the bindings and arguments that the code was generated with, and the
        // code uses only features that the device was opened with. `own` destroys whatever exists on failure.
        unsafe {
            let request = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            own.set_layout = device.create_descriptor_set_layout(&request, None).map_err(&refused)?;
            let set_layouts = [own.set_layout];
            let request = vk::PipelineLayoutCreateInfo::default()
                .set_layouts(&set_layouts)
                .push_constant_ranges(&arguments);
            own.layout = device.create_pipeline_layout(&request, None).map_err(&refused)?;

            let module = device
                .create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&code), None)
                .map_err(&refused)?;
            let mut stage =
                vk::PipelineShaderStageCreateInfo::default().stage(STAGE).module(module).name(c"main");
            let mut subgroups = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
            if let Some(size) = kernel.subgroup_size {
                subgroups.required_subgroup_size = size;
                stage = stage
                    .flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS)
                    .push_next(&mut subgroups);
            }
            let made = device.create_compute_pipelines(
                cache,
                &[vk::ComputePipelineCreateInfo::default().stage(stage).layout(own.layout)],
                None,
            );
            device.destroy_shader_module(module, None);
            own.handle = made.map_err(|(_, code)| refused(code))?[0];
        }
        Ok(own)
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // SAFETY: programs hold their pipelines until the queue is done with them, and a null handle is ignored.
        unsafe {
            self.device.destroy_pipeline(self.handle, None);
            self.device.destroy_pipeline_layout(self.layout, None);
            self.device.destroy_descriptor_set_layout(self.set_layout, None);
        }
    }
}
