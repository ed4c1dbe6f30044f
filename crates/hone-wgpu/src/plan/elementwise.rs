//! The ops without matmuls.

use hone_gpu::activation_code;
use hone_graph::{Activation, Norm, SpanFilter, Value, Weight};

use super::planner::{Planner, Rows};
use crate::launch::{Binding, words};
use crate::model::Model;
use crate::tile_size::RUN;

impl Planner<'_> {
    pub fn embed(&mut self, table: Weight, scale: f32, output: Value) {
        self.begin_plain("embed");
        let Model { base, weights, last_tokens, .. } = self.model;
        for part in &weights[table].parts {
            let parameters = words![
                self.sections.tokens,
                *last_tokens,
                base.activations.input_tokens,
                part.address,
                part.rows.start,
                part.rows.len(),
                output.width / RUN,
                scale,
                self.at(output),
            ];
            let kernel = self.kernel("embed").reading(&[base.graph[table].kind()]);
            let binding = Binding::Weights { shard: part.shard };
            self.push(kernel.launch([self.rows, 1, 1], parameters).binding(binding));
        }
    }

    pub fn fill(&mut self, source: Option<usize>, output: Value) {
        self.begin_plain("fill");
        let len = self.rows * output.width;
        let parameters = words![source, self.at(output), len];
        self.push(self.kernel("fill").launch([len.div_ceil(256), 1, 1], parameters));
    }

    /// In runs as long as the norm, or in `parts` that each have their share of it. With a
    /// `scale`, the result is added to the output.
    pub fn normalise(
        &mut self,
        input: Rows,
        output: Rows,
        norm: Norm,
        parts: usize,
        scale: Option<f32>,
    ) {
        let gains = &self.model.graph[norm.weight];
        let len = gains.rows() * gains.columns() / parts;
        let parameters = words![
            input.at,
            input.width,
            output.at,
            output.width,
            len,
            self.vector(norm.weight),
            if parts > 1 { len } else { 0 },
            norm.epsilon,
            scale.is_some(),
            scale.unwrap_or(1.0),
        ];
        self.push(self.kernel("normalise").launch([self.rows, input.width / len, 1], parameters));
    }

    pub fn gate(
        &mut self,
        rows: usize,
        input: Rows,
        gate: Rows,
        activation: Activation,
        output: Rows,
    ) {
        let (run, activation) = (output.width / gate.width, activation_code(Some(activation)));
        let parameters =
            words![input.at, input.width, gate.at, run, activation, output.at, output.width];
        self.push(self.kernel("gate").launch([rows, output.width.div_ceil(256), 1], parameters));
    }

    pub fn add_convolution(&mut self, residual: Value, input: Value, filter: SpanFilter) {
        self.begin_plain("span convolution");
        let parameters = words![
            self.at(input),
            self.vector(filter.base),
            self.at(filter.changes),
            self.at(residual),
            input.width,
            filter.taps,
            filter.groups(),
            self.rows / self.shape.spans,
        ];
        let grid = [self.rows, input.width.div_ceil(256), 1];
        self.push(self.kernel("span_convolution").launch(grid, parameters));
    }

    pub fn keep_output_rows(&mut self, values: &[Value]) {
        self.begin_plain("keep");
        for &value in values {
            let (outputs, kernel) = (self.shape.outputs, self.kernel("keep_output_rows"));
            let parameters = words![self.sections.rows[1], outputs, self.at(value), value.width];
            self.push(kernel.launch([value.width.div_ceil(64), 1, 1], parameters));
        }
    }
}
