//! The light ops that only encoders have.

use hone_graph::{LayerNorm, Pooling, Value, Weight};

use super::planner::Planner;
use crate::launch::words;

impl Planner<'_> {
    pub fn add_positions(&mut self, residual: Value, table: Weight, axis: usize) {
        self.begin_plain("positions");
        let (positions, width) = (self.sections.positions + axis, residual.width);
        let parameters = words![positions, self.vector(table), self.at(residual), width];
        let grid = [self.rows, width.div_ceil(256), 1];
        self.push(self.kernel("add_positions").launch(grid, parameters));
    }

    pub fn layer_norm(&mut self, input: Value, norm: LayerNorm, output: Value) {
        self.begin_plain("layer norm");
        let (gains, bias) = (self.vector(norm.weight), norm.bias.map(|it| self.vector(it)));
        let parameters =
            words![self.at(input), self.at(output), input.width, gains, bias, norm.epsilon];
        self.push(self.kernel("layer_norm").launch([self.rows, 1, 1], parameters));
    }

    pub fn clamp(&mut self, input: Value, [least, most]: [f32; 2], output: Value) {
        self.begin_plain("clamp");
        let len = self.rows * input.width;
        let parameters = words![self.at(input), self.at(output), len, least, most];
        self.push(self.kernel("clamp").launch([len.div_ceil(1024), 1, 1], parameters));
    }

    pub fn slice(&mut self, input: Value, [groups, first]: [usize; 2], output: Value) {
        self.begin_plain("slice");
        let (len, [from, to]) =
            (self.rows * output.width, [input, output].map(|it| it.width / groups));
        let parameters = words![self.at(input), self.at(output), len, from, to, first];
        self.push(self.kernel("slice").launch([len.div_ceil(1024), 1, 1], parameters));
    }

    /// Rows that are not pooled are read back from where they are.
    pub fn pool(&mut self, input: Value, pooling: Pooling) {
        if pooling != Pooling::None {
            self.begin_plain("pool");
            let (spans, output) = (self.sections.spans, self.model.activations.hidden_states);
            let parameters = words![spans, self.at(input), output, input.width, pooling as usize];
            let grid = [self.shape.spans, input.width.div_ceil(64), 1];
            self.push(self.kernel("pool_rows").launch(grid, parameters));
        }
    }
}
