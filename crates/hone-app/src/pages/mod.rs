//! One file for each page, with the actions that its buttons take.

pub mod activity;
pub mod chat;
pub mod connections;
pub mod discover;
pub mod external_models;
mod memory_chart;
mod model_progress;
pub mod models;
pub mod settings;
