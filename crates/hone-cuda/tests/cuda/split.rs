//! The GPU beside the processor, and the GPU opened twice.

use hone_cuda::{Cuda, Gpu, memory_needs};
use hone_graph::{CacheFormat, Device, Graph, Part};
use hone_split::{HOST, Partition, Placement, Split};
use hone_testkit::split::Cut;

use crate::model::wide_ffns;
use crate::step;

fn host(graph: Graph, cache: CacheFormat) -> Box<dyn Part> {
    Box::new(crate::cpu(graph, cache))
}

fn check(cut: Cut) {
    hone_testkit::split::check(&|graph, format| cut.load([&host, &crate::part], graph, format));
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn ffns_on_the_host() {
    check(Cut::Ffns);
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn streamed_ffns() {
    check(Cut::StreamedFfns);
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn a_cached_ffn() {
    check(Cut::KeptFfn);
}

/// With room for none, and for a few.
#[test]
#[ignore = "needs an NVIDIA card"]
fn cached_experts() {
    for (most, bus_share) in [(0, Some(0.5)), (5, None)] {
        let gpu = |graph, format| -> Box<dyn Part> {
            Box::new(crate::load_on(crate::gpu().caching_experts(most, bus_share), graph, format))
        };
        let load = |graph, format| Cut::CachedExperts.load([&host, &gpu], graph, format);
        hone_testkit::split::check(&load);
    }
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn layers_on_the_host() {
    check(Cut::Layers);
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn two_gpus() {
    check(Cut::TwoGpus);
}

/// The processor rounds activations to bytes, so the logits show whether it took part.
#[test]
#[ignore = "needs an NVIDIA card"]
fn spare_memory_caches_ffns_until_it_is_needed() {
    const MIB: usize = 1 << 20;
    let (graph, format) = (wide_ffns(), CacheFormat::F16);
    let layers = hone_split::layers(&graph, format).len();
    let placement = Placement { parts: vec![1; layers], hosted: vec![true; layers] };
    let division = Partition::new(&graph, &placement, |part| part != HOST);
    let part = &division.parts[1];
    let [_, large, .., least] = memory_needs::scratch_bytes(part);
    let load = |cap: usize| {
        let gpu = Gpu::open_within(&crate::home(), 0, cap).unwrap();
        let gpu = Box::new(Cuda::load(gpu, part.clone(), format).unwrap());
        Split::new(division.clone(), vec![host(division.parts[HOST].clone(), format), gpu], format)
    };
    let logits = |split: &mut Split| split.run(step(1, 0)).unwrap().rows.remove(0).logits;
    let cap = 8 * (large + MIB);
    // Other programs on the GPU can raise the margin to this.
    let most_margin = cap / 16;
    assert!(cap > memory_needs::weight_bytes(&graph) + large + most_margin + 64 * MIB);
    assert!(large > least + most_margin + 16 * MIB);

    let mut split = load(cap);
    let on_the_host = logits(&mut split);
    split.stream_from(0);
    let on_the_gpu = logits(&mut split);
    assert_ne!(on_the_host, on_the_gpu);
    split.stream_from(2);
    split.keep_up_to(usize::MAX);
    assert_eq!(logits(&mut split), on_the_gpu);

    // Context gets as much as it would without them.
    let (page, per_slab) = (vec![0; graph.page_bytes(format)], 32 * MIB / graph.page_bytes(format));
    let slabs = (1..).map(|slab| (slab * per_slab) as u32);
    let fill = |split: &mut Split| {
        Vec::from_iter(slabs.clone().take_while(|&id| split.write_page(id, &page).is_ok()))
    };
    let (pages, mut plain) = (fill(&mut split), load(cap));
    logits(&mut plain);
    assert_eq!(pages, fill(&mut plain));
    let crowded = logits(&mut split);
    assert_ne!(crowded, on_the_gpu);

    // Scratch makes way after a few small steps, and comes back for a large one.
    let roomier = (0..5).map(|_| logits(&mut split)).last().unwrap();
    assert_ne!(roomier, crowded);
    plain.stream_from(2);
    let [found, expected] = [&mut split, &mut plain].map(|it| it.run(step(257, 0)).unwrap().rows);
    assert_eq!(found[0].logits, expected[0].logits);

    split.release_pages(&pages);
    assert_eq!(logits(&mut split), on_the_gpu);
}
