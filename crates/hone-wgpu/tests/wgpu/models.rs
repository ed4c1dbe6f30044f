//! The models and chips whose kernels go through other machines' compilers.

use std::collections::{BTreeSet, HashSet};

use hone_graph::{
    Attention, Builder, CacheFormat, Graph, LmHead, Mask, Norm, Op, Pairing, Rope, parallel,
};
use hone_testkit::conformance::image_encoder;
use hone_testkit::{catalog_graphs, preset_graph};
use hone_weights::{Tensor, TensorType};
use hone_wgpu::{Chip, Fragments, Variant, sample_model, variants};

pub type Models = Vec<(Graph, CacheFormat)>;

/// RDNA 3 and 4.
pub const RADEON: Chip = Chip {
    subgroup: 64,
    chooses_subgroups: true,
    fragments: Fragments::Absent,
    workgroup_bytes: 64 << 10,
    chains: false,
    ..Chip::DISCRETE
};

/// The B series. The A series has subgroups from 8, and products of that width.
pub const ARC: Chip = Chip {
    subgroup: 32,
    smallest_subgroup: 16,
    matrix: 0,
    narrow_matrix: 16,
    workgroup_bytes: 32 << 10,
    ..RADEON
};

/// Zeros of one type, in every kernel that reads weights.
fn model_of(kind: TensorType) -> Graph {
    let mut g = Builder::default();
    let table = g.weight(&Tensor::new("table", kind, &[256, 8], vec![0; kind.bytes_for(2048)]));
    let norm =
        Norm { weight: g.weight(&Tensor::from_f32("norm", &[256], &[0.0; 256])), epsilon: 1.0 };
    let x = g.embed(table, 1.0);
    g.logits(x, LmHead { norm: Some(norm), weight: table, cap: None });
    g.finish().unwrap()
}

/// Attention with the options that the other models may lack.
pub fn with_rare_attention() -> Models {
    let mut g = Builder::default();
    let mut zeros = |name: &str, shape: &[usize]| {
        g.weight(&Tensor::from_f32(name, shape, &vec![0.0; shape.iter().product()]))
    };
    let (table, norm) =
        (zeros("table", &[256, 8]), Norm { weight: zeros("norm", &[256]), epsilon: 1.0 });
    let (sinks, wide, narrow) =
        (zeros("sinks", &[2]), zeros("wide", &[256, 256]), zeros("narrow", &[256, 128]));
    let plain = Attention::new([2, 2, 128], Rope::new(Vec::new(), Pairing::Halves));
    let x = g.embed(table, 1.0);
    for (attention, values) in [
        (Attention { mask: Mask::BidirectionalInRanges, ..plain.clone() }, wide),
        (Attention { sinks: Some(sinks), value_size: 64, ..plain }, narrow),
    ] {
        let inputs = g.project(x, norm, [wide, wide, values]);
        g.attend(inputs, attention);
    }
    g.logits(x, LmHead { norm: Some(norm), weight: table, cap: None });
    vec![(g.finish().unwrap(), CacheFormat::K8V4)]
}

/// The first-use check's.
pub fn sample() -> Models {
    vec![(sample_model(256, 128), CacheFormat::K8V4)]
}

/// Every tensor type, head size and cache format, and the families whose ops the sample lacks.
pub fn of_every_kind() -> Models {
    let families = [
        "tiny-gemma4",
        "tiny-gemma4-moe",
        "tiny-lfm2",
        "tiny-nemotron_h",
        "tiny-qwen4exp",
        "tiny-inkling",
    ]
    .map(|it| preset_graph(it, "f32"));
    let others = TensorType::ALL.map(model_of).into_iter().chain(families).chain([image_encoder()]);
    let of_size = |size| CacheFormat::ALL.map(|format| (sample_model(256, size), format));
    let sizes = [64, 128, 256, 512].into_iter().flat_map(of_size);
    sizes.chain(others.map(|graph| (graph, CacheFormat::F16))).collect()
}

/// The model that most users get.
#[cfg_attr(target_vendor = "apple", expect(dead_code))]
pub fn flagship() -> Models {
    of_catalog(&["qwen3.6-35b-a3b"])
}

pub fn all() -> Models {
    [of_every_kind(), of_catalog(&[])].concat()
}

fn of_catalog(ids: &[&str]) -> Models {
    let graphs = catalog_graphs(tempfile::tempdir().unwrap().path(), ids);
    graphs.into_iter().map(|graph| (graph, CacheFormat::K8V4)).collect()
}

/// With only the first of the ops that are alike, which is many times quicker to plan.
pub fn without_repeats((graph, format): &(Graph, CacheFormat)) -> (Graph, CacheFormat) {
    let describe = |op: &Op| {
        let tensors = op.weights().into_iter().map(|it| (graph[it].kind(), graph[it].shape()));
        let widths = op.values().into_iter().map(|it| it.width);
        let mask = op.attention().map(|it| it.mask as u8);
        (graph.signature(op, *format), mask, Vec::from_iter(tensors), Vec::from_iter(widths))
    };
    let distinct = |entry| {
        let mut seen = HashSet::new();
        let mut groups = Vec::from_iter(graph.entry(entry).map(|op| graph.group(op)));
        groups.retain(|it| {
            seen.insert(Vec::from_iter(graph.all_ops()[it.clone()].iter().map(describe)))
        });
        groups.into_iter().flatten().collect()
    };
    (graph.part(&Vec::from_iter(graph.entries().map(distinct)), Vec::new()), *format)
}

pub fn defaults(models: &Models, chip: Chip) -> BTreeSet<Variant> {
    planned(models, chip, false)
}

/// With each value of each tuning parameter.
pub fn candidates(models: &Models, chip: Chip) -> BTreeSet<Variant> {
    planned(models, chip, true)
}

fn planned(models: &Models, chip: Chip, sweeps: bool) -> BTreeSet<Variant> {
    let plan = |(graph, format): &(Graph, _)| variants(graph.clone(), *format, chip, sweeps);
    parallel::map(models, parallel::cores(), plan).into_iter().flat_map(Result::unwrap).collect()
}

/// Checks on all cores, and then tells of every variant that has a fault.
pub fn check_each(all: BTreeSet<Variant>, check: impl Fn(&Variant) -> Result<(), String> + Sync) {
    let (all, tell) =
        (Vec::from_iter(all), |it: &Variant| Some(format!("{it}: {}", check(it).err()?)));
    let faults = Vec::from_iter(parallel::map(&all, parallel::cores(), tell).into_iter().flatten());
    println!("{} variants", all.len());
    assert!(!all.is_empty() && faults.is_empty(), "{}", faults.join("\n"));
}
