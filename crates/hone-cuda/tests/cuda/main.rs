//! Nearly all of these need NVRTC or a GPU: `cargo test -p hone-cuda -- --include-ignored`.

mod candidates;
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

use hone_cuda::{Cuda, Gpu};
use hone_graph::{CacheFormat, Graph};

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
