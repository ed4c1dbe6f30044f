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
