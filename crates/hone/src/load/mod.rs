//! From a model's name to a tuned device.

pub mod content;
pub mod devices;
pub mod gains;
pub mod memory;
pub mod nvrtc;
pub mod placing;
pub mod saved;
pub mod trial;
pub mod tuning;
mod watch;
pub mod window;

use std::sync::Arc;
use std::time::Instant;

use hone_catalog::{
    AGENT_CONTEXT, Assessment, Backend, Footprint, Layout, Model, Modelfile, Rooms, Situation,
    Wishes,
};
use hone_engine::Engine;
use hone_graph::split::{HOST, Part, Split};
use hone_graph::{CacheFormat, Device, Graph};
use hone_models::Checkpoint;

use self::devices::Opened;
use self::memory::{Budget, Guard, HostMemory};
use crate::error::{Error, Result};
use crate::machine::{self, portable};
use crate::printer::{ProgressLine, note, seconds};
use crate::settings::{Config, KvChoice, LoadSettings};
use crate::size::Size;

/// All that is decided about a model before its weights are read.
pub struct Plan {
    pub id: String,
    pub graph: Graph,
    pub format: CacheFormat,
    pub footprint: Footprint,
    rooms: Rooms,
    pub layout: Layout,
    pub budget: Budget,
    pub settings: LoadSettings,
    /// The window that the settings ask for, and the most that they could.
    pub wanted_window: usize,
    pub longest_window: usize,
    files: Arc<watch::Watch>,
}

pub struct Loaded {
    pub device: Box<dyn Device>,
    /// Such as `cpu (avx2, 8 threads)`.
    pub description: String,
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
        let plan = Self::fitting_or_not(model, settings)?;
        match plan.layout.window {
            0 => Err(placing::refusal(&plan.id, &plan.footprint, &plan.layout, &plan.rooms)),
            _ => Ok(plan),
        }
    }

    /// A model that does not fit gets a window of zero.
    pub fn fitting_or_not(model: &Model, settings: LoadSettings) -> Result<Self> {
        let files = Arc::new(watch::Watch::new(&model.path));
        let checkpoint = Checkpoint::open(&model.path)?;
        let own = Modelfile::of(model)?.context.map(|it| it.min(checkpoint.context_length()));
        let context = settings.context.or(own.and_then(std::num::NonZero::new));
        let settings = LoadSettings { context, ..settings };
        let graph = match settings.speculation {
            Some(false) => checkpoint.graph()?,
            _ => checkpoint.graph_with_drafts()?,
        };
        let format = settings.kv.and_then(KvChoice::format).unwrap_or(checkpoint.cache_format());
        let (rooms, mut footprint) =
            (devices::rooms(&settings)?, Footprint::of(&checkpoint, &graph, format));
        if settings.limits().devices.names(Backend::Cuda)
            && let Some(what) = hone_cuda::lacking_kernel(&graph)
        {
            return Err(
                Error::new(format!("CUDA has no kernel for {what}")).hint("use --device cpu")
            );
        }
        if let Some(gpu) = rooms.gpus.iter().find(|gpu| gpu.backend == portable::BACKEND) {
            footprint.needs.portable_bytes = portable::fixed_bytes(&graph, format, gpu)?;
        }
        let wanted = window::wanted(&model.id, &checkpoint, &settings)?;
        // Context beyond an agent's needs is not worth a slower layout, unless it was asked for.
        let aim = if settings.context.is_some() { wanted } else { wanted.min(AGENT_CONTEXT) };
        let layout = rooms.lay_out(&footprint.needs, aim, wanted);
        let (id, budget) = (model.id.clone(), Budget::of(&layout));
        let (wanted_window, longest_window) = (wanted, window::longest(&checkpoint));
        Ok(Self {
            id,
            graph,
            format,
            footprint,
            rooms,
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
        let (hardware, measurements) = (&machine::hardware().ok()?, &machine::measurements());
        let wishes =
            Wishes { context: self.layout.window.clamp(1, AGENT_CONTEXT), ..Wishes::default() };
        let situation = Situation { hardware, rooms: &self.rooms, wishes, measurements };
        situation.assess_layout(&self.id, &self.footprint, &self.layout)
    }

    /// Loads the weights, and tunes what has not been tuned.
    pub fn load(&self) -> Result<Loaded> {
        self.load_watched(&mut |_| {})
    }

    /// The same, and tells `watch` how the tuning goes.
    pub fn load_watched(&self, watch: tuning::Watch) -> Result<Loaded> {
        if self.settings.context.is_some() && self.wanted_window > self.budget.window {
            note!("warning: memory holds a window of only {} tokens", self.budget.window);
        }
        let Some(placement) = &self.layout.placement else {
            let (room, why) = (self.layout.main().room, devices::report_passed_over(self));
            let Opened { device, chip } = self.ready(self.graphs(), watch)?.remove(0);
            return Ok(Loaded { device, description: format!("{room} ({chip}{why})") });
        };
        let speed =
            self.assess().map(|it| format!(", about {:.0} tok/s", it.decode_short_tok_s.value));
        let mut division = self.graph.divide(placement, |part| self.streams(part));
        division.hold_streamed_weights()?;
        let parts = self.ready(division.parts.clone(), watch)?;
        let working = self.layout.shares.iter().zip(&parts).rev().filter(|it| it.0.works());
        let duties = working.map(|(share, Opened { chip, .. })| {
            format!(
                "{} ({chip}): {}",
                share.room,
                placing::duty(&self.layout, share, &self.footprint)
            )
        });
        let description = Vec::from_iter(duties).join("; ") + &speed.unwrap_or_default();
        let parts = parts.into_iter().map(|it| it.device as Box<dyn Part>).collect();
        let mut split = Split::new(division, parts, self.format);
        split.measure_streaming()?;
        if self.layout.lends() {
            split.keep_up_to(usize::MAX);
        }
        Ok(Loaded { device: Box::new(split), description })
    }

    /// What each of the layout's devices runs.
    pub fn graphs(&self) -> Vec<Graph> {
        match &self.layout.placement {
            Some(placement) => self.graph.divide(placement, |part| self.streams(part)).parts,
            None => vec![self.graph.clone()],
        }
    }

    pub fn open(&self, graphs: Vec<Graph>) -> Result<Vec<Opened>> {
        let places = self.layout.shares.iter().zip(graphs);
        places
            .map(|(share, graph)| devices::open(&share.room, graph, self.format, &self.settings))
            .collect()
    }

    fn ready(&self, graphs: Vec<Graph>, watch: tuning::Watch) -> Result<Vec<Opened>> {
        let mut parts = self.open(graphs)?;
        if self.settings.tune != Some(false) {
            tuning::tune_new(self, &mut parts, watch);
        }
        parts.iter_mut().try_for_each(|part| part.device.get_ready())?;
        Ok(parts)
    }

    fn streams(&self, part: usize) -> bool {
        self.layout.shares[part].room.backend.streams()
    }

    pub fn engine_config(&self) -> hone_engine::Config {
        hone_engine::Config {
            memory: self.budget.context_bytes(self.budget.limit),
            speculation: self.settings.speculation != Some(false),
            files: Some(self.files.clone()),
            ..hone_engine::Config::new(&self.graph, self.format, self.budget.window)
        }
    }

    pub fn start(&self, loaded: Loaded, config: hone_engine::Config) -> Engine {
        let mut device = loaded.device;
        if self.layout.shares[HOST].room.backend == Backend::Cpu {
            let page_bytes = self.graphs()[HOST].page_bytes(self.format);
            let on_host = hone_engine::Config { page_bytes, ..config.clone() };
            device = Box::new(Guard::new(device, &on_host, HostMemory::now));
        }
        Engine::start(device, config)
    }
}

/// Finds a model, and downloads it with progress if need be.
pub fn fetch(name: &str) -> Result<Model> {
    let (start, mut line, mut fetched) = (Instant::now(), ProgressLine::default(), None);
    let model = crate::store::store().fetch(name, &mut |progress| {
        let [done, total] = [progress.done, progress.total].map(|it| Size(it as usize));
        if let Some(left) = progress.waiting_seconds {
            return line.show(|| format!("Fetching {name}: the hub asks for a wait of {left} s"));
        }
        if progress.checking {
            return line.show(|| format!("Checking a copy of {name}: {done} of {total}"));
        }
        let new = fetched.insert(progress.done.saturating_sub(progress.resumed));
        let rate = *new as f64 / start.elapsed().as_secs_f64();
        line.show(|| {
            let left = (progress.total.saturating_sub(progress.done) as f64 / rate).ceil();
            let pace = (rate > 1e3).then(|| format!(", {}/s, {left} s left", Size(rate as usize)));
            format!("Fetching {name}: {done} of {total}{}", pace.unwrap_or_default())
        });
    })?;
    drop(line);
    if let Some(bytes) = fetched {
        let time = seconds(start.elapsed().as_secs_f64());
        note!("Fetched {} ({}) in {time}", model.id, Size(bytes as usize));
    }
    Ok(model)
}
