//! Compiled kernels, and the bind groups that fit them.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use hone_graph::DeviceError;

use crate::context::Context;
use crate::launch::{Launch, PARAMETER_BYTES};
use crate::{Result, Variant, side_by_side};

type Compiled = OnceLock<Result<wgpu::ComputePipeline, String>>;
/// Launches that are ready to be recorded.
pub type Program = Vec<(Launch, wgpu::ComputePipeline)>;

/// What a bind group holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Group {
    /// The tables, and two views of the scratch buffer.
    Common,
    /// Two views of a shard. `formats.wgsl` says why they may be writable.
    Weights {
        writable: bool,
    },
    Pool {
        shards: usize,
    },
}

pub struct Library {
    context: Arc<Context>,
    layouts: Mutex<HashMap<Group, wgpu::BindGroupLayout>>,
    pipeline_layouts: Mutex<HashMap<Option<Group>, wgpu::PipelineLayout>>,
    pipelines: Mutex<HashMap<Variant, Arc<Compiled>>>,
}

impl Library {
    pub fn new(context: Arc<Context>) -> Self {
        let (layouts, pipeline_layouts, pipelines) = Default::default();
        Self { context, layouts, pipeline_layouts, pipelines }
    }

    pub fn bind(&self, group: Group, buffers: &[&wgpu::Buffer]) -> wgpu::BindGroup {
        let entry = |(binding, buffer): (u32, _)| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::Buffer::as_entire_binding(buffer),
        };
        let entries: Vec<_> = (0..).zip(buffers.iter().copied()).map(entry).collect();
        let layout = &self.layout(group);
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout, entries: &entries };
        self.context.device.create_bind_group(&descriptor)
    }

    pub fn program(&self, launches: Vec<Launch>) -> Result<Program> {
        self.prepare(launches.iter().map(|launch| &launch.variant));
        launches.into_iter().map(|it| self.pipeline(&it.variant).map(|ready| (it, ready))).collect()
    }

    /// Compiles side by side what has not been tried. A refusal is told when its kernel is needed.
    pub fn prepare<'a>(&self, variants: impl Iterator<Item = &'a Variant>) {
        let known = self.known();
        let new: BTreeSet<_> = variants.filter(|it| !known.contains_key(it)).collect();
        drop(known);
        let new = Vec::from_iter(new);
        let _ = side_by_side(&new, |variant| self.pipeline(variant).map(drop).or(Ok(())));
    }

    /// Whether it has been tried, and does not compile.
    pub fn has_refused(&self, variant: &Variant) -> bool {
        self.known().get(variant).and_then(|it| it.get()).is_some_and(Result::is_err)
    }

    pub fn pipeline(&self, variant: &Variant) -> Result<wgpu::ComputePipeline> {
        let compiled = self.known().entry(variant.clone()).or_default().clone();
        compiled.get_or_init(|| self.compile(variant)).clone().map_err(DeviceError::Failed)
    }

    fn known(&self) -> MutexGuard<'_, HashMap<Variant, Arc<Compiled>>> {
        self.pipelines.lock().expect("nothing panics under this lock")
    }

    /// A kernel that the driver refuses leaves the device usable.
    fn compile(&self, variant: &Variant) -> Result<wgpu::ComputePipeline, String> {
        let (device, label) = (&self.context.device, Some(variant.kernel));
        let second = match variant.shards() {
            0 => variant
                .reads_weights()
                .then_some(Group::Weights { writable: variant.uses_matrices() }),
            shards => Some(Group::Pool { shards }),
        };
        let layout = self.pipeline_layout(second);
        let source = wgpu::ShaderSource::Wgsl(variant.source().into());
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
            Some(error) => Err(format!("the kernel {variant} does not compile: {error}")),
            None => Ok(pipeline),
        }
    }

    fn layout(&self, group: Group) -> wgpu::BindGroupLayout {
        let are_read_only = match group {
            Group::Common => vec![true, false, false],
            Group::Weights { writable } => vec![!writable; 2],
            Group::Pool { shards } => vec![false; shards],
        };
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
        let entries: Vec<_> = (0..).zip(are_read_only).map(entry).collect();
        let descriptor = wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries };
        let create = || self.context.device.create_bind_group_layout(&descriptor);
        let mut known = self.layouts.lock().expect("nothing panics under this lock");
        known.entry(group).or_insert_with(create).clone()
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
        let create = || self.context.device.create_pipeline_layout(&descriptor);
        let mut known = self.pipeline_layouts.lock().expect("nothing panics under this lock");
        known.entry(second).or_insert_with(create).clone()
    }
}
