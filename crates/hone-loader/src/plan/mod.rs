//! What is decided about a model before its weights are read: cache format, devices and window.

mod replanning;

use std::sync::Arc;

use hone_devices::{allowed_devices, footprint_on, nvrtc, profile, usable_devices};
use hone_graph::{CacheFormat, Graph};
use hone_messages::{Error, Result};
use hone_models::{Checkpoint, DrafterFile};
use hone_placement::{AGENT_CONTEXT, DeviceSet, Footprint, Layout};
use hone_recommend::{Assessment, Recommender, Requirements};
use hone_settings::{Config, KvChoice, LoadSettings};
use hone_store::{Model, Modelfile};

use self::replanning::Constraints;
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
