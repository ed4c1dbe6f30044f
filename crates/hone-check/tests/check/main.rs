//! Sound devices and models pass, and planted faults do not.

mod audit;
mod cache_cost;
mod planted;
mod replay;
mod weights;

use std::path::Path;

use hone_cpu::{Cpu, Options};
use hone_graph::{CacheFormat, Graph};
use hone_models::Checkpoint;
use hone_weights::{Gguf, Tensor};

fn cpu(graph: &Graph, cache: CacheFormat) -> Cpu {
    Cpu::load(graph.clone(), Options { cache, threads: Some(1), level: None }).unwrap()
}

/// A preset whose tensors with `part` in their names are edited, and then are f32.
fn edited(preset: &str, quant: &str, part: &str, edit: impl Fn(&mut [f32])) -> Graph {
    let mut gguf = Gguf::open(&hone_testkit::preset(preset, quant)).unwrap();
    assert!(gguf.tensors.iter().any(|it| it.name().contains(part)));
    for tensor in gguf.tensors.iter_mut().filter(|it| it.name().contains(part)) {
        let mut values = tensor.to_f32();
        edit(&mut values);
        *tensor = Tensor::from_f32(tensor.name(), tensor.shape(), &values);
    }
    Checkpoint::from_gguf(Path::new(preset), gguf).unwrap().graph().unwrap()
}
