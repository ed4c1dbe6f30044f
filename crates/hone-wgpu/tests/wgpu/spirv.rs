//! The SPIR-V that hone gives to drivers, in Khronos's validator. `tools/gpu/compilers.sh` runs it.

use std::collections::BTreeSet;
use std::process::Command;

use hone_wgpu::{Chip, Variant, to_spirv};
use naga::valid::Capabilities;

use crate::models::{self, ARC, RADEON, candidates, check_each, defaults};

fn validate(words: &[u32]) -> Result<(), String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytemuck::cast_slice(words)).unwrap();
    let mut validator = Command::new("spirv-val");
    let output = validator.args(["--target-env", "vulkan1.3"]).arg(file.path()).output();
    let output = output.expect("spirv-val is installed");
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}

fn check(all: BTreeSet<Variant>) {
    check_each(all, |it| validate(&to_spirv(&it.source(), Capabilities::all())?));
}

fn chips() -> [Chip; 5] {
    let older_arc = Chip { smallest_subgroup: 8, narrow_matrix: 8, ..ARC };
    [Chip::DISCRETE, RADEON, ARC, older_arc, Chip::DISCRETE.plain()]
}

/// Every kernel for each kind of chip, and each way to multiply tiles.
#[test]
#[ignore = "needs spirv-val"]
fn kernels_validate() {
    let (flagship, sample) = (models::flagship(), models::sample());
    let mut all = &defaults(&flagship, Chip::DISCRETE) | &defaults(&sample, Chip::DISCRETE.plain());
    let every_kind = defaults(&models::of_every_kind(), Chip::DISCRETE);
    for variant in every_kind {
        if all.iter().all(|it| it.kernel != variant.kernel) {
            all.insert(variant);
        }
    }
    for chip in chips() {
        let tiled = candidates(&sample, chip).into_iter();
        let has_matrices = |it: &Variant| it.to_string().contains("\"MATRIX\": 16");
        let mut tiled = Vec::from_iter(tiled.filter(has_matrices));
        tiled.dedup_by_key(|it| it.kernel);
        all.extend(tiled);
    }
    check(all);
}

/// So the validator is recent enough to know that rule.
#[test]
#[ignore = "needs spirv-val"]
fn the_validator_refuses_nagas_own_layout() {
    let source = "struct Pair { a: u32, b: u32 } var<private> pair: Pair;
        @group(0) @binding(0) var<storage, read_write> words: array<u32>;
        @compute @workgroup_size(1) fn main() { words[0] = pair.b; }";
    let (module, info) = crate::metal::validate(source).unwrap();
    let options = naga::back::spv::Options { lang_version: (1, 6), ..Default::default() };
    let unedited = naga::back::spv::write_vec(&module, &info, &options, None).unwrap();
    assert!(validate(&unedited).unwrap_err().contains("10684"));
    validate(&to_spirv(source, Capabilities::all()).unwrap()).unwrap();
}

#[test]
#[ignore = "needs spirv-val, and takes minutes"]
fn thorough_kernels_of_every_model_validate() {
    let (all, flagship) = (models::all(), models::flagship());
    let of_chip = |chip| &defaults(&all, chip) | &candidates(&flagship, chip);
    check(chips().into_iter().flat_map(of_chip).collect());
}
