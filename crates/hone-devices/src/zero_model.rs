//! Models whose weights are all zero, to time kernels on. No kernel's speed depends on values.

use std::time::{Duration, Instant};

use hone_graph::{
    Activation, Attention, Builder, Device, Ffn, Graph, LmHead, Norm, Output, PAGE_TOKENS, Pairing,
    Rope, Workload, single_sequence_step,
};
use hone_messages::Result;
use hone_placement::AttentionRates;
use hone_weights::{Tensor, TensorType};

const HEAD_SIZE: usize = AttentionRates::HEAD_SIZE;
const VOCABULARY: usize = 256;

/// A Llama.
#[derive(Clone, Copy)]
pub struct ZeroModel {
    pub kind: TensorType,
    pub layers: usize,
    pub width: usize,
    pub ffn: usize,
    pub heads: usize,
}

impl ZeroModel {
    pub const SMALL: Self =
        Self { kind: TensorType::Q4K, layers: 1, width: 256, ffn: 256, heads: 16 };

    pub fn graph(self) -> Graph {
        let Self { kind, layers, width, ffn, heads } = self;
        let (mut g, queries) = (Builder::default(), heads * HEAD_SIZE);
        let matrix = |columns: usize, rows: usize| {
            Tensor::new("", kind, &[columns, rows], vec![0; kind.bytes_for(columns * rows)])
        };
        let ones = g.weight(&Tensor::from_f32("norm", &[width], &vec![1.0; width]));
        let (table, norm) =
            (g.weight(&matrix(width, VOCABULARY)), Norm { weight: ones, epsilon: 1e-5 });
        let (x, rope) =
            (g.embed(table, 1.0), Rope::new(vec![0.1; HEAD_SIZE / 2], Pairing::Adjacent));
        // Layers share these bytes, but a device packs a copy for each.
        let (q, kv, up) = (matrix(width, queries), matrix(width, queries / 4), matrix(width, ffn));
        let matrices = [&q, &kv, &kv, &matrix(queries, width), &up, &up, &matrix(ffn, width)];
        for layer in 0..layers {
            let copy =
                |at: usize| g.weight(&matrices[at].clone().renamed(&format!("{layer}.{at}")));
            let [q, k, v, output, gate, up, down] = std::array::from_fn(copy);
            let inputs = g.project(x, norm, [q, k, v]);
            let mixed =
                g.attend(inputs, Attention::new([heads, heads / 4, HEAD_SIZE], rope.clone()));
            g.add_projection(x, mixed, output);
            g.add_ffn(x, x, norm, Ffn { gate: Some(gate), up, down, activation: Activation::Silu });
        }
        g.logits(x, LmHead { norm: Some(norm), weight: table, cap: None });
        g.finish().expect("a well-formed graph")
    }
}

/// The seconds of the fastest of at least `runs` steps of one sequence, in about `time`. Compiling and
/// other programs only ever slow one. The context repeats one page, so reading it costs nothing.
pub fn fastest_step(
    device: &mut dyn Device,
    work: Workload,
    runs: usize,
    time: Duration,
) -> Result<f64> {
    let last = Output { row: work.rows_each - 1, ..Output::default() };
    let mut step = single_sequence_step(work.depth, &vec![0; work.rows_each], vec![last]);
    step.spans[0].pages[..work.depth / PAGE_TOKENS].fill(0);
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < runs || start.elapsed() < time {
        let (step, start) = (step.clone(), Instant::now());
        device.run(step)?;
        times.push(start.elapsed());
    }
    Ok(times.into_iter().min().unwrap_or_default().as_secs_f64())
}
