//! The check that a device passes before it is first used, since few drivers have ever been tried.

use std::fs;
use std::path::Path;

use half::f16;
use hone_gpu::{GivenUp, agree};
use hone_graph::reference::Reference;
use hone_graph::{
    Activation, Attention, Builder, CacheFormat, DeltaNet, Device, Experts, Ffn, Graph, Head, Norm,
    Output, Pairing, Recurrent, Rope, Router, Sampling, Span, Step, TAPS, Weight,
};
use hone_weights::Tensor;
use hone_weights::TensorType::{self, Q4K, Q6K};

use crate::adapter::{Adapter, Unavailable};
use crate::backend::Wgpu;
use crate::chip::{Chip, Feature};

/// Holds a file for each device, named after the features that it offers and those that it has
/// passed with. In it is the fault that it had with all of them, if any.
const FOLDER: &str = "wgpu/passed-v2";
const VOCABULARY: usize = 50;
const EXPERTS: usize = 4;
/// The rows of each step: a prefill across two pages, a few rows, and one.
const STEPS: [usize; 3] = [70, 3, 1];
/// Wide enough for a cached code that rounds the other way.
const TOLERANCE: f64 = 0.1;

impl Adapter {
    /// Gives up what it only passes without: features of kernels first, and then native dispatch.
    pub fn checked(self, home: &Path) -> Result<Self, Unavailable> {
        let (offered, name) = (self.chip, self.facts.name.clone());
        let mut chips = offered.fallbacks();
        if offered.is_native {
            chips.extend(offered.without(Feature::NativeDispatch).fallbacks());
        }
        let mark = |chip: Chip| {
            let identities = self.identity() + &self.identity_with(chip);
            let hash = xxhash_rust::xxh3::xxh3_64(identities.as_bytes());
            home.join(FOLDER).join(format!("{hash:016x}"))
        };
        let marks = Vec::from_iter(chips.into_iter().map(|chip| (chip, mark(chip))));
        for (chip, mark) in &marks {
            if let Ok(fault) = fs::read_to_string(mark) {
                return Ok(self.lowered_to(*chip)?.lacking(offered, &fault));
            }
        }
        let (mut adapter, mut first_fault) = (self, None::<String>);
        for (chip, mark) in marks {
            let Ok(lowered) = adapter.lowered_to(chip) else { continue };
            adapter = lowered;
            if let Err(fault) = adapter.check() {
                first_fault.get_or_insert(fault);
                continue;
            }
            let fault = first_fault.unwrap_or_default();
            // A home that cannot be written only means checking again.
            let _ = fs::create_dir_all(home.join(FOLDER)).and_then(|()| fs::write(mark, &fault));
            return Ok(adapter.lacking(offered, &fault));
        }
        Err(Unavailable::Faulty { name, fault: first_fault.unwrap_or("it was lost".into()) })
    }

    fn lacking(self, offered: Chip, fault: &str) -> Self {
        let lost = Feature::ALL.into_iter().filter(|&it| offered.has(it) && !self.chip.has(it));
        Self { given_up: lost.map(|it| GivenUp::new(it.name(), fault)).collect(), ..self }
    }

    /// Runs a small model beside the reference.
    pub fn check(&self) -> Result<(), String> {
        let (graph, format) = (sample_model(256, 128), CacheFormat::K8V4);
        let mut gpu =
            Wgpu::load(self.clone(), graph.clone(), format).map_err(|it| it.to_string())?;
        let mut reference = Reference::new(graph, format);
        let (mut random, mut position) = (fastrand::Rng::with_seed(1), 0);
        let sampling = Sampling { temperature: 1.0, top_k: 20, top_p: 0.9, ..Sampling::GREEDY };
        for rows in STEPS {
            let output = Output {
                row: rows - 1,
                sampling: Some(sampling.clone()),
                logits: true,
                hidden: false,
            };
            let tokens = (0..rows).map(|_| random.u32(..VOCABULARY as u32)).collect();
            let span = Span {
                position,
                tokens,
                pages: vec![1, 0],
                outputs: vec![output],
                ..Span::default()
            };
            let step = Step::decode(vec![span]);
            let run =
                |device: &mut dyn Device| device.run(step.clone()).map(|mut it| it.rows.remove(0));
            let mut actual = run(&mut gpu).map_err(|it| it.to_string())?;
            let expected = run(&mut reference).map_err(|it| it.to_string())?;
            position += rows;
            if !agree(&actual.logits, &expected.logits, TOLERANCE) {
                return Err(format!("a step of {rows} rows gave wrong logits"));
            }
            if actual.token != sampling.sample(&mut actual.logits, position - 1, None) {
                return Err("it sampled a wrong token".into());
            }
        }
        Ok(())
    }
}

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
    m.g.logits(x, Head { norm, weight: table, cap: None });
    m.g.finish().expect("a well-formed graph")
}
