//! Model families: a checkpoint in, a graph out. Knows no device, block format or page.

mod checkpoint;
mod description;
mod error;
mod families;
mod folder;
mod keys;
mod unknown_keys;

pub use checkpoint::Checkpoint;
pub use error::{ModelError, Reason};
