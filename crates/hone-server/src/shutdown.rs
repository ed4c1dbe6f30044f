//! Graceful shutdown: tracks the requests in flight, so that they can finish.

use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use tokio::sync::watch;

/// How long a request may take to arrive whole, and a finished reply to leave.
const GRACE: Duration = Duration::from_secs(2);

/// The requests that have arrived whole and are not answered yet. Each holds a receiver.
#[derive(Clone, Default)]
pub(crate) struct InFlight(watch::Sender<()>);

impl InFlight {
    /// Waits until the only connections left are those whose clients stall in mid-request.
    pub async fn finish(&self) {
        loop {
            self.0.closed().await;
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
    let counted = Arc::new(OnceLock::new());
    let slot = Arc::clone(&counted);
    let arrive = move || _ = slot.set(in_flight.0.subscribe());
    if request.body().is_end_stream() {
        arrive();
    } else {
        request = request.map(|body| at_end(body, arrive));
    }
    next.run(request).await.map(|body| match body.size_hint().exact() {
        Some(_) => body,
        None => at_end(body, move || drop(counted)),
    })
}

fn at_end(body: Body, action: impl FnOnce() + Send + 'static) -> Body {
    let mut action = Some(action);
    let end = stream::poll_fn(move |_| {
        action.take().into_iter().for_each(|action| action());
        Poll::Ready(None)
    });
    Body::from_stream(body.into_data_stream().chain(end))
}
