//! Holds each value of each tuning parameter to the reference.

use std::time::Duration;

use hone_gpu::Backend;
use hone_graph::reference::Reference;
use hone_graph::{CacheFormat, Device, Output, Span, Step, Workload};
use hone_testkit::{Random, relative_error};
use hone_tune::{Tunable, candidates};
use hone_wgpu::{Chip, sample_model};

use crate::{lean, load, whole};

/// Sequences, and the rows of each: a prefill, a decode and a batch.
const STEPS: [(usize, usize); 3] = [(1, 203), (1, 1), (3, 3)];

/// The logits of each span's last row, and of every seventh before it.
fn play(device: &mut dyn Device) -> Vec<Vec<f32>> {
    let (mut random, mut positions, mut logits) = (Random::new(2), [0; 3], Vec::new());
    for (sequences, rows) in STEPS {
        let span = |slot: usize| {
            positions[slot] += rows;
            let wanted = (0..rows).filter(|row| (rows - 1 - row) % 7 == 0);
            Span {
                slot,
                position: positions[slot] - rows,
                tokens: random.tokens(rows, 50),
                pages: if slot == 0 { vec![6, 3, 5, 4] } else { vec![slot as u32] },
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

/// In each round, every kernel takes its next candidate.
fn check(chip: impl Fn(Chip) -> Chip, head_size: usize, format: CacheFormat) {
    // Long enough for each setting to divide a row differently.
    let graph = sample_model(2304, head_size);
    let expected = play(&mut Reference::new(graph.clone(), format));
    let mut gpu = load(chip, graph, format);
    for round in 0.. {
        let mut tried = Vec::new();
        for (sequences, rows_each) in STEPS {
            gpu.focus(Workload { sequences, rows_each, depth: 0 });
            for (index, kernel) in gpu.kernels().iter().enumerate() {
                if let Some(setting) = candidates(&kernel.parameters).get(round) {
                    gpu.apply(index, setting);
                    tried.push(format!("{} {setting:?}", kernel.name));
                }
            }
        }
        if tried.is_empty() {
            return assert!(round > 8, "there are more candidates than this");
        }
        let errors = play(&mut gpu).into_iter().zip(&expected).map(|(a, b)| relative_error(&a, b));
        let error = errors.fold(0.0, f64::max);
        println!("round {round}: off by at most {error:.4}");
        assert!(error < 5e-2, "{tried:#?}");
    }
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn thorough_with_all_features() {
    check(|chip| Chip { converts_slowly: true, ..chip }, 128, CacheFormat::K8V4);
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn thorough_with_whole_matrices() {
    check(|chip| Chip { converts_slowly: true, ..whole(chip) }, 128, CacheFormat::K8V4);
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn thorough_without_optional_features() {
    check(Chip::plain, 256, CacheFormat::F16);
}

/// Every kernel that has the parameter takes this value, which is not its default.
pub fn check_value(chip: impl Fn(Chip) -> Chip, name: &str, value: u32) {
    let (graph, format) = (sample_model(256, 256), CacheFormat::K8V4);
    let expected = play(&mut Reference::new(graph.clone(), format));
    let (mut gpu, mut changed) = (load(chip, graph, format), 0);
    for (sequences, rows_each) in STEPS {
        gpu.focus(Workload { sequences, rows_each, depth: 0 });
        for (index, kernel) in gpu.kernels().iter().enumerate() {
            let Some(at) = kernel.parameters.iter().position(|it| it.name == name) else {
                continue;
            };
            let mut setting = kernel.defaults();
            assert!(setting[at] != value && kernel.parameters[at].values.contains(&value));
            (setting[at], changed) = (value, changed + 1);
            gpu.apply(index, &setting);
        }
    }
    let errors = play(&mut gpu).into_iter().zip(&expected).map(|(a, b)| relative_error(&a, b));
    let error = errors.fold(0.0, f64::max);
    println!("{changed} kernels: off by at most {error:.4}");
    assert!(changed > 0 && error < 5e-2);
    assert_eq!(gpu.backend.given_up(), []);
}

#[test]
#[ignore = "needs a device with cooperative matrices"]
fn thorough_tiles_can_go_without_matrices() {
    check_value(whole, "matrices", 0);
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn a_trial_times_every_kernel_and_leaves_no_trace() {
    let (graph, format) = (sample_model(256, 128), CacheFormat::K8V4);
    let mut gpu = load(lean, graph, format);
    let before = play(&mut gpu);
    gpu.focus(Workload { sequences: 1, rows_each: 1, depth: 200 });
    for (index, kernel) in gpu.kernels().iter().enumerate() {
        let time = gpu.time(index, &kernel.defaults());
        assert!(time.is_some_and(|it| it < Duration::MAX), "{} cannot run", kernel.name);
        assert!(gpu.verify(index, &kernel.defaults()), "{} differs from itself", kernel.name);
    }
    assert_eq!(play(&mut gpu), before);
}
