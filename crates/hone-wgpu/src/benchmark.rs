//! Running and timing single stages.

use std::ops::Range;
use std::time::Duration;

use hone_gpu::{Benchmark, Result, Settings, launches};
use hone_graph::Step;
use hone_tune::Limits;

use crate::backend::WgpuDevice;
use crate::kernel_cache::Program;
use crate::launch::Launch;
use crate::plan::Stage;
use crate::shape::{Shape, shape_of};

impl WgpuDevice {
    fn program(&self, stages: &[Stage]) -> Result<Program> {
        self.adapter.kernels.program(launches(stages).cloned().collect())
    }
}

impl Benchmark for WgpuDevice {
    type Launch = Launch;
    /// Wide enough for settings that round activations to bytes.
    const TOLERANCE: f64 = 3e-2;
    const REUSES_TEMPORARIES: bool = true;

    fn identity(&self) -> String {
        self.adapter.identity()
    }

    fn measure_limits(&mut self) -> Limits {
        // A limit that cannot be measured leaves every kernel worth tuning.
        let unknown =
            Limits { bytes_per_second: f64::INFINITY, operations_per_second: f64::INFINITY };
        self.adapter.measure_limits().unwrap_or(unknown)
    }

    fn capacity(&self) -> (usize, usize) {
        (self.adapter.facts.memory.total, 64 * self.model.chip.workgroups)
    }

    fn settings_mut(&mut self) -> &mut Settings {
        self.programs.clear();
        &mut self.model.base.settings
    }

    fn shape(&self, step: &Step) -> Shape {
        shape_of(&self.model.graph, step, [1; 3])
    }

    fn plan(&self, shape: Shape, ops: Range<usize>) -> Vec<Stage> {
        self.plan_stages(shape, ops)
    }

    fn compile(&mut self, stages: &[Stage]) -> Result<()> {
        self.program(stages).map(drop)
    }

    fn run(&mut self, stages: &[Stage]) -> Result<()> {
        let mut recorder = self.recorder();
        self.record(&mut recorder, &self.program(stages)?)?;
        recorder.run()
    }

    /// A submission costs so much here that it counts its own passes.
    fn time(&mut self, mut stages: Vec<Stage>, _: usize) -> Result<Duration> {
        if stages.iter().all(|stage| stage.name == stages[0].name) {
            // Each layer's waits for the one before, as it does in a step.
            stages.iter_mut().for_each(|stage| stage.launches[0].overlaps = false);
        }
        let program = self.program(&stages)?;
        self.adapter.time_passes(|| self.recorder(), |recorder| self.record(recorder, &program))
    }
}
