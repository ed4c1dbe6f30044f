//! Embedding and reranking. Knows nothing of wire formats or back ends.
//!
//! A [`TaskBuilder`] turns a request's texts into a [`Task`] without any weights. Beside the
//! device, a [`Batcher`] runs the sequences of all tasks in shared steps.

mod batcher;
mod task;
mod task_builder;
mod tokenizer;

pub use batcher::{Batcher, Outcome, TaskId};
pub use hone_models::Purpose;
pub use task::{Sequence, Task};
pub use task_builder::{Input, MAX_INPUTS, TaskBuilder};
pub use tokenizer::EncoderTokenizer;
