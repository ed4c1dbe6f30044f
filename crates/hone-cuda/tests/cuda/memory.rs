//! The GPU's memory is taken as it is needed, given back, and refused when there is none.

use hone_cuda::{Cuda, Gpu, memory_needs};
use hone_graph::reference::Reference;
use hone_graph::{
    CacheFormat, Device, DeviceError, Graph, Output, PAGE_TOKENS, single_sequence_step,
};
use hone_weights::TensorType;

use crate::model::{model, model_with_longer_rows_later};
use crate::step;

const MIB: usize = 1 << 20;

fn load_within(cap: usize, graph: &Graph) -> Result<Cuda, DeviceError> {
    let gpu = Gpu::open_within(&crate::home(), 0, cap).expect("a card");
    Cuda::load(gpu, graph.clone(), CacheFormat::F16)
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn context_that_does_not_fit_is_refused_and_the_rest_comes_back() {
    const GIB: usize = 1024 * MIB;
    let (graph, format) = (model(TensorType::Q4_0, 512), CacheFormat::F16);
    let token_bytes = graph.page_bytes(format) / PAGE_TOKENS;
    let step = |bytes: usize| step(1, bytes / token_bytes);
    let mut cuda = crate::load(graph, format);
    let expected = cuda.run(step(0)).unwrap().rows[0].token;

    let too_much = cuda.backend.free_memory().unwrap() + 8 * GIB;
    let Err(DeviceError::OutOfMemory { needed, free, .. }) = cuda.submit(step(too_much)) else {
        panic!("the step was not refused");
    };
    assert!(needed > free && needed.abs_diff(too_much) < GIB, "{needed} {free}");
    assert_eq!(cuda.run(step(0)).unwrap().rows[0].token, expected);

    // Far more than other tests take meanwhile.
    let large = step(cuda.backend.free_memory().unwrap() / 2);
    let pages = large.spans[0].pages.clone();
    cuda.run(large).unwrap();
    let during = cuda.backend.free_memory().unwrap();
    cuda.release_pages(&pages);
    assert!(cuda.backend.free_memory().unwrap() > during + during / 2);
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn a_cap_limits_the_model_its_steps_and_its_context() {
    let graph = model(TensorType::Q4_0, 512);
    let least =
        memory_needs::weight_bytes(&graph) + memory_needs::scratch_bytes(&graph).last().unwrap();
    let Err(DeviceError::OutOfMemory { needed, free, .. }) = load_within(least - 1, &graph) else {
        panic!("the model was not refused");
    };
    assert_eq!([needed, free], [least, least - 1]);

    // Room for three slabs of pages.
    let mut cuda = load_within(least + 110 * MIB, &graph).unwrap();
    assert_eq!(cuda.max_rows(), 256);
    let expected = cuda.run(step(1, 0)).unwrap().rows.remove(0).logits;
    let (before, page) =
        (cuda.backend.free_memory().unwrap(), vec![0; graph.page_bytes(CacheFormat::F16)]);
    let fitting = (0..10_000).take_while(|&id| cuda.write_page(id, &page).is_ok()).count();
    assert_eq!(fitting, 3 * (32 * MIB / page.len()));
    let refusal = cuda.submit(step(1, fitting * PAGE_TOKENS));
    assert!(matches!(refusal, Err(DeviceError::OutOfMemory { .. })));

    cuda.release_pages(&Vec::from_iter(1..fitting as u32));
    assert_eq!(cuda.backend.free_memory().unwrap(), before);
    assert_eq!(cuda.run(step(1, 0)).unwrap().rows[0].logits, expected);
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn a_gpu_that_is_open_twice_serves_as_two() {
    const CAP: usize = 512 * MIB;
    let graphs = [128, 256].map(|head_size| model(TensorType::Q4_0, head_size));
    let steps = || [step(40, 0), step(1, 40), step(1, 41)];
    let logits = |cuda: &mut Cuda| cuda.collect().unwrap().rows.remove(0).logits;
    let alone = graphs.each_ref().map(|graph| {
        let mut cuda = load_within(CAP, graph).unwrap();
        let results = steps().map(|step| cuda.run(step).unwrap().rows.remove(0).logits);
        (results, cuda.backend.free_memory().unwrap())
    });

    let [mut first, mut second] = graphs.each_ref().map(|graph| load_within(CAP, graph).unwrap());
    let [prefill, decode, last] = steps();
    for (index, step) in [prefill, decode].into_iter().enumerate() {
        first.submit(step.clone()).unwrap();
        second.submit(step).unwrap();
        assert_eq!(logits(&mut second), alone[1].0[index]);
        assert_eq!(logits(&mut first), alone[0].0[index]);
    }
    assert_eq!(
        [&first, &second].map(|it| it.backend.free_memory().unwrap()),
        [alone[0].1, alone[1].1]
    );
    second.submit(last).unwrap();
    drop(first);
    assert_eq!(logits(&mut second), alone[1].0[2]);
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn snapshots_that_are_on_their_way_survive_later_steps() {
    let mut cuda = crate::load(model(TensorType::Q4_0, 64), CacheFormat::F16);
    let steps = Vec::from_iter((0..6).map(|turn| {
        let mut step = step(4, 4 * turn);
        step.spans[0].snapshots = (0..1 + turn % 4).collect();
        step
    }));
    let expected = Vec::from_iter(steps.iter().map(|it| cuda.run(it.clone()).unwrap().snapshots));
    assert_ne!(expected[0], expected[4]);
    let outputs = Vec::from_iter(steps.into_iter().map(|step| {
        cuda.submit(step).unwrap();
        cuda.collect_promptly().unwrap()
    }));
    drop(cuda);
    assert!(outputs.into_iter().map(|it| it.wait().unwrap().snapshots).eq(expected));
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn a_kernel_gets_the_shared_memory_of_its_largest_launch() {
    let graph = model_with_longer_rows_later(TensorType::Q4K);
    let step = single_sequence_step(0, &[1, 2], [0, 1].map(Output::logits_of).into());
    let logits = |device: &mut dyn Device| device.run(step.clone()).unwrap().rows.remove(0).logits;
    let expected = logits(&mut Reference::new(graph.clone(), CacheFormat::F16));
    assert!(hone_tune::agree(&logits(&mut crate::load(graph, CacheFormat::F16)), &expected, 0.01));
}
