//! One file for each page, with the actions that its buttons take.

pub mod activity;
pub mod chat;
pub mod connections;
pub mod discover;
pub mod found;
mod getting;
mod memory_chart;
pub mod models;
pub mod settings;

use hone_connect::ServedModel;
use hone_server::Models;

use super::App;

/// The models that can run.
fn offered(app: &App) -> Vec<ServedModel> {
    let models = app.host.list().into_iter().filter(|model| model.window > 0);
    models.map(|model| ServedModel { id: model.id, window: model.window }).collect()
}
