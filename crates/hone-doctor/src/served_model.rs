//! Whether a model can be served, and with which window.

use hone_connect::ServedModel;
use hone_loader::Plan;
use hone_messages::Result;
use hone_settings::{Config, LoadSettings};
use hone_store::Model;

/// A model with the window that the server will give it.
pub fn served_model(config: &Config, model: &Model, flags: &LoadSettings) -> Result<ServedModel> {
    let plan = Plan::new(model, config.resolve(Some(&model.id), flags))?;
    Ok(ServedModel { id: plan.id, window: plan.budget.window, sees_images: model.sees_images() })
}
