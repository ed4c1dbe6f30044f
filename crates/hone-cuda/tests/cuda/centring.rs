//! Rows with a few columns that are always large, as trained models have them, in int8.

use hone_cuda::Gpu;
use hone_graph::{
    Builder, CacheFormat, Device, Graph, LmHead, Norm, Output, Workload, random_step,
};
use hone_testkit::{Random, relative_error};
use hone_weights::{Tensor, TensorType};

use crate::Prefill;

const WIDTH: usize = 512;
const ROWS: usize = 64;
const BROKEN_TOKEN: usize = ROWS;

fn graph() -> Graph {
    let (mut g, mut random) = (Builder::default(), Random::new(1));
    let mut rows = random.normals(WIDTH * (ROWS + 1), 0.0, 1.0);
    for row in rows.chunks_mut(WIDTH) {
        (row[7], row[300]) = (row[7] + 40.0, row[300] - 40.0);
    }
    rows[BROKEN_TOKEN * WIDTH] = f32::NAN;
    let table = g.weight(&Tensor::from_f32("table", &[WIDTH, ROWS + 1], &rows));
    let gains = g.weight(&Tensor::from_f32("norm", &[WIDTH], &random.normals(WIDTH, 1.0, 0.1)));
    let matrix = g.weight(&random.matrix("matrix", TensorType::Q4K, &[WIDTH, 256]));
    let head = g.weight(&random.matrix("head", TensorType::F16, &[256, ROWS + 1]));
    let x = g.embed(table, 1.0);
    let [y] = g.project(x, Norm { weight: gains, epsilon: 1e-6 }, [matrix]);
    g.logits(y, LmHead { norm: None, weight: head, cap: None });
    g.finish().unwrap()
}

fn logits(gpu: Gpu, tokens: &[u32]) -> Vec<Vec<f32>> {
    let mut step = random_step(Workload { sequences: 1, rows_each: ROWS, depth: 0 }, ROWS);
    step.spans[0].tokens = tokens.to_vec();
    step.spans[0].outputs = (0..ROWS).map(Output::logits_of).collect();
    let output = crate::load_on(gpu, graph(), CacheFormat::F16).run(step).unwrap();
    output.rows.into_iter().map(|it| it.logits).collect()
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn large_columns_do_not_cost_the_others_their_precision() {
    let tokens = Vec::from_iter(0..ROWS as u32);
    let exact = logits(Prefill::Halves.gpu(1), &tokens).concat();
    let error = |gpu| relative_error(&logits(gpu, &tokens).concat(), &exact);
    for prefill in [Prefill::OwnCard, Prefill::GeForce] {
        let without_centre = |text: &str| text.replace("fabsf(x[j]) < 1e15f", "false");
        let uncentred = error(prefill.gpu(1).editing("byte_packing.cu", without_centre));
        let centred = error(prefill.gpu(1));
        assert!(centred < 0.012 && uncentred > 0.025, "{centred}, and without it {uncentred}");
    }
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn nan_stays_in_its_own_rows() {
    let is_broken = |row: usize| row < ROWS / 2;
    let tokens = (0..ROWS).map(|row| if is_broken(row) { BROKEN_TOKEN } else { row } as u32);
    let tokens = Vec::from_iter(tokens);
    for (row, logits) in logits(Prefill::OwnCard.gpu(1), &tokens).iter().enumerate() {
        assert!(logits.iter().all(|it| it.is_nan() == is_broken(row)), "row {row}");
    }
}
