//! Puts small graphs together from random weights.

use hone_graph::reference::math::dot;
use hone_graph::{
    Activation, Attention, Builder, DeltaNet, Experts, Ffn, Graph, Indexer, LmHead, Mamba,
    NgramTable, Norm, Pairing, Recurrent, Rope, Router, ShortConv, TAPS, Value, Weight,
};
use hone_weights::{Tensor, TensorType};

use crate::Random;

/// Odd, so that the head has a ragged number of rows.
pub const VOCABULARY: usize = 77;
const EPSILON: f32 = 1e-6;
/// A router's choices lead by this much, so that rounding cannot change them.
const ROUTING_MARGIN: f32 = 0.06;

pub struct TestModel {
    pub g: Builder,
    pub random: Random,
    pub vocabulary: usize,
    /// The residual stream's.
    pub width: usize,
    named: usize,
}

impl TestModel {
    pub fn new(width: usize) -> Self {
        Self {
            g: Builder::default(),
            random: Random::new(1),
            vocabulary: VOCABULARY,
            width,
            named: 0,
        }
    }

    pub fn add(&mut self, tensor: Tensor) -> Weight {
        self.named += 1;
        self.g.weight(&tensor.renamed(&format!("weight {}", self.named)))
    }

    /// A matrix that multiplies the size of its inputs by `gain`.
    pub fn matrix(&mut self, kind: TensorType, shape: &[usize], gain: f32) -> Weight {
        let tensor = self.random.tensor("", kind, shape, gain / (shape[0] as f32).sqrt());
        self.add(tensor)
    }

    pub fn vector(&mut self, len: usize, mean: f32, deviation: f32) -> Weight {
        let values = self.random.normals(len, mean, deviation);
        self.add(Tensor::from_f32("", &[len], &values))
    }

    pub fn norm(&mut self, len: usize) -> Norm {
        Norm { weight: self.vector(len, 1.0, 0.2), epsilon: EPSILON }
    }

    /// Leaves a row of signs exactly as it is.
    pub fn plain_norm(&mut self) -> Norm {
        Norm { weight: self.vector(self.width, 1.0, 0.0), epsilon: 1e-12 }
    }

    pub fn embed_rows(&mut self, mut row: impl FnMut(&mut Random, usize) -> Vec<f32>) -> Value {
        let rows = (0..self.vocabulary).flat_map(|token| row(&mut self.random, token));
        let values: Vec<f32> = rows.collect();
        let table = self.add(Tensor::from_f32("", &[self.width, self.vocabulary], &values));
        self.g.embed(table, 1.0)
    }

    /// Token 0 is all zeros, which gives a quantiser no scale.
    pub fn embed(&mut self, deviation: f32) -> Value {
        let width = self.width;
        self.embed_rows(|random, token| random.normals(width, 0.0, deviation * token.min(1) as f32))
    }

    /// Rows of signs. Their matmuls with f16 weights are the same on every device, so that a
    /// quantised cache gets the same codes.
    pub fn embed_signs(&mut self) -> Value {
        let width = self.width;
        self.embed_rows(|random, _| (0..width).map(|_| random.normal().signum()).collect())
    }

    /// An embedding, and a norm and router that choose `used` of `count` experts clearly for it.
    pub fn embed_routed(
        &mut self,
        kind: TensorType,
        count: usize,
        used: usize,
    ) -> (Value, Norm, Weight) {
        let width = self.width;
        let (gains, router) =
            (self.random.normals(width, 1.0, 0.2), self.random.matrix("", kind, &[width, count]));
        let directions = router.to_f32();
        let is_clear = |row: &Vec<f32>| {
            let size = (dot(row, row) / width as f32).sqrt();
            let input: Vec<f32> = row.iter().zip(&gains).map(|(x, gain)| x * gain / size).collect();
            let mut scores: Vec<f32> = directions.chunks(width).map(|it| dot(it, &input)).collect();
            scores.sort_by(|a, b| b.total_cmp(a));
            scores.get(used).is_none_or(|next| scores[used - 1] - next > ROUTING_MARGIN)
        };
        let x = self.embed_rows(|random, _| {
            std::iter::repeat_with(|| random.normals(width, 0.0, 0.5))
                .find(is_clear)
                .expect("endless")
        });
        let norm =
            Norm { weight: self.add(Tensor::from_f32("", &[width], &gains)), epsilon: EPSILON };
        (x, norm, self.add(router))
    }

    /// `stack` is the number of experts, if any.
    pub fn ffn(
        &mut self,
        [gate, up, down]: [TensorType; 3],
        hidden: usize,
        stack: &[usize],
    ) -> Ffn {
        let (inward, outward) =
            ([&[self.width, hidden], stack].concat(), [&[hidden, self.width], stack].concat());
        let (gate, up) = (self.matrix(gate, &inward, 1.0), self.matrix(up, &inward, 1.0));
        let down = self.matrix(down, &outward, 1.5);
        Ffn { gate: Some(gate), up, down, activation: Activation::Silu }
    }

    pub fn add_ffn(&mut self, x: Value, kinds: [TensorType; 3], hidden: usize) {
        let (norm, ffn) = (self.norm(self.width), self.ffn(kinds, hidden, &[]));
        self.g.add_ffn(x, x, norm, ffn);
    }

    pub fn add_experts(
        &mut self,
        x: Value,
        norm: Norm,
        router: Router,
        routed: Ffn,
        shared: Option<Ffn>,
    ) {
        let routes = self.g.route(x, norm, router);
        self.g.add_experts(x, x, norm, Experts { routes, routed, shared });
    }

    /// Gives a matrix, or each of a stack, a bias about as large as its results.
    pub fn bias(&mut self, matrix: Weight, shape: &[usize]) {
        let values = self.random.normals(shape.iter().product(), 0.0, 1.0);
        let bias = self.add(Tensor::from_f32("", shape, &values));
        self.g.bias(matrix, bias);
    }

    pub fn add_back(&mut self, x: Value, mixed: Value, gain: f32) {
        let output = self.matrix(TensorType::F16, &[mixed.width, self.width], gain);
        self.g.add_projection(x, mixed, output);
    }

    pub fn attend(&mut self, x: Value, attention: Attention) -> Value {
        let queries = attention.heads * attention.query_stride();
        let [keys, values] =
            [attention.head_size, attention.value_size].map(|it| attention.kv_heads * it);
        let weights = [(queries, 1.5), (keys, 1.0), (values, 1.0)]
            .map(|(rows, gain)| self.matrix(TensorType::F16, &[self.width, rows], gain));
        let norm = self.plain_norm();
        let qkv = self.g.project(x, norm, weights);
        self.g.attend(qkv, attention)
    }

    /// `gain` is the size of the inputs that set each head's decay and strength.
    pub fn delta_net(
        &mut self,
        x: Value,
        [key_heads, value_heads, head_size]: [usize; 3],
        gain: f32,
    ) -> Value {
        let channels = (2 * key_heads + value_heads) * head_size;
        let weights = [
            (channels, 1.0),
            (value_heads * head_size, 1.0),
            (value_heads, gain),
            (value_heads, gain),
        ]
        .map(|(rows, gain)| self.matrix(TensorType::F16, &[self.width, rows], gain));
        let norm = self.plain_norm();
        let inputs = self.g.project(x, norm, weights);
        let net = DeltaNet {
            key_heads,
            value_heads,
            head_size,
            // Both orders and both gates come up among the shapes that are tried.
            tiled_heads: value_heads < 3 * key_heads,
            convolution: self.matrix(TensorType::F32, &[TAPS, channels], 1.0),
            decay: self.vector(value_heads, -1.0, 0.2),
            alpha_bias: self.vector(value_heads, -3.5, 1.0),
            norm: self.norm(head_size),
            gate: if key_heads == 2 && head_size == 64 {
                Activation::Sigmoid
            } else {
                Activation::Silu
            },
        };
        self.g.recurrent(&inputs, Recurrent::DeltaNet(net))
    }

    pub fn mamba(&mut self, x: Value, [heads, groups, head_size, state_size]: [usize; 4]) -> Value {
        let (width, channels) = (heads * head_size, heads * head_size + 2 * groups * state_size);
        let inputs = self.project(x, [width, channels, heads]);
        let mamba = Mamba {
            heads,
            groups,
            head_size,
            state_size,
            convolution: self.matrix(TensorType::F32, &[TAPS, channels], 1.0),
            convolution_bias: self.vector(channels, 0.0, 0.5),
            decay: self.vector(heads, -1.0, 0.2),
            step_bias: self.vector(heads, -2.5, 1.0),
            skip: self.vector(heads, 0.5, 0.2),
            norm: self.norm(width),
        };
        self.g.recurrent(&inputs, Recurrent::Mamba(mamba))
    }

    pub fn short_conv(&mut self, x: Value, width: usize, taps: usize) -> Value {
        let (inputs, convolution) =
            (self.project(x, [width; 3]), self.matrix(TensorType::F32, &[taps, width], 1.0));
        let layer = ShortConv { gated: true, ..ShortConv::plain(width, taps, convolution) };
        self.g.recurrent(&inputs, Recurrent::ShortConv(layer))
    }

    pub fn plain_conv(&mut self, x: Value, taps: usize) -> Value {
        let convolution = self.matrix(TensorType::F32, &[taps, x.width], 1.0);
        let layer = ShortConv::plain(x.width, taps, convolution);
        self.g.recurrent(&[x], Recurrent::ShortConv(layer))
    }

    pub fn varying_conv(&mut self, x: Value, [width, varying_groups, taps]: [usize; 3]) -> Value {
        let inputs = self.project(x, [width, varying_groups * taps]);
        let convolution = self.matrix(TensorType::F32, &[taps, width], 1.0);
        let layer = ShortConv { varying_groups, ..ShortConv::plain(width, taps, convolution) };
        self.g.recurrent(&inputs, Recurrent::ShortConv(layer))
    }

    /// Of 2 and 3 tokens, in two parts. Token 5 ends an n-gram.
    pub fn embed_ngrams(&mut self) -> Value {
        let mut part = |rows| self.random.tensor("n-grams", TensorType::F16, &[16, rows], 1.0);
        self.g.embed_ngrams(NgramTable {
            parts: vec![part(150), part(290)],
            multipliers: vec![0x1234_5678_9abd, 0xfed_cba9_8765, 0x1357_9bdf_2469],
            heads: vec![[0, 101], [101, 103], [204, 107], [311, 109]],
            end_token: 5,
            image_token: 7,
        })
    }

    /// An indexer of so many heads of a size, which chooses so many blocks.
    pub fn indexer(&mut self, x: Value, [heads, size, chosen]: [usize; 3]) -> Option<Indexer> {
        let [queries, key] = self.project(x, [heads * size, size]);
        let (key, norms) = (self.plain_conv(key, 4), [(); 2].map(|()| self.norm(size)));
        Some(Indexer { queries, key, norms, chosen })
    }

    /// Values of these widths, each about as large as `x` after a plain norm.
    pub fn project<const N: usize>(&mut self, x: Value, widths: [usize; N]) -> [Value; N] {
        let weights = widths.map(|rows| self.matrix(TensorType::F16, &[self.width, rows], 1.0));
        let norm = self.plain_norm();
        self.g.project(x, norm, weights)
    }

    pub fn head(&mut self, kind: TensorType) -> LmHead {
        let norm = self.norm(self.width);
        LmHead {
            norm: Some(norm),
            weight: self.matrix(kind, &[self.width, self.vocabulary], 2.0),
            cap: None,
        }
    }

    pub fn finish_with(mut self, x: Value, head: LmHead) -> Graph {
        self.g.logits(x, head);
        self.g.finish().expect("a well-formed graph")
    }

    pub fn finish(mut self, x: Value, head: TensorType) -> Graph {
        let head = self.head(head);
        self.finish_with(x, head)
    }
}

/// Plain attention that rotates the first `rotated` elements of each head.
pub fn heads(
    [heads, kv_heads, head_size]: [usize; 3],
    rotated: usize,
    pairing: Pairing,
) -> Attention {
    let frequency = |pair: usize| 1e4f32.powf(-2.0 * pair as f32 / rotated as f32);
    let rope = Rope::new((0..rotated / 2).map(frequency).collect(), pairing);
    Attention::new([heads, kv_heads, head_size], rope)
}

/// A hybrid model that is cheap enough to read an agent's whole prompt in a test.
pub fn tiny_hybrid(vocabulary: usize) -> Graph {
    let mut model = TestModel { vocabulary, ..TestModel::new(32) };
    let x = model.embed(1.0);
    let mixed = model.delta_net(x, [1, 1, 64], 1.0);
    model.add_back(x, mixed, 1.0);
    let mixed = model.attend(x, heads([1, 1, 64], 64, Pairing::Halves));
    model.add_back(x, mixed, 1.0);
    model.finish(x, TensorType::F32)
}
