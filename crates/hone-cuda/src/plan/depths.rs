//! The ops that join results from several depths.

use hone_gpu::Fields;
use hone_graph::{DepthMix, Value};

use super::planner::Planner;
use super::streams::threads_for;
use crate::launch::Variant;

impl Planner<'_> {
    pub fn mix_depths(&mut self, mix: &DepthMix) {
        let (width, threads) = (mix.width(), threads_for(mix.width()));
        self.begin_plain("mix depths", self.rows * width * (mix.sources.len() + mix.outputs.len()));
        let kernel = Variant::of("depths.cu").with("WIDTH", width).with("THREADS", threads);
        let kernel = kernel.with("SOURCES", mix.sources.len()).with("QUERIES", mix.outputs.len());
        let launch = kernel.launch("mix_depths", [self.rows, 1, 1], threads);
        let launch = launch.wide(mix.sources.iter().chain(&mix.outputs).map(|&it| self.at(it)));
        self.push(launch.wide([self.model.weights.vector(mix.queries)]).floats([mix.epsilon]));
    }

    pub fn blend(&mut self, inputs: [Value; 2], gates: [Value; 2], output: Value) {
        let quads = self.rows * output.width / 4;
        self.begin_plain("blend", 5 * self.rows * output.width);
        let launch =
            Variant::of("elementwise.cu").launch("blend", [quads.div_ceil(256), 1, 1], 256);
        let values = inputs.into_iter().chain(gates).chain([output]);
        self.push(launch.wide(values.map(|it| self.at(it))).ints([quads]));
    }
}
