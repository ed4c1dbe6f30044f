//! What a graph's weights add up to.

use std::collections::BTreeMap;

use hone_graph::Graph;

/// By the name of each tensor type.
pub fn bytes_by_type(graph: &Graph) -> BTreeMap<String, usize> {
    let mut bytes = BTreeMap::new();
    for tensor in graph.weights() {
        *bytes.entry(tensor.kind().to_string()).or_default() += tensor.size();
    }
    bytes
}

pub fn parameters(graph: &Graph) -> usize {
    graph.weights().iter().map(|it| it.rows() * it.columns()).sum()
}
