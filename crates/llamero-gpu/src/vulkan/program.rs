//! A dispatch list, recorded once and replayed.

use std::sync::Arc;

use ash::vk;
use llamero_tensor::backend::Program;
use llamero_tensor::{Buffer, Result};

use super::memory::Memory;
use super::pipelines::Pipeline;
use super::queue::{barrier, command_buffer, command_pool, publish};
use super::{Gpu, failed};
use crate::dispatch::{Dispatch, buffers, submissions};

pub(super) struct Recorded {
    commands: Vec<vk::CommandBuffer>,
    command_pool: vk::CommandPool,
    descriptor_pool: vk::DescriptorPool,
    last_submission: u64,
    barriers: u64,
    /// One for each dispatch.
    pipelines: Vec<Arc<Pipeline>>,
    /// Keeps the memory that the commands name alive.
    _buffers: Vec<Buffer>,
    gpu: Arc<Gpu>,
}

impl Recorded {
    pub fn new(gpu: Arc<Gpu>, dispatches: &[Dispatch], pipelines: Vec<Arc<Pipeline>>) -> Result<Self> {
        let mut program = Self {
            commands: Vec::new(),
            command_pool: command_pool(&gpu.device)?,
            descriptor_pool: vk::DescriptorPool::null(),
            last_submission: 0,
            barriers: dispatches.iter().filter(|dispatch| dispatch.barrier).count() as u64,
            pipelines,
            _buffers: buffers(dispatches),
            gpu,
        };
        let sets = program.bind(dispatches)?;
        let device = &*program.gpu.device;
        for cut in submissions(dispatches) {
            let commands = command_buffer(device, program.command_pool)?;
            // SAFETY: the command buffer is new, and each dispatch has the pipeline, descriptor set and arguments that
            // were made for its kernel. Lowering keeps grids and bindings within the device's limits.
            unsafe {
                device
                    .begin_command_buffer(commands, &vk::CommandBufferBeginInfo::default())
                    .map_err(failed("record commands"))?;
                for index in cut.clone() {
                    let (dispatch, pipeline, point) =
                        (&dispatches[index], &program.pipelines[index], vk::PipelineBindPoint::COMPUTE);
                    if dispatch.barrier {
                        barrier(device, commands);
                    }
                    device.cmd_bind_pipeline(commands, point, pipeline.handle);
                    device.cmd_bind_descriptor_sets(commands, point, pipeline.layout, 0, &[sets[index]], &[]);
                    device.cmd_push_constants(
                        commands,
                        pipeline.layout,
                        vk::ShaderStageFlags::COMPUTE,
                        0,
                        bytemuck::cast_slice(&dispatch.arguments),
                    );
                    device.cmd_dispatch(commands, dispatch.grid[0], dispatch.grid[1], dispatch.grid[2]);
                }
                if cut.end == dispatches.len() {
                    publish(device, commands);
                }
                device.end_command_buffer(commands).map_err(failed("record commands"))?;
            }
            program.commands.push(commands);
        }
        Ok(program)
    }

    /// Makes the descriptor set of each dispatch.
    fn bind(&mut self, dispatches: &[Dispatch]) -> Result<Vec<vk::DescriptorSet>> {
        let fault = self.gpu.queue().fault_binding();
        let bindings = |dispatch: &Dispatch| -> Result<Vec<_>> {
            dispatch
                .ranges()
                .map(|(buffer, range)| Memory::of(buffer, &self.gpu)?.binding(range))
                .chain([Ok(fault)])
                .collect()
        };
        let bindings = dispatches.iter().map(bindings).collect::<Result<Vec<_>>>()?;
        if bindings.is_empty() {
            return Ok(Vec::new());
        }
        let (device, kind) = (&self.gpu.device, vk::DescriptorType::STORAGE_BUFFER);
        let sizes = [vk::DescriptorPoolSize {
            ty: kind,
            descriptor_count: bindings.iter().map(Vec::len).sum::<usize>() as u32,
        }];
        let layouts: Vec<_> = self.pipelines.iter().map(|pipeline| pipeline.set_layout).collect();
        // SAFETY: the pool is sized for exactly these sets, each of which gets one range for each binding of its layout.
        unsafe {
            let request =
                vk::DescriptorPoolCreateInfo::default().max_sets(layouts.len() as u32).pool_sizes(&sizes);
            self.descriptor_pool =
                device.create_descriptor_pool(&request, None).map_err(failed("create a descriptor pool"))?;
            let request = vk::DescriptorSetAllocateInfo::default()
                .descriptor_pool(self.descriptor_pool)
                .set_layouts(&layouts);
            let sets = device.allocate_descriptor_sets(&request).map_err(failed("allocate descriptors"))?;
            let write = |(&set, ranges)| {
                vk::WriteDescriptorSet::default().dst_set(set).descriptor_type(kind).buffer_info(ranges)
            };
            device.update_descriptor_sets(
                &sets.iter().zip(bindings.iter().map(Vec::as_slice)).map(write).collect::<Vec<_>>(),
                &[],
            );
            Ok(sets)
        }
    }
}

impl Program for Recorded {
    fn run(&mut self) -> Result<()> {
        let mut queue = self.gpu.queue();
        if !queue.is_finished(self.last_submission) {
            queue.drain()?;
        }
        for &commands in &self.commands {
            // SAFETY: the last run has finished, and dropping this program drains the queue first.
            self.last_submission = unsafe { queue.submit(commands) }?;
        }
        queue.statistics.dispatches += self.pipelines.len() as u64;
        queue.statistics.barriers += self.barriers;
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.gpu.queue().finish()
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        // A lost device uses nothing.
        let _ = self.gpu.queue().drain();
        // SAFETY: both pools are ours and idle, and a null handle is ignored.
        unsafe {
            self.gpu.device.destroy_command_pool(self.command_pool, None);
            self.gpu.device.destroy_descriptor_pool(self.descriptor_pool, None);
        }
    }
}
