//! The search for fast kernel settings, and its stored results.
//! Knows nothing of what a kernel computes.

mod parameter;
mod report;
mod search;
mod stopwatch;
mod store;
#[cfg(test)]
mod tests;
mod tunable;
mod tuner;

pub use parameter::{Parameter, candidates};
pub use report::{KernelReport, Report, StepReport};
pub use store::Store;
pub use tunable::{Kernel, Limits, Phase, Tunable, agree};
pub use tuner::{Progress, Tuner, budget_for};
