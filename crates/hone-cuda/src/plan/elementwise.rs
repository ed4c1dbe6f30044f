//! The light ops that write each element of their result by itself.

use hone_gpu::{Fields, activation_code};
use hone_graph::{Activation, SpanFilter, Value, Weight};

use super::planner::Planner;
use crate::launch::Variant;
use crate::model::Model;
use crate::weights::factor;

impl Planner<'_> {
    pub fn embed(&mut self, table: Weight, scale: f32, output: Value) {
        let Model { base: hone_gpu::Model { graph, activations, .. }, weights, tables, .. } =
            self.model;
        let (scale, table) =
            (scale * factor(&graph[table], 0).unwrap_or(1.0), weights.matrix(table));
        self.begin_plain(&format!("embed {}", output.width), self.rows * output.width);
        let kernel = Variant::of("repack.cu").with("FORMAT", table.kind);
        let launch = kernel.launch("embed", [self.rows, table.chunks(), 1], 128);
        let launch =
            launch.wide([*tables, table.address, self.at(output), activations.input_tokens]);
        self.push(launch.ints([output.width]).floats([scale]));
    }

    /// Writes the spans' embeddings, or zeros.
    pub fn fill(&mut self, output: Value, is_input: bool) {
        let quads = self.rows * output.width / 4;
        self.begin_plain("fill", 4 * quads);
        let launch = Variant::of("elementwise.cu").launch("fill", [quads.div_ceil(256), 1, 1], 256);
        self.push(launch.wide([self.model.tables, self.at(output)]).ints([quads, is_input.into()]));
    }

    pub fn gate(
        &mut self,
        [input, gate]: [Value; 2],
        first: usize,
        activation: Activation,
        output: Value,
    ) {
        self.begin_plain("gate", self.rows * (2 * output.width + gate.width));
        let grid = [self.rows, output.width.div_ceil(512), 1];
        let launch = Variant::of("elementwise.cu").launch("apply_gates", grid, 128);
        let launch = launch.wide([self.at(input) + 4 * first, self.at(gate), self.at(output)]);
        let run = output.width / gate.width;
        self.push(launch.ints([input.width, output.width, run, activation_code(Some(activation))]));
    }

    pub fn add_convolution(&mut self, residual: Value, input: Value, filter: SpanFilter) {
        let (adds, base) = (self.walk.adds_to(residual), self.model.weights.vector(filter.base));
        self.begin_plain("span convolution", (2 + filter.taps) * self.rows * input.width);
        let grid = [self.rows, input.width.div_ceil(256), 1];
        let launch = Variant::of("span_convolution.cu").launch("add_convolution", grid, 256);
        let launch =
            launch.wide([self.at(input), base, self.at(filter.changes), self.at(residual)]);
        let span_rows = self.rows / self.shape.spans;
        self.push(launch.ints([input.width, filter.taps, filter.groups(), span_rows, adds.into()]));
    }
}
