//! The ops on a residual of several streams.

use hone_gpu::Fields;
use hone_graph::{StreamUpdate, Value};

use super::planner::Planner;
use crate::launch::Variant;

const MOST_THREADS: usize = 512;

/// Those of a block that holds so many floats, in fours.
pub fn threads_for(width: usize) -> usize {
    width.div_ceil(4 * width.div_ceil(4 * MOST_THREADS)).next_multiple_of(32)
}

/// With the threads of a block that takes a whole stream.
fn kernel(count: usize, width: usize) -> (Variant, usize) {
    let threads = threads_for(width);
    let kernel = Variant::of("streams.cu").with("COUNT", count).with("WIDTH", width);
    (kernel.with("THREADS", threads), threads)
}

impl Planner<'_> {
    pub fn add_to_streams(&mut self, update: StreamUpdate) {
        let StreamUpdate { streams, count, input, shares, normed } = update;
        let (adds, (kernel, threads)) = (self.walk.adds_to(streams), kernel(count, update.width()));
        self.begin_plain("add to streams", self.rows * (3 * streams.width + input.width));
        let (logits, most) = shares.map_or((0, 0.0), |it| (self.at(it.logits), it.most));
        let (gains, output, epsilon) = normed.map_or((0, 0, 0.0), |(norm, output)| {
            (self.model.weights.vector(norm.weight), self.at(output), norm.epsilon)
        });
        let launch = kernel.launch("add_to_streams", [self.rows, count, 1], threads);
        let launch = launch.wide([self.at(streams), self.at(input), logits, gains, output]);
        self.push(launch.floats([most, epsilon]).ints([input.width, adds.into()]));
    }

    pub fn mix_streams(&mut self, input: Value, gates: Value, output: Value) {
        self.begin_plain("mix streams", self.rows * (2 * input.width + output.width));
        let (kernel, _) = kernel(input.width / output.width, output.width);
        let launch = kernel.launch("mix_streams", [self.rows, output.width.div_ceil(512), 1], 128);
        self.push(launch.wide([input, gates, output].map(|it| self.at(it))));
    }

    pub fn compare_streams(&mut self, [first, second]: [Value; 2], output: Value) {
        self.begin_plain("compare streams", 2 * self.rows * first.width);
        let (kernel, threads) = kernel(output.width, first.width / output.width);
        let launch = kernel.launch("compare_streams", [self.rows * output.width, 1, 1], threads);
        self.push(launch.wide([first, second, output].map(|it| self.at(it))));
    }
}
