//! Every kernel as Metal would get it, and as far as a C++ compiler can tell what Apple's would say.

use std::collections::BTreeSet;
use std::process::Command;

use hone_graph::{CacheFormat, parallel};
use hone_wgpu::{Chip, Fragments, Variant, sample_model};
use naga::back::msl;
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};

use crate::models::{self, ARC, Models, RADEON, candidates, check_each, defaults};

/// What a device must offer, and half of Apple's limit.
const MOST_THREADS: u32 = 512;

pub fn validate(source: &str) -> Result<(naga::Module, ModuleInfo), String> {
    let module = naga::front::wgsl::parse_str(source).map_err(|it| it.emit_to_string(source))?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module);
    Ok((module, info.map_err(|it| it.emit_to_string(source))?))
}

/// With the options that wgpu has for a trusted module.
fn to_metal(module: &naga::Module, info: &ModuleInfo) -> Result<String, String> {
    let options = msl::Options {
        lang_version: (3, 1),
        zero_initialize_workgroup_memory: false,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..Default::default()
    };
    let written = msl::write_string(module, info, &options, &Default::default());
    let (text, written) = written.map_err(|it| it.to_string())?;
    let entry_point = written.entry_point_names.into_iter().next().expect("there is one");
    entry_point.map(|_| text).map_err(|it| it.to_string())
}

/// Puts WGSL sources through a C++ front end, each in a namespace of its own.
fn compile(sources: impl Iterator<Item = (String, String)>) -> Result<(), String> {
    let mut unit = include_str!("metal_stdlib.h").to_owned();
    for (number, (name, source)) in sources.enumerate() {
        let (module, info) = validate(&source)?;
        check_limits(&module, &info, Chip::APPLE).map_err(|it| format!("{name}: {it}"))?;
        let text = to_metal(&module, &info)?.replace("#include", "//");
        unit += &format!("#line 1 {name:?}\nnamespace kernel{number} {{ {text} }}\n");
    }
    let file = tempfile::Builder::new().suffix(".cpp").tempfile().unwrap();
    std::fs::write(&file, &unit).unwrap();
    let mut compiler = Command::new("clang++-19");
    // Metal has no doubles.
    compiler.args([
        "-std=c++20",
        "-fsyntax-only",
        "-w",
        "-Xclang",
        "-cl-single-precision-constant",
    ]);
    compiler.arg(file.path());
    let output = compiler.output().expect("clang++-19 is installed");
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

fn translate(variant: &Variant, chip: Chip) -> Result<(), String> {
    let (module, info) = validate(&variant.source())?;
    // Metal has no larger matrices.
    if chip.matrix <= 8 && chip.narrow_matrix == 0 {
        to_metal(&module, &info)?;
    }
    check_limits(&module, &info, chip)
}

fn check_limits(module: &naga::Module, info: &ModuleInfo, chip: Chip) -> Result<(), String> {
    let used = module.global_variables.iter().filter(|(handle, variable)| {
        variable.space == naga::AddressSpace::WorkGroup
            && !info.get_entry_point(0)[*handle].is_empty()
    });
    let size =
        |variable: &naga::GlobalVariable| module.types[variable.ty].inner.size(module.to_ctx());
    let bytes: u32 = used.map(|(_, variable)| size(variable).next_multiple_of(16)).sum();
    let threads: u32 = module.entry_points[0].workgroup_size.iter().product();
    match bytes as usize <= chip.workgroup_bytes && threads <= MOST_THREADS {
        true => Ok(()),
        false => Err(format!("{threads} threads with {bytes} bytes")),
    }
}

/// In units that share the cost of the header.
fn compile_all(all: BTreeSet<Variant>) {
    println!("{} variants", all.len());
    let all = Vec::from_iter(all);
    let of_unit = |unit: &&[Variant]| compile(unit.iter().map(|it| (it.to_string(), it.source())));
    for outcome in parallel::map(&Vec::from_iter(all.chunks(100)), parallel::cores(), of_unit) {
        outcome.unwrap_or_else(|it| panic!("{it}"));
    }
}

fn every_model_and_one_models_candidates() -> BTreeSet<Variant> {
    &defaults(&models::of_every_kind(), Chip::APPLE) | &candidates(&models::sample(), Chip::APPLE)
}

/// Under each value of each tuning parameter, and with each feature given up.
fn all_variants(models: &Models) -> BTreeSet<Variant> {
    let fallbacks = Chip::APPLE.fallbacks().into_iter().flat_map(|chip| defaults(models, chip));
    fallbacks.chain(candidates(models, Chip::APPLE)).collect()
}

fn without_repeats(models: &Models) -> Models {
    models.iter().map(models::without_repeats).collect()
}

#[test]
fn kernels_translate_within_apples_limits() {
    assert_eq!(Chip::APPLE.workgroup_bytes, 32 << 10);
    let all = every_model_and_one_models_candidates();
    let kernels = BTreeSet::from_iter(all.iter().map(|variant| variant.kernel));
    assert_eq!(kernels.len(), 43, "a kernel is missing from {kernels:?}");
    check_each(all, |it| translate(it, Chip::APPLE));
}

#[test]
#[ignore = "needs clang-19"]
fn kernels_pass_a_strict_compiler() {
    compile_all(all_variants(&without_repeats(
        &[models::all(), models::with_rare_attention()].concat(),
    )));
}

/// naga translates its sum of matrices, which Metal lacks.
#[test]
#[ignore = "needs clang-19"]
fn the_strict_compiler_refuses_the_first_releases_peak_kernel() {
    let peak = include_str!("first_release_peak.wgsl");
    let check = |source: String| compile([("peak".into(), source)].into_iter());
    let refusal = check(peak.into()).unwrap_err();
    assert!(refusal.contains("invalid operands to binary expression"), "{refusal}");
    check(peak.replace("sums0 + sums1 + sums2 + sums3", "sums0")).unwrap();
}

/// So the strict compiler misses nothing by taking each kind of op once.
#[test]
#[ignore = "takes minutes"]
fn thorough_repeated_ops_need_no_other_variants() {
    let models = models::all();
    assert_eq!(&all_variants(&models) - &all_variants(&without_repeats(&models)), BTreeSet::new());
}

/// Kernels that no software device can run, and those of a Mac with Intel's GPU.
#[test]
fn other_chips_keep_within_their_limits() {
    let discrete = Chip { chains: false, ..Chip::DISCRETE };
    let cramped = Chip { workgroup_bytes: 32 << 10, ..discrete };
    let intel = Chip { smallest_subgroup: 8, fragments: Fragments::Absent, ..cramped };
    let emulating = Chip { fragments: Fragments::Emulated, ..Chip::APPLE };
    let models = [64, 128, 256, 512].map(|size| (sample_model(256, size), CacheFormat::K8V4));
    for chip in [discrete, RADEON, intel, emulating, Chip::APPLE.plain()] {
        check_each(candidates(&models.to_vec(), chip), |it| translate(it, chip));
    }
    check_each(candidates(&models::sample(), ARC), |it| translate(it, ARC));
}
