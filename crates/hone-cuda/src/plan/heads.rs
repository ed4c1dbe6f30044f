//! The ops that prepare attention's inputs, head by head.

use hone_gpu::Fields;
use hone_graph::{Clip, Value, Weight};

use super::planner::Planner;
use crate::launch::Variant;

/// The heads that share one reading of the profiles, where there are blocks to spare.
const LONGEST_RUN: usize = 32;
const LEAST_RUNS: usize = 512;

impl Planner<'_> {
    pub fn clip_heads(&mut self, input: Value, clip: Clip, output: Value) {
        self.begin_plain(&format!("clip heads {}", input.width), 2 * self.rows * input.width);
        let heads = input.width / clip.size;
        let kernel = Variant::of("heads.cu").with("SIZE", clip.size);
        let scales = clip.scales.map_or(0, |it| self.model.weights.vector(it));
        let launch = kernel
            .launch("clip_heads", [self.rows, heads.div_ceil(4), 1], 128)
            .wide([self.model.tables, self.at(input), scales, self.at(output)])
            .floats([clip.limit, clip.growth_rate, clip.growth_from as f32]);
        self.push(launch.ints([heads]));
    }

    pub fn mix_profiles(&mut self, input: Value, profiles: Weight, output: Value) {
        self.begin_plain("mix profiles", self.rows * output.width);
        let (size, len) = (self.model.graph[profiles].rows(), self.model.graph[profiles].columns());
        let heads = self.rows * input.width / size;
        let run = (heads / LEAST_RUNS).clamp(1, LONGEST_RUN);
        let launch = Variant::of("heads.cu")
            .with("SIZE", size)
            .launch("mix_profiles", [heads.div_ceil(run), len.div_ceil(512), 1], 128)
            .wide([self.at(input), self.model.weights.vector(profiles), self.at(output)]);
        self.push(launch.ints([len, heads, run]));
    }
}
