//! Tiny random models on the reference device, against what sentence-transformers gave.

mod batching;
mod families;
mod tokenizers;

use hone_graph::reference::Reference;
use hone_graph::{CacheFormat, Device, Graph};

fn reference(graph: Graph, format: CacheFormat) -> Box<dyn Device> {
    Box::new(Reference::new(graph, format))
}
