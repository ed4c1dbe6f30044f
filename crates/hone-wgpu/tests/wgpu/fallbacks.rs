//! Each optional feature and each variant of a kernel fails in turn, and the GPU is still used.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock, Mutex};

use hone_gpu::Backend;
use hone_graph::reference::Reference;
use hone_graph::{CacheFormat, Device};
use hone_testkit::{Random, logits, relative_error};
use hone_wgpu::{Adapter, Chip, Feature, Unavailable, Variant, Wgpu, sample_model};

use crate::{adapter, emulating, lean, whole};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    DoesNotCompile,
    WrongResults,
}

const FAULTS: [Fault; 2] = [Fault::DoesNotCompile, Fault::WrongResults];

/// In the kernels that `is_hit` chooses, given each one's source and whether dispatch is native.
fn planted(
    sound: &Adapter,
    fault: Fault,
    is_hit: impl Fn(&Variant, &str, bool) -> bool + Send + Sync + 'static,
) -> Adapter {
    sound.editing_kernels(move |variant, is_native| {
        let source = variant.source();
        assert!(source.contains("    run();"));
        let call = if fault == Fault::DoesNotCompile { "run(;" } else { "" };
        is_hit(variant, &source, is_native).then(|| source.replace("    run();", call))
    })
}

/// On other tokens than the check's.
fn play(device: &mut dyn Device) -> Vec<Vec<f32>> {
    logits(device, &Random::new(3).tokens(65, 50), 64)
}

/// What it has given up, once it has passed its check and has run a model rightly.
fn given_up_by(faulty: Adapter) -> Vec<String> {
    static EXPECTED: LazyLock<Vec<Vec<f32>>> =
        LazyLock::new(|| play(&mut Reference::new(sample_model(256, 128), CacheFormat::K8V4)));
    let home = tempfile::tempdir().unwrap();
    let checked = faulty.clone().checked(home.path()).unwrap();
    let later = faulty.checked(home.path()).unwrap();
    assert_eq!((later.chip, &later.given_up), (checked.chip, &checked.given_up));

    let mut gpu = Wgpu::load(checked, sample_model(256, 128), CacheFormat::K8V4).unwrap();
    for (actual, expected) in play(&mut gpu).iter().zip(&*EXPECTED) {
        assert!(relative_error(actual, expected) < 0.1);
    }
    assert!(gpu.backend.given_up().iter().all(|it| !it.why.is_empty()));
    gpu.backend.given_up().into_iter().map(|it| it.what).collect()
}

/// The kernels with `sign` in their source fail.
fn check_feature(chip: impl Fn(Chip) -> Chip, feature: Feature, sign: &'static str) {
    // A large card's arithmetic has integer dot products.
    let sound = adapter(|it| Chip { converts_slowly: true, ..chip(it) });
    assert!(sound.chip.has(feature), "this device has no {}", feature.name());
    for fault in FAULTS {
        let given_up = given_up_by(planted(&sound, fault, move |_, text, _| text.contains(sign)));
        println!("{feature:?}, {fault:?}: {given_up:?}");
        let lost = Feature::ALL.into_iter().filter(|&it| sound.chip.has(it));
        let lost = lost.filter(|&it| !sound.chip.without(feature).has(it)).map(Feature::name);
        match fault {
            Fault::WrongResults => assert_eq!(given_up, Vec::from_iter(lost)),
            Fault::DoesNotCompile => {
                assert!(!given_up.is_empty() && given_up.iter().all(|it| it.contains("a variant")));
            }
        }
    }
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn without_subgroups() {
    check_feature(|it| whole(lean(it)), Feature::Subgroups, "subgroup_invocation_id");
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn without_integer_dots() {
    check_feature(|it| whole(lean(it)), Feature::IntegerDots, "dot4I8Packed");
}

/// A software device runs dispatches in turn, so it can chain too.
#[test]
#[cfg(not(target_vendor = "apple"))]
#[ignore = "needs a Vulkan device"]
fn without_chaining() {
    let sound = adapter(|it| Chip { chains: true, ..lean(it) });
    assert_eq!(given_up_by(sound.clone()), [""; 0]);
    let never_counted = sound.editing_kernels(|variant, _| {
        // lavapipe ends any loop after 65,535 rounds.
        let source = variant.source().replace("1u << 19u", "4u");
        let counting = if variant.kernel == "embed" { "" } else { "    count_as_finished();" };
        source.contains("chain_words").then(|| source.replace("    count_as_finished();", counting))
    });
    let checked = never_counted.checked(tempfile::tempdir().unwrap().path()).unwrap();
    let [given_up] = &checked.given_up[..] else { panic!("{:?}", checked.given_up) };
    assert!(given_up.what == Feature::Chaining.name() && given_up.why.contains("in vain"));
}

/// Where there are no matrices, these are also all the kernels with f16.
#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn without_fragments() {
    check_feature(emulating, Feature::Fragments, "fn mma(");
}

#[test]
#[ignore = "needs a device with cooperative matrices"]
fn thorough_without_matrices() {
    check_feature(whole, Feature::Matrices, "coopMultiplyAdd");
}

#[test]
#[ignore = "needs a device with cooperative matrices"]
fn thorough_without_f16() {
    check_feature(emulating_with_matrices, Feature::Matrices, "enable f16");
}

fn emulating_with_matrices(chip: Chip) -> Chip {
    Chip { matrix: chip.matrix, ..emulating(chip) }
}

#[test]
#[cfg(not(target_vendor = "apple"))]
#[ignore = "needs a Vulkan device"]
fn without_native_dispatch() {
    for fault in FAULTS {
        let given_up = given_up_by(planted(&adapter(lean), fault, |_, _, is_native| is_native));
        assert_eq!(given_up.last().unwrap(), Feature::NativeDispatch.name(), "{fault:?}");
    }
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn a_device_on_which_nothing_works_is_refused() {
    let faulty = planted(&adapter(lean), Fault::WrongResults, |_, _, _| true);
    let refusal = faulty.checked(tempfile::tempdir().unwrap().path()).map(drop);
    assert!(matches!(refusal, Err(Unavailable::Faulty { fault, .. }) if fault.contains("wrong")));
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn thorough_without_each_variant() {
    let (sound, used) = (adapter(lean), Arc::new(Mutex::new(BTreeSet::new())));
    let noted = used.clone();
    // An edit, though it changes nothing, so that kernels from earlier tests are compiled again.
    let noting = sound.editing_kernels(|it, _| Some(it.source())).editing_kernels(move |it, _| {
        noted.lock().unwrap().insert(it.clone());
        None
    });
    noting.check().unwrap();
    let used = used.lock().unwrap().clone();
    assert!(used.len() > 15 && given_up_by(sound.clone()).is_empty());
    given_up_by(adapter(|it| lean(it).without(Feature::Subgroups)));
    for variant in used {
        for fault in FAULTS {
            let hit = variant.clone();
            let given_up = given_up_by(planted(&sound, fault, move |it, _, _| *it == hit));
            println!("{variant}, {fault:?}: {given_up:?}");
            if fault == Fault::DoesNotCompile {
                assert_eq!(given_up, [format!("a variant of the kernel {}", variant.kernel)]);
            }
        }
    }
}
