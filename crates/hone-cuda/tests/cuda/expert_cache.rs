//! Single experts on the GPU, with the others on the CPU. That rounds activations to bytes, so the
//! logits show whether it took part.

use std::ops::Range;

use hone_cpu::Cpu;
use hone_cuda::Gpu;
use hone_graph::{CacheFormat, Device, DeviceError, Graph, Misses, Part, Step, StepOutput, Value};
use hone_split::{HOST, Partition, Placement, Split};
use hone_testkit::relative_error;

use crate::model::steady_experts;

const FORMAT: CacheFormat = CacheFormat::F16;
const STREAMING_ROWS: usize = 12;

/// Where the experts lie.
#[derive(Clone, Copy, PartialEq)]
enum Home {
    Gpu,
    Pinned,
    File,
}

/// So that only the CPU rounds to bytes.
fn gpu() -> Gpu {
    crate::gpu().precise()
}

fn split(slots: usize, bus_share: f32, host: impl FnOnce(Cpu) -> Box<dyn Part>) -> Split {
    split_on(gpu().caching_experts(slots, Some(bus_share)), Home::Pinned, host)
}

/// Also a split, since a GPU rounds the embeddings that it looks up.
fn resident() -> Split {
    split_on(gpu(), Home::Gpu, |cpu| Box::new(cpu))
}

fn split_on(gpu: Gpu, home: Home, host: impl FnOnce(Cpu) -> Box<dyn Part>) -> Split {
    let graph = steady_experts();
    let placement = Placement { parts: vec![1; 3], hosted: vec![home != Home::Gpu; 3] };
    let mut partition = Partition::new(&graph, &placement, |part| part != HOST);
    if home == Home::Pinned {
        partition.hold_streamed_weights().unwrap();
    }
    let gpu = crate::load_on(gpu, partition.parts[1].clone(), FORMAT);
    let parts = vec![host(crate::cpu(partition.parts[HOST].clone(), FORMAT)), Box::new(gpu)];
    let mut split = Split::new(partition, parts, FORMAT);
    split.stream_from(if home == Home::File { usize::MAX } else { STREAMING_ROWS });
    split.keep_up_to(usize::MAX);
    split
}

fn logits(device: &mut dyn Device, rows_each: usize) -> Result<Vec<f32>, DeviceError> {
    Ok(device.run(crate::step(rows_each, 0))?.rows.remove(0).logits)
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn the_chosen_experts_move_to_the_gpu() {
    let mut whole = resident();
    // Row by row, grouped by expert, and streamed.
    let sizes = [1, 2, 8, STREAMING_ROWS];
    let expected = sizes.map(|rows| logits(&mut whole, rows).unwrap());
    let errors = |split: &mut Split| -> [f64; 4] {
        std::array::from_fn(|at| relative_error(&logits(split, sizes[at]).unwrap(), &expected[at]))
    };
    let is_shared = |errors: [f64; 4]| {
        errors[..3].iter().all(|it| (1e-4..0.02).contains(it)) && errors[3] < 1e-6
    };
    // Each layer uses three of its sixteen.
    for (slots, bus_share) in [(0, 0.0), (2, 0.0), (0, 0.5)] {
        let mut split = split(slots, bus_share, |cpu| Box::new(cpu));
        for _ in 0..2 {
            let errors = errors(&mut split);
            assert!(is_shared(errors), "{slots}, {bus_share}: {errors:?}");
        }
    }
    for slots in [0, 2] {
        let errors = errors(&mut split(slots, 1.0, |cpu| Box::new(cpu)));
        assert!(errors.iter().all(|&it| it < 1e-6), "{slots}, all fetched: {errors:?}");
    }

    // Decoding alone finds them. Uploads take their time on a real GPU.
    let mut split = split(4, 0.0, |cpu| Box::new(cpu));
    let error = |_| relative_error(&logits(&mut split, 1).unwrap(), &expected[0]);
    let steps = (0..100).map(error).position(|error| error < 1e-6);
    assert!(steps.is_some_and(|steps| steps > 1), "{steps:?}");
    assert!(errors(&mut split).iter().all(|&it| it < 1e-6));
}

/// The last step outgrows the first mailbox.
#[test]
#[ignore = "needs an NVIDIA card"]
fn the_cpu_takes_all_misses_that_are_not_pinned() {
    let mut split = split_on(gpu().caching_experts(2, Some(1.0)), Home::File, |mut cpu| {
        cpu.page_experts(1 << 20);
        Box::new(cpu)
    });
    let mut whole = resident();
    for rows in [1, 1, 1, 40, 260, 1] {
        let [found, expected] = [&mut split, &mut whole].map(|it| logits(it, rows).unwrap());
        let error = relative_error(&found, &expected);
        assert!((1e-4..0.02).contains(&error), "{rows}: {error}");
    }
}

/// A CPU that fails when it is asked for experts.
struct Failing(Cpu, fn() -> DeviceError);

#[test]
#[ignore = "needs an NVIDIA card"]
fn a_failure_of_the_cpu_ends_the_step() {
    let failures: [fn() -> DeviceError; 2] =
        [|| DeviceError::Failed("planted".into()), || panic!("planted")];
    for failure in failures {
        let mut split = split(0, 0.0, |cpu| Box::new(Failing(cpu, failure)));
        for _ in 0..2 {
            let error = logits(&mut split, 1).unwrap_err();
            assert!(matches!(&error, DeviceError::Failed(it) if it.contains("did not compute")));
        }
    }
}

impl Part for Failing {
    fn compute_misses(&mut self, _: Misses, _: &mut [f32]) -> Result<(), DeviceError> {
        Err(self.1())
    }

    fn graph(&self) -> &Graph {
        self.0.graph()
    }

    fn begin(&mut self, step: Step) -> Result<(), DeviceError> {
        self.0.begin(step)
    }

    fn advance(&mut self, ops: Range<usize>) -> Result<(), DeviceError> {
        self.0.advance(ops)
    }

    fn read(&mut self, value: Value, rows: usize) -> Result<Vec<f32>, DeviceError> {
        self.0.read(value, rows)
    }

    fn write(&mut self, value: Value, floats: &[f32]) -> Result<(), DeviceError> {
        self.0.write(value, floats)
    }

    fn finish(&mut self, ops: Range<usize>) -> Result<(), DeviceError> {
        self.0.finish(ops)
    }
}

impl Device for Failing {
    fn max_rows(&self) -> usize {
        self.0.max_rows()
    }

    fn is_asynchronous(&self) -> bool {
        false
    }

    fn submit(&mut self, step: Step) -> Result<(), DeviceError> {
        self.0.submit(step)
    }

    fn collect(&mut self) -> Result<StepOutput, DeviceError> {
        self.0.collect()
    }

    hone_testkit::forward_context_to!(0);
}
