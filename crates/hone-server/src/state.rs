//! What all request handlers share.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;

use crate::error::{ApiError, Result};
use crate::openai::responses_store::ResponseStore;
use crate::{Config, Models};

pub(crate) struct Server {
    pub models: Arc<dyn Models>,
    pub config: Config,
    pub responses: ResponseStore,
}

pub(crate) type Shared = State<Arc<Server>>;

/// Keeps slow work, and any panic in it, away from other requests.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let failed =
        |_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "hone failed on this request");
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}
