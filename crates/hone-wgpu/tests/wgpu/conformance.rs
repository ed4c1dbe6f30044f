//! The suite that every device runs, and the families' logits.

use std::time::Instant;

use hone_testkit::conformance::{CASES, Load, run_all};
use hone_testkit::split::LoadPart;
use hone_testkit::{drafted_replies, drafter_oracle, image_oracle, oracle};
use hone_tune::Tunable;
use hone_wgpu::{Adapter, Chip, Wgpu};

use crate::{emulating, large, lean, load, whole};

/// All cases, unless some are named. `HONE_CASES` narrows them further, for slow emulators.
fn run(names: &[&str], chip: impl Fn(Chip) -> Chip) {
    run_tuned(names, chip, |gpu| gpu);
}

fn run_tuned(names: &[&str], chip: impl Fn(Chip) -> Chip, tune: fn(Wgpu) -> Wgpu) {
    let is_wanted = |name| names.is_empty() || names.contains(&name);
    let mut cases: Vec<_> = CASES.iter().filter(|case| is_wanted(case.name)).collect();
    assert!(cases.len() >= names.len(), "a case of {names:?} is gone");
    if let Ok(chosen) = std::env::var("HONE_CASES") {
        cases.retain(|case| chosen.split(',').any(|name| name == case.name));
        assert!(!cases.is_empty(), "this test runs none of {chosen}");
    }
    for case in cases {
        let start = Instant::now();
        (case.run)(&|graph, format| Box::new(tune(load(&chip, graph, format))));
        println!("{}: passed in {:.1?}", case.name, start.elapsed());
    }
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn every_case() {
    run(&[], lean);
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn images_match_the_oracle() {
    image_oracle::check(&|graph, format| Box::new(load(|chip| chip, graph, format)));
}

/// There is a folder for each family, and two more for Gemma 4.
#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn every_familys_logits() {
    let load: LoadPart = &|graph, format| Box::new(load(lean, graph, format));
    let judge = |name| oracle::gpu_verdicts(load, &format!("folders/{name}"));
    oracle::report(oracle::layouts().into_iter().flat_map(judge));
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn drafters_match_their_oracles() {
    let load: LoadPart = &|graph, format| Box::new(load(lean, graph, format));
    let judge = |(name, _)| oracle::gpu_verdicts(load, &format!("drafters/{name}"));
    oracle::report(drafter_oracle::DRAFTERS.into_iter().flat_map(judge));
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn replies_are_the_same_with_a_drafter() {
    let load: LoadPart = &|graph, format| Box::new(load(lean, graph, format));
    for (name, _) in drafter_oracle::DRAFTERS {
        let folder = tempfile::tempdir().unwrap();
        println!(
            "{}",
            drafted_replies::check(&|graph, format| load(graph, format), name, folder.path())
        );
    }
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn turns_are_the_same_with_drafts_and_a_cached_prefix() {
    for preset in drafted_replies::PRESETS_FOR_TURNS {
        let folder = tempfile::tempdir().unwrap();
        let load: Load = &|graph, format| Box::new(load(lean, graph, format));
        drafted_replies::check_turns(load, preset, folder.path());
    }
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn text_encoders_match_their_oracles() {
    hone_testkit::text_encoders::check(&|graph, format| Box::new(load(lean, graph, format)));
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn logits_match_every_oracle() {
    oracle::check_gpu(&|graph, format| Box::new(load(lean, graph, format)));
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn in_small_shards_and_submissions() {
    let cut = |chip| Chip { shard_bytes: 64 << 10, submission_operations: 2e5, ..lean(chip) };
    run(&["embeddings", "ffns", "experts"], cut);
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn thorough_as_a_large_gpu() {
    run(&[], large);
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn thorough_with_all_features() {
    run(&[], |chip| chip);
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn thorough_logits_with_all_features() {
    let chip = |chip| Chip { converts_slowly: true, ..chip };
    oracle::check_gpu(&|graph, format| Box::new(load(chip, graph, format)));
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn thorough_without_optional_features() {
    run(&[], Chip::plain);
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn thorough_with_metals_tiles() {
    run(&["large_activations", "entries"], |chip| Chip { scalar_tiles: true, ..whole(chip) });
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn thorough_with_whole_matrices() {
    run(&[], whole);
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn thorough_with_emulated_fragments() {
    run(&[], emulating);
}

/// As on a Mac.
#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn thorough_through_wgpu_alone() {
    let mut adapter = Adapter::open_through_wgpu().unwrap();
    adapter.chip = lean(adapter.chip);
    run_all(&|graph, format| Box::new(Wgpu::load(adapter.clone(), graph, format).unwrap()));
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn thorough_with_integer_matmuls() {
    run_tuned(&["embeddings", "ffns", "large_activations"], lean, |mut gpu| {
        for (index, kernel) in gpu.kernels().into_iter().enumerate() {
            let value = |it: &hone_tune::Parameter| match it.name {
                "arithmetic" if it.values.contains(&2) => 2,
                _ => it.default,
            };
            gpu.apply(index, &Vec::from_iter(kernel.parameters.iter().map(value)));
        }
        gpu
    });
}
