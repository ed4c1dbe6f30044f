//! Nearly all of these need NVRTC or a GPU: `cargo test -p hone-cuda -- --include-ignored`.

mod candidates;
mod compiling;
mod conformance;
mod cubin;
mod encoders;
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

fn load(graph: Graph, format: CacheFormat) -> Cuda {
    Cuda::load(Gpu::open(&home()).expect("a card"), graph, format).expect("room for a test model")
}

fn load_as_if(multiprocessors: usize, graph: Graph, format: CacheFormat) -> Cuda {
    let gpu = Gpu::open(&home()).expect("a card").assuming_multiprocessors(multiprocessors);
    Cuda::load(gpu, graph, format).expect("room for a test model")
}
