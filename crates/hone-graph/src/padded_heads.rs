//! An encoder as GPUs run it, whose attention kernels know only a decoder's sizes of head.

use std::borrow::Cow;

use hone_weights::Tensor;

use crate::builder::HEAD_SIZES;
use crate::{Attention, Graph, Norm, Op, Value, Weight};

impl Graph {
    /// The same model, with each head padded with zeros for the time of its attention.
    pub fn with_padded_heads(&self) -> Cow<'_, Self> {
        if self.all_ops().iter().filter_map(Op::attention).all(|it| padded(it) == it.head_size) {
            return Cow::Borrowed(self);
        }
        let ids = self.all_ops().iter().flat_map(Op::values).map(|value| value.id);
        let value_count = ids.max().map_or(0, |last| last + 1);
        let mut it = Padder { ops: Vec::new(), weights: self.weights().into(), value_count };
        let mut entries = Vec::new();
        for entry in self.entries() {
            entries.push((entry, it.ops.len()));
            self.all_ops()[self.entry(entry)].iter().for_each(|op| it.add(op));
        }
        let weights = (0..self.weights().len()).map(Weight);
        let biases = weights.filter_map(|it| Some((it, self.bias(it)?.to_vec()))).collect();
        let (later, rows) = (&entries[1..], self.encoder_rows());
        Cow::Owned(Self::new(it.ops, later, it.weights, biases, it.value_count, rows))
    }
}

fn padded(attention: &Attention) -> usize {
    HEAD_SIZES.into_iter().find(|&size| size >= attention.head_size).expect("a checked size")
}

struct Padder {
    ops: Vec<Op>,
    weights: Vec<Tensor>,
    value_count: usize,
}

impl Padder {
    fn add(&mut self, op: &Op) {
        let &Op::Attend { query, kv: Some([key, value]), ref attention, cache, output } = op else {
            return self.ops.push(op.clone());
        };
        let (size, wanted) = (attention.head_size, padded(attention));
        if size == wanted {
            return self.ops.push(op.clone());
        }
        let [query, key, value] = [query, key, value].map(|input| {
            let groups = input.width / size;
            let output = self.value(groups * wanted);
            self.ops.push(Op::Slice { input, groups, first: 0, output });
            output
        });
        let norms = attention.norms.map(|norm| Some(self.padded_norm(norm?, wanted)));
        let (groups, mixed) = (attention.heads, self.value(query.width));
        let attention =
            Attention { head_size: wanted, value_size: wanted, norms, ..attention.clone() };
        self.ops.push(Op::Attend {
            query,
            kv: Some([key, value]),
            attention,
            cache,
            output: mixed,
        });
        self.ops.push(Op::Slice { input: mixed, groups, first: 0, output });
    }

    /// The zeros lower the mean square, which the weights and the epsilon make up for.
    fn padded_norm(&mut self, norm: Norm, size: usize) -> Norm {
        let tensor = &self.weights[norm.weight.0];
        let mut weights = tensor.to_f32();
        let share = weights.len() as f32 / size as f32;
        weights.iter_mut().for_each(|weight| *weight *= share.sqrt());
        weights.resize(size, 0.0);
        let tensor = Tensor::from_f32(&format!("padded {}", tensor.name()), &[size], &weights);
        self.weights.push(tensor);
        Norm { weight: Weight(self.weights.len() - 1), epsilon: norm.epsilon * share }
    }

    fn value(&mut self, width: usize) -> Value {
        self.value_count += 1;
        Value { id: self.value_count - 1, width }
    }
}
