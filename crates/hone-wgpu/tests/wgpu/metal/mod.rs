//! Every kernel as Metal would get it, and as far as a C++ compiler can tell what Apple's would say.

use std::collections::BTreeSet;
use std::process::Command;

use hone_graph::{Builder, CacheFormat, Graph, Head, Norm};
use hone_testkit::preset_graph;
use hone_weights::{Tensor, TensorType};
use hone_wgpu::{Chip, Fragments, Variant, sample_model, variants};
use naga::back::msl;
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};

/// What a device must offer, and half of Apple's limit.
const MOST_THREADS: u32 = 512;

fn validate(source: &str) -> Result<(naga::Module, ModuleInfo), String> {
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
    if chip.matrix <= 8 {
        to_metal(&module, &info)?;
    }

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

/// Zeros of one type, in every kernel that reads weights.
fn model_of(kind: TensorType) -> Graph {
    let mut g = Builder::default();
    let table = g.weight(&Tensor::new("table", kind, &[256, 8], vec![0; kind.bytes_for(2048)]));
    let norm =
        Norm { weight: g.weight(&Tensor::from_f32("norm", &[256], &[0.0; 256])), epsilon: 1.0 };
    let x = g.embed(table, 1.0);
    g.logits(x, Head { norm, weight: table, cap: None });
    g.finish().unwrap()
}

/// Every tensor type, head size and cache format, and the families whose ops the sample lacks.
fn models() -> Vec<(Graph, CacheFormat)> {
    let families = ["tiny-gemma4", "tiny-gemma4-moe", "tiny-lfm2", "tiny-nemotron_h"]
        .map(|it| preset_graph(it, "f32"));
    let others = TensorType::ALL.map(model_of).into_iter().chain(families);
    let of_size = |size| CacheFormat::ALL.map(|format| (sample_model(256, size), format));
    let sizes = [64, 128, 256, 512].into_iter().flat_map(of_size);
    sizes.chain(others.map(|graph| (graph, CacheFormat::F16))).collect()
}

fn check(chip: Chip, all: BTreeSet<Variant>) -> BTreeSet<&'static str> {
    for variant in &all {
        translate(variant, chip).unwrap_or_else(|fault| panic!("{variant}: {fault}"));
    }
    println!("{} variants", all.len());
    all.iter().map(|variant| variant.kernel).collect()
}

fn every_model_and_one_models_candidates() -> BTreeSet<Variant> {
    let defaults =
        models().into_iter().map(|(graph, format)| variants(graph, format, Chip::APPLE, false));
    let candidates = variants(sample_model(256, 128), CacheFormat::K8V4, Chip::APPLE, true);
    defaults.chain([candidates]).flat_map(Result::unwrap).collect()
}

#[test]
fn kernels_translate_within_apples_limits() {
    assert_eq!(Chip::APPLE.workgroup_bytes, 32 << 10);
    let kernels = check(Chip::APPLE, every_model_and_one_models_candidates());
    assert_eq!(kernels.len(), 26, "a kernel is missing from {kernels:?}");
}

#[test]
#[ignore = "needs clang-19"]
fn kernels_pass_a_strict_compiler() {
    let mut all = every_model_and_one_models_candidates();
    // What a Mac falls back to.
    for chip in Chip::APPLE.fallbacks() {
        all.extend(variants(sample_model(256, 128), CacheFormat::K8V4, chip, false).unwrap());
    }
    println!("{} variants", all.len());
    compile(all.iter().map(|it| (it.to_string(), it.source()))).unwrap_or_else(|it| panic!("{it}"));
}

/// naga translates this, and the first release's peak kernel had it.
#[test]
#[ignore = "needs clang-19"]
fn the_strict_compiler_refuses_a_sum_of_matrices() {
    let all = variants(model_of(TensorType::F32), CacheFormat::F16, Chip::APPLE, false).unwrap();
    let peak = all.iter().find(|it| it.kernel == "peak_flops").unwrap().source();
    let adding = peak.replace("coopStoreT(sums0,", "coopStoreT(sums0 + sums1,");
    let refusal = compile([("peak_flops".into(), adding)].into_iter()).unwrap_err();
    assert!(refusal.contains("invalid operands to binary expression"), "{refusal}");
}

#[test]
#[ignore = "takes minutes"]
fn thorough_every_candidate_of_every_model() {
    let wide = (sample_model(4096, 128), CacheFormat::K8V4);
    let all = models()
        .into_iter()
        .chain([wide])
        .map(|(graph, format)| variants(graph, format, Chip::APPLE, true));
    check(Chip::APPLE, all.flat_map(Result::unwrap).collect());
}

/// Kernels that no software device can run: NVIDIA's and AMD's, and those of a Mac with Intel's GPU.
#[test]
fn other_chips_keep_within_their_limits() {
    let cramped = Chip { workgroup_bytes: 32 << 10, ..Chip::DISCRETE };
    let intel = Chip { smallest_subgroup: 8, fragments: Fragments::Absent, ..cramped };
    let amd = Chip { subgroup: 64, smallest_subgroup: 32, workgroup_bytes: 64 << 10, ..intel };
    let emulating = Chip { fragments: Fragments::Emulated, ..Chip::APPLE };
    for chip in [Chip::DISCRETE, amd, intel, emulating, Chip::APPLE.plain()] {
        let of_size =
            |size| variants(sample_model(256, size), CacheFormat::K8V4, chip, true).unwrap();
        check(chip, [64, 128, 256, 512].into_iter().flat_map(of_size).collect());
    }
}
