//! The first-use check, and a device that is lost.

use hone_graph::{CacheFormat, Device, DeviceError, Workload};
use hone_wgpu::{Adapter, Chip, Unavailable, Wgpu, sample_model};

use crate::{adapter, emulating, large, lean, own_adapter, whole};

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn a_device_is_checked_once() {
    let home = tempfile::tempdir().unwrap();
    let sound = adapter(lean).checked(home.path()).unwrap();
    assert_eq!(sound.chip, adapter(lean).chip, "it passed only without some feature");
    // This one cannot run anything, so it passes only by the first one's mark.
    let lost = own_adapter();
    lost.lose();
    assert!(lost.clone().checked(home.path()).is_ok());
    let elsewhere = tempfile::tempdir().unwrap();
    assert!(matches!(lost.checked(elsewhere.path()), Err(Unavailable::Faulty { .. })));
}

/// With tiles planned for smaller subgroups than there are, half of each product is never made.
#[test]
#[ignore = "needs a device with cooperative matrices"]
fn thorough_wrong_matrices_are_given_up() {
    let (home, faulty) = (
        tempfile::tempdir().unwrap(),
        adapter(|it| Chip { subgroup: it.subgroup / 2, ..whole(it) }),
    );
    assert!(faulty.chip.matrix > 0, "this device has no matrices");
    assert!(faulty.check().unwrap_err().contains("wrong logits"));
    assert_eq!(faulty.checked(home.path()).unwrap().chip.matrix, 0);
}

/// No compiler knows matrices of this size.
#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn a_variant_that_does_not_compile_costs_only_itself() {
    let faulty = adapter(|it| Chip { matrix: 4, ..whole(it) });
    faulty.check().unwrap();
    assert!(faulty.measure_limits().unwrap().operations_per_second > 0.0);
}

/// The few kernels of a real GPU's kind that a software device can afford in every run.
#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn the_check_passes_with_a_large_gpus_plans() {
    adapter(large).check().unwrap();
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn the_check_passes_with_emulated_fragments() {
    adapter(emulating).check().unwrap();
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn the_check_passes_through_wgpu_alone() {
    let mut adapter = Adapter::open_through_wgpu().unwrap();
    adapter.chip = lean(adapter.chip);
    adapter.check().unwrap();
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn a_lost_device_gives_errors() {
    let adapter = own_adapter();
    let mut gpu = Wgpu::load(adapter.clone(), sample_model(256, 128), CacheFormat::K8V4).unwrap();
    let step = gpu.random_step(Workload { sequences: 1, rows_each: 1, depth: 0 });
    gpu.submit(step.clone()).unwrap();
    adapter.lose();
    let faults = [gpu.collect().map(drop), gpu.submit(step), gpu.read_page(0).map(drop)];
    for fault in faults {
        assert!(matches!(&fault, Err(DeviceError::Failed(it)) if it.contains("lost")), "{fault:?}");
    }
    gpu.release_pages(&[0]);
    gpu.release_slot(0);
}
