//! Tokens in, tokens out: the scheduler, the prefix tree, snapshots and drafts.
//! Knows nothing of HTTP, JSON or templates.

mod config;
mod context;
mod drafts;
mod engine;
mod event;
mod pace;
mod reply;
mod request;
mod sequence;
mod stats;
#[cfg(test)]
mod tests;
mod worker;

pub use config::{Config, DiskConfig, ModelFiles};
pub use engine::{Engine, Generation, Ticket};
pub use event::{Event, Failure, Finish, Logprobs, Reuse, Summary};
pub use request::{Grammar, MAX_BORDERS, MAX_LOGPROBS, Refusal, Request, Sampler};
pub use stats::Stats;
