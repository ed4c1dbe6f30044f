//! From a model's name to a tuned device.

pub mod check;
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
    AGENT_CONTEXT, Assessment, Backend, Footprint, Layout, Model, Modelfile, Room, Rooms,
    Situation, Wishes,
};
use hone_engine::Engine;
use hone_graph::split::{Division, HOST, Part, Split};
use hone_graph::{CacheFormat, Device, Graph};
use hone_models::Checkpoint;

use self::check::{Effort, Record};
use self::devices::Opened;
use self::memory::{Budget, Guard, HostMemory};
use crate::error::{Error, Result};
use crate::machine::{self, portable};
use crate::printer::{ProgressLine, note, seconds};
use crate::settings::{Config, KvChoice, LoadSettings};
use crate::size::Size;

/// All that is decided about a model before its weights are read. The self-check of a first load
/// may change the format and the layout, but makes the window no smaller on the same devices.
pub struct Plan {
    pub id: String,
    model: Model,
    record: Record,
    /// Whether a measurement may yet find a smaller cache format to be enough.
    pub may_shrink_cache: bool,
    pub graph: Graph,
    pub format: CacheFormat,
    pub footprint: Footprint,
    free: FreeMemory,
    rooms: Rooms,
    pub layout: Layout,
    pub budget: Budget,
    pub settings: LoadSettings,
    /// The window that the settings ask for, and the most that they could.
    pub wanted_window: usize,
    pub longest_window: usize,
    files: Arc<watch::Watch>,
}

/// What a load has found free on the GPUs. Until then a plan counts their whole memory, so that the
/// window that agents are told does not depend on what else runs.
#[derive(Clone, Default)]
struct FreeMemory {
    gpus: Vec<Room>,
    /// Clients rely on that window, so weights leave the GPU before it shrinks.
    keeps_window: bool,
}

/// A model on the devices of its layout, before those work as one.
pub struct Parts {
    division: Option<Division>,
    opened: Vec<Opened>,
}

impl Parts {
    fn get_ready(&mut self) -> Result<()> {
        self.opened.iter_mut().try_for_each(|part| part.device.get_ready())
    }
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
        Self::fitting_or_not(model, settings)?.fitting()
    }

    fn fitting(self) -> Result<Self> {
        match self.layout.window {
            0 => Err(placing::refusal(&self.id, &self.footprint, &self.layout, &self.rooms)),
            _ => Ok(self),
        }
    }

    /// Plans again, by what the self-check has found and what memory is free.
    fn revise(&mut self) -> Result<()> {
        let (record, free) = (self.record.clone(), self.free.clone());
        *self = Self::heeding(record, free, &self.model, self.settings.clone())?.fitting()?;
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
    pub fn within_free_memory<T>(
        &mut self,
        load: &mut dyn FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.free.gpus.is_empty() {
            let measure = |gpu: &Room| Room { free: devices::free_memory(gpu), ..*gpu };
            self.free.gpus = self.rooms.gpus.iter().map(measure).collect();
            if self.is_short_of_memory() {
                self.revise()?;
            }
        }
        loop {
            let error = match load(self) {
                Err(error)
                    if error.is_out_of_memory
                        && self.layout.main().room.backend != Backend::Cpu =>
                {
                    error
                }
                outcome => return outcome,
            };
            note!("warning: {}, so {} is planned again with less", error.message, self.id);
            for share in self.layout.shares.iter().filter(|it| it.room.backend != Backend::Cpu) {
                let free = devices::free_memory(&share.room).min(share.fixed_bytes / 8 * 7);
                self.free.gpus.retain(|gpu| !gpu.is_same_device(&share.room));
                self.free.gpus.push(Room { free, ..share.room });
            }
            self.revise()?;
        }
    }

    /// A model that does not fit gets a window of zero.
    pub fn fitting_or_not(model: &Model, settings: LoadSettings) -> Result<Self> {
        Self::heeding(Record::read(&model.path), FreeMemory::default(), model, settings)
    }

    fn heeding(
        record: Record,
        free: FreeMemory,
        model: &Model,
        settings: LoadSettings,
    ) -> Result<Self> {
        let files = Arc::new(watch::Watch::new(&model.path));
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
        let rooms = devices::rooms_for(&record, &settings, &free.gpus)?;
        if settings.limits().devices.names(Backend::Cuda)
            && let Some(what) = hone_cuda::lacking_kernel(&graph)
        {
            return Err(
                Error::new(format!("CUDA has no kernel for {what}")).hint("use --device cpu")
            );
        }
        let wanted = window::wanted(&model.id, &checkpoint, &settings)?;
        // Context beyond an agent's needs is not worth a slower layout, unless it was asked for.
        let aim = if settings.context.is_some() { wanted } else { wanted.min(AGENT_CONTEXT) };
        let lay_out = |rooms: &Rooms, format, aim, wanted| -> Result<(Footprint, Layout)> {
            let mut footprint = Footprint::of(&checkpoint, &graph, format);
            if let Some(gpu) = rooms.gpus.iter().find(|gpu| gpu.backend == portable::BACKEND) {
                footprint.needs.portable_bytes = portable::fixed_bytes(&graph, format, gpu)?;
            }
            let layout = rooms.lay_out(&footprint.needs, aim, wanted);
            Ok((footprint, layout))
        };
        let plan = |rooms: &Rooms, aim, wanted| -> Result<(Footprint, Layout)> {
            let (footprint, mut layout) = lay_out(rooms, format, aim, wanted)?;
            // A smaller cache may fit on fewer devices, which can leave a smaller window.
            if may_shrink_cache && !rooms.gpus.is_empty() {
                for format in [CacheFormat::K8V8, CacheFormat::K8V4] {
                    layout.window =
                        layout.window.min(lay_out(rooms, format, aim, wanted)?.1.window);
                }
            }
            Ok((footprint, layout))
        };
        let (footprint, layout) = if free.keeps_window && !free.gpus.is_empty() {
            let told = plan(&devices::rooms_for(&record, &settings, &[])?, aim, wanted)?.1.window;
            plan(&rooms, told, told)?
        } else {
            plan(&rooms, aim, wanted)?
        };
        let (id, budget) = (model.id.clone(), Budget::of(&layout));
        let (wanted_window, longest_window) = (wanted, window::longest(&checkpoint));
        Ok(Self {
            id,
            model: model.clone(),
            record,
            may_shrink_cache,
            graph,
            format,
            footprint,
            free,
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

    /// Loads the weights, and tunes and checks what has not been.
    pub fn load(&mut self) -> Result<Loaded> {
        self.load_watched(&mut |_| {})
    }

    /// The same, and tells `watch` how the tuning goes.
    pub fn load_watched(&mut self, watch: tuning::Watch) -> Result<Loaded> {
        self.within_free_memory(&mut |plan| plan.load_as_planned(watch))
    }

    fn load_as_planned(&mut self, watch: tuning::Watch) -> Result<Loaded> {
        let parts = if self.settings.tune == Some(false) {
            let mut parts = self.open(self.format)?;
            parts.get_ready().map(|()| parts)?
        } else {
            check::settle(self, Effort::New, watch)?.0
        };
        if self.settings.context.is_some() && self.wanted_window > self.budget.window {
            note!("warning: memory holds a window of only {} tokens", self.budget.window);
        }
        let description = self.describe(&parts) + &devices::report_passed_over(self);
        Ok(Loaded { device: self.join(parts, self.format)?, description })
    }

    fn describe(&self, parts: &Parts) -> String {
        if !self.layout.is_split() {
            return format!("{} ({})", self.layout.main().room, parts.opened[0].chip);
        }
        let speed =
            self.assess().map(|it| format!(", about {:.0} tok/s", it.decode_short_tok_s.value));
        let working = self.layout.shares.iter().zip(&parts.opened).rev().filter(|it| it.0.works());
        let duties = working.map(|(share, Opened { chip, .. })| {
            format!(
                "{} ({chip}): {}",
                share.room,
                placing::duty(&self.layout, share, &self.footprint)
            )
        });
        Vec::from_iter(duties).join("; ") + &speed.unwrap_or_default()
    }

    /// What each of the layout's devices runs.
    fn graphs(&self) -> Vec<Graph> {
        match &self.layout.placement {
            Some(placement) => self.graph.divide(placement, |part| self.streams(part)).parts,
            None => vec![self.graph.clone()],
        }
    }

    /// Reads the weights. Each device has its default settings.
    fn open(&self, format: CacheFormat) -> Result<Parts> {
        let placement = self.layout.placement.as_ref();
        let mut division = placement.map(|it| self.graph.divide(it, |part| self.streams(part)));
        division.iter_mut().try_for_each(Division::hold_streamed_weights)?;
        let graphs = division.as_ref().map_or_else(|| self.graphs(), |it| it.parts.clone());
        let places = self.layout.shares.iter().map(|share| &share.room).zip(graphs);
        let open = |(room, graph)| {
            devices::open(room, graph, format, &self.settings, self.record.caution(room))
        };
        Ok(Parts { division, opened: places.map(open).collect::<Result<_>>()? })
    }

    fn join(&self, mut parts: Parts, format: CacheFormat) -> Result<Box<dyn Device>> {
        let Some(division) = parts.division else { return Ok(parts.opened.remove(0).device) };
        let parts = parts.opened.into_iter().map(|it| it.device as Box<dyn Part>).collect();
        let mut split = Split::new(division, parts, format);
        split.measure_streaming()?;
        if self.layout.lends() {
            split.keep_up_to(usize::MAX);
        }
        Ok(Box::new(split))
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
