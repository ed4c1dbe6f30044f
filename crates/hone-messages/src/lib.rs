//! What users read: errors with hints, progress lines, tables and sizes. Knows no back end.

mod error;
pub mod printer;
mod size;

pub use error::{Error, Result};
pub use size::Size;
