//! What is decided about a model before its weights are read: cache format, devices and window.

use std::sync::Arc;

use hone_devices::{allowed_devices, footprint_on, free_memory, nvrtc, profile};
use hone_graph::{CacheFormat, Graph};
use hone_messages::{Error, Result, note};
use hone_models::Checkpoint;
use hone_placement::{
    AGENT_CONTEXT, Assessment, Backend, DeviceMemory, DeviceSet, Footprint, Layout, Recommender,
    Requirements,
};
use hone_settings::{Config, KvChoice, LoadSettings};
use hone_store::{Model, Modelfile};

use crate::file_watcher::FileWatcher;
use crate::self_check::summary;
use crate::{Budget, CheckRecord, context_window, fetch, layout_text};

/// All that is decided about a model before its weights are read. The self-check of a first load
/// may change the format and the layout, but makes the window no smaller on the same devices.
pub struct Plan {
    pub id: String,
    pub(crate) model: Model,
    pub(crate) record: CheckRecord,
    /// Whether a measurement may yet find a smaller cache format to be enough.
    pub may_shrink_cache: bool,
    pub graph: Graph,
    pub format: CacheFormat,
    pub footprint: Footprint,
    free: FreeMemory,
    pub(crate) devices: DeviceSet,
    pub layout: Layout,
    pub budget: Budget,
    pub settings: LoadSettings,
    /// The window that the settings ask for, and the most that they could.
    pub wanted_window: usize,
    pub longest_window: usize,
    pub(crate) files: Arc<FileWatcher>,
}

/// What a load has found free on the GPUs. Until then a plan counts their whole memory, so that the
/// window that agents are told does not depend on what else runs.
#[derive(Clone, Default)]
struct FreeMemory {
    gpus: Vec<DeviceMemory>,
    /// Clients rely on that window, so weights leave the GPU before it shrinks.
    keeps_window: bool,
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

    fn fitting(self) -> Result<Self> {
        match self.layout.window {
            0 => Err(layout_text::refusal(&self.id, &self.footprint, &self.layout, &self.devices)),
            _ => Ok(self),
        }
    }

    /// Plans again, by what the self-check has found and what memory is free.
    pub(crate) fn replan(&mut self) -> Result<()> {
        let (record, free) = (self.record.clone(), self.free.clone());
        *self = Self::build(record, free, &self.model, self.settings.clone())?.fitting()?;
        Ok(())
    }

    /// For a model whose window clients have been told.
    pub fn keep_window(&mut self) {
        self.free.keeps_window = true;
    }

    /// Whether other programs leave a GPU less than its whole memory.
    pub fn is_short_of_memory(&self) -> bool {
        self.free.gpus.iter().any(|gpu| gpu.free < gpu.total)
    }

    /// Runs `load` on a plan for the memory that is free now, and on smaller ones for as long as a
    /// GPU refuses an allocation.
    pub(crate) fn within_free_memory<T>(
        &mut self,
        load: &mut dyn FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.free.gpus.is_empty() {
            let measure = |gpu: &DeviceMemory| DeviceMemory { free: free_memory(gpu), ..*gpu };
            self.free.gpus = self.devices.gpus.iter().map(measure).collect();
            if self.is_short_of_memory() {
                self.replan()?;
            }
        }
        loop {
            let error = match load(self) {
                Err(error)
                    if error.is_out_of_memory
                        && self.layout.main().device.backend != Backend::Cpu =>
                {
                    error
                }
                outcome => return outcome,
            };
            note!("warning: {}, so {} is planned again with less", error.message, self.id);
            for share in self.layout.shares.iter().filter(|it| it.device.backend != Backend::Cpu) {
                let free = free_memory(&share.device).min(share.fixed_bytes / 8 * 7);
                self.free.gpus.retain(|gpu| !gpu.is_same_device(&share.device));
                self.free.gpus.push(DeviceMemory { free, ..share.device });
            }
            self.replan()?;
        }
    }

    /// A model that does not fit gets a window of zero.
    pub fn new_unchecked(model: &Model, settings: LoadSettings) -> Result<Self> {
        Self::build(CheckRecord::read(&model.path), FreeMemory::default(), model, settings)
    }

    fn build(
        record: CheckRecord,
        free: FreeMemory,
        model: &Model,
        settings: LoadSettings,
    ) -> Result<Self> {
        let files = Arc::new(FileWatcher::new(&model.path));
        let checkpoint = Checkpoint::open(&model.path)?;
        let own = Modelfile::of(model)?.context.map(|it| it.min(checkpoint.context_length()));
        let context = settings.context.or(own.and_then(std::num::NonZero::new));
        let settings = LoadSettings { context, ..settings };
        let graph = match settings.speculation {
            Some(false) => checkpoint.graph()?,
            _ => checkpoint.graph_with_mtp()?,
        };
        let is_safe_only = checkpoint.cache_format() == CacheFormat::F16;
        let fixed =
            settings.kv.and_then(KvChoice::format).or(is_safe_only.then_some(CacheFormat::F16));
        let costs = record.cache.unwrap_or_default();
        let (format, may_shrink_cache) =
            (fixed.unwrap_or(costs.choice()), fixed.is_none() && !costs.is_complete());
        let allowed = |free| allowed_devices(&settings, &|gpu| record.allows(gpu), free);
        let devices = allowed(&free.gpus)?;
        if devices.gpus.is_empty() && !devices.host_computes {
            return Err(Error::new(summary::faults(&record).join("; ")).hint("use --device auto"));
        }
        let wanted = context_window::wanted(&model.id, &checkpoint, &settings)?;
        // Context beyond an agent's needs is not worth a slower layout, unless it was asked for.
        let aim = if settings.context.is_some() { wanted } else { wanted.min(AGENT_CONTEXT) };
        let lay_out = |devices: &DeviceSet, format, aim, wanted| -> Result<(Footprint, Layout)> {
            let footprint = footprint_on(&checkpoint, &graph, format, &settings, devices)?;
            let layout = devices.lay_out(&footprint.needs, aim, wanted);
            Ok((footprint, layout))
        };
        let plan = |devices: &DeviceSet, aim, wanted| -> Result<(Footprint, Layout)> {
            let (footprint, mut layout) = lay_out(devices, format, aim, wanted)?;
            // A smaller cache may fit on fewer devices, which can leave a smaller window.
            if may_shrink_cache && !devices.gpus.is_empty() {
                for format in [CacheFormat::K8V8, CacheFormat::K8V4] {
                    layout.window =
                        layout.window.min(lay_out(devices, format, aim, wanted)?.1.window);
                }
            }
            Ok((footprint, layout))
        };
        let (footprint, layout) = if free.keeps_window && !free.gpus.is_empty() {
            let told = plan(&allowed(&[])?, aim, wanted)?.1.window;
            plan(&devices, told, told)?
        } else {
            plan(&devices, aim, wanted)?
        };
        let (id, budget) = (model.id.clone(), Budget::of(&layout));
        let (wanted_window, longest_window) = (wanted, context_window::longest(&checkpoint));
        Ok(Self {
            id,
            model: model.clone(),
            record,
            may_shrink_cache,
            graph,
            format,
            footprint,
            free,
            devices,
            layout,
            budget,
            settings,
            wanted_window,
            longest_window,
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
