//! What users read: errors with hints, progress lines, tables, sizes and the log. Knows no back end.

mod error;
pub mod log;
pub mod printer;
mod size;
mod slowdown;

pub use error::{Error, Result};
pub use printer::{ProgressLine, confirm, seconds, write_to_stderr};
pub use size::Size;
pub use slowdown::Slowdown;
