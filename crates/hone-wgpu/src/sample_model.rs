//! A small random model that needs no file, for checking a device.

use half::f16;
use hone_graph::{
    Activation, Attention, Builder, DeltaNet, Experts, Ffn, Graph, LmHead, Norm, Pairing,
    Recurrent, Rope, Router, TAPS, Weight,
};
use hone_weights::Tensor;
use hone_weights::TensorType::{self, Q4K, Q6K};

pub const VOCABULARY: usize = 50;
const EXPERTS: usize = 4;

struct Maker {
    g: Builder,
    random: fastrand::Rng,
    made: usize,
}

impl Maker {
    fn add(&mut self, tensor: Tensor) -> Weight {
        self.made += 1;
        self.g.weight(&tensor.renamed(&self.made.to_string()))
    }

    fn floats(&mut self, shape: &[usize], mean: f32, spread: f32) -> Weight {
        let values =
            (0..shape.iter().product()).map(|_| mean + spread * (2.0 * self.random.f32() - 1.0));
        let tensor = Tensor::from_f32("", shape, &values.collect::<Vec<_>>());
        self.add(tensor)
    }

    /// Random blocks, under scales that keep the size of the input.
    fn matrix(&mut self, kind: TensorType, shape: &[usize]) -> Weight {
        let size = (shape[0] as f32).sqrt().recip();
        let mut bytes = vec![0; kind.bytes_for(shape.iter().product())];
        self.random.fill(&mut bytes);
        for block in bytes.chunks_mut(kind.block_bytes()) {
            let halves = match kind {
                Q4K => vec![(0, 1.0 / 258.0), (2, 7.5 / 258.0)],
                Q6K => vec![(208, 1.0 / 1366.0)],
                _ => unreachable!("no {kind} is made here"),
            };
            for (at, scale) in halves {
                block[at..at + 2].copy_from_slice(&f16::from_f32(scale * size).to_le_bytes());
            }
        }
        self.add(Tensor::new("", kind, shape, bytes))
    }

    fn norm(&mut self, len: usize) -> Norm {
        Norm { weight: self.floats(&[len], 1.0, 0.3), epsilon: 1e-6 }
    }

    fn ffn(&mut self, width: usize, down: TensorType, count: usize) -> Ffn {
        let [gate, up] = [(); 2].map(|()| self.matrix(Q4K, &[width, 256, count]));
        let down = self.matrix(down, &[256, width, count]);
        Ffn { gate: Some(gate), up, down, activation: Activation::Silu }
    }
}

/// A random model with experts, DeltaNet and attention, in the commonest tensor types. `width` is
/// a multiple of 256.
pub fn sample_model(width: usize, head_size: usize) -> Graph {
    let mut m = Maker { g: Builder::default(), random: fastrand::Rng::with_seed(1), made: 0 };
    let table = m.matrix(Q6K, &[width, VOCABULARY]);
    let (x, norm) = (m.g.embed(table, (width as f32).sqrt()), m.norm(width));

    // All experts are used, so that no rounding can change the choice.
    let router = Router::softmax(m.floats(&[width, EXPERTS], 0.0, 0.1), EXPERTS);
    let (shared, shared_gate) = (Some(m.ffn(width, Q6K, 1)), Some(m.floats(&[width], 0.0, 0.1)));
    let (routed, routes) =
        (m.ffn(width, Q4K, EXPERTS), m.g.route(x, norm, Router { shared_gate, ..router }));
    m.g.add_experts(x, x, norm, Experts { routes, routed, shared });

    let weights = [512, 256, 2, 2].map(|rows| m.matrix(Q4K, &[width, rows]));
    let net = DeltaNet {
        gate: Activation::Silu,
        key_heads: 1,
        value_heads: 2,
        head_size: 128,
        tiled_heads: true,
        convolution: m.floats(&[TAPS, 512], 0.0, 0.8),
        decay: m.floats(&[2], -1.0, 0.3),
        alpha_bias: m.floats(&[2], -3.5, 1.0),
        norm: m.norm(128),
    };
    let inputs = m.g.project(x, norm, weights);
    let (mixed, back) =
        (m.g.recurrent(&inputs, Recurrent::DeltaNet(net)), m.matrix(Q4K, &[256, width]));
    m.g.add_projection(x, mixed, back);

    let weights = [4, 1, 1].map(|heads| m.matrix(Q4K, &[width, heads * head_size]));
    let rope = Rope::new((0..16).map(|pair| 0.6f32.powi(pair)).collect(), Pairing::Halves);
    let mut attention = Attention::new([4, 1, head_size], rope);
    attention.scale *= 2.0;
    let inputs = m.g.project(x, norm, weights);
    let (mixed, back) = (m.g.attend(inputs, attention), m.matrix(Q4K, &[4 * head_size, width]));
    m.g.add_projection(x, mixed, back);
    m.g.logits(x, LmHead { norm: Some(norm), weight: table, cap: None });
    m.g.finish().expect("a well-formed graph")
}
