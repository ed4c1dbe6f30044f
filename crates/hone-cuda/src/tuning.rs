//! Timing and checking single stages, for the tuner and for profiles.

use std::time::Duration;

use hone_graph::{Device, PAGE_TOKENS, Workload};
use hone_tune::{Kernel, Limits, Phase, Tunable};

use crate::driver::{Buffer, Result};
use crate::launch::Fields;
use crate::plan::{Shape, Stage, launches, random_step, workload_pages};
use crate::{Cuda, Variant};

/// What is being timed.
#[derive(Default)]
pub struct Trial {
    /// Set by a profile, in place of the tuner's usual three.
    only: Option<Workload>,
    /// The workload whose context and activations are on the card.
    current: Option<Workload>,
}

impl Cuda {
    /// Makes [`Tunable`] list and time the stages of this workload alone.
    pub fn focus(&mut self, workload: Workload) {
        self.trial.only = Some(workload);
    }

    /// The time of a whole step, without the host's part.
    pub fn time_step(&mut self, workload: Workload) -> Result<Duration> {
        let shape = self.begin_trial(workload)?;
        self.time_stages(&self.model.plan(shape), 1)
    }

    fn workloads(&self) -> Vec<Workload> {
        // An agent's usual depth, or what a small card has room for.
        let pages = self.context.cap / 32 / self.pages.page_bytes.max(1);
        let depth = (pages * PAGE_TOKENS).min(32768);
        let usual = vec![
            Workload { sequences: 1, rows_each: 1, depth },
            Workload { sequences: 8, rows_each: 1, depth: depth / 8 },
            Workload { sequences: 1, rows_each: self.max_rows(), depth: depth / 8 },
        ];
        self.trial.only.map_or(usual, |only| vec![only])
    }

    fn stages(&self, workload: Workload) -> Vec<Stage> {
        let step = random_step(workload, self.model.graph.vocabulary());
        self.model.plan(Shape::of(&step, &self.model.divide(&step)))
    }

    /// Every kernel, with the first workload that runs it.
    fn listing(&self) -> Vec<(Kernel, Workload)> {
        let mut listing: Vec<(Kernel, Workload)> = Vec::new();
        for workload in self.workloads() {
            let Workload { sequences, rows_each: rows, depth } = workload;
            let phase = match (sequences, rows) {
                (1, 1) => Phase::Decode,
                (_, 1) => Phase::Batch,
                _ => Phase::Prefill,
            };
            for Stage { name, parameters, cost, .. } in self.stages(workload) {
                match listing.iter_mut().find(|(kernel, _)| kernel.name == name) {
                    Some((kernel, first)) => kernel.calls += usize::from(*first == workload),
                    None => {
                        let seen = |tokens: usize| tokens.min(cost.window.unwrap_or(usize::MAX));
                        let tokens = (sequences * (seen(depth) + rows)) as f64;
                        let pairs = (sequences * rows * seen(depth + rows.div_ceil(2))) as f64;
                        let bytes = cost.bytes + tokens * cost.bytes_per_token;
                        let operations = cost.operations + pairs * cost.operations_per_pair;
                        listing.push((
                            Kernel { name, phase, parameters, calls: 1, bytes, operations },
                            workload,
                        ));
                    }
                }
            }
        }
        listing
    }

    /// Fills the workload's context and runs it once, so that each stage finds real inputs.
    fn begin_trial(&mut self, workload: Workload) -> Result<Shape> {
        let vocabulary = self.model.graph.vocabulary();
        if self.trial.current != Some(workload) {
            self.end_trial();
            let filled = self.fill_context(workload);
            self.trial.current = Some(workload);
            filled.inspect_err(|_| self.end_trial())?;
        }
        self.pretend(random_step(workload, vocabulary))
    }

    /// Repeats one page of real keys and values.
    fn fill_context(&mut self, workload: Workload) -> Result<()> {
        let (vocabulary, pages) = (self.model.graph.vocabulary(), workload_pages(workload));
        let one_page = Workload { sequences: 1, rows_each: PAGE_TOKENS, depth: 0 };
        self.run(random_step(one_page, vocabulary))?;
        self.pages.commit(pages.clone(), &self.stream)?;
        for page in pages.skip(1) {
            self.stream.copy(
                self.pages.address(page),
                self.pages.address(0),
                self.pages.page_bytes,
            )?;
        }
        self.run(random_step(workload, vocabulary)).map(drop)
    }

    /// Gives a trial's memory back.
    pub(crate) fn end_trial(&mut self) {
        if let Some(workload) = self.trial.current.take() {
            let pages = workload_pages(workload);
            self.release_pages(&Vec::from_iter(pages));
            (0..workload.sequences).for_each(|slot| self.release_slot(slot));
        }
    }

    /// Every layer's stage of this kernel under `setting`, ready to run.
    fn candidate(
        &mut self,
        kernel: &Kernel,
        workload: Workload,
        setting: &[u32],
    ) -> Result<Vec<Stage>> {
        self.begin_trial(workload)?;
        let kept = self.model.settings.clone();
        self.model.settings.insert(kernel.name.clone(), setting.into());
        let stages = self.begin_trial(workload).map(|shape| self.model.plan(shape));
        self.model.settings = kept;
        Ok(stages?.into_iter().filter(|stage| stage.name == kernel.name).collect())
    }

    /// The time of one pass over the stages, after another to warm up.
    fn time_stages(&mut self, stages: &[Stage], passes: usize) -> Result<Duration> {
        self.library.prepare_candidates(launches(stages))?;
        let repeated = std::iter::repeat_n(launches(stages), passes).flatten();
        let recording = self.stream.record(|| self.library.run(&self.stream, repeated))?;
        self.stream.replay(&recording)?;
        Ok(self.stream.time(|| self.stream.replay(&recording))? / passes as u32)
    }

    /// A sample of what the first layer's stage writes.
    fn result(&mut self, kernel: &Kernel, workload: Workload, setting: &[u32]) -> Result<Vec<f32>> {
        let stages = self.candidate(kernel, workload, setting)?;
        let (address, len) = stages[0].result;
        let mut floats = vec![0.0; len.min(1 << 20)];
        self.library.prepare_candidates(launches(&stages[..1]))?;
        self.stream.clear(address, 4 * len)?;
        self.library.run(&self.stream, launches(&stages[..1]))?;
        let last = address + 4 * (len - floats.len()) as u64;
        self.stream.download(bytemuck::cast_slice_mut(&mut floats), last)?;
        Ok(floats)
    }

    fn copy_rate(&self) -> Result<f64> {
        let len = (self.context.free_memory()? / 4).min(1 << 30);
        let buffer = Buffer::new(&self.context, "measuring the card", 2 * len)?;
        let copy = || self.stream.copy(buffer.address + len as u64, buffer.address, len);
        copy()?;
        Ok(2.0 * len as f64 / self.stream.time(copy)?.as_secs_f64())
    }

    fn multiply_rate(&mut self) -> Result<f64> {
        const ROUNDS: usize = 4096;
        let blocks = 4 * self.model.chip.processors;
        let launch = Variant::of("rows.cu").launch("multiply_only", [blocks, 1, 1], 256);
        let launch = launch.wide([self.model.scratch.logits]).ints([ROUNDS]);
        self.library.prepare_candidates([&launch].into_iter())?;
        let run = || self.library.run(&self.stream, [&launch].into_iter());
        run()?;
        // Eight warps a block, eight products a round.
        Ok((blocks * 8 * ROUNDS * 8 * 2 * 16 * 8 * 16) as f64
            / self.stream.time(run)?.as_secs_f64())
    }
}

impl Tunable for Cuda {
    fn identity(&self) -> String {
        let (name, version) = (&self.context.properties.name, self.context.cuda_version());
        let kernels = self.library.compiler.fingerprint();
        format!("{name}, CUDA {}.{}, kernels {kernels:016x}", version / 1000, version % 1000 / 10)
    }

    fn kernels(&self) -> Vec<Kernel> {
        self.listing().into_iter().map(|(kernel, _)| kernel).collect()
    }

    fn measure_limits(&mut self) -> Limits {
        // A limit that cannot be measured leaves every kernel worth tuning.
        Limits {
            bytes_per_second: self.copy_rate().unwrap_or(f64::INFINITY),
            operations_per_second: self.multiply_rate().unwrap_or(f64::INFINITY),
        }
    }

    fn prepare(&mut self, kernel: usize, settings: &[Vec<u32>]) {
        let (kernel, workload) = self.listing().swap_remove(kernel);
        let first = |setting: &Vec<u32>| {
            self.candidate(&kernel, workload, setting).ok()?.into_iter().next()
        };
        let stages: Vec<Stage> = settings.iter().filter_map(first).collect();
        // A candidate that fails here fails again when it is timed.
        let _ = self.library.prepare_candidates(launches(&stages));
    }

    /// Compares with the default setting, which the tests hold to the reference.
    fn verify(&mut self, kernel: usize, setting: &[u32]) -> bool {
        let (kernel, workload) = self.listing().swap_remove(kernel);
        if kernel.parameters.is_empty() {
            return true;
        }
        let [Ok(expected), Ok(actual)] =
            [&[], setting].map(|it| self.result(&kernel, workload, it))
        else {
            return false;
        };
        let norm = |values: &mut dyn Iterator<Item = f32>| {
            values.map(|x| f64::from(x).powi(2)).sum::<f64>().sqrt()
        };
        let error = norm(&mut expected.iter().zip(&actual).map(|(a, b)| a - b));
        error <= 2e-3 * norm(&mut expected.into_iter())
    }

    /// Runs every layer's stage in turn, so that weights come from memory as they do in a step.
    fn time(&mut self, kernel: usize, setting: &[u32]) -> Option<Duration> {
        let (kernel, workload) = self.listing().swap_remove(kernel);
        let time = self.candidate(&kernel, workload, setting).and_then(|mut stages| {
            let passes = if kernel.phase == Phase::Prefill {
                stages.truncate(2);
                1
            } else {
                32_usize.div_ceil(stages.len()).min(8)
            };
            Ok(self.time_stages(&stages, passes)? / stages.len() as u32)
        });
        Some(time.unwrap_or(Duration::MAX))
    }

    fn apply(&mut self, kernel: usize, setting: &[u32]) {
        let (kernel, _) = self.listing().swap_remove(kernel);
        self.model.settings.insert(kernel.name, setting.into());
        self.recordings.clear();
    }
}
