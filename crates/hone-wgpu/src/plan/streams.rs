//! The ops on a residual of several streams.

use hone_graph::{StreamUpdate, Value};

use super::planner::Planner;
use crate::launch::words;

impl Planner<'_> {
    pub fn add_to_streams(&mut self, update: StreamUpdate) {
        let StreamUpdate { streams, count, input, shares, normed } = update;
        self.begin_plain("add to streams");
        let (gains, epsilon) = self.gains(normed.map(|(norm, _)| norm));
        let parameters = words![
            self.at(streams),
            count,
            update.width(),
            self.at(input),
            input.width,
            shares.map(|it| self.at(it.logits)),
            shares.map_or(0.0, |it| it.most),
            gains,
            epsilon,
            normed.map(|(_, output)| self.at(output)),
        ];
        self.push(self.kernel("add_to_streams").launch([self.rows, count, 1], parameters));
    }

    pub fn mix_streams(&mut self, input: Value, gates: Value, output: Value) {
        self.begin_plain("mix streams");
        let (count, width) = (input.width / output.width, output.width);
        let parameters = words![self.at(input), self.at(gates), count, width, self.at(output)];
        let grid = [self.rows, width.div_ceil(256), 1];
        self.push(self.kernel("mix_streams").launch(grid, parameters));
    }

    pub fn compare_streams(&mut self, [first, second]: [Value; 2], output: Value) {
        self.begin_plain("compare streams");
        let (count, width) = (output.width, first.width / output.width);
        let parameters = words![self.at(first), self.at(second), count, width, self.at(output)];
        self.push(self.kernel("compare_streams").launch([self.rows, count, 1], parameters));
    }
}
