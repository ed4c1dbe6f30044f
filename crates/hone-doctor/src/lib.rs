//! The checks of `hone doctor`, which the app shows too. It changes nothing.

pub mod connection;
mod report;
mod served_model;
pub mod settings;

pub use report::{Check, run_checks};
pub use served_model::served_model;
