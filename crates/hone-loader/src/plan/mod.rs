//! What is decided about a model before its weights are read: cache format, devices and window.

use std::sync::Arc;

use hone_devices::{allowed_devices, footprint_on, free_memory, nvrtc, profile, usable_devices};
use hone_graph::{CacheFormat, Graph};
use hone_messages::{Error, Result, note};
use hone_models::{Checkpoint, DrafterFile};
use hone_placement::{
    AGENT_CONTEXT, Backend, DeviceMemory, DeviceSet, DeviceShare, Footprint, Layout,
};
use hone_recommend::{Assessment, Recommender, Requirements};
use hone_settings::{Config, KvChoice, LoadSettings};
use hone_store::{Model, Modelfile};

use crate::drafter::Drafter;
use crate::file_watcher::FileWatcher;
use crate::self_check::summary;
use crate::{Budget, CheckRecord, context_window, fetch, layout_text};

/// All that is decided about a model before its weights are read. The self-check of a first load
/// may change the format and the layout, but makes the window no smaller.
#[derive(Clone)]
pub struct Plan {
    pub id: String,
    pub(crate) model: Model,
    pub(crate) record: CheckRecord,
    /// Whether a measurement may yet find a smaller cache format to be enough.
    pub may_shrink_cache: bool,
    pub graph: Graph,
    pub(crate) drafter: Drafter,
    pub format: CacheFormat,
    pub footprint: Footprint,
    constraints: Constraints,
    pub(crate) devices: DeviceSet,
    pub layout: Layout,
    /// Its window is what clients are told, which in the last resort exceeds the layout's.
    pub budget: Budget,
    pub settings: LoadSettings,
    /// The window that the settings ask for, and the most that they could.
    pub wanted_window: usize,
    pub longest_window: usize,
    /// If the settings have extended the model's window, which changes all that it computes.
    pub yarn_factor: Option<usize>,
    /// The window that is worth a slower layout.
    aim: usize,
    pub(crate) files: Arc<FileWatcher>,
}

/// What is learnt after the first plan. That one counts all GPUs with their whole memory, so that
/// the window that agents are told depends neither on what else runs nor on the self-check.
#[derive(Clone, Default)]
struct Constraints {
    /// The GPUs, with what a load has found free.
    measured: Vec<DeviceMemory>,
    /// The GPUs that have run short all the same, with the capacity to plan for. They may still
    /// take what is free, so that a need which the estimate missed finds room.
    ceilings: Vec<DeviceMemory>,
    /// Clients rely on at least this window, so weights leave the GPU before it shrinks.
    told_window: Option<usize>,
    /// The cache format and the window of the engine that the plan is for.
    running: Option<(CacheFormat, usize)>,
    /// That of the running engine, or none after one has failed to load.
    drafter: Option<Drafter>,
}

impl Constraints {
    fn lower_ceilings(&mut self, layout: &Layout, capacity: impl Fn(&DeviceShare) -> usize) {
        for share in layout.shares.iter().filter(|it| it.device.backend != Backend::Cpu) {
            self.ceilings.retain(|gpu| !gpu.is_same_device(&share.device));
            self.ceilings.push(DeviceMemory { capacity: capacity(share), ..share.device });
        }
    }

    fn under_ceilings(&self, mut devices: DeviceSet) -> DeviceSet {
        for gpu in &mut devices.gpus {
            let ceiling = self.ceilings.iter().find(|it| it.is_same_device(gpu));
            gpu.capacity = gpu.capacity.min(ceiling.map_or(usize::MAX, |it| it.capacity));
        }
        devices
    }
}

impl Plan {
    /// Fetches the model if need be, and resolves its settings.
    pub fn for_name(name: &str, flags: &LoadSettings) -> Result<Self> {
        let config = Config::read()?;
        let model = fetch(name)?;
        let settings = config.resolve(Some(&model.id), flags);
        nvrtc::offer(&settings);
        Self::new(&model, settings)
    }

    pub fn new(model: &Model, settings: LoadSettings) -> Result<Self> {
        Self::new_unchecked(model, settings)?.fitting()
    }

    /// For a served model, of whose window clients may have been told `told_window`.
    pub fn keeping_window(
        model: &Model,
        settings: LoadSettings,
        told_window: usize,
    ) -> Result<Self> {
        let constraints = Constraints { told_window: Some(told_window), ..Constraints::default() };
        Self::build(CheckRecord::read(&model.path), constraints, model, settings)?.fitting()
    }

    fn fitting(self) -> Result<Self> {
        match self.layout.window {
            0 => Err(layout_text::refusal(&self.id, &self.footprint, &self.layout, &self.devices)),
            _ => Ok(self),
        }
    }

    /// Plans again, by what the self-check has found and what memory is free.
    pub(crate) fn replan(&mut self) -> Result<()> {
        *self = self.under(self.constraints.clone())?;
        Ok(())
    }

    fn under(&self, constraints: Constraints) -> Result<Self> {
        Self::build(self.record.clone(), constraints, &self.model, self.settings.clone())?.fitting()
    }

    /// For the engine that runs on this plan, with at least an eighth of each GPU's weights gone.
    pub(crate) fn with_less_on_gpus(&self) -> Option<Self> {
        let running = self.constraints.running.unwrap_or((self.format, self.layout.window));
        let mut constraints = Constraints {
            measured: Vec::new(),
            running: Some(running),
            drafter: Some(self.drafter.clone()),
            ..self.constraints.clone()
        };
        // The next plan reserves no more context than this, so it is weights that have to go.
        let reserved = self.layout.reserved_window.max(1);
        constraints.lower_ceilings(&self.layout, |it| {
            let context = (it.memory_bytes - it.fixed_bytes) / reserved * self.aim.min(reserved);
            it.fixed_bytes + context - it.weight_bytes / 8
        });
        let is_on_gpu = self.layout.main().device.backend != Backend::Cpu;
        is_on_gpu.then(|| self.under(constraints).ok())?.filter(|it| it.layout.window >= running.1)
    }

    /// Whether other programs leave a GPU less than its whole memory.
    pub fn is_short_of_memory(&self) -> bool {
        let Constraints { measured, ceilings, .. } = &self.constraints;
        !ceilings.is_empty() || measured.iter().any(|gpu| gpu.free < gpu.total)
    }

    /// Runs `load` on a plan for the memory that is free now, and on smaller ones for as long as a
    /// GPU refuses an allocation. After any failure, the drafter goes first.
    pub(crate) fn within_free_memory<T>(
        &mut self,
        load: &mut dyn FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.constraints.measured.is_empty() {
            self.plan_for_free_memory()?;
        }
        loop {
            let error = match load(self) {
                Err(error) if self.may_drop_drafter() => {
                    self.constraints.drafter = Some(Drafter::failed(&self.id, &error.message));
                    self.replan()?;
                    continue;
                }
                Err(error)
                    if error.is_out_of_memory
                        && self.layout.main().device.backend != Backend::Cpu =>
                {
                    error
                }
                outcome => return outcome,
            };
            note!("warning: {}, so {} is planned again with less", error.message, self.id);
            self.constraints.lower_ceilings(&self.layout, |it| it.fixed_bytes / 8 * 7);
            self.plan_for_free_memory()?;
        }
    }

    /// A running engine's pages hold its drafter's cache, so that one has to stay.
    pub(crate) fn may_drop_drafter(&self) -> bool {
        self.drafter.path().is_some() && self.constraints.drafter.is_none()
    }

    fn plan_for_free_memory(&mut self) -> Result<()> {
        let measure = |gpu: &DeviceMemory| DeviceMemory { free: free_memory(gpu), ..*gpu };
        self.constraints.measured = self.devices.gpus.iter().map(measure).collect();
        if self.is_short_of_memory() { self.replan() } else { Ok(()) }
    }

    /// A model that does not fit gets a window of zero.
    pub fn new_unchecked(model: &Model, settings: LoadSettings) -> Result<Self> {
        Self::build(CheckRecord::read(&model.path), Constraints::default(), model, settings)
    }

    fn build(
        record: CheckRecord,
        constraints: Constraints,
        model: &Model,
        settings: LoadSettings,
    ) -> Result<Self> {
        let with = |drafter| {
            Self::build_with(drafter, record.clone(), constraints.clone(), model, settings.clone())
        };
        if let Some(settled) = &constraints.drafter {
            return with(settled.clone());
        }
        let wanted = Drafter::wanted(model, &settings);
        if wanted.path().is_none() {
            return with(wanted);
        }
        let plain = with(Drafter::None)?;
        let least_window = plain.aim.max(constraints.told_window.unwrap_or(0));
        Ok(plain.or_drafted(with(wanted), least_window))
    }

    fn build_with(
        drafter: Drafter,
        record: CheckRecord,
        constraints: Constraints,
        model: &Model,
        settings: LoadSettings,
    ) -> Result<Self> {
        let files = Arc::new(FileWatcher::new(&model.path, drafter.path()));
        let mut checkpoint = Checkpoint::open(&model.path)?;
        let own = Modelfile::of(model)?.context.map(|it| it.min(checkpoint.context_length()));
        let context = settings.context.or(own.and_then(std::num::NonZero::new));
        let settings = LoadSettings { context, ..settings };
        let longest_window = context_window::longest(&checkpoint);
        let yarn_factor = context_window::extend(&mut checkpoint, &settings);
        let graph = match drafter.path() {
            Some(path) => checkpoint.graph_with_drafter(&DrafterFile::open(path)?)?,
            None if settings.speculation == Some(false) => checkpoint.graph()?,
            None => checkpoint.graph_with_mtp()?,
        };
        let is_safe_only = checkpoint.cache_format() == CacheFormat::F16;
        let named = constraints.running.map(|it| it.0).or(settings.kv.and_then(KvChoice::format));
        let fixed = named.or(is_safe_only.then_some(CacheFormat::F16));
        let costs = record.cache.unwrap_or_default();
        let (format, may_shrink_cache) =
            (fixed.unwrap_or(costs.choice()), fixed.is_none() && !costs.is_complete());
        let devices = allowed_devices(&settings, &|gpu| record.allows(gpu), &constraints.measured)?;
        if devices.gpus.is_empty() && !devices.host_computes {
            return Err(Error::new(summary::faults(&record).join("; ")).hint("use --device auto"));
        }
        let wanted = context_window::wanted(&model.id, &checkpoint, &settings)?;
        // Context beyond an agent's needs is not worth a slower layout, unless it was asked for.
        let aim = if settings.context.is_some() { wanted } else { wanted.min(AGENT_CONTEXT) };
        let encoder_bytes = model.encoder_bytes();
        let lay_out = |devices: &DeviceSet, format| -> Result<(Footprint, Layout)> {
            let mut footprint = footprint_on(&checkpoint, &graph, format, &settings, devices)?;
            let text_only = devices.lay_out(&footprint.needs, aim, wanted);
            footprint.needs.encoder_bytes = encoder_bytes;
            let layout = devices.lay_out(&footprint.needs, aim, wanted);
            // An encoder keeps no model from loading.
            let layout = if layout.window == 0 { text_only } else { layout };
            Ok((footprint, layout))
        };
        let plan = |devices: &DeviceSet| -> Result<(Footprint, Layout)> {
            let (footprint, mut layout) = lay_out(devices, format)?;
            // A smaller cache may fit on fewer devices, which can leave a smaller window.
            if may_shrink_cache && !devices.gpus.is_empty() {
                for format in [CacheFormat::K8V8, CacheFormat::K8V4] {
                    layout.window = layout.window.min(lay_out(devices, format)?.1.window);
                }
            }
            Ok((footprint, layout))
        };
        let planned = constraints.under_ceilings(devices.clone());
        let (footprint, mut layout) = plan(&planned)?;
        let is_measured = !constraints.measured.is_empty();
        let window = match (constraints.running, constraints.told_window) {
            (Some((_, window)), _) => window,
            (None, None) if is_measured => layout.window,
            (None, told) if is_measured || record.rules_out_a_device() => {
                plan(&usable_devices(&settings)?)?.1.window.max(told.unwrap_or(0))
            }
            (None, told) => layout.window.max(told.unwrap_or(0)),
        };
        if window > 0 && layout.window != window {
            // What is shown before a load has room for the whole window.
            let aim = if is_measured || constraints.running.is_some() { aim } else { window };
            layout = planned.lay_out_lazily(&footprint.needs, aim, window).unwrap_or(layout);
        }
        let window = if layout.window > 0 { window.max(layout.window) } else { 0 };
        let (id, budget) = (model.id.clone(), Budget { window, ..Budget::of(&layout) });
        Ok(Self {
            id,
            model: model.clone(),
            record,
            may_shrink_cache,
            graph,
            drafter,
            format,
            footprint,
            constraints,
            devices,
            layout,
            budget,
            settings,
            wanted_window: wanted,
            longest_window,
            yarn_factor,
            aim,
            files,
        })
    }

    /// Measures the machine if need be. `None` on a device that its profile leaves out.
    pub fn assess(&self) -> Option<Assessment> {
        let (hardware, measurements) = (profile::hardware().ok()?, profile::measurements());
        let requirements = Requirements {
            context: self.layout.window.clamp(1, AGENT_CONTEXT),
            ..Requirements::default()
        };
        let situation =
            Recommender { hardware, devices: self.devices.clone(), requirements, measurements };
        situation.assess_layout(&self.id, &self.footprint, &self.layout)
    }
}
