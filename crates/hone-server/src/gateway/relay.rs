//! Passes a request to the upstream, and its reply back as it arrives. Nothing here is logged.

use std::io::{self, Read};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::http::{self, HeaderMap, StatusCode, header};
use axum::response::Response;
use tokio::sync::{mpsc, oneshot};
use ureq::config::AutoHeaderValue;

use super::strip_thinking::without_own_thinking;
use crate::Config;
use crate::error::{ApiError, Protocol, Result};
use crate::reply_writer::EventBuffer;
use crate::state::Server;

pub(super) const BASE: &str = "/inference/anthropic/proxies/claude-code";
/// These concern one connection, and not the message.
const HOP_HEADERS: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub(super) fn upstream_client(config: &Config) -> ureq::Agent {
    let silence = Some(config.upstream_silence);
    let agent = hone_http::client_config()
        .user_agent(AutoHeaderValue::None)
        .accept(AutoHeaderValue::None)
        .accept_encoding(AutoHeaderValue::None)
        .timeout_connect(silence)
        .timeout_send_body(silence)
        .timeout_per_read(silence);
    agent.build().into()
}

/// Each relay has a thread of its own, which no local work can hold up.
pub(super) async fn relay(
    server: Arc<Server>,
    upstream: ureq::Agent,
    parts: Parts,
    body: Bytes,
) -> Result<Response> {
    let (head_sender, head) = oneshot::channel();
    let (sender, mut chunks) = mpsc::channel(16);
    let work = move || match send(&server.config, &upstream, parts, &body)
        .map(http::Response::into_parts)
    {
        Ok((mut head, body)) => {
            drop_hop_headers(&mut head.headers);
            let is_events = is_event_stream(&head.headers);
            if head_sender.send(Ok((head.status, head.headers))).is_ok() {
                forward_body(body.into_reader(), is_events, &sender);
            }
        }
        Err(error) => drop(head_sender.send(Err(failure(&error)))),
    };
    let busy = |_| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "hone is out of threads");
    std::thread::Builder::new().spawn(work).map_err(busy)?;
    let (status, headers) = head.await.map_err(|_| failure(&ureq::Error::ConnectionFailed))??;
    let chunks = futures_util::stream::poll_fn(move |context| chunks.poll_recv(context));
    let mut response = Response::new(Body::from_stream(chunks));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}

fn send(
    config: &Config,
    upstream: &ureq::Agent,
    Parts { method, uri, mut headers, .. }: Parts,
    body: &[u8],
) -> std::result::Result<http::Response<ureq::Body>, ureq::Error> {
    let target = uri.path_and_query().and_then(|it| it.as_str().strip_prefix(BASE)).unwrap_or("/");
    let url = format!("{}{target}", config.anthropic_upstream.trim_end_matches('/'));
    let mut request = http::Request::builder().method(&method).uri(url);
    drop_hop_headers(&mut headers);
    for (name, value) in &headers {
        let is_ours = ["host", "content-length", "expect", "x-hone-key"].contains(&name.as_str());
        if !is_ours && !config.holds_key(value) {
            request = request.header(name, value);
        }
    }
    upstream.run(request.body(without_own_thinking(body).as_deref().unwrap_or(body))?)
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    HOP_HEADERS.into_iter().for_each(|name| drop(headers.remove(name)));
}

/// Whether an event of our own can be added to the body.
fn is_event_stream(headers: &HeaderMap) -> bool {
    let kind = headers.get(header::CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
        && !headers.contains_key(header::CONTENT_ENCODING)
        && !headers.contains_key(header::CONTENT_LENGTH)
}

/// A body that breaks off ends in an error event, or else in a broken connection.
fn forward_body(mut body: impl Read, is_events: bool, sender: &mpsc::Sender<io::Result<Vec<u8>>>) {
    let (mut buffer, mut between_events) = (vec![0; 16 << 10], true);
    let error = loop {
        match body.read(&mut buffer) {
            Ok(0) => return,
            Ok(length) => {
                between_events = buffer[..length].ends_with(b"\n\n");
                if sender.blocking_send(Ok(buffer[..length].to_vec())).is_err() {
                    return;
                }
            }
            Err(error) => break error,
        }
    };
    let last = if is_events {
        let text = if between_events { "" } else { "\n\n" }.into();
        let mut frames = EventBuffer { text, ..EventBuffer::default() };
        frames.named(&failure(&error.into()).body(Protocol::Anthropic));
        Ok(frames.text.into())
    } else {
        Err(error)
    };
    let _ = sender.blocking_send(last);
}

fn failure(error: &ureq::Error) -> ApiError {
    match error {
        ureq::Error::Timeout(_) => {
            ApiError::new(StatusCode::GATEWAY_TIMEOUT, "the upstream went silent")
        }
        _ => ApiError::new(StatusCode::BAD_GATEWAY, format!("the upstream failed: {error}")),
    }
}
