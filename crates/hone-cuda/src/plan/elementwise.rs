//! The ops without matmuls: from embedding a step's rows to sampling its outputs.

use hone_gpu::{Fields, activation_code};
use hone_graph::{Activation, LmHead, SpanFilter, Value, Weight};

use super::planner::Planner;
use crate::launch::Variant;
use crate::model::Model;
use crate::scratch::SLICE_TOKENS;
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

    pub fn keep_output_rows(&mut self, values: &[Value]) {
        let outputs = self.shape.outputs;
        for &value in values {
            self.begin_plain("keep output rows", 2 * outputs * value.width);
            let launch = Variant::of("elementwise.cu").launch(
                "keep_output_rows",
                [value.width.div_ceil(256), 1, 1],
                256,
            );
            self.push(
                launch.wide([self.model.tables, self.at(value)]).ints([outputs, value.width]),
            );
        }
    }

    pub fn logits(&mut self, input: Value, LmHead { norm, weight, cap }: LmHead) {
        let Model { base, scratch, weights, tables, .. } = self.model;
        let (graph, activations) = (&base.graph, &base.activations);
        self.multiply(self.input(input, norm), &[self.matmul(weight, activations.logits)], false);
        if let Some(cap) = cap {
            let len = self.rows * graph.vocabulary();
            self.begin_plain("cap logits", 2 * len);
            let launch =
                Variant::of("elementwise.cu").launch("cap_logits", [len.div_ceil(256), 1, 1], 256);
            self.push(launch.wide([activations.logits]).ints([len]).floats([cap]));
        }
        if let Some(norm) = norm.filter(|_| self.shape.wants_hidden) {
            self.begin_plain("normalise", 2 * self.rows * input.width);
            let launch = Variant::of("elementwise.cu").launch("normalise", [self.rows, 1, 1], 256);
            let launch = launch.wide([
                self.at(input),
                weights.vector(norm.weight),
                activations.hidden_states,
            ]);
            self.push(launch.floats([norm.epsilon]).ints([input.width]));
        }
        if self.shape.samples {
            let (vocabulary, sampling, kernel) =
                (graph.vocabulary(), &scratch.sampling, Variant::of("sampling.cu"));
            self.begin_plain("sample", 2 * self.rows * vocabulary);
            let grid = [vocabulary.div_ceil(SLICE_TOKENS), self.rows, 1];
            let launch = kernel.launch("score_tokens", grid, SLICE_TOKENS);
            let launch = launch.wide([*tables, activations.logits, activations.input_tokens]);
            self.push(launch.wide([sampling.scores, sampling.slices]).ints([vocabulary]));
            let launch = kernel.launch("sample", [self.rows, 1, 1], 1024);
            let launch = launch.wide([*tables, sampling.scores, sampling.slices, sampling.lists]);
            self.push(launch.wide([activations.output_tokens]).ints([vocabulary]));
        }
    }
}
