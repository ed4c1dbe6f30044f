//! The shapes that kernels rely on.

use super::{Builder, VECTOR};
use crate::{
    Activation, Attention, Ffn, Indexer, Mask, NGRAM_STATE_LEN, NgramTable, Op, Recurrent, Router,
    ShortConv, TAPS, Value, Weight,
};

/// Kernels read matrices in runs of this many columns.
pub(super) const COLUMN_MULTIPLE: usize = 32;

/// Kernels move an encoder's heads in runs of this many floats.
const HEAD_MULTIPLE: usize = 8;
const WIDEST_HEAD: usize = 256;

/// Powers of two, since quantised caches rotate a whole head.
pub const HEAD_SIZES: [usize; 4] = [64, 128, 256, 512];
/// A head's state is the square of this, and kernels keep it close at hand.
const DELTA_HEAD_SIZES: [usize; 2] = [64, 128];
/// Kernels keep a few rows' queries close at hand.
const INDEXER_HEAD_SIZES: [usize; 3] = [32, 64, 128];
const MAX_INDEXER_HEADS: usize = 16;
/// A sparse layer's result for one head fits a warp's registers.
const WIDEST_SPARSE_HEAD: usize = 256;
/// A snapshot holds tokens as floats.
const MAX_NGRAM_TOKEN: usize = 1 << (f32::MANTISSA_DIGITS - 1);

impl Builder {
    pub(super) fn problem(&mut self, problem: String) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// Dimensions of size one do not count, since converters differ in keeping them.
    pub(super) fn expect_shape(&mut self, weight: Weight, expected: &[usize]) {
        let tensor = &self.weights[weight.0];
        let (name, shape) = (tensor.name(), tensor.shape());
        let significant = |size: &&usize| **size != 1;
        let known = !shape.contains(&0) && !expected.contains(&0);
        if known && !shape.iter().filter(significant).eq(expected.iter().filter(significant)) {
            self.problem(format!("tensor {name} has shape {shape:?}, not {expected:?}"));
        }
    }

    pub(super) fn expect_matrix(&mut self, weight: Weight, expected: &[usize]) {
        self.expect_shape(weight, expected);
        let tensor = &self.weights[weight.0];
        let (name, columns) = (tensor.name(), tensor.columns());
        if !columns.is_multiple_of(COLUMN_MULTIPLE) {
            self.problem(format!(
                "tensor {name} has rows of {columns}, which is not a multiple of {COLUMN_MULTIPLE}"
            ));
        }
    }

    pub(super) fn matrix_rows(&mut self, weight: Weight, columns: usize) -> usize {
        let rows = self.rows(weight);
        self.expect_matrix(weight, &[columns, rows]);
        rows
    }

    pub(super) fn expect_ffn(&mut self, ffn: Ffn, [from, to]: [usize; 2], count: usize) {
        assert!(ffn.gate.is_some() || !ffn.activation.needs_gate(), "no gate");
        let hidden = self.weights[ffn.down.0].columns();
        for inward in ffn.gate.into_iter().chain([ffn.up]) {
            self.expect_matrix(inward, &[from, hidden, count]);
        }
        self.expect_matrix(ffn.down, &[hidden, to, count]);
    }

    /// Returns the number of experts.
    pub(super) fn expect_router(&mut self, router: Router, width: usize) -> usize {
        let count = self.matrix_rows(router.weight, width);
        if count > 0 && !(1..=count).contains(&router.used) {
            self.problem(format!("{} of {count} experts cannot be chosen", router.used));
        }
        router.shared_gate.into_iter().for_each(|gate| self.expect_matrix(gate, &[width]));
        router.bias.into_iter().for_each(|bias| self.expect_shape(bias, &[count]));
        count
    }

    pub(super) fn expect_attention(&mut self, inputs: [Option<Value>; 3], attention: &Attention) {
        let Attention { heads, kv_heads, head_size, value_size, ref rope, .. } = *attention;
        let parts = [
            (heads, attention.query_stride(), head_size),
            (kv_heads, head_size, head_size),
            (kv_heads, value_size, value_size),
        ];
        let sizes = self.encoder_rows.map_or(HEAD_SIZES.into(), |_| encoder_head_sizes());
        for (part, (count, stride, size)) in parts.into_iter().enumerate() {
            self.expect_heads(heads, kv_heads, size, &sizes);
            let width = count.saturating_mul(stride);
            inputs[part].into_iter().for_each(|input| self.expect_width(input, width));
            attention.biases[part].into_iter().for_each(|it| self.expect_shape(it, &[width]));
            let norm = attention.norms[part].map(|norm| norm.weight);
            norm.into_iter().for_each(|norm| self.expect_shape(norm, &[size]));
        }
        attention.sinks.into_iter().for_each(|sinks| self.expect_shape(sinks, &[heads]));
        if let Some(sinks) = attention.row_sinks {
            assert!(attention.sinks.is_none());
            self.expect_width(sinks, heads);
        }
        if let Some(bias) = attention.distance_bias {
            assert!(attention.mask == Mask::Causal && attention.indexer.is_none());
            self.expect_width(bias, heads * attention.biased_tokens().max(1));
        }
        let rotated = 2 * rope.frequencies.len();
        if rope.axes.len() < rope.frequencies.len() || rope.axes.iter().any(|&axis| axis > 2) {
            self.problem("each rotated pair needs one of three axes".into());
        }
        if rotated > head_size {
            self.problem(format!("{rotated} elements cannot be rotated in a head of {head_size}"));
        }
        if attention.gated && attention.biases[0].is_some() {
            self.problem("gated queries cannot have a bias".into());
        }
        let earlier = self.ops.iter().find_map(|op| op.attention()?.window);
        // A later entry may read less than decoding keeps.
        let fits = |window: usize| match earlier {
            Some(kept) if self.later_entries.is_empty() => window == kept,
            kept => window <= kept.unwrap_or(window),
        };
        if attention.window.is_some_and(|window| window < 2 || !fits(window)) {
            self.problem("all sliding layers must have one window, of two tokens or more".into());
        }
        let entry = &self.ops[self.later_entries.last().map_or(0, |it| it.1)..];
        let mut earlier = entry.iter().filter_map(Op::attention).filter(|it| it.window.is_none());
        let chosen = |it: &Attention| it.indexer.map(|indexer| indexer.chosen);
        if attention.window.is_none() && earlier.any(|it| chosen(it) != chosen(attention)) {
            self.problem("all layers without a window must be equally sparse".into());
        }
        if let Some(indexer) = attention.indexer {
            let is_plain = attention.window.is_none() && attention.mask == Mask::Causal;
            assert!(is_plain && inputs.iter().all(Option::is_some) && indexer.chosen > 0);
            self.expect_indexer(indexer, attention);
        }
    }

    fn expect_indexer(&mut self, indexer: Indexer, attention: &Attention) {
        let size = indexer.size();
        if size == 0 || indexer.queries.width == 0 {
            return;
        }
        self.expect_heads(indexer.heads(), 1, size, &INDEXER_HEAD_SIZES);
        self.expect_width(indexer.queries, indexer.heads().min(MAX_INDEXER_HEADS) * size);
        indexer.norms.into_iter().for_each(|norm| self.expect_shape(norm.weight, &[size]));
        let rotated = 2 * attention.rope.frequencies.len();
        if rotated > size {
            self.problem(format!("{rotated} elements cannot be rotated in a head of {size}"));
        }
        if attention.sizes().any(|size| size > WIDEST_SPARSE_HEAD) {
            self.problem(format!("sparse heads cannot be wider than {WIDEST_SPARSE_HEAD}"));
        }
    }

    pub(super) fn expect_ngram_table(&mut self, table: &NgramTable) {
        let NgramTable { parts, multipliers, heads, end_token, image_token } = table;
        let (name, longest) = (parts[0].name(), multipliers.len());
        let rows: usize = parts.iter().map(|part| part.rows()).sum();
        let is_within = |&[first, len]: &[usize; 2]| len > 0 && first.saturating_add(len) <= rows;
        if rows == 0 {
            self.problem(format!("tensor {name} is missing"));
        } else if !heads.iter().all(is_within) {
            self.problem(format!("tensor {name} has too few rows for its heads: {rows}"));
        }
        if parts.iter().any(|part| part.columns() != parts[0].columns()) {
            self.problem(format!("the parts of tensor {name} differ in width"));
        }
        let divides = || !heads.is_empty() && heads.len().is_multiple_of(longest - 1);
        if !(2..=NGRAM_STATE_LEN).contains(&longest) || !divides() {
            self.problem(format!("{} heads cannot hash up to {longest} tokens", heads.len()));
        }
        let last = self.vocabulary().unwrap_or(0).max(*end_token.max(image_token) as usize);
        if last > MAX_NGRAM_TOKEN {
            self.problem(format!("token {last} cannot be part of an n-gram"));
        }
    }

    pub(super) fn expect_recurrent(&mut self, inputs: &[Value], layer: Recurrent) {
        match layer {
            Recurrent::DeltaNet(net) => {
                self.expect_heads(net.value_heads, net.key_heads, net.head_size, &DELTA_HEAD_SIZES);
                assert!(matches!(net.gate, Activation::Silu | Activation::Sigmoid));
                self.expect_shape(net.convolution, &[TAPS, inputs[0].width]);
                self.expect_shape(net.decay, &[net.value_heads]);
                self.expect_shape(net.alpha_bias, &[net.value_heads]);
                self.expect_shape(net.norm.weight, &[net.head_size]);
            }
            Recurrent::Mamba(it) => {
                let sizes: Vec<usize> = (VECTOR..=256).step_by(VECTOR).collect();
                self.expect_heads(it.heads, it.groups, it.head_size, &sizes);
                self.expect_heads(it.heads, it.groups, it.state_size, &sizes);
                self.expect_shape(it.convolution, &[TAPS, it.channels()]);
                self.expect_shape(it.convolution_bias, &[it.channels()]);
                for weight in [it.decay, it.step_bias, it.skip] {
                    self.expect_shape(weight, &[it.heads]);
                }
                // Folders have it flat, and GGUF files by group.
                let is_flat = self.rows(it.norm.weight) == 1;
                let groups = if is_flat { 1 } else { it.groups.max(1) };
                self.expect_shape(it.norm.weight, &[it.width() / groups, groups]);
            }
            Recurrent::ShortConv(conv) => {
                if !(2..=ShortConv::MAX_TAPS).contains(&conv.taps) {
                    self.problem(format!("a convolution cannot have {} taps", conv.taps));
                }
                self.expect_shape(conv.convolution, &[conv.taps, conv.width]);
                if let Some(group) = conv.width.checked_div(conv.varying_groups) {
                    assert!(!conv.gated);
                    self.expect_run(conv.width, group.max(1));
                }
            }
            Recurrent::Delay { .. } => {}
        }
        let widths = layer.input_widths();
        assert_eq!(inputs.len(), widths.len(), "the inputs of {layer:?}");
        inputs.iter().zip(widths).for_each(|(&input, width)| self.expect_width(input, width));
        self.expect_run(layer.output_width(), VECTOR);
    }

    /// That `width` values divide into runs of `len`, each of whole vectors.
    pub(super) fn expect_run(&mut self, width: usize, len: usize) {
        if len > 0 && !(width.is_multiple_of(len) && len.is_multiple_of(VECTOR)) {
            self.problem(format!("{width} values cannot be taken in runs of {len}"));
        }
    }

    fn expect_heads(&mut self, heads: usize, shared_heads: usize, size: usize, sizes: &[usize]) {
        if heads == 0 || !heads.is_multiple_of(shared_heads) {
            self.problem(format!("{heads} heads cannot share {shared_heads} key heads"));
        }
        if !sizes.contains(&size) {
            self.problem(format!("heads of {size} are not supported, only {sizes:?}"));
        }
    }

    /// Blames the matrix that produced `value`, since that is a name the user can look up.
    pub(super) fn expect_width(&mut self, value: Value, expected: usize) {
        if value.width == expected || value.width == 0 || expected == 0 {
            return;
        }
        let source = self.ops.iter().rev().find_map(|op| match op {
            Op::Project { outputs, .. } => outputs.iter().find(|(_, output)| *output == value),
            _ => None,
        });
        let name = source.map_or("an activation", |(weight, _)| self.weights[weight.0].name());
        self.problem(format!("{name} gives {} values, but the heads need {expected}", value.width));
    }
}

fn encoder_head_sizes() -> Vec<usize> {
    (HEAD_MULTIPLE..=WIDEST_HEAD).step_by(HEAD_MULTIPLE).collect()
}
