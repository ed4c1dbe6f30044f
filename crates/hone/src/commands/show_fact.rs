//! One line of `hone show`, which is also a member of its JSON.

use hone_graph::Graph;
use hone_loader::weight_summary;
use hone_messages::Size;
use serde_json::Value;

/// Its name in JSON, its title, its value, and how that reads.
pub type Fact = (&'static str, &'static str, Value, String);

/// For people, with each one's share of the bytes.
pub fn tensor_types(graph: &Graph) -> Fact {
    let bytes = weight_summary::bytes_by_type(graph);
    let share = |bytes: usize| 100.0 * bytes as f64 / graph.weight_bytes() as f64;
    let shares = bytes.iter().map(|(name, &bytes)| format!("{name} ({:.1}%)", share(bytes)));
    let names = Vec::from_iter(bytes.keys().map(String::as_str)).join(", ");
    ("tensor_types", "Tensor types", names.into(), Vec::from_iter(shares).join(", "))
}

pub fn text(name: &'static str, title: &'static str, value: impl ToString) -> Fact {
    (name, title, value.to_string().into(), value.to_string())
}

pub fn count(name: &'static str, title: &'static str, value: usize) -> Fact {
    (name, title, value.into(), value.to_string())
}

pub fn size(name: &'static str, title: &'static str, bytes: usize) -> Fact {
    (name, title, bytes.into(), Size(bytes).to_string())
}
