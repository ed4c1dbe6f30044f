//! Dispatches through wgpu, which waits between any two. For Metal, and Vulkan before 1.3.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::interface::{Dispatch, Dispatcher, Group, Handle, opened};
use crate::launch::PARAMETER_BYTES;
use crate::shaders::Variant;

pub struct WgpuDispatcher {
    device: wgpu::Device,
    pipeline_layouts: Mutex<HashMap<Option<Group>, wgpu::PipelineLayout>>,
}

impl WgpuDispatcher {
    pub fn new(device: wgpu::Device) -> Self {
        Self { device, pipeline_layouts: Mutex::default() }
    }

    /// wgpu knows equal ones as one.
    fn layout(&self, group: Group) -> wgpu::BindGroupLayout {
        let entry = |(binding, read_only)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage { read_only },
                has_dynamic_offset: false,
                // With a size here, wgpu checks none at each dispatch.
                min_binding_size: wgpu::BufferSize::new(16),
            },
            count: None,
        };
        let entries: Vec<_> = (0..).zip(group.are_read_only()).map(entry).collect();
        let descriptor = wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries };
        self.device.create_bind_group_layout(&descriptor)
    }

    /// Kernels share these, so that a change of kernel need not bind anything again.
    fn pipeline_layout(&self, second: Option<Group>) -> wgpu::PipelineLayout {
        let groups = [Group::Common].into_iter().chain(second);
        let layouts: Vec<_> = groups.map(|group| self.layout(group)).collect();
        let descriptor = wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &Vec::from_iter(layouts.iter().map(Some)),
            immediate_size: PARAMETER_BYTES as u32,
        };
        let create = || self.device.create_pipeline_layout(&descriptor);
        self.pipeline_layouts.lock().entry(second).or_insert_with(create).clone()
    }
}

impl Dispatcher for WgpuDispatcher {
    fn compile(&self, variant: &Variant, source: &str) -> Result<Handle, String> {
        let (device, label) = (&self.device, Some(variant.kernel));
        let layout = self.pipeline_layout(Group::of(variant));
        let source = wgpu::ShaderSource::Wgsl(source.into());
        let outer = device.push_error_scope(wgpu::ErrorFilter::Internal);
        let inner = device.push_error_scope(wgpu::ErrorFilter::Validation);
        // SAFETY: every loop ends, and every address comes from a checked graph and a checked step.
        #[allow(unsafe_code)]
        let module = unsafe {
            let descriptor = wgpu::ShaderModuleDescriptor { label, source };
            device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked())
        };
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&layout),
            module: &module,
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        match pollster::block_on(inner.pop()).or(pollster::block_on(outer.pop())) {
            Some(error) => Err(error.to_string()),
            None => Ok(Arc::new(pipeline)),
        }
    }

    fn bind(&self, group: Group, buffers: &[&wgpu::Buffer]) -> Result<Handle, String> {
        let entry = |(binding, buffer): (u32, _)| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::Buffer::as_entire_binding(buffer),
        };
        let entries: Vec<_> = (0..).zip(buffers.iter().copied()).map(entry).collect();
        let layout = &self.layout(group);
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout, entries: &entries };
        Ok(Arc::new(self.device.create_bind_group(&descriptor)))
    }

    fn encode(&self, encoder: &mut wgpu::CommandEncoder, dispatches: Vec<Dispatch>) {
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_bind_group(0, opened::<wgpu::BindGroup>(&dispatches[0].common), &[]);
        for dispatch @ Dispatch { pipeline, own, grid: [x, y, z], .. } in &dispatches {
            pass.set_pipeline(opened(pipeline));
            if let Some(own) = own {
                pass.set_bind_group(1, opened::<wgpu::BindGroup>(own), &[]);
            }
            pass.set_immediates(
                0,
                bytemuck::cast_slice(&dispatch.parameters[..dispatch.parameter_count]),
            );
            pass.dispatch_workgroups(*x, *y, *z);
        }
    }

    fn bypasses_wgpu(&self) -> bool {
        false
    }
}
