//! Where an embedding or reranking model runs, and loading it there.

use hone_devices::{
    OpenDevice, allowed_devices, encoder_bytes, nvrtc, passed_over, process_bytes, with_free_memory,
};
use hone_embed::Batcher;
use hone_graph::Graph;
use hone_messages::{Error, Result, Size, Slowdown};
use hone_models::TextEncoder;
use hone_placement::{Backend, DeviceMemory, DeviceSet, Layout};
use hone_settings::{Config, LoadSettings};
use hone_store::Model;
use hone_tune::Report;

use crate::encoder_device::{open_untuned, tune_encoder};
use crate::tuning::{CheckScope, OnProgress};
use crate::{Budget, open_encoder};

/// A whole text is in one step, whose memory a longer window would take for good.
const LONGEST_DEFAULT_WINDOW: usize = 8192;

/// Such a model is always on one device.
pub struct TextEncoderPlan {
    pub id: String,
    pub encoder: TextEncoder,
    /// Its window is the most tokens in a text.
    pub layout: Layout,
    pub slowdowns: Vec<Slowdown>,
    settings: LoadSettings,
    gpus: Vec<DeviceMemory>,
}

impl TextEncoderPlan {
    /// With the settings that `config.toml` has for the model.
    pub fn with_flags(model: &Model, flags: &LoadSettings) -> Result<Self> {
        let settings = Config::read()?.resolve(Some(&model.id), flags);
        nvrtc::offer(&settings);
        Self::new(model, settings)
    }

    pub fn new(model: &Model, settings: LoadSettings) -> Result<Self> {
        Self::place(model.id.clone(), TextEncoder::open(&model.path)?, settings, &[])
    }

    /// On the best GPU that has room, or else on the processor. `measured` tell what is free.
    fn place(
        id: String,
        encoder: TextEncoder,
        settings: LoadSettings,
        measured: &[DeviceMemory],
    ) -> Result<Self> {
        let DeviceSet { host, host_computes, gpus, .. } =
            allowed_devices(&settings, &|_| true, measured)?;
        let window = window(&encoder, &settings);
        let lay_out = |&device: &DeviceMemory| {
            let graph = graph_on(&encoder, window, device.backend);
            let bytes = encoder_bytes(&graph, &device)? + process_bytes(device.backend);
            Some(Layout::of_encoder(device, encoder.layers, graph.weight_bytes(), bytes, window))
        };
        let devices = gpus.iter().chain(Some(&host).filter(|_| host_computes));
        let layouts = Vec::from_iter(devices.filter_map(lay_out));
        let fits = |it: &&Layout| it.main().memory_bytes <= it.main().device.capacity;
        let Some(layout) = layouts.iter().find(fits).cloned() else {
            let cause = layouts.last().map_or("no device that was named can run it".into(), lack);
            return Err(Error::new(format!("{id} cannot be loaded: {cause}"))
                .hint("close other programs, or change --device, --memory or --context"));
        };
        let best = layouts[0].main().device.backend;
        let mut slowdowns = Vec::from_iter(passed_over(&settings, best, &encoder.graph));
        if layout.uses_cpu() && best != Backend::Cpu {
            let hint = format!("once the GPU has room, run `hone stop {id}`");
            let message = format!("running on the CPU: {}", lack(&layouts[0]));
            slowdowns.push(Slowdown::new(message, Some(&hint)));
        }
        Ok(Self { id, encoder, layout, slowdowns, settings, gpus })
    }

    pub fn budget(&self) -> Budget {
        Budget::of(&self.layout)
    }

    /// The tokens that texts fill a step with.
    pub fn step_rows(&self) -> usize {
        step_rows(self.layout.main().device.backend)
    }

    /// Loads the weights, and tunes what has not been.
    pub fn load(&mut self, watch: OnProgress) -> Result<OpenDevice> {
        let graph = self.within_free_memory()?;
        open_encoder(&self.id, &graph, &self.layout.main().device, &self.settings, watch)
    }

    /// Tunes every kernel again. Returns the device's description and its report.
    pub fn retune(&mut self) -> Result<Vec<(String, Report)>> {
        let graph = self.within_free_memory()?;
        let mut opened = open_untuned(&graph, &self.layout.main().device, &self.settings)?;
        let report = tune_encoder(&self.id, &mut *opened.device, CheckScope::Again, &mut |_| {});
        Ok(Vec::from_iter(report.map(|report| (self.describe(&opened), report))))
    }

    /// Such as `cpu (avx2, 8 threads)`.
    pub fn describe(&self, opened: &OpenDevice) -> String {
        format!("{} ({})", self.layout.main().device, opened.chip)
    }

    pub fn start(&self, opened: OpenDevice) -> Batcher {
        Batcher::new(self.encoder.clone(), opened.device, self.step_rows())
    }

    /// Plans again for what a chat model and other programs leave, and gives the graph to load.
    fn within_free_memory(&mut self) -> Result<Graph> {
        let (id, encoder) = (self.id.clone(), self.encoder.clone());
        *self = Self::place(id, encoder, self.settings.clone(), &with_free_memory(&self.gpus))?;
        self.slowdowns.iter().for_each(Slowdown::print);
        Ok(graph_on(&self.encoder, self.layout.window, self.layout.main().device.backend))
    }
}

/// A `context` that is meant for all models, or beyond this one's reach, only ever lowers it.
fn window(encoder: &TextEncoder, settings: &LoadSettings) -> usize {
    let usual = encoder.usual_length.min(LONGEST_DEFAULT_WINDOW);
    match settings.context.map(usize::from) {
        Some(asked) if !settings.context_is_general && asked <= encoder.longest => asked,
        asked => usual.min(asked.unwrap_or(usize::MAX)),
    }
}

/// More rows keep a device busier, but a new request waits for the step that is running.
fn step_rows(backend: Backend) -> usize {
    match backend {
        Backend::Cpu => 512,
        Backend::Vulkan | Backend::Metal => 2048,
        Backend::Cuda => 8192,
    }
}

fn graph_on(encoder: &TextEncoder, window: usize, backend: Backend) -> Graph {
    encoder.graph.clone().with_max_rows(window.max(step_rows(backend)))
}

fn lack(layout: &Layout) -> String {
    let share = layout.main();
    let [needed, capacity] = [share.memory_bytes, share.device.capacity].map(Size);
    format!("it needs {needed} on {}, which has {capacity} for it", share.device)
}
