//! Holds each value of each tuning parameter to the reference.

use hone_cuda::Gpu;
use hone_graph::{CacheFormat, Graph, Workload};
use hone_models::Checkpoint;
use hone_testkit::preset;
use hone_testkit::tuning::Script;
use hone_tune::{Phase, Tunable, candidates};
use hone_weights::TensorType;

use crate::Prefill::{GeForce, Halves, OwnCard};
use crate::model::{model, other_model};

const PROMPT: usize = 331;
/// Sequences, and the rows of each: one for every kind of block.
const STEPS: [(usize, usize); 6] = [(1, PROMPT), (1, 1), (7, 1), (13, 1), (29, 1), (1, 41)];

fn check(graph: Graph, format: CacheFormat, gpu: Gpu, limit: f64) {
    Script::new(&graph, format, &STEPS).check_candidates(crate::load_on(gpu, graph, format), limit);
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
    let script = Script::new(&graph, format, &STEPS);
    let mut cuda = crate::load_on(crate::gpu().precise(), graph, format);
    cuda.focus(Workload { sequences: 1, rows_each: 1, depth: 0 });
    for (index, kernel) in cuda.kernels().iter().enumerate() {
        let setting = candidates(&kernel.parameters).pop().unwrap();
        assert!(cuda.verify(index, &setting), "{}", kernel.name);
        cuda.apply(index, &setting);
    }
    cuda.compile_ahead().unwrap();
    assert!(script.error(&mut cuda) < 1e-2);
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
