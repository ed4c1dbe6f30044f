//! Every kernel as Metal would get it. Only a Mac can compile the result.

use std::collections::BTreeSet;

use hone_graph::{Builder, CacheFormat, Graph, Head, Norm};
use hone_testkit::preset_graph;
use hone_weights::{Tensor, TensorType};
use hone_wgpu::{Chip, Variant, sample_model, variants};
use naga::back::msl;
use naga::valid::{Capabilities, ValidationFlags, Validator};

/// What a device must offer, and half of Apple's limit.
const MOST_THREADS: u32 = 512;

fn translate(variant: &Variant, chip: Chip) -> Result<(), String> {
    let source = variant.source();
    let module = naga::front::wgsl::parse_str(&source).map_err(|it| it.emit_to_string(&source))?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module);
    let info = info.map_err(|it| it.emit_to_string(&source))?;
    // Metal has no larger matrices.
    if chip.matrix <= 8 {
        let options = msl::Options { lang_version: (3, 1), ..Default::default() };
        let (_, written) = msl::write_string(&module, &info, &options, &Default::default())
            .map_err(|it| it.to_string())?;
        written
            .entry_point_names
            .into_iter()
            .try_for_each(|it| it.map(drop))
            .map_err(|it| it.to_string())?;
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

#[test]
fn every_model_and_one_models_candidates() {
    assert_eq!(Chip::APPLE.workgroup_bytes, 32 << 10);
    let defaults =
        models().into_iter().map(|(graph, format)| variants(graph, format, Chip::APPLE, false));
    let candidates = variants(sample_model(256, 128), CacheFormat::K8V4, Chip::APPLE, true);
    let kernels =
        check(Chip::APPLE, defaults.chain([candidates]).flat_map(Result::unwrap).collect());
    assert_eq!(kernels.len(), 24, "a kernel is missing from {kernels:?}");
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
    let amd = Chip { subgroup: 64, workgroup_bytes: 64 << 10, ..Chip::CARD };
    let cramped = Chip { workgroup_bytes: 32 << 10, ..Chip::CARD };
    for chip in [Chip::CARD, amd, cramped, Chip::APPLE.plain()] {
        let of_size =
            |size| variants(sample_model(256, size), CacheFormat::K8V4, chip, true).unwrap();
        check(chip, [64, 128, 256, 512].into_iter().flat_map(of_size).collect());
    }
}
