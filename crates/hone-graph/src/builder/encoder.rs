//! Recording an encoder: a graph that takes whole spans, keeps nothing and returns rows.

use std::ops::Range;

use hone_weights::Tensor;

use super::checks::COLUMN_MULTIPLE;
use super::{Builder, VECTOR};
use crate::{Attention, Ffn, LayerNorm, MAX_ENCODER_ROWS, Mask, Norm, Op, Pooling, Value, Weight};

impl Builder {
    /// Starts an encoder whose steps have up to `max_rows`. A GPU takes memory for that many.
    pub fn encoder(max_rows: usize) -> Self {
        assert!((1..=MAX_ENCODER_ROWS).contains(&max_rows));
        Self { encoder_rows: Some(max_rows), ..Self::default() }
    }

    /// The spans' embeddings, of which each row is these parts end to end.
    pub fn inputs<const N: usize>(&mut self, widths: [usize; N]) -> [Value; N] {
        let (input, mut end) = (self.input(widths.iter().sum()), 0);
        widths.map(|width| {
            end += width;
            self.columns(input, end - width..end)
        })
    }

    pub fn columns(&mut self, input: Value, columns: Range<usize>) -> Value {
        assert!(columns.end <= input.width);
        [columns.start, columns.end].into_iter().for_each(|it| self.expect_run(it, VECTOR));
        let output = self.value(columns.len());
        self.ops.push(Op::Slice { input, groups: 1, first: columns.start, output });
        output
    }

    pub fn add_positions(&mut self, residual: Value, table: Weight, axis: usize) {
        assert!(axis < 3);
        self.expect_shape(table, &[residual.width, self.rows(table)]);
        self.push_encoder_op(Op::AddPositions { residual, table, axis });
    }

    pub fn layer_norm(&mut self, input: Value, norm: LayerNorm) -> Value {
        for weight in [norm.weight].into_iter().chain(norm.bias) {
            self.expect_shape(weight, &[input.width]);
        }
        self.expect_run(input.width, VECTOR);
        let output = self.value(input.width);
        self.push_encoder_op(Op::LayerNorm { input, norm, output });
        output
    }

    pub fn rms_norm(&mut self, input: Value, norm: Norm) -> Value {
        let output = self.zeros(input.width);
        self.add_normed(output, input, norm, 1.0);
        output
    }

    pub fn clamp(&mut self, input: Value, bounds @ [least, most]: [f32; 2]) -> Value {
        if !bounds.is_sorted() {
            self.problem(format!("no value lies between {least} and {most}"));
        }
        self.expect_run(input.width, VECTOR);
        // Metal assumes that numbers are finite.
        let bounds = bounds.map(|it| it.clamp(f32::MIN, f32::MAX));
        let output = self.value(input.width);
        self.push_encoder_op(Op::Clamp { input, bounds, output });
        output
    }

    /// Pads the hidden width with zeros to one that kernels take. It copies the matrices if so, and
    /// they must have their biases by now. [`Self::add_ffn`] does this by itself.
    pub fn pad_ffn(&mut self, ffn: Ffn) {
        let (hidden, width) = (self.weights[ffn.down.0].columns(), self.rows(ffn.down));
        let inward = || ffn.gate.into_iter().chain([ffn.up]);
        let wanted = hidden.next_multiple_of(COLUMN_MULTIPLE);
        if wanted == hidden || inward().any(|it| self.rows(it) != hidden) {
            return;
        }
        for matrix in inward() {
            let tensor = &mut self.weights[matrix.0];
            *tensor = padded(tensor, tensor.columns(), wanted);
            self.biases.entry(matrix).and_modify(|bias| bias.resize(wanted, 0.0));
        }
        self.weights[ffn.down.0] = padded(&self.weights[ffn.down.0], wanted, width);
    }

    /// Ends an entry.
    pub fn output(&mut self, input: Value, pooling: Pooling) {
        self.push_encoder_op(Op::Output { input, pooling });
    }

    /// Layers of one shape overwrite one cache.
    pub(super) fn scratch_cache(&mut self, layer: &Attention) -> usize {
        let is_plain = layer.window.is_none()
            && layer.sinks.is_none()
            && layer.row_sinks.or(layer.distance_bias).is_none()
            && layer.biases == [None; 3]
            && !layer.gated
            && layer.value_size == layer.head_size
            && layer.mask != Mask::BidirectionalInRanges;
        if !is_plain {
            self.problem("an encoder's attention can only have a mask, norms and RoPE".into());
        }
        let mut shapes = Vec::new();
        for shape in self.ops.iter().filter_map(Op::attention).map(Attention::cache_shape) {
            shapes.extend((!shapes.contains(&shape)).then_some(shape));
        }
        shapes.iter().position(|&it| it == layer.cache_shape()).unwrap_or(shapes.len())
    }

    fn push_encoder_op(&mut self, op: Op) {
        assert!(self.encoder_rows.is_some(), "only an encoder has {op:?}");
        self.ops.push(op);
    }
}

fn padded(matrix: &Tensor, columns: usize, rows: usize) -> Tensor {
    let row_bytes = matrix.kind().bytes_for(columns);
    let mut bytes = vec![0; rows * row_bytes];
    for row in 0..matrix.rows() {
        bytes[row * row_bytes..][..matrix.row_bytes()].copy_from_slice(matrix.bytes(row..row + 1));
    }
    matrix.evict(0..matrix.adjoining_rows());
    let padded = Tensor::new(matrix.name(), matrix.kind(), &[columns, rows], bytes);
    matrix.factor(0).and_then(|factor| padded.scaled(&[factor])).unwrap_or(padded)
}
