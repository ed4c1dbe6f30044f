//! Holds each value of each tuning parameter to the reference.

use hone_cuda::Gpu;
use hone_graph::reference::Reference;
use hone_graph::{CacheFormat, Device, Graph, Output, Span, Step, Workload};
use hone_models::Checkpoint;
use hone_testkit::{Random, preset, relative_error};
use hone_tune::{Phase, Tunable, candidates};
use hone_weights::TensorType;

use crate::Prefill::{GeForce, Halves, OwnCard};
use crate::model::{VOCABULARY, model, other_model};

const PROMPT: usize = 331;
/// Sequences, and the rows of each: one for every kind of block.
const STEPS: [(usize, usize); 6] = [(1, PROMPT), (1, 1), (7, 1), (13, 1), (29, 1), (1, 41)];

/// The last row's logits of every span, and of every seventh row.
fn play(device: &mut dyn Device) -> Vec<Vec<f32>> {
    let (mut random, mut positions, mut logits) = (Random::new(2), [0; 32], Vec::new());
    for (sequences, rows) in STEPS {
        let span = |slot: usize| {
            let position = positions[slot];
            positions[slot] += rows;
            let wanted = (0..rows).filter(|row| (rows - 1 - row) % 7 == 0);
            Span {
                slot,
                position,
                tokens: random.tokens(rows, VOCABULARY),
                pages: if slot == 0 { vec![36, 33, 38, 32, 35, 34, 37] } else { vec![slot as u32] },
                outputs: wanted
                    .map(|row| Output { row, logits: true, ..Output::default() })
                    .collect(),
                ..Span::default()
            }
        };
        let output = device.run(Step::decode((0..sequences).map(span).collect())).unwrap();
        logits.extend(output.rows.into_iter().map(|row| row.logits));
    }
    logits
}

fn check(graph: Graph, format: CacheFormat, gpu: Gpu, limit: f64) {
    let expected = play(&mut Reference::new(graph.clone(), format));
    let mut cuda = crate::load_on(gpu, graph, format);
    for round in 0.. {
        let mut tried = Vec::new();
        for (sequences, rows) in STEPS {
            cuda.focus(Workload { sequences, rows_each: rows, depth: 0 });
            for (index, kernel) in cuda.kernels().iter().enumerate() {
                if let Some(setting) = candidates(&kernel.parameters).get(round) {
                    cuda.apply(index, setting);
                    tried.push(format!("{} {setting:?}", kernel.name));
                }
            }
        }
        if tried.is_empty() {
            return assert!(round > 8, "there are more candidates than this");
        }
        for (row, (actual, expected)) in play(&mut cuda).iter().zip(&expected).enumerate() {
            let error = relative_error(actual, expected);
            assert!(error < limit, "output {row} is off by {error:.4} with {tried:#?}");
        }
    }
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn on_a_large_gpu() {
    check(model(TensorType::Q4K, 256), CacheFormat::K8V4, Halves.gpu(132), 5e-2);
}

/// The model magnifies rounding to bytes, so each stage is compared by itself, with the default
/// setting that the suite holds to the reference.
fn check_stages(graph: Graph, gpu: Gpu) {
    let (mut cuda, mut checked) = (crate::load_on(gpu, graph, CacheFormat::K8V4), 0);
    for rows_each in [PROMPT, 41] {
        cuda.focus(Workload { sequences: 1, rows_each, depth: 200 });
        let kernels = cuda.kernels().into_iter().enumerate();
        for (index, kernel) in
            kernels.filter(|it| ["wgmma", "bytes"].iter().any(|word| it.1.name.contains(word)))
        {
            let settings = candidates(&kernel.parameters);
            cuda.prepare(index, &settings);
            for setting in &settings[1..] {
                assert!(cuda.verify(index, setting), "{} with {setting:?}", kernel.name);
                checked += 1;
            }
        }
    }
    assert!(checked > 20);
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn in_bytes() {
    check_stages(model(TensorType::Q4K, 128), OwnCard.gpu(1));
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn in_bytes_on_a_geforce() {
    check_stages(model(TensorType::Q6K, 128), GeForce.gpu(8));
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn on_a_small_gpu() {
    check(model(TensorType::Q6K, 128), CacheFormat::F16, Halves.gpu(1), 1e-2);
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn with_heads_that_two_warps_share() {
    check(model(TensorType::Q4K, 512), CacheFormat::F16, Halves.gpu(8), 1e-2);
}

/// NVFP4, since each of its matrices has a factor. On this GPU wide products split their columns.
#[test]
#[ignore = "needs an NVIDIA card"]
fn of_the_other_ops() {
    check(other_model(TensorType::Nvfp4), CacheFormat::F16, Halves.gpu(8), 1e-2);
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn chosen_kernels_run_after_the_candidates_are_unloaded() {
    let (graph, format) = (model(TensorType::Q6K, 128), CacheFormat::F16);
    let expected = play(&mut Reference::new(graph.clone(), format));
    let mut cuda = crate::load_on(crate::gpu().precise(), graph, format);
    cuda.focus(Workload { sequences: 1, rows_each: 1, depth: 0 });
    for (index, kernel) in cuda.kernels().iter().enumerate() {
        let setting = candidates(&kernel.parameters).pop().unwrap();
        assert!(cuda.verify(index, &setting), "{}", kernel.name);
        cuda.apply(index, &setting);
    }
    cuda.compile_ahead().unwrap();
    for (actual, expected) in play(&mut cuda).iter().zip(&expected) {
        assert!(relative_error(actual, expected) < 1e-2);
    }
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn the_tuner_reaches_the_draft_entry() {
    let checkpoint = Checkpoint::open(&preset("tiny-nemotron_h_moe-mtp", "f32")).unwrap();
    let mut cuda = crate::load(checkpoint.graph_with_mtp().unwrap(), CacheFormat::K8V4);
    let kernels = cuda.kernels();
    // Decoding comes first, and its last workload is a prefill.
    let first = kernels.iter().rposition(|it| it.phase == Phase::Prefill).unwrap() + 1;
    assert!(kernels[first..].iter().any(|it| !it.parameters.is_empty()), "it has none to tune");
    for (index, kernel) in kernels.iter().enumerate().skip(first) {
        assert!(cuda.verify(index, &kernel.defaults()), "{} cannot run", kernel.name);
    }
}
