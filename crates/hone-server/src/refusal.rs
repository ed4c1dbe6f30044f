//! Tells the models' host of a refused request, so that its user can see why an agent stopped.

use std::sync::Arc;

use axum::body::Bytes;
use serde::Deserialize;

use crate::Models;
use crate::error::ApiError;

#[derive(Default, Deserialize)]
struct Addressed {
    model: String,
}

pub(crate) fn note(models: &Arc<dyn Models>, body: Bytes, error: &ApiError) {
    let (models, cause) = (Arc::clone(models), error.message.clone());
    tokio::task::spawn_blocking(move || {
        let body = hone_files::text::without_byte_order_mark(&body);
        let Addressed { model } = serde_json::from_slice(body).unwrap_or_default();
        models.note_refusal(&model, &cause);
    });
}
