//! Graceful shutdown: tracks the requests in flight, so that they can finish.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use tokio::sync::watch;

use crate::body_end::{at_end, hold_while_streaming};

/// How long a request may take to arrive whole, and a finished reply to leave.
const GRACE: Duration = Duration::from_secs(2);

/// The requests that have arrived whole and are not answered yet. Each holds a receiver.
#[derive(Clone, Default)]
pub(crate) struct InFlight(watch::Sender<()>);

impl InFlight {
    /// Counts one request until the result is dropped.
    pub fn count(&self) -> watch::Receiver<()> {
        self.0.subscribe()
    }

    pub async fn none_left(&self) {
        self.0.closed().await;
    }

    /// Waits until the only connections left are those whose clients stall in mid-request.
    pub async fn finish(&self) {
        loop {
            self.none_left().await;
            tokio::time::sleep(GRACE).await;
            if self.0.is_closed() {
                return;
            }
        }
    }
}

pub(crate) async fn track(
    State(in_flight): State<InFlight>,
    mut request: Request,
    next: Next,
) -> Response {
    // A WebSocket counts its own requests.
    request.extensions_mut().insert(in_flight.clone());
    let counted = Arc::new(OnceLock::new());
    let slot = Arc::clone(&counted);
    let arrive = move || _ = slot.set(in_flight.count());
    if request.body().is_end_stream() {
        arrive();
    } else {
        request = request.map(|body| at_end(body, arrive));
    }
    hold_while_streaming(next.run(request).await, counted)
}
