//! Responses over a WebSocket. Each `response.create` message is a request, and each event of its
//! reply is a message. Requests with the same `stream_id` take turns, and others run at once.

use std::collections::HashSet;
use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::stream::{BoxStream, SelectAll};
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::responses_store::ResponseStore;
use crate::error::{ApiError, Protocol, Result};
use crate::handler::{read_json, read_model_request};
use crate::inference::{Api, prepare};
use crate::json::MAX_BODY_BYTES;
use crate::reply::Reply;
use crate::reply_writer::Framing;
use crate::shutdown::InFlight;
use crate::state::{Server, Shared};

/// Of one socket, running or waiting. Those that wait may together be as large as one body.
const MAX_REQUESTS: usize = 64;
const MAX_STREAM_ID_BYTES: usize = 256;

type StreamId = Option<String>;

/// The key, the host and the origin have been checked, as for any route.
pub(crate) async fn upgrade(
    State(server): Shared,
    Extension(in_flight): Extension<InFlight>,
    upgrade: std::result::Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response> {
    let upgrade = upgrade.map_err(|_| {
        let advice = "GET on this route opens a WebSocket: ask for the upgrade, or use POST";
        ApiError::new(StatusCode::UPGRADE_REQUIRED, advice)
    })?;
    let upgrade = upgrade.max_message_size(MAX_BODY_BYTES).max_frame_size(MAX_BODY_BYTES);
    Ok(upgrade.on_upgrade(async move |socket| {
        let (store, (waiting, busy, replies)) =
            (server.responses.for_new_socket(), Default::default());
        let mut session = Session { socket, server, store, waiting, busy, replies };
        session.run(&in_flight).await;
        session.store.forget_private();
    }))
}

/// Dropping it cancels its replies.
struct Session {
    socket: WebSocket,
    server: Arc<Server>,
    store: ResponseStore,
    waiting: Vec<(StreamId, Bytes)>,
    busy: HashSet<StreamId>,
    /// Each gives lines of events, and then `None`.
    replies: SelectAll<BoxStream<'static, (StreamId, Option<String>)>>,
}

impl Session {
    /// Until the client leaves.
    async fn run(&mut self, in_flight: &InFlight) -> Option<()> {
        loop {
            self.start_waiting();
            let _counted = (!self.busy.is_empty()).then(|| in_flight.count());
            tokio::select! {
                message = self.socket.recv() => self.receive(message?).await?,
                Some((id, events)) = self.replies.next() => match events {
                    Some(events) => self.send(&id, &events).await?,
                    None => _ = self.busy.remove(&id),
                },
            }
        }
    }

    async fn receive(&mut self, message: std::result::Result<Message, axum::Error>) -> Option<()> {
        let body = match message {
            Ok(Message::Text(text)) => Bytes::from(text),
            Ok(Message::Binary(bytes)) => bytes,
            // The library answers these.
            Ok(Message::Ping(_) | Message::Pong(_) | Message::Close(_)) => return Some(()),
            Err(cause) => {
                let error = ApiError::invalid(format!("the message cannot be read: {cause}"));
                self.send(&None, &error_event(&error)).await;
                return None;
            }
        };
        let (id, checked) = match self.read_envelope(body.clone()).await {
            Ok((id, checked)) => (id, checked.and_then(|()| self.check_room(&body))),
            Err(error) => (None, Err(error)),
        };
        match checked {
            Ok(()) => self.waiting.push((id, body)),
            Err(error) => self.send(&id, &error_event(&error)).await?,
        }
        Some(())
    }

    /// A message's `stream_id`, and whether it is a request.
    fn read_envelope(
        &self,
        body: Bytes,
    ) -> impl Future<Output = Result<(StreamId, Result<()>)>> + use<> {
        let server = self.server.clone();
        async move {
            read_json(&server, body, |_, body| {
                let (kind, id) = (body.get("type"), body.get("stream_id").optional::<String>()?);
                if id.as_ref().is_some_and(|id| id.len() > MAX_STREAM_ID_BYTES) {
                    let problem = format!("is longer than {MAX_STREAM_ID_BYTES} bytes");
                    return Err(body.get("stream_id").invalid(&problem));
                }
                Ok((
                    id,
                    kind.is("response.create")
                        .then_some(())
                        .ok_or_else(|| kind.unsupported_value()),
                ))
            })
            .await
        }
    }

    fn check_room(&self, body: &Bytes) -> Result<()> {
        let bytes: usize = self.waiting.iter().map(|(_, body)| body.len()).sum();
        if self.waiting.len() + self.busy.len() < MAX_REQUESTS
            && bytes + body.len() <= MAX_BODY_BYTES
        {
            return Ok(());
        }
        let problem = "too many requests are waiting on this WebSocket: let some finish first";
        Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, problem))
    }

    fn start_waiting(&mut self) {
        for (id, body) in self.waiting.extract_if(.., |(id, _)| self.busy.insert(id.clone())) {
            let events = stream::once(reply(self.server.clone(), self.store.clone(), body));
            let events = events.flat_map(|started| {
                started.unwrap_or_else(|error| stream::iter([error_event(&error)]).boxed())
            });
            let ended = events.map(Some).chain(stream::iter([None]));
            self.replies.push(ended.map(move |events| (id.clone(), events)).boxed());
        }
    }

    /// Each line of `events` is a JSON object.
    async fn send(&mut self, id: &StreamId, events: &str) -> Option<()> {
        for event in events.lines() {
            let event = match id {
                Some(id) => format!(r#"{{"stream_id":{},{}"#, json!(id), &event[1..]),
                None => event.into(),
            };
            self.socket.send(Message::text(event)).await.ok()?;
        }
        Some(())
    }
}

async fn reply(
    server: Arc<Server>,
    store: ResponseStore,
    body: Bytes,
) -> Result<BoxStream<'static, String>> {
    let request = read_model_request(&server, body, move |server, body| {
        prepare(&*server.models, &store, Api::Responses, body)
    });
    let reply = Reply::start(&server.models, request.await?);
    Ok(reply.events(Framing::JsonLines, server.config.keep_alive).await?.boxed())
}

/// What an error's status and body are over HTTP.
fn error_event(error: &ApiError) -> String {
    let details = error.body(Protocol::OpenAi)["error"].take();
    json!({"type": "error", "status": error.status.as_u16(), "error": details}).to_string()
}
