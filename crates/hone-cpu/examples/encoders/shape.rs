//! Encoders of real models' shapes with random weights, for timing.

use hone_graph::{
    Activation, Attention, Builder, Ffn, Graph, LayerNorm, MAX_ENCODER_ROWS, Mask, Pairing,
    Pooling, Rope, Span, Step, Value, Weight,
};
use hone_testkit::Random;
use hone_weights::{Tensor, TensorType};

#[derive(Clone, Copy)]
pub struct EncoderShape {
    pub layers: usize,
    pub heads: usize,
    pub head_size: usize,
    pub hidden: usize,
    /// The rows of a usual input.
    pub span: usize,
}

impl EncoderShape {
    /// all-MiniLM-L6-v2, BERT base, and the image encoders of SmolVLM-256M and Qwen3.5-27B.
    pub fn named(name: &str) -> Option<Self> {
        let [layers, heads, head_size, hidden, span] = match name {
            "minilm" => [6, 12, 32, 1536, 125],
            "bert" => [12, 12, 64, 3072, 250],
            "siglip" => [12, 12, 64, 3072, 1024],
            "qwen" => [27, 16, 72, 4304, 4096],
            _ => return None,
        };
        Some(Self { layers, heads, head_size, hidden, span })
    }

    pub fn width(self) -> usize {
        self.heads * self.head_size
    }

    pub fn graph(self, kind: TensorType) -> Graph {
        let mut it = Layers { g: Builder::encoder(MAX_ENCODER_ROWS), random: Random::new(1), kind };
        let (width, rope) = (self.width(), Rope::new(Vec::new(), Pairing::Halves));
        let plain = Attention::new([self.heads, self.heads, self.head_size], rope);
        let x = it.g.input(width);
        for _ in 0..self.layers {
            let (input, weights) = (it.layer_norm(x), [(); 3].map(|()| it.matrix(width, width)));
            let qkv = it.g.project(input, None, weights);
            let mixed = it.g.attend(qkv, Attention { mask: Mask::Bidirectional, ..plain.clone() });
            let output = it.matrix(width, width);
            it.g.add_projection(x, mixed, output);
            let (up, down) = (it.matrix(width, self.hidden), it.matrix(self.hidden, width));
            let (input, activation) = (it.layer_norm(x), Activation::GeluErf);
            it.g.add_ffn(x, input, None, Ffn { gate: None, up, down, activation });
        }
        it.g.output(x, Pooling::None);
        it.g.finish().expect("a well-formed graph")
    }

    pub fn step(self, spans: usize) -> Step {
        let (mut random, width) = (Random::new(2), self.width());
        let span = |_| Span::of_rows(random.normals(self.span * width, 0.0, 1.0), width);
        Step::encode((0..spans).map(span).collect())
    }
}

struct Layers {
    g: Builder,
    random: Random,
    kind: TensorType,
}

impl Layers {
    fn add(&mut self, tensor: Tensor) -> Weight {
        self.g.weight(&tensor.renamed(&self.random.0.u64(..).to_string()))
    }

    fn vector(&mut self, len: usize, mean: f32) -> Weight {
        let values = self.random.normals(len, mean, 0.1);
        self.add(Tensor::from_f32("", &[len], &values))
    }

    /// With a bias. Rows that no block divides stay f16, as they do in files.
    fn matrix(&mut self, columns: usize, rows: usize) -> Weight {
        let fits = columns.is_multiple_of(self.kind.block_len());
        let kind = if fits { self.kind } else { TensorType::F16 };
        let tensor = self.random.matrix("", kind, &[columns, rows]);
        let (matrix, bias) = (self.add(tensor), self.vector(rows, 0.0));
        self.g.bias(matrix, bias);
        matrix
    }

    fn layer_norm(&mut self, x: Value) -> Value {
        let (weight, bias) = (self.vector(x.width, 1.0), Some(self.vector(x.width, 0.0)));
        self.g.layer_norm(x, LayerNorm { weight, bias, epsilon: 1e-6 })
    }
}
