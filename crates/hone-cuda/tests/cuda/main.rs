//! Nearly all of these need NVRTC or a GPU: `cargo test -p hone-cuda -- --include-ignored`.

mod candidates;
mod centring;
mod compiling;
mod conformance;
mod cubin;
mod encoders;
mod expert_cache;
mod fallbacks;
mod memory;
mod model;
mod oracles;
mod split;

use std::path::PathBuf;

use hone_cpu::{Cpu, Options};
use hone_cuda::{Cuda, Gpu};
use hone_graph::{CacheFormat, Device, Graph, Part, Step, Workload, random_step};

/// Compiled kernels stay here between runs.
fn home() -> PathBuf {
    std::env::var_os("HONE_HOME").unwrap_or(env!("CARGO_TARGET_TMPDIR").into()).into()
}

fn gpu() -> Gpu {
    Gpu::open(&home()).expect("a card")
}

fn load(graph: Graph, format: CacheFormat) -> Cuda {
    load_on(gpu(), graph, format)
}

fn load_on(gpu: Gpu, graph: Graph, format: CacheFormat) -> Cuda {
    Cuda::load(gpu, graph, format).expect("room for a test model")
}

fn device(graph: Graph, format: CacheFormat) -> Box<dyn Device> {
    part(graph, format)
}

fn part(graph: Graph, format: CacheFormat) -> Box<dyn Part> {
    Box::new(load(graph, format))
}

fn cpu(graph: Graph, cache: CacheFormat) -> Cpu {
    Cpu::load(graph, Options { cache, threads: Some(3), level: None }).unwrap()
}

/// One sequence of a test model, which asks for its last row's logits.
fn step(rows_each: usize, depth: usize) -> Step {
    let mut step = random_step(Workload { sequences: 1, rows_each, depth }, model::VOCABULARY);
    step.spans[0].outputs[0].logits = true;
    step
}

/// The kernels that a step of many rows takes.
#[derive(Clone, Copy)]
enum Prefill {
    OwnCard,
    GeForce,
    Halves,
}

impl Prefill {
    /// A small number of multiprocessors lets test models fill the GPU as real ones do.
    fn gpu(self, multiprocessors: usize) -> Gpu {
        let gpu = gpu().assuming_multiprocessors(multiprocessors);
        match self {
            Self::OwnCard => gpu,
            Self::GeForce => gpu.assuming_geforce(),
            Self::Halves => gpu.precise(),
        }
    }
}
