//! Tells a router whether to send requests here.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::Models;
use crate::error::json_response;

/// Time enough for a router that asks every second or two.
const NOTICE: Duration = Duration::from_secs(3);

pub(crate) struct Readiness {
    models: Arc<dyn Models>,
    is_watched: AtomicBool,
    is_draining: AtomicBool,
}

impl Readiness {
    pub fn new(models: Arc<dyn Models>) -> Self {
        Self { models, is_watched: false.into(), is_draining: false.into() }
    }

    pub fn answer(&self) -> Response {
        self.is_watched.store(true, Relaxed);
        let body = match (self.is_draining.load(Relaxed), self.models.outage()) {
            (true, _) => json!({"status": "draining"}),
            (false, Some(cause)) => json!({"status": "failing", "cause": cause}),
            (false, None) => return json_response(&json!({"status": "ready"})),
        };
        (StatusCode::SERVICE_UNAVAILABLE, json_response(&body)).into_response()
    }

    /// Waits until a router, if there is one, has stopped sending. A connection that it opened
    /// just as the port closed would be reset, with its request lost.
    pub async fn withdraw(&self) {
        self.is_draining.store(true, Relaxed);
        if self.is_watched.load(Relaxed) {
            tokio::time::sleep(NOTICE).await;
        }
    }
}
