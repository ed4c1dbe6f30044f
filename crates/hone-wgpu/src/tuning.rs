//! Timing and checking single stages, for the tuner and for profiles.

use std::time::Duration;

use hone_graph::split::Part;
use hone_graph::{
    Device, DeviceError, Output, PAGE_TOKENS, PageId, Sampling, Span, Step, Workload,
};
use hone_tune::{Kernel, Limits, Phase, Tunable};

use crate::launch::Launch;
use crate::library::Program;
use crate::page::layer_words;
use crate::plan::Stage;
use crate::shape::Shape;
use crate::{Gpu, Result};

/// Wide enough for settings that round activations to bytes.
const TOLERANCE: f64 = 3e-2;

/// What is being timed.
#[derive(Default)]
pub struct Trial {
    /// Set by a profile, in place of the tuner's usual three.
    only: Option<Workload>,
    /// Every kernel, with the first workload that runs it.
    listing: std::sync::OnceLock<Vec<(Kernel, Workload)>>,
    /// The workload whose context and tables are on the device.
    current: Option<(Workload, Shape)>,
    /// The kernel whose inputs are in the scratch buffer.
    fed: Option<usize>,
}

fn pages_of(workload: Workload) -> std::ops::Range<PageId> {
    0..(workload.sequences * (workload.depth + workload.rows_each).div_ceil(PAGE_TOKENS)) as PageId
}

/// Samples the last row of each span.
pub fn random_step(workload: Workload, vocabulary: usize) -> Step {
    let (mut random, mut pages) = (fastrand::Rng::with_seed(0), pages_of(workload));
    let (pages_each, rows) = (pages.len() / workload.sequences, workload.rows_each);
    let last = Output { row: rows - 1, sampling: Some(Sampling::GREEDY), ..Output::default() };
    let span = |slot: usize| Span {
        slot,
        position: workload.depth,
        tokens: (0..rows).map(|_| random.u32(..vocabulary as u32)).collect(),
        pages: pages.by_ref().take(pages_each).collect(),
        outputs: vec![last.clone()],
        ..Span::default()
    };
    Step { spans: (0..workload.sequences).map(span).collect() }
}

impl Gpu {
    /// Makes [`Tunable`] list and time the stages of this workload alone.
    pub fn focus(&mut self, workload: Workload) {
        self.end_trial();
        self.trial = Trial { only: Some(workload), ..Trial::default() };
    }

    /// The time of a whole step without the host's part, and the number of its launches.
    pub fn time_step(&mut self, workload: Workload) -> Result<(Duration, usize)> {
        let shape = self.begin_trial(workload)?;
        self.trial.fed = None;
        let program = self.compile(shape, self.model.graph.entry_for(false))?;
        Ok((self.time_program(&program)?, program.len()))
    }

    /// A step of the workload, whose context is on the device until something else runs.
    pub fn random_step(&self, workload: Workload) -> Step {
        random_step(workload, self.model.graph.vocabulary())
    }

    fn whole_plan(&self, shape: Shape) -> Vec<Stage> {
        self.plan(shape, self.model.graph.entry_for(false))
    }

    fn workloads(&self) -> Vec<Workload> {
        // An agent's usual depth, or what a small device has room and time for.
        let page_bytes = self.model.graph.page_bytes(self.model.format).max(1);
        let room = self.adapter.facts.memory / 32 / page_bytes * PAGE_TOKENS;
        let depth = room.min(64 * self.model.chip.workgroups);
        let usual = vec![
            Workload { sequences: 1, rows_each: 1, depth },
            Workload { sequences: 8, rows_each: 1, depth: depth / 8 },
            Workload { sequences: 1, rows_each: self.max_rows(), depth: depth / 8 },
        ];
        self.trial.only.map_or(usual, |only| vec![only])
    }

    fn listing(&self) -> &[(Kernel, Workload)] {
        self.trial.listing.get_or_init(|| {
            let (graph, mut listing) = (&self.model.graph, Vec::<(Kernel, Workload)>::new());
            for workload in self.workloads() {
                let phase = match (workload.sequences, workload.rows_each) {
                    (1, 1) => Phase::Decode,
                    (_, 1) => Phase::Batch,
                    _ => Phase::Prefill,
                };
                let shape = Shape::of(&self.random_step(workload), [1; 3]);
                for Stage { name, parameters, op, cost, .. } in self.whole_plan(shape) {
                    if let Some((kernel, first)) = listing.iter_mut().find(|it| it.0.name == name) {
                        kernel.calls += usize::from(*first == workload);
                        continue;
                    }
                    let of_op = || graph.cost(&graph.all_ops()[op], workload, self.model.format);
                    let hone_graph::Cost { bytes, operations } = cost.unwrap_or_else(of_op);
                    let kernel = Kernel { name, phase, parameters, calls: 1, bytes, operations };
                    listing.push((kernel, workload));
                }
            }
            listing
        })
    }

    /// Puts the workload's context and tables on the device.
    fn begin_trial(&mut self, workload: Workload) -> Result<Shape> {
        if let Some((_, shape)) = self.trial.current.filter(|it| it.0 == workload) {
            return Ok(shape);
        }
        self.end_trial();
        let step = self.random_step(workload);
        let shape = self.fill_context(workload).and_then(|()| {
            self.sequences.commit(&self.model.graph, &step)?;
            self.sequences.advance(&step);
            self.stage(&step)
        });
        match shape {
            Ok(shape) => self.trial.current = Some((workload, shape)),
            Err(_) => self.release_trial(workload),
        }
        shape
    }

    /// Repeats one page of real keys and values.
    fn fill_context(&mut self, workload: Workload) -> Result<()> {
        self.run(self.random_step(Workload { sequences: 1, rows_each: PAGE_TOKENS, depth: 0 }))?;
        self.sequences.pages.commit(pages_of(workload))?;
        let (context, pages) = (&self.adapter.context, &self.sequences.pages);
        for (layer, cache) in self.model.graph.caches().enumerate() {
            let (words, mut recorder) = (layer_words(cache, self.model.format), self.recorder());
            let copy = context.buffer("a trial", words)?;
            recorder.copy(pages.part(layer, 0), (&copy, 0), words);
            pages_of(workload)
                .for_each(|it| recorder.copy((&copy, 0), pages.part(layer, it), words));
            recorder.submit()?;
        }
        Ok(())
    }

    /// Gives a trial's memory back.
    pub(crate) fn end_trial(&mut self) {
        self.trial.fed = None;
        if let Some((workload, _)) = self.trial.current.take() {
            self.release_trial(workload);
        }
    }

    fn release_trial(&mut self, workload: Workload) {
        self.release_pages(&Vec::from_iter(pages_of(workload)));
        (0..workload.sequences).for_each(|slot| self.release_slot(slot));
    }

    /// The stages before the kernel's first, and all of its own under `setting`.
    fn stages(&mut self, kernel: usize, setting: &[u32]) -> Result<[Vec<Stage>; 2]> {
        let (Kernel { name, .. }, workload) = self.listing()[kernel].clone();
        let (shape, kept) = (self.begin_trial(workload)?, self.model.settings.clone());
        self.model.settings.insert(name.clone(), setting.into());
        let mut before = self.whole_plan(shape);
        self.model.settings = kept;
        let mut own = before.split_off(before.iter().take_while(|it| it.name != name).count());
        own.retain(|stage| stage.name == name);
        // Each layer's waits for the one before, as it does in a step.
        own.iter_mut().for_each(|stage| stage.launches[0].overlaps = false);
        if own.is_empty() {
            return Err(DeviceError::Failed(format!("{name} does not compile with {setting:?}")));
        }
        Ok([before, own])
    }

    fn program<'a>(&self, stages: impl IntoIterator<Item = &'a Stage>) -> Result<Program> {
        let launches: Vec<Launch> = stages.into_iter().flat_map(|it| it.launches.clone()).collect();
        self.adapter.library.program(launches)
    }

    fn time_program(&self, program: &Program) -> Result<Duration> {
        self.adapter.time_passes(|| self.recorder(), |recorder| self.record(recorder, program))
    }

    /// Runs every layer's stage in turn, so that weights come from memory as they do in a step.
    fn time_kernel(&mut self, kernel: usize, setting: &[u32]) -> Result<Duration> {
        let [before, mut own] = self.stages(kernel, setting)?;
        if self.trial.fed.replace(kernel) != Some(kernel) {
            self.invent_inputs(self.listing()[kernel].1.rows())?;
            let mut recorder = self.recorder();
            self.record(&mut recorder, &self.program(&before)?)?;
            recorder.run()?;
        }
        if self.listing()[kernel].0.phase == Phase::Prefill {
            own.truncate(2);
        }
        Ok(self.time_program(&self.program(&own)?)? / own.len() as u32)
    }

    /// What the kernel's first stage gives, or for an adding one what it adds.
    fn result(&mut self, kernel: usize, setting: &[u32]) -> Result<Vec<f32>> {
        let [before, own] = self.stages(kernel, setting)?;
        // Recurrent states must start alike each time, which forgetting the slots brings about.
        let workload = self.listing()[kernel].1;
        self.sequences.forget_states();
        self.stage(&self.random_step(workload))?;
        self.trial.fed = None;
        self.invent_inputs(workload.rows())?;
        let (context, mut recorder) = (&self.adapter.context, self.recorder());
        let (address, len) = (own[0].result.0, own[0].result.1.min(1 << 20));
        let last = (&*self.scratch, address + own[0].result.1 - len);
        let (zeros, mailbox) = (context.buffer("a trial", len)?, context.mailbox("a trial", len)?);
        self.record(&mut recorder, &self.program(&before)?)?;
        recorder.copy((&zeros, 0), last, len);
        self.record(&mut recorder, &self.program(&own[..1])?)?;
        recorder.copy(last, (&mailbox.0, 0), len);
        recorder.deliver(&mailbox);
        recorder.run()?;
        let floats = context.read(&mailbox, |words| bytemuck::cast_slice(&words[..len]).to_vec());
        let step = self.random_step(workload);
        self.sequences.advance(&step);
        self.stage(&step).and(floats)
    }
}

impl Tunable for Gpu {
    fn identity(&self) -> String {
        self.adapter.identity()
    }

    fn kernels(&self) -> Vec<Kernel> {
        self.listing().iter().map(|(kernel, _)| kernel.clone()).collect()
    }

    fn measure_limits(&mut self) -> Limits {
        // A limit that cannot be measured leaves every kernel worth tuning.
        let unknown =
            Limits { bytes_per_second: f64::INFINITY, operations_per_second: f64::INFINITY };
        self.adapter.measure_limits().unwrap_or(unknown)
    }

    fn prepare(&mut self, kernel: usize, settings: &[Vec<u32>]) {
        let stages = settings.iter().filter_map(|setting| self.stages(kernel, setting).ok());
        let stages: Vec<Stage> = stages.flat_map(|[_, own]| own).collect();
        // A candidate that fails here fails again when it is timed.
        let _ = self.program(&stages);
    }

    /// Compares with the default setting, which the first-use check holds to the reference.
    fn verify(&mut self, kernel: usize, setting: &[u32]) -> bool {
        if self.listing()[kernel].0.parameters.is_empty() {
            return true;
        }
        match [&[], setting].map(|it| self.result(kernel, it)) {
            [Ok(expected), Ok(actual)] => crate::check::agree(&actual, &expected, TOLERANCE),
            _ => false,
        }
    }

    fn time(&mut self, kernel: usize, setting: &[u32]) -> Option<Duration> {
        Some(self.time_kernel(kernel, setting).unwrap_or(Duration::MAX))
    }

    fn apply(&mut self, kernel: usize, setting: &[u32]) {
        self.model.settings.insert(self.listing()[kernel].0.name.clone(), setting.into());
        self.programs.clear();
    }
}
