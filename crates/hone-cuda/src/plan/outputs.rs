//! The end of a step: keeping the rows that are outputs, their logits, and sampling.

use hone_gpu::Fields;
use hone_graph::{LmHead, Value};

use super::matmul::Matmul;
use super::planner::Planner;
use crate::launch::Variant;
use crate::model::Model;
use crate::scratch::SLICE_TOKENS;

impl Planner<'_> {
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
        let head = Matmul { is_head: true, ..self.matmul(weight, activations.logits) };
        self.multiply(self.input(input, norm), &[head], false);
        if let Some(cap) = cap {
            let len = self.rows * graph.vocabulary();
            self.begin_plain("cap logits", 2 * len);
            let launch =
                Variant::of("elementwise.cu").launch("cap_logits", [len.div_ceil(256), 1, 1], 256);
            self.push(launch.wide([activations.logits]).ints([len]).floats([cap]));
        }
        if let Some(norm) = norm.filter(|_| self.shape.wants_hidden) {
            self.begin_plain("normalise", 2 * self.rows * input.width);
            let launch =
                Variant::of("hidden_states.cu").launch("normalise", [self.rows, 1, 1], 256);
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
