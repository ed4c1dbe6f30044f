//! The one way to replace a file, to lock one, and to read a user's text.

mod lock;
mod replace;
pub mod text;

pub use lock::Lock;
pub use replace::{Durability, link_target, remove_leftovers, replace};
