//! The ops that join results from several depths.

use hone_graph::{DepthMix, Value};

use super::planner::Planner;
use crate::launch::words;

impl Planner<'_> {
    pub fn mix_depths(&mut self, mix: &DepthMix) {
        self.begin_plain("mix depths");
        let mut parameters = words![mix.width(), self.vector(mix.queries), mix.epsilon];
        parameters.extend(mix.sources.iter().chain(&mix.outputs).map(|&it| self.at(it) as u32));
        let kernel = self.kernel("mix_depths").with("SOURCES", mix.sources.len());
        self.push(kernel.with("QUERIES", mix.outputs.len()).launch([self.rows, 1, 1], parameters));
    }

    pub fn blend(&mut self, inputs: [Value; 2], gates: [Value; 2], output: Value) {
        self.begin_plain("blend");
        let values = inputs.into_iter().chain(gates).chain([output]).map(|it| self.at(it));
        let parameters = values.chain([output.width]).map(|it| it as u32).collect();
        let grid = [self.rows, output.width.div_ceil(256), 1];
        self.push(self.kernel("blend").launch(grid, parameters));
    }
}
