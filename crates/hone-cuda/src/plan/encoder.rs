//! The light ops that only encoders have.

use hone_gpu::Fields;
use hone_graph::{LayerNorm, Pooling, Value, Weight};

use super::planner::Planner;
use crate::launch::{Launch, Variant};

fn launch(entry: &'static str, [x, y]: [usize; 2], threads: usize) -> Launch {
    Variant::of("encoder.cu").launch(entry, [x, y, 1], threads)
}

impl Planner<'_> {
    pub fn add_positions(&mut self, residual: Value, table: Weight, axis: usize) {
        let (adds, table) = (self.walk.adds_to(residual), self.model.weights.vector(table));
        self.begin_plain("positions", 3 * self.rows * residual.width);
        let launch = launch("add_positions", [self.rows, residual.width.div_ceil(512)], 128);
        let launch = launch.wide([self.model.tables, table, self.at(residual)]);
        self.push(launch.ints([axis, residual.width, adds.into()]));
    }

    pub fn layer_norm(&mut self, input: Value, norm: LayerNorm, output: Value) {
        self.begin_plain(&format!("layer norm {}", input.width), 2 * self.rows * input.width);
        let vector = |weight| self.model.weights.vector(weight);
        let (weights, bias) = (vector(norm.weight), norm.bias.map_or(0, vector));
        let launch = launch("layer_norm", [self.rows.div_ceil(4), 1], 128);
        let launch = launch.wide([self.at(input), weights, bias, self.at(output)]);
        self.push(launch.floats([norm.epsilon]).ints([self.rows, input.width]));
    }

    pub fn clamp(&mut self, input: Value, bounds: [f32; 2], output: Value) {
        let quads = self.rows * input.width / 4;
        self.begin_plain(&format!("clamp {}", input.width), 8 * quads);
        let launch = launch("clamp_values", [quads.div_ceil(256), 1], 256);
        self.push(launch.wide([self.at(input), self.at(output)]).ints([quads]).floats(bounds));
    }

    pub fn slice(&mut self, input: Value, [groups, first]: [usize; 2], output: Value) {
        let quads = self.rows * output.width / 4;
        self.begin_plain(&format!("slice {}", output.width), 8 * quads);
        let [from, to] = [input, output].map(|it| it.width / groups / 4);
        let launch = launch("slice", [quads.div_ceil(256), 1], 256);
        let launch = launch.wide([self.at(input), self.at(output)]);
        self.push(launch.ints([quads, from, to, first / 4]));
    }

    /// Rows that are not pooled are read back from where they are.
    pub fn pool(&mut self, input: Value, pooling: Pooling) {
        if pooling != Pooling::None {
            self.begin_plain("pool", self.rows * input.width);
            let (tables, output) = (self.model.tables, self.model.activations.hidden_states);
            let launch = launch("pool_rows", [self.shape.spans, input.width.div_ceil(64)], 64);
            let launch = launch.wide([tables, self.at(input), output]);
            self.push(launch.ints([input.width, pooling as usize]));
        }
    }
}
