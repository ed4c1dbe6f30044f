//! Holds each value of each tuning parameter to the reference.

use std::time::Duration;

use hone_gpu::Backend;
use hone_graph::{CacheFormat, Workload};
use hone_testkit::tuning::Script;
use hone_tune::Tunable;
use hone_wgpu::{Chip, sample_model};

use crate::{lean, load, whole};

/// Sequences, and the rows of each: a prefill, a decode and a batch.
const STEPS: [(usize, usize); 3] = [(1, 203), (1, 1), (3, 3)];

fn check(chip: impl Fn(Chip) -> Chip, head_size: usize, format: CacheFormat) {
    // Long enough for each setting to divide a row differently.
    let graph = sample_model(2304, head_size);
    Script::new(&graph, format, &STEPS).check_candidates(load(chip, graph, format), 5e-2);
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
    let (script, mut gpu) = (Script::new(&graph, format, &STEPS), load(chip, graph, format));
    let changed = script.apply(&mut gpu, |kernel| {
        let at = kernel.parameters.iter().position(|it| it.name == name)?;
        let mut setting = kernel.defaults();
        assert!(setting[at] != value && kernel.parameters[at].values.contains(&value));
        setting[at] = value;
        Some(setting)
    });
    let error = script.error(&mut gpu);
    println!("{} kernels: off by at most {error:.4}", changed.len());
    assert!(!changed.is_empty() && error < 5e-2);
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
    let (script, mut gpu) = (Script::new(&graph, format, &STEPS), load(lean, graph, format));
    let before = script.play(&mut gpu);
    gpu.focus(Workload { sequences: 1, rows_each: 1, depth: 200 });
    for (index, kernel) in gpu.kernels().iter().enumerate() {
        let time = gpu.time(index, &kernel.defaults());
        assert!(time.is_some_and(|it| it < Duration::MAX), "{} cannot run", kernel.name);
        assert!(gpu.verify(index, &kernel.defaults()), "{} differs from itself", kernel.name);
    }
    assert_eq!(script.play(&mut gpu), before);
}
