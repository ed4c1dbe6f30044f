//! Compiles the kernels for several generations of cards. That needs NVRTC and `nvdisasm`, which
//! `tools/gpu/compilers.sh` installs, but no card.

use std::collections::BTreeMap;

use hone_cuda::{Candidates, Compiler, Launch, Variant, kernels, missing_kernel};
use hone_graph::{CacheFormat, Graph, parallel};
use hone_testkit::{catalog_graphs, drafter_oracle};
use hone_weights::TensorType;

use crate::cubin::Cubin;
use crate::model::{model, model_with_options, other_model};

/// An architecture, and a number of multiprocessors.
type Card = (u32, usize);
type Models = Vec<(Graph, CacheFormat, Candidates)>;

const RTX_3060: Card = (86, 28);
const RTX_4090: Card = (89, 128);
const RTX_5070: Card = (120, 48);
const DGX_SPARK: Card = (121, 48);
const CARDS: [Card; 4] = [RTX_3060, RTX_4090, RTX_5070, DGX_SPARK];
const H100: Card = (90, 132);
/// What all but the H100 allow a block.
const SHARED_BYTES: usize = 99 << 10;
const HOPPER_SHARED_BYTES: usize = 227 << 10;

fn compiler((architecture, _): Card) -> Compiler {
    Compiler::open(&crate::home(), architecture, u32::MAX).expect("NVRTC")
}

/// Each variant with its launches.
fn needed(models: &Models, card: Card) -> Vec<(Variant, Vec<Launch>)> {
    let mut needed = BTreeMap::<_, Vec<_>>::new();
    for (graph, format, candidates) in models.iter().cloned() {
        for launch in kernels(graph, format, card, candidates) {
            needed.entry(launch.variant.clone()).or_default().push(launch);
        }
    }
    println!("sm_{}: {} variants", card.0, needed.len());
    needed.into_iter().collect()
}

/// The kernels that do not compile, take too much shared memory, or spill unless they `may`.
fn faults(compiler: &Compiler, needed: &[(Variant, Vec<Launch>)], may_spill: bool) -> Vec<String> {
    let faults_of = |(variant, launches): &(Variant, Vec<Launch>)| {
        let cubin = match compiler.cubins(std::slice::from_ref(variant)).remove(0) {
            Ok(cubin) => Cubin(cubin),
            Err(refusal) => return vec![refusal],
        };
        let fault = |&Launch { entry, shared_bytes, .. }: &Launch| {
            let bytes = shared_bytes + cubin.shared_bytes(entry);
            let spills = if may_spill { 0 } else { cubin.spills_in_loops(entry) };
            let fault = format!("{entry} of {variant}: {bytes} bytes, {spills} spills in loops");
            let is_hoppers = variant.to_string().starts_with("hopper_");
            (bytes > if is_hoppers { HOPPER_SHARED_BYTES } else { SHARED_BYTES } || spills > 0)
                .then_some(fault)
        };
        let mut faults = Vec::from_iter(launches.iter().filter_map(fault));
        faults.dedup();
        // A whole run is long.
        faults.iter().for_each(|it| println!("{it}"));
        faults
    };
    parallel::map(needed, parallel::cores(), faults_of).concat()
}

fn check(cards: &[Card], models: &Models, may_spill: bool) {
    let of_card = |&card: &Card| {
        let faults = faults(&compiler(card), &needed(models, card), may_spill);
        faults.into_iter().map(move |it| format!("sm_{}: {it}", card.0))
    };
    let faults = Vec::from_iter(cards.iter().flat_map(of_card));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn of_catalog(ids: &[&str]) -> Models {
    let graphs = catalog_graphs(tempfile::tempdir().unwrap().path(), ids);
    graphs.into_iter().map(|graph| (graph, CacheFormat::K8V4, Candidates::Defaults)).collect()
}

/// Every tensor type, head size and cache format.
fn of_every_kind() -> Models {
    let types = TensorType::ALL.map(|kind| (model(kind, 128), CacheFormat::K8V4));
    let of_size = |size| CacheFormat::ALL.map(|format| (model(TensorType::Q4K, size), format));
    let all = types.into_iter().chain([64, 128, 256, 512].into_iter().flat_map(of_size));
    all.map(|(graph, format)| (graph, format, Candidates::Defaults)).collect()
}

/// The model that most users get, and the kernels that it lacks.
#[test]
#[ignore = "needs NVRTC and nvdisasm"]
fn defaults() {
    check(&[RTX_3060], &of_catalog(&["qwen3.6-35b-a3b"]), false);
    let others = vec![(other_model(TensorType::Q4K), CacheFormat::K8V4, Candidates::Defaults)];
    check(&[H100], &others, true);
}

#[test]
#[ignore = "needs NVRTC and nvdisasm, and takes minutes"]
fn thorough_options_of_the_ops() {
    let models = vec![(model_with_options(128), CacheFormat::K8V4, Candidates::Defaults)];
    check(&[RTX_3060, H100], &models, true);
}

#[test]
#[ignore = "needs NVRTC and nvdisasm, and takes minutes"]
fn thorough_families_with_ops_of_their_own() {
    let models = of_catalog(&["qwen3.8-flash-next", "inkling-2-mini"]);
    check(&[RTX_3060], &models, false);
    check(&[H100], &models, true);
}

/// NVRTC itself has crashed on this kernel, for this generation alone.
#[test]
#[ignore = "needs NVRTC and nvdisasm"]
fn appending_on_an_rtx_50() {
    let models = vec![(model_with_options(128), CacheFormat::F16, Candidates::Defaults)];
    let mut needed = needed(&models, RTX_5070);
    needed.retain(|(_, launches)| launches.iter().any(|it| it.entry == "append"));
    assert!(!needed.is_empty());
    assert_eq!(faults(&compiler(RTX_5070), &needed, false), [""; 0]);
}

#[test]
#[ignore = "needs NVRTC and nvdisasm"]
fn encoders() {
    let graph = hone_testkit::conformance::image_encoder();
    let mut needed = needed(&vec![(graph, CacheFormat::F16, Candidates::Defaults)], RTX_3060);
    needed.retain(|(variant, _)| {
        ["encoder.cu", "ACTIVATION=5"].iter().any(|it| variant.to_string().contains(it))
    });
    assert!(needed.len() > 1);
    assert_eq!(faults(&compiler(RTX_3060), &needed, true), [""; 0]);
}

#[test]
#[ignore = "needs NVRTC and nvdisasm"]
fn drafters() {
    let models = drafter_oracle::DRAFTERS.map(|(name, _)| drafter_oracle::graph(name));
    let models = models.map(|graph| (graph, CacheFormat::K8V4, Candidates::Defaults)).into();
    for card in [RTX_3060, H100] {
        let mut needed = needed(&models, card);
        needed.retain(|(variant, _)| {
            ["span_convolution.cu", "MASK=1"].iter().any(|it| variant.to_string().contains(it))
        });
        assert!(needed.len() > 1);
        assert_eq!(faults(&compiler(card), &needed, true), [""; 0]);
    }
}

#[test]
#[ignore = "needs NVRTC and nvdisasm, and takes minutes"]
fn thorough_grids_fit_in_shared_memory() {
    let kinds = TensorType::ALL.into_iter().filter(|it| it.grid().is_some());
    let models = kinds.map(|kind| (model(kind, 128), CacheFormat::K8V4, Candidates::Defaults));
    let mut needed = needed(&models.collect(), RTX_3060);
    needed.retain(|(variant, _)| variant.to_string().contains("gemv.cu"));
    assert!(needed.len() > 1);
    assert_eq!(faults(&compiler(RTX_3060), &needed, false), [""; 0]);
}

#[test]
fn wide_keys_with_narrow_values_are_refused_by_name() {
    assert_eq!(missing_kernel(&model_with_options(256)), None);
    let refusal = missing_kernel(&model_with_options(512)).expect("a refusal");
    assert!(refusal.contains("keys and values of different widths"), "{refusal}");
}

#[test]
#[ignore = "needs NVRTC and nvdisasm"]
fn planted_spills_and_shared_memory_are_found() {
    let models = vec![(model(TensorType::Q4K, 128), CacheFormat::K8V4, Candidates::Defaults)];
    let mut attention = needed(&models, RTX_3060);
    attention.retain(|(_, launches)| launches[0].entry == "attend");
    attention.truncate(1);
    let with = |old: &str, new: &str| {
        let edited = compiler(RTX_3060).editing("attention.cu", |it| it.replace(old, new));
        faults(&edited, &attention, false).concat()
    };
    assert_eq!(with("", ""), "");
    let few_registers = with("resident(RESIDENT)", "1024 / THREADS");
    assert!(few_registers.contains("spills") && !few_registers.contains(" 0 spills"));

    let mut packing = needed(&models, RTX_3060);
    packing.retain(|(_, launches)| launches.iter().any(|it| it.entry == "pack"));
    packing[0].1.retain(|it| it.entry == "pack");
    packing[0].1[0].shared_bytes = SHARED_BYTES;
    assert!(faults(&compiler(RTX_3060), &packing, false).concat().contains(" 0 spills"));
}

#[test]
#[ignore = "needs NVRTC and nvdisasm"]
fn a_kernel_that_would_spill_gets_more_registers() {
    let models = vec![(model(TensorType::Q5_1, 128), CacheFormat::K8V4, Candidates::Defaults)];
    let mut gated = needed(&models, RTX_3060);
    gated.retain(|(variant, launches)| {
        launches[0].entry == "gemv" && variant.to_string().contains("UP=Q5_1")
    });
    assert_eq!(faults(&compiler(RTX_3060), &gated, false), [""; 0]);
    let fixed =
        compiler(RTX_3060).editing("gemv.cu", |it| it.replace("resident(RESIDENT)", "RESIDENT"));
    assert!(!faults(&fixed, &gated, false).is_empty());
}

#[test]
#[ignore = "needs NVRTC and nvdisasm, and takes long"]
fn thorough_defaults_of_every_model() {
    check(&CARDS, &[of_catalog(&[]), of_every_kind()].concat(), false);
}

/// Every setting, for the commonest tensor type. The tuner drops what spills.
#[test]
#[ignore = "needs NVRTC and nvdisasm, and an hour of processor time"]
fn every_candidate() {
    let sizes = [64, 128, 256, 512].map(|size| (model(TensorType::Q4K, size), CacheFormat::K8V4));
    let all = sizes.into_iter().chain([(other_model(TensorType::Q4K), CacheFormat::F16)]);
    let all = all.map(|(graph, format)| (graph, format, Candidates::All)).collect();
    check(&[RTX_3060, H100, RTX_5070], &all, true);
}
