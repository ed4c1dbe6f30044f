//! The ops without products: from embedding a step's rows to sampling its outputs.

use hone_graph::{Activation, Head, Value, Weight};

use super::products::activation_code;
use super::{Model, Planner};
use crate::Variant;
use crate::driver::Address;
use crate::launch::Fields;
use crate::scratch::SLICE_TOKENS;
use crate::weights::factor;

impl Planner<'_> {
    pub(super) fn embed(&mut self, table: Weight, scale: f32, output: Value) {
        let Model { graph, scratch, weights, tables, .. } = self.model;
        let (scale, table) =
            (scale * factor(&graph[table], 0).unwrap_or(1.0), weights.matrix(table));
        self.plain_stage(&format!("embed {}", output.width), self.rows * output.width);
        let kernel = Variant::of("tiles.cu").with("FORMAT", table.kind);
        let launch = kernel.launch("embed", [self.rows, table.chunks(), 1], 128);
        let launch = launch.wide([*tables, table.address, self.at(output), scratch.tokens]);
        self.push(launch.ints([output.width]).floats([scale]));
    }

    /// Writes the spans' given hidden states, or zeros.
    pub(super) fn fill(&mut self, output: Value, is_given: bool) {
        let quads = self.rows * output.width / 4;
        self.plain_stage("fill", 4 * quads);
        let launch = Variant::of("rows.cu").launch("fill", [quads.div_ceil(256), 1, 1], 256);
        self.push(launch.wide([self.model.tables, self.at(output)]).ints([quads, is_given.into()]));
    }

    pub(super) fn gate(
        &mut self,
        [input, gate]: [Value; 2],
        first: usize,
        activation: Activation,
        output: Value,
    ) {
        self.plain_stage("gate", self.rows * (2 * output.width + gate.width));
        let grid = [self.rows, output.width.div_ceil(512), 1];
        let launch = Variant::of("rows.cu").launch("apply_gates", grid, 128);
        let launch =
            launch.wide([self.at(input) + 4 * first as Address, self.at(gate), self.at(output)]);
        let run = output.width / gate.width;
        self.push(launch.ints([input.width, output.width, run, activation_code(Some(activation))]));
    }

    pub(super) fn keep_output_rows(&mut self, values: &[Value]) {
        let outputs = self.shape.outputs;
        let moves = 0 < outputs && outputs < self.shape.rows;
        let moved = values.iter().copied().filter(|it| moves && !self.zeros.contains(it));
        for value in moved.collect::<Vec<_>>() {
            self.plain_stage("keep output rows", 2 * outputs * value.width);
            let launch = Variant::of("rows.cu").launch(
                "keep_output_rows",
                [value.width.div_ceil(256), 1, 1],
                256,
            );
            self.push(
                launch.wide([self.model.tables, self.at(value)]).ints([outputs, value.width]),
            );
        }
        self.rows = outputs;
    }

    pub(super) fn logits(&mut self, input: Value, Head { norm, weight, cap }: Head) {
        let Model { graph, scratch, weights, tables, .. } = self.model;
        self.multiply(
            self.input(input, Some(norm)),
            &[self.product(weight, scratch.logits)],
            false,
        );
        if let Some(cap) = cap {
            let len = self.rows * graph.vocabulary();
            self.plain_stage("cap logits", 2 * len);
            let launch =
                Variant::of("rows.cu").launch("cap_logits", [len.div_ceil(256), 1, 1], 256);
            self.push(launch.wide([scratch.logits]).ints([len]).floats([cap]));
        }
        if self.shape.wants_hidden {
            self.plain_stage("normalise", 2 * self.rows * input.width);
            let launch = Variant::of("rows.cu").launch("normalise", [self.rows, 1, 1], 256);
            let launch =
                launch.wide([self.at(input), weights.vector(norm.weight), scratch.hidden_states]);
            self.push(launch.floats([norm.epsilon]).ints([input.width]));
        }
        if self.shape.samples {
            let (vocabulary, sampling, kernel) =
                (graph.vocabulary(), &scratch.sampling, Variant::of("sampling.cu"));
            self.plain_stage("sample", 2 * self.rows * vocabulary);
            let launch = kernel.launch(
                "score_tokens",
                [vocabulary.div_ceil(SLICE_TOKENS), self.rows, 1],
                SLICE_TOKENS,
            );
            self.push(
                launch
                    .wide([
                        *tables,
                        scratch.logits,
                        scratch.tokens,
                        sampling.scores,
                        sampling.slices,
                    ])
                    .ints([vocabulary]),
            );
            let launch = kernel.launch("sample", [self.rows, 1, 1], 1024);
            self.push(
                launch
                    .wide([
                        *tables,
                        sampling.scores,
                        sampling.slices,
                        sampling.lists,
                        scratch.chosen,
                    ])
                    .ints([vocabulary]),
            );
        }
    }
}
