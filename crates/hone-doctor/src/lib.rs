//! The checks of `hone doctor`, which the app shows too. It changes nothing.

pub mod connection;
mod model;
mod report;
pub mod settings;

pub use model::served;
pub use report::{Check, run_checks};
