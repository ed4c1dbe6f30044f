//! Dispatches on Vulkan itself, within wgpu's device, buffers and submissions.
//!
//! wgpu takes longer to record a decoding kernel than a large GPU takes to run it. It also makes
//! each dispatch wait for all earlier work, and cannot reach the elements of a matrix.
#![allow(unsafe_code)]

mod explicit_layout;
mod narrow_matrices;
mod order;
pub mod spirv;
mod spirv_instruction;

use std::sync::Arc;

use ash::{ext, vk};
use naga::valid::Capabilities;
use wgpu::hal::api::Vulkan as Api;
use wgpu::hal::vulkan::CreateDeviceCallbackArgs;

use self::order::{Order, orders};
use super::interface::{Dispatch, Dispatcher, Group, Handle, Opened, opened};
use crate::chain::COUNT_WORDS;
use crate::chip::{MOST_THREADS, NVIDIA};
use crate::launch::PARAMETER_BYTES;
use crate::shaders::Variant;

const COMPUTE: vk::ShaderStageFlags = vk::ShaderStageFlags::COMPUTE;
const BIND_POINT: vk::PipelineBindPoint = vk::PipelineBindPoint::COMPUTE;
const STORAGE: vk::DescriptorType = vk::DescriptorType::STORAGE_BUFFER;

struct Vulkan {
    device: Arc<Device>,
    capabilities: Capabilities,
    can_skip_bounds_checks: bool,
}

struct Device {
    raw: ash::Device,
    /// Destroys `raw` once the last clone is gone.
    _owner: wgpu::Device,
}

/// A pipeline or a descriptor set, with what it was made of. The other's handles are null.
struct Objects {
    device: Arc<Device>,
    set_layouts: Vec<vk::DescriptorSetLayout>,
    layout: vk::PipelineLayout,
    module: vk::ShaderModule,
    pipeline: vk::Pipeline,
    pool: vk::DescriptorPool,
    set: vk::DescriptorSet,
    buffers: Vec<wgpu::Buffer>,
}

/// `None` if the driver is too old for this, or refuses. Also tells whether a kernel of any size
/// may ask for any of the adapter's subgroup sizes.
pub fn open_natively(
    adapter: &wgpu::Adapter,
    descriptor: &wgpu::DeviceDescriptor,
) -> Option<(Opened, bool)> {
    // SAFETY: the adapter keeps its handles alive, and none is destroyed here.
    let native = unsafe { adapter.as_hal::<Api>() }?;
    let (instance, properties) = (native.shared_instance(), native.physical_device_capabilities());
    if properties.properties().api_version.min(instance.instance_api_version())
        < vk::API_VERSION_1_3
    {
        return None;
    }
    let mut integers = vk::PhysicalDeviceShaderFloat16Int8Features::default();
    let mut robustness = vk::PhysicalDevicePipelineRobustnessFeaturesEXT::default();
    let mut features = vk::PhysicalDeviceFeatures2::default().push_next(&mut integers);
    if properties.supports_extension(ext::pipeline_robustness::NAME) {
        features = features.push_next(&mut robustness);
    }
    let mut control = vk::PhysicalDeviceSubgroupSizeControlProperties::default();
    let mut limits = vk::PhysicalDeviceProperties2::default().push_next(&mut control);
    // SAFETY: as above, and the chains hold only what this driver knows.
    unsafe {
        let device = native.raw_physical_device();
        instance.raw_instance().get_physical_device_features2(device, &mut features);
        instance.raw_instance().get_physical_device_properties2(device, &mut limits);
    }
    if integers.shader_int8 == vk::FALSE {
        return None;
    }
    // They cost an H100 a seventh of a decoding step. No other maker's GPU has run without them.
    let can_skip_bounds_checks =
        robustness.pipeline_robustness == vk::TRUE && properties.properties().vendor_id == NVIDIA;
    let mut robustness =
        vk::PhysicalDevicePipelineRobustnessFeaturesEXT::default().pipeline_robustness(true);
    let robustness = &mut robustness;
    // SAFETY: the features and limits are the adapter's own, and so is the one that is added.
    let (device, queue, raw) = unsafe {
        let opened = native.open_with_callback(
            descriptor.required_features,
            &descriptor.required_limits,
            &descriptor.memory_hints,
            Some(Box::new(move |arguments: CreateDeviceCallbackArgs| {
                if can_skip_bounds_checks {
                    arguments.extensions.push(ext::pipeline_robustness::NAME);
                    *arguments.create_info = arguments.create_info.push_next(robustness);
                }
            })),
        );
        let opened = opened.ok()?;
        let raw = opened.device.raw_device().clone();
        let (device, queue) = adapter.create_device_from_hal(opened, descriptor).ok()?;
        (device, queue, raw)
    };
    let has = |feature| descriptor.required_features.contains(feature);
    let mut capabilities = Capabilities::all();
    capabilities.set(Capabilities::SUBGROUP, has(wgpu::Features::SUBGROUP));
    capabilities.set(Capabilities::SHADER_FLOAT16, has(wgpu::Features::SHADER_F16));
    let has_matrices = has(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX);
    capabilities.set(Capabilities::COOPERATIVE_MATRIX, has_matrices);
    let shared = Arc::new(Device { raw, _owner: device.clone() });
    let vulkan = Vulkan { device: shared, capabilities, can_skip_bounds_checks };
    let most_threads =
        control.max_compute_workgroup_subgroups.saturating_mul(control.min_subgroup_size);
    let can_ask = control.required_subgroup_size_stages.contains(COMPUTE);
    Some(((device, queue, Box::new(vulkan)), can_ask && most_threads as usize >= MOST_THREADS))
}

impl Vulkan {
    /// With nothing but a layout for each group. Layouts that are made alike are compatible.
    fn objects(&self, groups: impl Iterator<Item = Group>) -> Result<Objects, vk::Result> {
        let (set_layouts, layout, module, pipeline, pool, set, buffers) = Default::default();
        let device = self.device.clone();
        let mut objects =
            Objects { device, set_layouts, layout, module, pipeline, pool, set, buffers };
        for group in groups {
            let binding = |number: usize| {
                let binding = vk::DescriptorSetLayoutBinding::default().binding(number as u32);
                binding.descriptor_type(STORAGE).descriptor_count(1).stage_flags(COMPUTE)
            };
            let bindings: Vec<_> = (0..group.are_read_only().len()).map(binding).collect();
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            // SAFETY: the device lives, and the description is whole.
            let layout = unsafe { self.device.raw.create_descriptor_set_layout(&info, None) }?;
            objects.set_layouts.push(layout);
        }
        Ok(objects)
    }

    fn pipeline(&self, code: &[u32], variant: &Variant) -> Result<Objects, vk::Result> {
        let raw = &self.device.raw;
        let mut it = self.objects([Group::Common].into_iter().chain(Group::of(variant)))?;
        let range = vk::PushConstantRange::default().stage_flags(COMPUTE);
        let ranges = [range.size(PARAMETER_BYTES as u32)];
        let layout = vk::PipelineLayoutCreateInfo::default().set_layouts(&it.set_layouts);
        let mut unchecked = vk::PipelineRobustnessCreateInfoEXT::default()
            .storage_buffers(vk::PipelineRobustnessBufferBehaviorEXT::DISABLED)
            .uniform_buffers(vk::PipelineRobustnessBufferBehaviorEXT::DISABLED);
        // SAFETY: naga has validated the code, which binds these groups. Every loop in it ends,
        // and every address comes from a checked graph and a checked step.
        unsafe {
            it.layout = raw.create_pipeline_layout(&layout.push_constant_ranges(&ranges), None)?;
            let module = vk::ShaderModuleCreateInfo::default().code(code);
            it.module = raw.create_shader_module(&module, None)?;
            let stage = vk::PipelineShaderStageCreateInfo::default().stage(COMPUTE);
            let mut stage = stage.module(it.module).name(c"main");
            let mut subgroup = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
            if let Some(size) = variant.subgroup_size() {
                subgroup.required_subgroup_size = size as u32;
                stage = stage.push_next(&mut subgroup);
            }
            let mut info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(it.layout);
            if self.can_skip_bounds_checks {
                info = info.push_next(&mut unchecked);
            }
            let created = raw.create_compute_pipelines(vk::PipelineCache::null(), &[info], None);
            it.pipeline = created.map_err(|(_, error)| error)?[0];
        }
        Ok(it)
    }

    fn descriptor_set(
        &self,
        group: Group,
        buffers: &[&wgpu::Buffer],
    ) -> Result<Objects, vk::Result> {
        let (raw, mut it) = (&self.device.raw, self.objects([group].into_iter())?);
        it.buffers = buffers.iter().copied().cloned().collect();
        let sizes =
            [vk::DescriptorPoolSize { ty: STORAGE, descriptor_count: buffers.len() as u32 }];
        let pool = vk::DescriptorPoolCreateInfo::default().max_sets(1).pool_sizes(&sizes);
        // SAFETY: the set is new, so nothing uses it yet, and it keeps its buffers alive.
        unsafe {
            it.pool = raw.create_descriptor_pool(&pool, None)?;
            let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(it.pool);
            it.set = raw.allocate_descriptor_sets(&info.set_layouts(&it.set_layouts))?[0];
            for (binding, buffer) in (0..).zip(buffers) {
                let native = buffer.as_hal::<Api>().ok_or(vk::Result::ERROR_DEVICE_LOST)?;
                let whole = vk::DescriptorBufferInfo::default().buffer(native.raw_handle());
                let whole = [whole.range(buffer.size())];
                let write = vk::WriteDescriptorSet::default().dst_set(it.set).dst_binding(binding);
                let write = write.descriptor_type(STORAGE).buffer_info(&whole);
                raw.update_descriptor_sets(&[write], &[]);
            }
        }
        Ok(it)
    }

    /// # Safety
    ///
    /// `commands` is being recorded, and the dispatches' handles outlive its running.
    unsafe fn record(&self, commands: vk::CommandBuffer, dispatches: &[Dispatch]) {
        use vk::{AccessFlags as Access, PipelineStageFlags as Stage};
        let raw = &self.device.raw;
        let kernels = (Stage::COMPUTE_SHADER, Access::SHADER_READ | Access::SHADER_WRITE);
        let copies = Access::TRANSFER_READ | Access::TRANSFER_WRITE;
        let all = (kernels.0 | Stage::TRANSFER, kernels.1 | copies);
        // SAFETY: the caller's promise, and barriers part these dispatches from wgpu's copies.
        unsafe {
            let wait = |before: (Stage, Access), after: (Stage, Access)| {
                let memory = vk::MemoryBarrier::default().src_access_mask(before.1);
                let (memory, flags) = ([memory.dst_access_mask(after.1)], Default::default());
                raw.cmd_pipeline_barrier(commands, before.0, after.0, flags, &memory, &[], &[]);
            };
            if dispatches.iter().any(|it| it.is_chained) {
                let scratch = &opened::<Objects>(&dispatches[0].common).buffers[1];
                let Some(scratch) = scratch.as_hal::<Api>() else { return };
                wait(all, all);
                raw.cmd_fill_buffer(commands, scratch.raw_handle(), 0, 4 * COUNT_WORDS as u64, 0);
            }
            wait(all, kernels);
            let mut bound = [vk::DescriptorSet::null(); 2];
            for (dispatch, Order { follows_barrier, awaited }) in
                dispatches.iter().zip(orders(dispatches))
            {
                let &Objects { pipeline, layout, .. } = opened(&dispatch.pipeline);
                if follows_barrier {
                    wait(kernels, kernels);
                }
                raw.cmd_bind_pipeline(commands, BIND_POINT, pipeline);
                for (number, group) in
                    (0..).zip([&dispatch.common].into_iter().chain(&dispatch.own))
                {
                    let set = opened::<Objects>(group).set;
                    if std::mem::replace(&mut bound[number as usize], set) != set {
                        raw.cmd_bind_descriptor_sets(
                            commands,
                            BIND_POINT,
                            layout,
                            number,
                            &[set],
                            &[],
                        );
                    }
                }
                let ([x, y, z], mut parameters) = (dispatch.grid, dispatch.parameters);
                parameters[0] = awaited.unwrap_or(parameters[0]);
                let parameters = bytemuck::cast_slice(&parameters[..dispatch.parameter_count]);
                raw.cmd_push_constants(commands, layout, COMPUTE, 0, parameters);
                raw.cmd_dispatch(commands, x, y, z);
            }
            wait(kernels, all);
        }
    }
}

impl Dispatcher for Vulkan {
    fn compile(&self, variant: &Variant, source: &str) -> Result<Handle, String> {
        let code = spirv::translate(source, self.capabilities)?;
        Ok(Arc::new(self.pipeline(&code, variant).map_err(|it| it.to_string())?))
    }

    fn bind(&self, group: Group, buffers: &[&wgpu::Buffer]) -> Result<Handle, String> {
        Ok(Arc::new(self.descriptor_set(group, buffers).map_err(|it| it.to_string())?))
    }

    fn encode(&self, encoder: &mut wgpu::CommandEncoder, dispatches: Vec<Dispatch>) {
        // SAFETY: wgpu has begun the command buffer and will end it. It holds the dispatches
        // until they have run. A lost device has no command buffer, and its submission fails.
        unsafe {
            encoder.as_hal_mut::<Api, _, _>(|native| {
                native.map(|native| self.record(native.raw_handle(), &dispatches))
            });
        }
        encoder.on_submitted_work_done(move || drop(dispatches));
    }

    fn bypasses_wgpu(&self) -> bool {
        true
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        let raw = &self.device.raw;
        // SAFETY: no submission holds these any more, and a null handle may be destroyed.
        unsafe {
            raw.destroy_pipeline(self.pipeline, None);
            raw.destroy_shader_module(self.module, None);
            raw.destroy_pipeline_layout(self.layout, None);
            raw.destroy_descriptor_pool(self.pool, None);
            self.set_layouts.iter().for_each(|&it| raw.destroy_descriptor_set_layout(it, None));
        }
    }
}
