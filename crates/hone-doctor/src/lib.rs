//! The checks of `hone doctor`, which the app shows too. It changes nothing.

pub mod connection;
mod report;
mod servable;
pub mod settings;

pub use report::{Check, run_checks};
pub use servable::served_model;
