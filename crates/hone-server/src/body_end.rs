//! Acting when a body has passed.

use std::task::Poll;

use axum::body::{Body, HttpBody};
use axum::response::Response;
use futures_util::{StreamExt, stream};

/// Drops `guard` when a streamed response has ended, or its client has left.
pub(crate) fn hold_while_streaming(response: Response, guard: impl Send + 'static) -> Response {
    response.map(|body| match body.size_hint().exact() {
        Some(_) => body,
        None => at_end(body, move || drop(guard)),
    })
}

pub(crate) fn at_end(body: Body, action: impl FnOnce() + Send + 'static) -> Body {
    let mut action = Some(action);
    let end = stream::poll_fn(move |_| {
        action.take().into_iter().for_each(|action| action());
        Poll::Ready(None)
    });
    Body::from_stream(body.into_data_stream().chain(end))
}
