//! The first-use check, and a device that is lost, drops work or stands idle.

use std::time::Duration;

use hone_graph::{CacheFormat, Device, DeviceError, Step, Workload};
use hone_wgpu::{Adapter, Chip, Unavailable, Wgpu, sample_model};

use crate::{adapter, emulating, large, lean, own_adapter, whole};

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn a_device_is_checked_once() {
    let home = tempfile::tempdir().unwrap();
    let sound = adapter(lean).checked(home.path()).unwrap();
    assert_eq!(sound.chip, adapter(lean).chip, "it passed only without some feature");
    // This one cannot run anything, so it passes only by the first one's mark.
    let broken = adapter(lean).editing_kernels(|_, _| Some("no kernel".into()));
    assert!(broken.clone().checked(home.path()).is_ok());
    let elsewhere = tempfile::tempdir().unwrap();
    assert!(matches!(broken.checked(elsewhere.path()), Err(Unavailable::Faulty { .. })));
}

/// One model's weights may call for plain kernels, which says nothing of the device.
#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn a_pass_with_plain_kernels_does_not_keep_the_others_from_later_loads() {
    let home = tempfile::tempdir().unwrap();
    adapter(Chip::plain).checked(home.path()).unwrap();
    assert_eq!(adapter(lean).checked(home.path()).unwrap().chip, adapter(lean).chip);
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
    as_a_mac().check().unwrap();
}

fn as_a_mac() -> Adapter {
    let mut adapter = Adapter::open_through_wgpu().unwrap();
    adapter.chip = lean(adapter.chip);
    adapter
}

fn decoding(adapter: &Adapter) -> (Wgpu, Step) {
    let gpu = Wgpu::load(adapter.clone(), sample_model(256, 128), CacheFormat::K8V4).unwrap();
    let mut step = gpu.random_step(Workload { sequences: 1, rows_each: 1, depth: 0 });
    step.spans[0].outputs[0].logits = true;
    (gpu, step)
}

/// The second step finds the first one's results in every buffer. It has four command buffers: the
/// model, a copy of the logits, sampling and a copy of the token.
#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn a_command_buffer_that_fails_in_silence_gives_no_stale_token() {
    for number in 1..=5 {
        let adapter = as_a_mac();
        let (mut gpu, step) = decoding(&adapter);
        let first = gpu.run(step.clone()).unwrap();
        adapter.drop_command_buffer(number);
        match gpu.run(step) {
            Ok(second) => assert!(number == 5 && second.rows[0].logits == first.rows[0].logits),
            Err(error) => assert!(number < 5 && error.to_string().contains("dropped"), "{error}"),
        }
    }
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn a_copy_between_steps_that_fails_in_silence_is_found() {
    let adapter = as_a_mac();
    let (mut gpu, step) = decoding(&adapter);
    gpu.run(step.clone()).unwrap();
    adapter.drop_command_buffer(1);
    let error = gpu.copy_page(0, 1).and_then(|()| gpu.run(step)).unwrap_err();
    assert!(error.to_string().contains("dropped"), "{error}");
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn an_idle_device_touches_its_buffers_for_a_while_and_changes_none() {
    let adapter = as_a_mac();
    let (mut gpu, step) = decoding(&adapter);
    let before = gpu.run(step.clone()).unwrap().rows.remove(0).logits;
    let (touches, patience) = (adapter.keep_resident(Duration::MAX), Duration::from_secs(60));
    // The weights, the scratch, the tables, the pages and the states.
    assert!(touches.recv_timeout(patience).unwrap() >= 5);
    assert_eq!(gpu.run(step).unwrap().rows[0].logits, before);

    let expired = adapter.keep_resident(Duration::from_millis(300));
    assert!(expired.recv_timeout(Duration::from_secs(1)).is_err());
    drop(gpu);
    // One round may have begun before that.
    assert!((0..2).any(|_| touches.recv_timeout(patience) == Ok(0)));
    drop(adapter);
    assert!(touches.iter().count() <= 1);
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn a_lost_device_gives_errors() {
    let adapter = own_adapter();
    let mut gpu = Wgpu::load(adapter.clone(), sample_model(256, 128), CacheFormat::K8V4).unwrap();
    let step = gpu.random_step(Workload { sequences: 1, rows_each: 1, depth: 0 });
    gpu.submit(step.clone()).unwrap();
    adapter.lose();
    let faults = [gpu.collect().map(drop), gpu.submit(step), gpu.read_page(0, &mut Vec::new())];
    for fault in faults {
        assert!(matches!(&fault, Err(DeviceError::Failed(it)) if it.contains("lost")), "{fault:?}");
    }
    gpu.release_pages(&[0]);
    gpu.release_slot(0);
}
