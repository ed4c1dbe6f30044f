//! Models that have every op between them, with rows long enough for each setting to divide
//! them differently.

use hone_graph::{
    Activation, Attention, Builder, DeltaNet, Experts, Ffn, Graph, LmHead, Mamba, Mask, Norm,
    Pairing, Recurrent, Rope, Router, Scoring, ShortConv, TAPS, Value, Weight,
};
use hone_testkit::Random;
use hone_weights::{Tensor, TensorType};

pub const VOCABULARY: usize = 50;
const WIDTH: usize = 2304;
const HIDDEN: usize = 256;
const EXPERTS: usize = 16;

struct Maker {
    g: Builder,
    random: Random,
    kind: TensorType,
    width: usize,
    made: usize,
}

impl Maker {
    fn new(kind: TensorType, width: usize) -> Self {
        Self { g: Builder::default(), random: Random::new(1), kind, width, made: 0 }
    }

    fn add(&mut self, tensor: Tensor) -> Weight {
        self.made += 1;
        self.g.weight(&tensor.renamed(&self.made.to_string()))
    }

    fn matrix(&mut self, shape: &[usize]) -> Weight {
        let tensor = self.random.matrix("", self.kind, shape);
        self.add(tensor)
    }

    fn floats(&mut self, shape: &[usize], mean: f32, deviation: f32) -> Weight {
        let values = self.random.normals(shape.iter().product(), mean, deviation);
        self.add(Tensor::from_f32("", shape, &values))
    }

    fn norm(&mut self, len: usize) -> Norm {
        Norm { weight: self.floats(&[len], 1.0, 0.2), epsilon: 1e-6 }
    }

    fn ffn(&mut self, count: usize, activation: Activation) -> Ffn {
        let [gate, up] = [(); 2].map(|()| self.matrix(&[self.width, HIDDEN, count]));
        let down = self.matrix(&[HIDDEN, self.width, count]);
        Ffn { gate: (activation != Activation::ReluSquared).then_some(gate), up, down, activation }
    }

    fn project<const N: usize>(&mut self, x: Value, norm: Norm, widths: [usize; N]) -> [Value; N] {
        let weights = widths.map(|rows| self.matrix(&[self.width, rows]));
        self.g.project(x, norm, weights)
    }

    /// Adds a projection of `mixed`, after a norm.
    fn add_output(&mut self, x: Value, mixed: Value) {
        let back = self.matrix(&[mixed.width, self.width]);
        let ([branch], weight) =
            (self.g.project(mixed, None, [back]), self.floats(&[self.width], 0.5, 0.1));
        self.g.add_normed(x, branch, Norm { weight, epsilon: 1e-6 }, 0.9);
    }

    fn finish(mut self, x: Value, norm: Norm, table: Weight, cap: Option<f32>) -> Graph {
        self.g.logits(x, LmHead { norm: Some(norm), weight: table, cap });
        self.g.finish().expect("a well-formed graph")
    }
}

/// The ops of Llama and Qwen.
pub fn model(kind: TensorType, head_size: usize) -> Graph {
    let mut m = Maker::new(kind, WIDTH);
    let table = m.matrix(&[WIDTH, VOCABULARY]);
    let (x, norm) = (m.g.embed(table, 1.0), m.norm(WIDTH));

    // First, so that no earlier rounding can change the choice of experts.
    let (shared, shared_gate) = (Some(m.ffn(1, Activation::Silu)), Some(m.matrix(&[WIDTH])));
    let (router, routed) = (m.matrix(&[WIDTH, EXPERTS]), m.ffn(EXPERTS, Activation::Silu));
    let routes = m.g.route(x, norm, Router { shared_gate, ..Router::softmax(router, 2) });
    m.g.add_experts(x, x, norm, Experts { routes, routed, shared });
    let ffn = m.ffn(1, Activation::Silu);
    m.g.add_ffn(x, x, norm, ffn);

    let weights = [512, 256, 2, 2].map(|rows| m.matrix(&[WIDTH, rows]));
    let net = DeltaNet {
        key_heads: 1,
        value_heads: 2,
        head_size: 128,
        tiled_heads: true,
        convolution: m.floats(&[TAPS, 512], 0.0, 0.5),
        decay: m.floats(&[2], -1.0, 0.2),
        alpha_bias: m.floats(&[2], -3.5, 1.0),
        norm: m.norm(128),
        gate: Activation::Silu,
    };
    let inputs = m.g.project(x, norm, weights);
    let (mixed, back) = (m.g.recurrent(&inputs, Recurrent::DeltaNet(net)), m.matrix(&[256, WIDTH]));
    m.g.add_projection(x, mixed, back);

    let weights = [4, 1, 1].map(|heads| m.matrix(&[WIDTH, heads * head_size]));
    let inputs = m.g.project(x, norm, weights);
    let (mixed, back) =
        (m.g.attend(inputs, attention([4, 1, head_size])), m.matrix(&[4 * head_size, WIDTH]));
    m.g.add_projection(x, mixed, back);
    m.finish(x, norm, table, None)
}

/// Two matrices that share kernels, but not the length that decides how many tiles a ring holds.
pub fn model_with_longer_rows_later(kind: TensorType) -> Graph {
    let mut m = Maker::new(kind, 2048);
    let table = m.matrix(&[m.width, VOCABULARY]);
    let (x, norm) = (m.g.embed(table, 1.0), m.norm(m.width));
    let [hidden] = m.project(x, norm, [4096]);
    let back = m.matrix(&[4096, m.width]);
    m.g.add_projection(x, hidden, back);
    m.finish(x, norm, table, None)
}

/// Those of Gemma, Nemotron and Liquid's models.
pub fn other_model(kind: TensorType) -> Graph {
    const WIDTH: usize = 1280;
    let mut m = Maker::new(kind, WIDTH);
    let table = m.matrix(&[WIDTH, VOCABULARY]);
    let (x, norm) = (m.g.embed(table, (WIDTH as f32).sqrt()), m.norm(WIDTH));

    // The bias is so large that no rounding can change the choice of experts.
    let bias = m.add(Tensor::from_f32("", &[4], &[0.0, 2.0, 0.0, 2.0]));
    let router = Router::softmax(m.matrix(&[WIDTH, 4]), 2);
    let (router, router_norm) =
        (Router { scoring: Scoring::Sigmoid, bias: Some(bias), ..router }, m.norm(WIDTH));
    let [routed, shared] = [4, 1].map(|count| m.ffn(count, Activation::ReluSquared));

    let (ffn, [dense, sparse, sum]) =
        (m.ffn(1, Activation::Gelu), [(); 3].map(|()| m.g.zeros(WIDTH)));
    m.g.add_ffn(dense, x, norm, ffn);
    let routes = m.g.route(x, router_norm, router);
    m.g.add_experts(sparse, x, norm, Experts { routes, routed, shared: Some(shared) });
    for (residual, branch) in [(sum, dense), (sum, sparse), (x, sum)] {
        m.g.add_normed(residual, branch, norm, 0.8);
    }

    let ([both], [gate]) = (m.project(x, norm, [128]), m.project(x, norm, [64]));
    let gated = m.g.gate(both, [1, 2], gate, Activation::Gelu);
    let norms = [64, 128].map(|len| m.norm(len));
    let gated = m.g.concat([(gated, norms[0]), (both, norms[1])]);
    let convolution = m.floats(&[3, 192], 0.0, 0.5);
    let conv = ShortConv { gated: true, ..ShortConv::plain(192, 3, convolution) };
    let mixed = m.g.recurrent(&[gated; 3], Recurrent::ShortConv(conv));
    let back = m.floats(&[192, WIDTH], 0.0, 0.02);
    m.g.add_projection(x, mixed, back);

    let mamba = Mamba {
        heads: 16,
        groups: 4,
        head_size: 16,
        state_size: 32,
        convolution: m.floats(&[TAPS, 512], 0.0, 0.5),
        convolution_bias: m.floats(&[512], 0.0, 0.5),
        decay: m.floats(&[16], -1.0, 0.2),
        step_bias: m.floats(&[16], -2.5, 1.0),
        skip: m.floats(&[16], 0.5, 0.2),
        norm: m.norm(256),
    };
    let inputs = m.project(x, norm, [256, 512, 16]);
    let mixed = m.g.recurrent(&inputs, Recurrent::Mamba(mamba));
    m.add_output(x, mixed);

    let sliding = Attention { window: Some(200), ..attention([2, 1, 128]) };
    let inputs = m.project(x, norm, [256, 128, 128]);
    let mixed = m.g.attend(inputs, sliding.clone());
    m.add_output(x, mixed);
    let [query] = m.project(x, norm, [256]);
    let mixed = m.g.attend_shared(query, sliding);
    m.add_output(x, mixed);
    m.finish(x, norm, table, Some(3.0))
}

/// FFNs that together outweigh a slab of pages, and whose rows take much scratch.
pub fn wide_ffns() -> Graph {
    const WIDTH: usize = 256;
    const HIDDEN: usize = 12288;
    let mut m = Maker::new(TensorType::Q8_0, WIDTH);
    let table = m.matrix(&[WIDTH, VOCABULARY]);
    let (x, norm) = (m.g.embed(table, 1.0), m.norm(WIDTH));
    for _ in 0..6 {
        let inputs = m.project(x, norm, [128; 3]);
        let mixed = m.g.attend(inputs, attention([1, 1, 128]));
        m.add_output(x, mixed);
        let [up, down] = [[WIDTH, HIDDEN], [HIDDEN, WIDTH]].map(|shape| m.matrix(&shape));
        m.g.add_ffn(x, x, norm, Ffn { gate: None, up, down, activation: Activation::ReluSquared });
    }
    m.finish(x, norm, table, None)
}

/// The ops' options: biases, masks, sinks, M-RoPE and narrower values.
pub fn model_with_options(head_size: usize) -> Graph {
    let mut m = Maker::new(TensorType::Q4K, 512);
    let table = m.matrix(&[m.width, VOCABULARY]);
    let (x, norm, router) = (m.g.embed(table, 1.0), m.norm(m.width), m.matrix(&[m.width, EXPERTS]));
    let [routed, shared] = [EXPERTS, 1].map(|count| {
        let ffn = m.ffn(count, Activation::Silu);
        for (matrix, rows) in ffn.matrices().zip([HIDDEN, HIDDEN, m.width]) {
            let bias = m.floats(&[rows, count], 0.0, 1.0);
            m.g.bias(matrix, bias);
        }
        ffn
    });
    let routes = m.g.route(x, norm, Router::softmax(router, 2));
    m.g.add_experts(x, x, norm, Experts { routes, routed, shared: Some(shared) });
    for (mask, window) in [(Mask::Bidirectional, None), (Mask::BidirectionalInRanges, Some(20))] {
        let sinks = Some(m.floats(&[4], 0.0, 1.0));
        let mut layer =
            Attention { mask, window, sinks, value_size: 64, ..attention([4, 1, head_size]) };
        layer.rope.axes[1] = 2;
        let inputs = m.project(x, norm, [4 * head_size, head_size, 64]);
        let mixed = m.g.attend(inputs, layer);
        m.add_output(x, mixed);
    }
    m.finish(x, norm, table, None)
}

fn attention(heads: [usize; 3]) -> Attention {
    let frequencies = (0..16).map(|pair| 0.6f32.powi(pair)).collect();
    let plain = Attention::new(heads, Rope::new(frequencies, Pairing::Halves));
    Attention { scale: 2.0 * plain.scale, ..plain }
}

/// Two layers of experts that differ in size, whose routers follow their biases alone. The second
/// adds to zeros, and has no gate.
pub fn steady_experts() -> Graph {
    const WIDTH: usize = 256;
    let mut m = Maker::new(TensorType::Q4K, WIDTH);
    let table = m.matrix(&[WIDTH, VOCABULARY]);
    let (x, norm) = (m.g.embed(table, 1.0), m.norm(WIDTH));
    let attend = |m: &mut Maker| {
        let inputs = m.project(x, norm, [256; 3]);
        let mixed = m.g.attend(inputs, attention([2, 2, 128]));
        m.add_output(x, mixed);
    };
    for (activation, chosen) in
        [(Activation::Silu, [5, 6, 9]), (Activation::ReluSquared, [0, 11, 15])]
    {
        attend(&mut m);
        let biases = Vec::from_iter((0..EXPERTS).map(|it| 2.0 * f32::from(chosen.contains(&it))));
        let bias = Some(m.add(Tensor::from_f32("", &[EXPERTS], &biases)));
        let router = Router::softmax(m.matrix(&[WIDTH, EXPERTS]), chosen.len());
        let router = Router { scoring: Scoring::Sigmoid, bias, ..router };
        let (routed, is_first) = (m.ffn(EXPERTS, activation), activation == Activation::Silu);
        let shared = is_first.then(|| m.ffn(1, activation));
        let sum = if is_first { x } else { m.g.zeros(WIDTH) };
        let routes = m.g.route(x, norm, router);
        m.g.add_experts(sum, x, norm, Experts { routes, routed, shared });
        if !is_first {
            m.g.add_normed(x, sum, norm, 1.0);
        }
    }
    // What follows the last attention stays on the GPU.
    attend(&mut m);
    m.finish(x, norm, table, None)
}
