//! Timing and checking single stages, for the tuner and for profiles.

use std::time::Duration;

use hone_graph::{
    Cost, Device, DeviceError, Drafting, Entry, PAGE_TOKENS, Part, Step, Workload, random_step,
};
use hone_tune::{Kernel, Limits, Phase, Tunable, agree};

use crate::Result;
use crate::backend::Benchmark;
use crate::model::Model;
use crate::runtime::{Runtime, Trial};
use crate::shape::Shape;
use crate::stage::{Stage, launches};

/// Of a larger result, only the last floats are compared.
const MOST_COMPARED: usize = 1 << 20;
/// The rows of the spans that an encoder is tuned for: a tile of an image, or a long text.
const ENCODER_SPAN: usize = 1024;

type Stages<B> = Vec<Stage<<B as Benchmark>::Launch>>;

impl<B: Benchmark> Runtime<B> {
    /// Makes [`Tunable`] list and time the stages of this workload alone.
    pub fn focus(&mut self, workload: Workload) {
        self.end_trial();
        self.trial = Trial { only: Some(workload), ..Trial::default() };
    }

    pub fn random_step(&self, workload: Workload) -> Step {
        self.trial_step(workload, Entry::DECODE)
    }

    fn trial_step(&self, workload: Workload, entry: Entry) -> Step {
        let mut step = Step { entry, ..random_step(workload, self.graph().vocabulary()) };
        let len = workload.rows_each * self.graph().input_width(entry).unwrap_or(0);
        for span in &mut step.spans {
            span.embeddings = vec![1.0; len];
            if self.graph().is_encoder() {
                // Every table of positions has a first row.
                (span.outputs, span.rope_positions) = (Vec::new(), vec![[0; 3]; span.tokens.len()]);
            }
        }
        step
    }

    /// The time of a whole step without the host's part, and the number of its launches.
    pub(crate) fn time_step(&mut self, workload: Workload) -> Result<(Duration, usize)> {
        let shape = self.begin_trial(workload, Entry::DECODE)?;
        self.trial.fed = None;
        // The second plan does without what the driver refuses of the first.
        let _ = self.backend.compile(&self.plan(shape));
        let stages = self.plan(shape);
        let count = launches(&stages).count();
        Ok((self.backend.time(stages, 1)?, count))
    }

    fn plan(&self, shape: Shape<B::Geometry>) -> Stages<B> {
        self.backend.plan(shape, self.graph().entry(shape.entry))
    }

    fn workloads(&self) -> Vec<(Workload, Entry)> {
        // An agent's usual depth, or what a small GPU has room and time for.
        let (model, (memory, deepest)) = (self.backend.model(), self.backend.capacity());
        let pages = memory / 32 / model.graph.page_bytes(model.format).max(1);
        let depth = (pages * PAGE_TOKENS).min(deepest);
        let usual = &match model.graph.encoder_rows() {
            Some(rows) => {
                vec![Workload {
                    sequences: (rows / ENCODER_SPAN).clamp(1, 4),
                    rows_each: rows.min(ENCODER_SPAN),
                    depth: 0,
                }]
            }
            None => vec![
                Workload { sequences: 1, rows_each: 1, depth },
                Workload { sequences: 8, rows_each: 1, depth: depth / 8 },
                Workload { sequences: 1, rows_each: model.max_rows, depth: depth / 8 },
            ],
        };
        let all = model.graph.entries().flat_map(|entry| usual.iter().map(move |&it| (it, entry)));
        // Drafts come a token at a time, or in blocks about as large as the batch.
        let all = all.filter(|&(it, entry)| match (entry, model.graph.drafting()) {
            (Entry::DRAFT, Some(Drafting::Block(_))) => it.sequences > 1,
            (Entry::DRAFT | Entry::MARKOV, _) => it.rows_each == 1,
            _ => true,
        });
        self.trial.only.map_or(all.collect(), |only| vec![(only, Entry::DECODE)])
    }

    fn listing(&self) -> &[(Kernel, Workload, Entry)] {
        self.trial.kernels.get_or_init(|| {
            let Model { graph, format, .. } = self.backend.model();
            let mut listing = Vec::<(Kernel, Workload, Entry)>::new();
            for (workload, entry) in self.workloads() {
                let phase = match (workload.sequences, workload.rows_each) {
                    (1, 1) => Phase::Decode,
                    (_, 1) => Phase::Batch,
                    _ => Phase::Prefill,
                };
                let shape = self.backend.shape(&self.trial_step(workload, entry));
                for Stage { name, parameters, op, cost, .. } in self.plan(shape) {
                    if let Some(known) = listing.iter_mut().find(|it| it.0.name == name) {
                        known.0.calls += usize::from((known.1, known.2) == (workload, entry));
                        continue;
                    }
                    let of_op = || graph.cost(&graph.all_ops()[op], workload, *format);
                    let Cost { bytes, operations } = cost.unwrap_or_else(of_op);
                    let kernel = Kernel { name, phase, parameters, calls: 1, bytes, operations };
                    listing.push((kernel, workload, entry));
                }
            }
            listing
        })
    }

    /// Puts the workload's context on the GPU, and its tables under the current settings.
    fn begin_trial(&mut self, workload: Workload, entry: Entry) -> Result<Shape<B::Geometry>> {
        let step = self.trial_step(workload, entry);
        if self.trial.workload != Some(workload) {
            let filled = self.fill_context(workload);
            self.trial.workload = Some(workload);
            filled.inspect_err(|_| self.end_trial())?;
        }
        self.drafts.advance(&step);
        self.backend.begin(&step, &self.drafts)
    }

    /// Repeats one page of real keys and values. An encoder writes all its own.
    fn fill_context(&mut self, workload: Workload) -> Result<()> {
        if self.graph().is_encoder() {
            let steps =
                Vec::from_iter(self.graph().entries().map(|it| self.trial_step(workload, it)));
            return steps.into_iter().try_for_each(|step| self.run(step).map(drop));
        }
        self.run(self.random_step(Workload { sequences: 1, rows_each: PAGE_TOKENS, depth: 0 }))?;
        self.backend.copy_page(0, 1..workload.pages())?;
        if !B::REUSES_TEMPORARIES {
            self.run(self.random_step(workload))?;
        }
        Ok(())
    }

    /// The stages before the kernel's first, and every layer's stage of it under `setting`.
    fn candidate(&mut self, kernel: usize, setting: &[u32]) -> Result<[Stages<B>; 2]> {
        let (Kernel { name, .. }, workload, entry) = self.listing()[kernel].clone();
        if self.trial.workload != Some(workload) {
            self.begin_trial(workload, entry)?;
        }
        let kept = self.backend.model().settings.clone();
        self.backend.settings_mut().insert(name.clone(), setting.into());
        let stages = self.begin_trial(workload, entry).map(|shape| self.plan(shape));
        *self.backend.settings_mut() = kept;
        let mut before = stages?;
        let mut own = before.split_off(before.iter().take_while(|it| it.name != name).count());
        own.retain(|stage| stage.name == name);
        if own.is_empty() {
            return Err(DeviceError::Failed(format!("{name} does not compile with {setting:?}")));
        }
        Ok([before, own])
    }

    /// Gives the kernel's first stage real inputs.
    fn feed(&mut self, kernel: usize, before: &[Stage<B::Launch>]) -> Result<()> {
        if B::REUSES_TEMPORARIES && self.trial.fed.replace(kernel) != Some(kernel) {
            self.invent_inputs(self.listing()[kernel].1.rows())?;
            self.backend.run(before)?;
        }
        Ok(())
    }

    /// Runs every layer's stage in turn, so that weights come from memory as they do in a step.
    fn time_kernel(&mut self, kernel: usize, setting: &[u32]) -> Result<Duration> {
        let [before, mut own] = self.candidate(kernel, setting)?;
        self.feed(kernel, &before)?;
        let mut passes = 32_usize.div_ceil(own.len()).min(8);
        if self.listing()[kernel].0.phase == Phase::Prefill {
            own.truncate(2);
            passes = 1;
        }
        let calls = own.len() as u32;
        Ok(self.backend.time(own, passes)? / calls)
    }

    /// What the kernel's first stage gives, or for an adding one what it adds.
    fn result(&mut self, kernel: usize, setting: &[u32]) -> Result<Vec<f32>> {
        let [before, own] = self.candidate(kernel, setting)?;
        if B::REUSES_TEMPORARIES {
            // The earlier stages run again, so their recurrent states must start alike each time.
            self.drafts.0.clear();
            let (_, workload, entry) = self.listing()[kernel];
            self.backend.begin(&self.trial_step(workload, entry), &self.drafts)?;
            self.trial.fed = None;
            self.feed(kernel, &before)?;
            self.trial.fed = None;
        }
        let ((start, all), float_size) =
            (own[0].result, self.backend.model().activations.float_size);
        let len = all.min(MOST_COMPARED);
        let address = start + (all - len) * float_size;
        self.backend.write(address, &vec![0.0; len])?;
        self.backend.run(&own[..1])?;
        self.backend.read(address, len)
    }
}

impl<B: Benchmark> Tunable for Runtime<B> {
    fn identity(&self) -> String {
        self.backend.identity()
    }

    fn kernels(&self) -> Vec<Kernel> {
        self.listing().iter().map(|(kernel, ..)| kernel.clone()).collect()
    }

    fn measure_limits(&mut self) -> Limits {
        self.backend.measure_limits()
    }

    fn prepare(&mut self, kernel: usize, settings: &[Vec<u32>]) {
        let stages = settings.iter().filter_map(|setting| self.candidate(kernel, setting).ok());
        let stages: Vec<_> = stages.flat_map(|[_, own]| own).collect();
        // A candidate that fails here fails again when it is timed.
        let _ = self.backend.compile(&stages);
    }

    /// Compares with the default setting, which the tests and the self-check hold to the reference.
    fn verify(&mut self, kernel: usize, setting: &[u32]) -> bool {
        if self.listing()[kernel].0.parameters.is_empty() {
            return true;
        }
        match [&[], setting].map(|it| self.result(kernel, it)) {
            [Ok(expected), Ok(actual)] => agree(&actual, &expected, B::TOLERANCE),
            _ => false,
        }
    }

    fn time(&mut self, kernel: usize, setting: &[u32]) -> Option<Duration> {
        Some(self.time_kernel(kernel, setting).unwrap_or(Duration::MAX))
    }

    fn apply(&mut self, kernel: usize, setting: &[u32]) {
        let name = self.listing()[kernel].0.name.clone();
        self.backend.settings_mut().insert(name, setting.into());
    }
}
