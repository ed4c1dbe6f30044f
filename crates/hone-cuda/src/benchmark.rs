//! Running and timing single stages, and measuring the GPU's limits.

use std::ops::Range;
use std::time::Duration;

use hone_gpu::{Benchmark, Fields, Result, Settings, launches};
use hone_graph::Step;
use hone_tune::Limits;

use crate::device::CudaDevice;
use crate::driver::Buffer;
use crate::launch::{Launch, Variant};
use crate::plan::Stage;
use crate::shape::{Shape, shape_of};

impl Benchmark for CudaDevice {
    type Launch = Launch;
    const TOLERANCE: f64 = 2e-3;
    const REUSES_TEMPORARIES: bool = false;

    fn identity(&self) -> String {
        let (name, cuda) = (&self.context.properties.name, self.context.cuda_name());
        let kernels = self.kernels.compiler.fingerprint();
        format!("{name}, {cuda}, kernels {kernels:016x}")
    }

    fn measure_limits(&mut self) -> Limits {
        // A limit that cannot be measured leaves every kernel worth tuning.
        Limits {
            bytes_per_second: self.copy_rate().unwrap_or(f64::INFINITY),
            operations_per_second: self.multiply_rate().unwrap_or(f64::INFINITY),
        }
    }

    fn capacity(&self) -> (usize, usize) {
        (self.context.cap, 32768)
    }

    fn settings_mut(&mut self) -> &mut Settings {
        self.graphs.clear();
        &mut self.model.base.settings
    }

    fn shape(&self, step: &Step) -> Shape {
        shape_of(step, &self.model.split_attention(step))
    }

    fn plan(&self, shape: Shape, ops: Range<usize>) -> Vec<Stage> {
        self.model.plan(shape, ops)
    }

    fn compile(&mut self, stages: &[Stage]) -> Result<()> {
        self.kernels.try_out(launches(stages))
    }

    fn run(&mut self, stages: &[Stage]) -> Result<()> {
        self.compile(stages)?;
        self.kernels.run(&self.stream, launches(stages))
    }

    fn time(&mut self, stages: Vec<Stage>, passes: usize) -> Result<Duration> {
        self.compile(&stages)?;
        let repeated = std::iter::repeat_n(launches(&stages), passes).flatten();
        let graph = self.stream.capture(|| self.kernels.run(&self.stream, repeated))?;
        self.stream.replay(&graph)?;
        Ok(self.stream.time(|| self.stream.replay(&graph))? / passes as u32)
    }
}

impl CudaDevice {
    fn copy_rate(&self) -> Result<f64> {
        let len = (self.context.free_memory()? / 4).min(1 << 30);
        let buffer = Buffer::new(&self.context, "measuring the card", 2 * len)?;
        let copy = || self.stream.copy(buffer.address + len, buffer.address, len);
        copy()?;
        Ok(2.0 * len as f64 / self.stream.time(copy)?.as_secs_f64())
    }

    fn multiply_rate(&mut self) -> Result<f64> {
        const ROUNDS: usize = 4096;
        let blocks = 4 * self.model.chip.multiprocessors;
        let launch = Variant::of("peak_flops.cu").launch("peak_flops", [blocks, 1, 1], 256);
        let launch = launch.wide([self.model.activations.logits]).ints([ROUNDS]);
        self.kernels.try_out([&launch])?;
        let run = || self.kernels.run(&self.stream, [&launch]);
        run()?;
        // Eight warps a block, eight `mma`s a round.
        Ok((blocks * 8 * ROUNDS * 8 * 2 * 16 * 8 * 16) as f64
            / self.stream.time(run)?.as_secs_f64())
    }
}
