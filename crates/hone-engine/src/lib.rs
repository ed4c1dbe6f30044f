//! Tokens in, tokens out: the scheduler, the prefix tree, snapshots and drafts.
//! Knows nothing of HTTP, JSON or templates.

mod cache;
mod config;
mod drafters;
mod engine;
mod event;
mod media;
mod output_state;
mod reloader;
mod request;
mod scheduler;
mod sequence;
mod stats;
mod step_budget;
#[cfg(test)]
mod tests;

pub use config::{Config, DiskConfig, ModelFiles};
pub use drafters::{Proposal, Proposed, propose};
pub use engine::{Engine, Generation, RequestHandle};
pub use event::{CacheHit, Event, Failure, Finish, Logprobs, Summary};
pub use media::{Embeddings, Media};
pub use reloader::Reloader;
pub use request::{Grammar, MAX_BOUNDARIES, Refusal, Request, Sampler};
pub use stats::Stats;
