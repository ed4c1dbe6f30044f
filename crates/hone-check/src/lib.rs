//! Holds a loaded model to the reference on its own weights, and measures what a cache format costs
//! it. Knows no back end, and stores nothing.

mod audit;
mod cache_cost;
pub mod distribution;
mod forced_routing;
mod op_by_op;
mod router_margin;
mod sample;
mod weight_range;

pub use audit::{Agreement, Audit, Finding};
pub use cache_cost::{COST_LIMIT, CacheCosts, Pass, Predictions, TEXT_TOKENS};
pub use forced_routing::Replay;
pub use weight_range::{LARGE_WEIGHT, largest_weight};

use hone_graph::{Output, PAGE_TOKENS, PageId, Span, Step};

/// Rows of the sequence in slot 0, whose pages count from zero.
fn step(position: usize, tokens: &[u32], outputs: Vec<Output>) -> Step {
    let pages = pages(position + tokens.len());
    let tokens = tokens.into();
    Step::decode(vec![Span { position, tokens, pages, outputs, ..Span::default() }])
}

fn pages(tokens: usize) -> Vec<PageId> {
    (0..tokens.div_ceil(PAGE_TOKENS) as PageId).collect()
}
