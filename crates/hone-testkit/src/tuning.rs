//! Holds a GPU to the reference under the settings that the tuner may give its kernels.

use hone_gpu::{Benchmark, Runtime};
use hone_graph::reference::Reference;
use hone_graph::{CacheFormat, Device, Graph, Output, Span, Step, Workload};
use hone_tune::{Kernel, Phase, Tunable, candidates};

use crate::{Random, conformance, relative_error};

const MAX_SEQUENCES: usize = 32;
/// Of the first sequence. Each of the others has one page.
const PAGES: [u32; 7] = [36, 33, 38, 32, 35, 34, 37];

/// Steps of random tokens, with the reference's logits for them.
pub struct Script {
    /// Sequences, and the rows of each.
    sizes: &'static [(usize, usize)],
    steps: Vec<Step>,
    expected: Vec<Vec<f32>>,
}

impl Script {
    pub fn new(graph: &Graph, format: CacheFormat, sizes: &'static [(usize, usize)]) -> Self {
        let script = Self { sizes, steps: steps(sizes, graph.vocabulary()), expected: Vec::new() };
        Self { expected: script.play(&mut Reference::new(graph.clone(), format)), ..script }
    }

    /// The logits of each span's last row, and of every seventh before it.
    pub fn play(&self, device: &mut dyn Device) -> Vec<Vec<f32>> {
        let rows = self.steps.iter().flat_map(|step| device.run(step.clone()).unwrap().rows);
        rows.map(|row| row.logits).collect()
    }

    /// The relative error of the worst row.
    pub fn error(&self, device: &mut dyn Device) -> f64 {
        let actual = self.play(device);
        assert_eq!(actual.len(), self.expected.len(), "rows are missing");
        actual.iter().zip(&self.expected).map(|(a, b)| relative_error(a, b)).fold(0.0, f64::max)
    }

    /// Gives each kernel the setting that `choose` has for it, if any, and names those.
    pub fn apply<B: Benchmark>(
        &self,
        gpu: &mut Runtime<B>,
        choose: impl Fn(&Kernel) -> Option<Vec<u32>>,
    ) -> Vec<String> {
        let mut applied = Vec::new();
        for &(sequences, rows_each) in self.sizes {
            gpu.focus(Workload { sequences, rows_each, depth: 0 });
            for (index, kernel) in gpu.kernels().iter().enumerate() {
                if let Some(setting) = choose(kernel) {
                    gpu.apply(index, &setting);
                    applied.push(format!("{} {setting:?}", kernel.name));
                }
            }
        }
        applied
    }

    /// In each round, every kernel takes its next candidate.
    pub fn check_candidates<B: Benchmark>(&self, mut gpu: Runtime<B>, limit: f64) {
        for round in 0.. {
            let tried =
                self.apply(&mut gpu, |it| candidates(&it.parameters).into_iter().nth(round));
            if tried.is_empty() {
                return assert!(round > 8, "there are more candidates than this");
            }
            let error = self.error(&mut gpu);
            println!("round {round}: off by at most {error:.4}");
            assert!(error < limit, "off by {error:.4} with {tried:#?}");
        }
    }
}

/// The image encoders' case, with each kernel's last candidate.
pub fn check_tuned_encoder<B: Benchmark + 'static>(
    load: impl Fn(Graph, CacheFormat) -> Runtime<B>,
) {
    conformance::image_encoders(&|graph, format| {
        let mut gpu = load(graph, format);
        let kernels = gpu.kernels();
        assert!(kernels.iter().filter(|it| !it.parameters.is_empty()).count() > 4);
        for (index, kernel) in kernels.iter().enumerate() {
            let setting = candidates(&kernel.parameters).pop().unwrap();
            assert_eq!(kernel.phase, Phase::Prefill, "{}", kernel.name);
            assert!(gpu.verify(index, &setting), "{}", kernel.name);
            gpu.apply(index, &setting);
        }
        gpu.compile_ahead().unwrap();
        assert_eq!(gpu.backend.given_up(), []);
        Box::new(gpu)
    });
}

fn steps(sizes: &[(usize, usize)], vocabulary: usize) -> Vec<Step> {
    let (mut random, mut positions) = (Random::new(2), [0; MAX_SEQUENCES]);
    let step = |&(sequences, rows): &(usize, usize)| {
        let span = |slot: usize| {
            positions[slot] += rows;
            let wanted = (0..rows).filter(|row| (rows - 1 - row) % 7 == 0);
            let outputs = wanted.map(|row| Output { row, logits: true, ..Output::default() });
            Span {
                slot,
                position: positions[slot] - rows,
                tokens: random.tokens(rows, vocabulary),
                pages: if slot == 0 { PAGES.into() } else { vec![slot as u32] },
                outputs: outputs.collect(),
                ..Span::default()
            }
        };
        Step::decode((0..sequences).map(span).collect())
    };
    sizes.iter().map(step).collect()
}
