//! Compiling a kernel, and binding it to buffers.

use std::borrow::Cow;
use std::num::NonZeroU64;

use llamero_tensor::Result;
use naga::{AddressSpace, StorageAccess};

use super::device::{Device, failed};
use crate::chunks::Place;
use crate::dispatch::Kernel;
use crate::wgsl;

/// A kernel's WGSL and the shape of what it is given.
pub(super) struct Source {
    pub name: &'static str,
    pub text: Cow<'static, str>,
    pub bindings: u32,
    pub arguments: u32,
    /// The subgroup size that the text assumes, if any.
    pub subgroup_size: Option<u32>,
}

#[derive(Clone)]
pub(super) struct Pipeline {
    handle: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
}

/// One run of a pipeline.
pub(super) struct Launch {
    pipeline: wgpu::ComputePipeline,
    buffers: wgpu::BindGroup,
    arguments: Vec<u32>,
    grid: [u32; 3],
}

impl From<&Kernel> for Source {
    fn from(kernel: &Kernel) -> Self {
        Self {
            name: kernel.template.file(),
            text: wgsl::source(kernel).into(),
            bindings: kernel.slots.len() as u32 + 1,
            arguments: kernel.parameters.len() as u32,
            subgroup_size: kernel.subgroup_size,
        }
    }
}

impl Source {
    /// Every binding is made writable: inputs share buffers with outputs, and wgpu refuses a buffer that is bound both
    /// ways.
    pub fn module(&self) -> Result<naga::Module> {
        let (mut module, _) = wgsl::parse(self.name, &self.text)?;
        for (_, global) in module.global_variables.iter_mut() {
            if let AddressSpace::Storage { access } = &mut global.space {
                *access |= StorageAccess::STORE;
            }
        }
        Ok(module)
    }
}

impl Pipeline {
    pub fn new(device: &Device, source: &Source) -> Result<Self> {
        let (label, code) = (Some(source.name), wgpu::ShaderSource::Naga(Cow::Owned(source.module()?)));
        let entry = |binding| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage { read_only: false },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        };
        let entries: Vec<_> = (0..source.bindings).map(entry).collect();
        let what = format!("compile the {} kernel", source.name);
        let pipeline = device.create(&what, |device| {
            // SAFETY: kernels check their own indices, read no further than the spare bytes of each allocation, end
            // their loops and never divide by zero.
            let module = unsafe {
                let request = wgpu::ShaderModuleDescriptor { label, source: code };
                device.create_shader_module_trusted(request, wgpu::ShaderRuntimeChecks::unchecked())
            };
            let layout = device
                .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
            let handle = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                    label,
                    bind_group_layouts: &[Some(&layout)],
                    immediate_size: 4 * source.arguments,
                })),
                module: &module,
                entry_point: Some("main"),
                // Kernels initialize their shared memory.
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &[],
                    zero_initialize_workgroup_memory: false,
                },
                cache: None,
            });
            Self { handle, layout }
        })?;
        // The size cannot be asked for, but Metal tells which it chose.
        match (source.subgroup_size, pipeline.handle.get_subgroup_size()) {
            (Some(assumed), Some(size)) if size != assumed => {
                Err(failed(what, format_args!("its subgroups have {size} threads, not {assumed}")))
            }
            _ => Ok(pipeline),
        }
    }

    /// `bindings` has the start and the length of each.
    pub fn launch(
        &self,
        device: &Device,
        bindings: &[(Place<'_, wgpu::Buffer>, usize)],
        arguments: &[u32],
        grid: [u32; 3],
    ) -> Result<Launch> {
        let entries = bindings.iter().zip(0..).map(|(&((buffer, offset), len), binding)| {
            let size = NonZeroU64::new(len.max(16) as u64);
            let range = wgpu::BufferBinding { buffer, offset: offset as u64, size };
            wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(range) }
        });
        let entries: Vec<_> = entries.collect();
        let request = wgpu::BindGroupDescriptor { label: None, layout: &self.layout, entries: &entries };
        let buffers = device.create("bind buffers", |device| device.create_bind_group(&request))?;
        Ok(Launch { pipeline: self.handle.clone(), buffers, arguments: arguments.to_vec(), grid })
    }
}

impl Launch {
    pub fn encode(&self, pass: &mut wgpu::ComputePass<'_>) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.buffers, &[]);
        if !self.arguments.is_empty() {
            pass.set_immediates(0, bytemuck::cast_slice(&self.arguments));
        }
        pass.dispatch_workgroups(self.grid[0], self.grid[1], self.grid[2]);
    }
}
