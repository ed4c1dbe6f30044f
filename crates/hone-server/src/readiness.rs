//! `/ready`, which tells a load balancer whether to send requests here.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::Models;
use crate::error::json_response;

/// Time enough for a load balancer that asks every second or two.
const POLL_GRACE: Duration = Duration::from_secs(3);

pub(crate) struct Readiness {
    models: Arc<dyn Models>,
    is_polled: AtomicBool,
    is_draining: AtomicBool,
}

impl Readiness {
    pub fn new(models: Arc<dyn Models>) -> Self {
        Self { models, is_polled: false.into(), is_draining: false.into() }
    }

    pub fn answer(&self) -> Response {
        self.is_polled.store(true, Relaxed);
        let body = match (self.is_draining.load(Relaxed), self.models.outage()) {
            (true, _) => json!({"status": "draining"}),
            (false, Some(cause)) => json!({"status": "failing", "cause": cause}),
            (false, None) => return json_response(&json!({"status": "ready"})),
        };
        (StatusCode::SERVICE_UNAVAILABLE, json_response(&body)).into_response()
    }

    /// Waits until a load balancer, if there is one, has stopped sending. A connection that it
    /// opened just as the port closed would be reset, with its request lost.
    pub async fn report_not_ready(&self) {
        self.is_draining.store(true, Relaxed);
        if self.is_polled.load(Relaxed) {
            tokio::time::sleep(POLL_GRACE).await;
        }
    }
}
