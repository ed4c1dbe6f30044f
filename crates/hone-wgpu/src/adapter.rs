//! Finding the GPUs, and opening one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use hone_gpu::GivenUp;
use hone_graph::DeviceError;
use parking_lot::Mutex;
use wgpu::{CooperativeScalarType, DeviceType, Features};

use crate::adapter_kind::AdapterKind;
use crate::chip::{Chip, Feature, Fragments, LEAST_WORKGROUP_BYTES, MOST_THREADS, NVIDIA};
use crate::context::Context;
use crate::dispatcher::{WgpuDispatcher, open_natively};
use crate::kernel_cache::KernelCache;
use crate::launch::PARAMETER_BYTES;
use crate::memory::{Memory, memory_of};
use crate::shaders::Variant;

/// The one that this build speaks.
pub const INTERFACE: &str = if cfg!(target_vendor = "apple") { "Metal" } else { "Vulkan" };
/// Names a part of an adapter's name, which narrows the choice.
const CHOICE_VARIABLE: &str = "HONE_GPU";
/// How long an idle Mac's weights stay wired. An agent's tools seldom run for longer.
const RESIDENCY: Duration = Duration::from_secs(180);

#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("no driver offers a {INTERFACE} device")]
    NoDevice,
    #[error("no {INTERFACE} device has {0:?} in its name, as {CHOICE_VARIABLE} asks")]
    NoMatch(String),
    #[error("there is no {INTERFACE} device number {0}")]
    NoNumber(usize),
    #[error("{name} lacks {what}")]
    Lacking { name: String, what: &'static str },
    #[error("{name} failed its check: {fault}")]
    Faulty { name: String, fault: String },
    #[error(transparent)]
    Device(#[from] DeviceError),
}

impl Unavailable {
    pub fn hint(&self) -> &'static str {
        match self {
            Self::NoDevice => "install the GPU's driver, or use --device cpu",
            Self::NoMatch(_) | Self::NoNumber(_) => "`hone hardware` lists the devices",
            _ => "update the GPU's driver, or use --device cpu",
        }
    }
}

#[derive(Clone, Debug)]
pub struct AdapterInfo {
    pub name: String,
    pub driver: String,
    pub kind: AdapterKind,
    pub memory: Memory,
}

/// An open GPU. Clones share it, and the kernels that it has compiled.
#[derive(Clone)]
pub struct Adapter {
    pub facts: AdapterInfo,
    pub chip: Chip,
    /// The features that it offers, and has not passed its [check](Self::checked) with.
    pub given_up: Vec<GivenUp>,
    pub(crate) number: usize,
    pub(crate) context: Arc<Context>,
    pub(crate) kernels: Arc<KernelCache>,
    pub(crate) raw: wgpu::Adapter,
    /// The rounds of the peak kernel that show the clock, and their best time.
    pub(crate) clock_probe: Arc<Mutex<Option<(usize, Duration)>>>,
}

impl Adapter {
    /// The best first. This holds no memory of any.
    pub fn list() -> Result<Vec<AdapterInfo>, Unavailable> {
        Ok(find()?.into_iter().map(|(facts, _)| facts).collect())
    }

    /// Opens the best, which is yet to be [checked](Self::checked).
    pub fn open() -> Result<Self, Unavailable> {
        Self::open_number(0)
    }

    /// The same for any of the [list](Self::list).
    pub fn open_number(number: usize) -> Result<Self, Unavailable> {
        Self::open_with(number, true)
    }

    /// Opens the best as a Mac's GPU is opened, with every dispatch going through wgpu.
    pub fn open_through_wgpu() -> Result<Self, Unavailable> {
        Self::open_with(0, false)
    }

    /// With fewer features. That takes a new device if this one is lost, or dispatches otherwise.
    pub(crate) fn lowered_to(&self, chip: Chip) -> Result<Self, Unavailable> {
        if chip.is_native == self.context.dispatcher.bypasses_wgpu()
            && self.context.health().is_ok()
        {
            return Ok(Self { chip, ..self.clone() });
        }
        let mut adapter = Self { chip, ..Self::open_with(self.number, chip.is_native)? };
        if let Some(edit) = &self.kernels.edit {
            adapter.kernels = Arc::new(adapter.kernels.edited(edit.clone()));
        }
        Ok(adapter)
    }

    fn open_with(number: usize, natively: bool) -> Result<Self, Unavailable> {
        let (facts, adapter) =
            find()?.into_iter().nth(number).ok_or(Unavailable::NoNumber(number))?;
        let (offered, limits) = (adapter.features(), adapter.limits());
        let needs = [
            (offered.contains(Features::IMMEDIATES), "push constants"),
            (limits.max_immediate_size as usize >= PARAMETER_BYTES, "room for push constants"),
            (
                limits.max_compute_workgroup_storage_size as usize >= LEAST_WORKGROUP_BYTES,
                "32 KiB of workgroup memory",
            ),
            (limits.max_compute_invocations_per_workgroup as usize >= MOST_THREADS, "512 threads"),
        ];
        if let Some(&(_, what)) = needs.iter().find(|(is_met, _)| !is_met) {
            return Err(Unavailable::Lacking { name: facts.name, what });
        }
        let mut chip = describe(&facts, &adapter);
        let mut features =
            Features::IMMEDIATES | offered & (Features::SUBGROUP | Features::SHADER_F16);
        features.set(Features::EXPERIMENTAL_COOPERATIVE_MATRIX, chip.has(Feature::Matrices));
        let descriptor = wgpu::DeviceDescriptor {
            required_features: features,
            required_limits: limits,
            // SAFETY: matrices are the only such feature in use, and `checked` tries them first.
            #[allow(unsafe_code)]
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let cannot_open = |error: String| {
            DeviceError::Failed(format!("{} cannot be opened: {error}", facts.name))
        };
        let opened = match natively.then(|| open_natively(&adapter, &descriptor)).flatten() {
            Some((opened, can_choose_subgroups)) => {
                chip.chooses_subgroups &= can_choose_subgroups;
                opened
            }
            None => {
                chip = chip.without(Feature::NativeDispatch);
                let request = pollster::block_on(adapter.request_device(&descriptor));
                let (device, queue) = request.map_err(|error| cannot_open(error.to_string()))?;
                (device.clone(), queue, Box::new(WgpuDispatcher::new(device)) as _)
            }
        };
        let context = Arc::new(Context::new(opened, facts.memory.total).map_err(cannot_open)?);
        let kernels = Arc::new(KernelCache::new(context.clone()));
        let (given_up, clock_probe) = Default::default();
        let adapter =
            Self { facts, chip, given_up, number, kernels, context, raw: adapter, clock_probe };
        if cfg!(target_vendor = "apple") {
            adapter.keep_resident(RESIDENCY);
        }
        Ok(adapter)
    }

    /// Names the chip, its driver, the features in use and the version of the kernels.
    pub fn identity(&self) -> String {
        self.identity_with(self.chip)
    }

    pub(crate) fn identity_with(&self, chip: Chip) -> String {
        let (AdapterInfo { name, driver, .. }, subgroup) = (&self.facts, chip.subgroup);
        let kernels = crate::shaders::fingerprint();
        let matrix = match chip.narrow_matrix {
            0 => chip.matrix.to_string(),
            width => format!("8 x {width}"),
        };
        let fragments = if chip.has_fragments() { " in registers" } else { "" };
        let dots = if chip.has_integer_dots { "" } else { ", no integer dot products" };
        let dispatch = if chip.is_native { "" } else { " through wgpu" };
        let chaining = if chip.chains { ", chained" } else { "" };
        format!(
            "{name}, {INTERFACE} {driver}{dispatch}{chaining}, subgroups of {subgroup}, \
             matrices of {matrix}{fragments}{dots}, kernels {kernels:016x}"
        )
    }

    /// Keeps its memory wired for so long after any work, as is done on every Mac. The receiver
    /// hears how many buffers are touched each time.
    pub fn keep_resident(&self, linger: Duration) -> Receiver<usize> {
        let Context { device, queue, usage, .. } = &*self.context;
        usage.keep_alive((device.clone(), queue.clone()), linger)
    }

    /// Refuses whatever would take more than `bytes` in all.
    pub fn limit_memory(&self, bytes: usize) {
        self.context.limit.store(bytes, Relaxed);
    }

    pub fn held_memory(&self) -> usize {
        self.context.usage.held_bytes()
    }

    /// What the driver would grant just now, if it tells.
    pub(crate) fn free_on_gpu(&self) -> Option<usize> {
        memory_of(&self.raw, self.facts.kind)?.free
    }

    /// Loses the device, as a driver's reset would.
    pub fn lose(&self) {
        self.context.device.destroy();
    }

    /// Leaves out one of the next command buffers, counted from one, as a failure on Metal would.
    pub fn drop_command_buffer(&self, number: usize) {
        self.context.dropped.store(number, Relaxed);
    }

    /// Plants a driver's faults: `edit` gives the source that replaces a kernel's own, if any. It
    /// is told whether dispatch is native.
    pub fn editing_kernels(
        &self,
        edit: impl Fn(&Variant, bool) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self { kernels: Arc::new(self.kernels.edited(Arc::new(edit))), ..self.clone() }
    }
}

fn find() -> Result<Vec<(AdapterInfo, wgpu::Adapter)>, Unavailable> {
    let backends = wgpu::Backends::VULKAN | wgpu::Backends::METAL;
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends,
        // `WGPU_VALIDATION=1` turns the driver's layers on.
        flags: wgpu::InstanceFlags::empty().with_env(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let adapters = pollster::block_on(instance.enumerate_adapters(backends));
    let mut found: Vec<_> = adapters.into_iter().map(|it| (facts_of(&it), it)).collect();
    if found.is_empty() {
        return Err(Unavailable::NoDevice);
    }
    let wanted = std::env::var(CHOICE_VARIABLE).unwrap_or_default();
    found.retain(|(facts, _)| facts.name.to_lowercase().contains(&wanted.to_lowercase()));
    found.sort_by_key(|(facts, _)| std::cmp::Reverse((facts.kind, facts.memory.total)));
    if found.is_empty() { Err(Unavailable::NoMatch(wanted)) } else { Ok(found) }
}

fn facts_of(adapter: &wgpu::Adapter) -> AdapterInfo {
    let info = adapter.get_info();
    let kind = match info.device_type {
        DeviceType::DiscreteGpu => AdapterKind::Discrete,
        DeviceType::Cpu => AdapterKind::Software,
        _ => AdapterKind::Integrated,
    };
    let driver = format!("{} {}", info.driver, info.driver_info).trim().into();
    let memory = memory_of(adapter, kind).unwrap_or_default();
    AdapterInfo { name: info.name, driver, kind, memory }
}

fn describe(facts: &AdapterInfo, adapter: &wgpu::Adapter) -> Chip {
    let (info, features, limits) = (adapter.get_info(), adapter.features(), adapter.limits());
    // Metal tells only the range of all GPUs that it has ever run on.
    let is_apple = facts.name.starts_with("Apple");
    let sizes = if is_apple { [32; 2] } else { [info.subgroup_min_size, info.subgroup_max_size] };
    let has_subgroups = features.contains(Features::SUBGROUP) && sizes[0] >= 8 && sizes[1] <= 64;
    let has_matrices = has_subgroups
        && features.contains(Features::SHADER_F16 | Features::EXPERIMENTAL_COOPERATIVE_MATRIX);
    let offered = adapter.cooperative_matrix_properties();
    let offers = |shape: [u32; 3]| {
        let types = (CooperativeScalarType::F16, CooperativeScalarType::F32);
        let mut offered = offered.iter().filter(|it| (it.ab_type, it.cr_type) == types);
        has_matrices && offered.any(|it| [it.m_size, it.n_size, it.k_size] == shape)
    };
    let matrix = [16, 8].into_iter().find(|&side| offers([side; 3])).unwrap_or(0) as usize;
    let narrow = [16, 8].into_iter().find(|&width| matrix == 0 && offers([8, width, 16]));
    let has_fragments = info.vendor == NVIDIA && sizes == [32; 2] && offers([16, 8, 16]);
    let usual = facts.kind.usual_chip();
    // A card without matrices gets through far less in the same time.
    let most_operations = if matrix > 0 { f64::INFINITY } else { 2e11 };
    let binding_bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size) as usize;
    Chip {
        subgroup: if has_subgroups { sizes[1] as usize } else { 0 },
        smallest_subgroup: sizes[0] as usize,
        chooses_subgroups: has_subgroups && sizes[0] < sizes[1],
        matrix,
        narrow_matrix: narrow.unwrap_or(0) as usize,
        fragments: if has_fragments { Fragments::Native } else { Fragments::Absent },
        is_native: true,
        // No specification promises the order, and no other maker's GPU has been tried.
        chains: info.vendor == NVIDIA && facts.driver.starts_with("NVIDIA"),
        scalar_tiles: cfg!(target_vendor = "apple"),
        workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
        binding_bytes: binding_bytes.min(usual.binding_bytes),
        shard_bytes: binding_bytes.min(usual.shard_bytes),
        submission_operations: usual.submission_operations.min(most_operations),
        ..usual
    }
}
