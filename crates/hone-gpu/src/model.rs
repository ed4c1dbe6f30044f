//! What a plan depends on besides the step's shape, on any back end.

use hone_graph::{CacheFormat, Graph, Value};

use crate::scratch::{Activations, Address};
use crate::stage::Settings;

pub struct Model {
    pub graph: Graph,
    pub format: CacheFormat,
    /// The most rows in a step.
    pub max_rows: usize,
    pub activations: Activations,
    pub settings: Settings,
}

impl Model {
    /// Untuned, and with no activations laid out yet. An encoder has a format and rows of its own.
    pub fn new(graph: Graph, format: CacheFormat, max_rows: usize) -> Self {
        let (activations, settings) = Default::default();
        let (format, max_rows) =
            (graph.cache_format(format), graph.encoder_rows().unwrap_or(max_rows));
        Self { graph, format, max_rows, activations, settings }
    }

    pub fn address(&self, value: Value) -> Address {
        self.activations.buffers[self.graph.buffer(value)]
    }
}
