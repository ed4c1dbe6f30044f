//! The models and chips whose kernels go through other machines' compilers.

use std::collections::BTreeSet;

use hone_graph::{Builder, CacheFormat, Graph, LmHead, Norm, parallel};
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
    g.logits(x, LmHead { norm, weight: table, cap: None });
    g.finish().unwrap()
}

/// The first-use check's.
pub fn sample() -> Models {
    vec![(sample_model(256, 128), CacheFormat::K8V4)]
}

/// Every tensor type, head size and cache format, and the families whose ops the sample lacks.
pub fn of_every_kind() -> Models {
    let families = ["tiny-gemma4", "tiny-gemma4-moe", "tiny-lfm2", "tiny-nemotron_h"]
        .map(|it| preset_graph(it, "f32"));
    let others = TensorType::ALL.map(model_of).into_iter().chain(families).chain([image_encoder()]);
    let of_size = |size| CacheFormat::ALL.map(|format| (sample_model(256, size), format));
    let sizes = [64, 128, 256, 512].into_iter().flat_map(of_size);
    sizes.chain(others.map(|graph| (graph, CacheFormat::F16))).collect()
}

/// The model that most users get.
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
