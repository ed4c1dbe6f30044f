//! Memory is taken as it is needed, refused when there is none, and given back.

use hone_graph::{CacheFormat, Device, DeviceError, Output, Span, Step, Workload};
use hone_testkit::Random;
use hone_wgpu::{Wgpu, sample_model};

use crate::own_adapter;

const FORMAT: CacheFormat = CacheFormat::K8V4;

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn what_does_not_fit_is_refused_and_harms_nothing() {
    let (adapter, graph) = (own_adapter(), sample_model(256, 128));
    adapter.limit_memory(1 << 20);
    let refusal = Wgpu::load(adapter.clone(), graph.clone(), FORMAT).err();
    assert!(matches!(refusal, Some(DeviceError::OutOfMemory { what: "the model", .. })));
    assert_eq!(adapter.held_memory(), 0);

    adapter.limit_memory(adapter.facts.memory.total);
    let mut gpu = Wgpu::load(adapter.clone(), graph, FORMAT).unwrap();
    let mut small = gpu.random_step(Workload { sequences: 1, rows_each: 1, depth: 0 });
    small.spans[0].outputs[0].logits = true;
    let before = gpu.run(small.clone()).unwrap().rows.remove(0).logits;
    adapter.limit_memory(adapter.held_memory() + (1 << 20));
    let deep = gpu.random_step(Workload { sequences: 1, rows_each: 1, depth: 20_000 });
    let refusal = gpu.submit(deep);
    assert!(matches!(refusal, Err(DeviceError::OutOfMemory { what: "the cache", .. })));
    assert_eq!(gpu.run(small).unwrap().rows[0].logits, before);
}

/// A context whose pages lie high in a pool of several shards outlives the release of the others.
#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn released_pages_are_given_back_and_the_rest_move() {
    const PAGES: u32 = 300;
    let (mut adapter, graph) = (own_adapter(), sample_model(256, 128));
    let page_bytes = graph.page_bytes(FORMAT);
    adapter.chip.shard_bytes = 125 * page_bytes;
    let mut gpu = Wgpu::load(adapter.clone(), graph, FORMAT).unwrap();
    let filled = |page: u32| vec![page as u8; page_bytes];
    (0..PAGES).for_each(|page| gpu.write_page(page, &filled(page)).unwrap());

    let kept = [3, 124, 125, 126, 200, 299];
    let step = |gpu: &mut Wgpu, slot, position, rows| {
        let outputs = vec![Output { row: rows - 1, logits: true, ..Output::default() }];
        let tokens = Random::new(1).tokens(rows, 50);
        let span =
            Span { slot, position, tokens, pages: vec![299, 200], outputs, ..Span::default() };
        gpu.run(Step::decode(vec![span])).unwrap().rows.remove(0).logits
    };
    [0, 1].into_iter().for_each(|slot| drop(step(&mut gpu, slot, 0, 70)));
    let (before, held) = (step(&mut gpu, 0, 70, 1), adapter.held_memory());
    gpu.release_pages(&Vec::from_iter((0..PAGES).filter(|page| !kept.contains(page))));
    assert!(held - adapter.held_memory() > 250 * page_bytes);
    assert_eq!(step(&mut gpu, 1, 70, 1), before);
    for &page in &kept[..4] {
        let mut bytes = Vec::new();
        gpu.read_page(page, &mut bytes).unwrap();
        assert!(bytes == filled(page));
    }
}
