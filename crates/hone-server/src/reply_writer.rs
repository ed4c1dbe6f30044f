//! The trait that turns a reply's events into one protocol's JSON, whole or as a stream.

use std::fmt::Write;
use std::time::SystemTime;

use hone_chat::Event;
use serde_json::Value;

use crate::error::ApiError;

/// Writes one protocol's reply. It sees the same events whether the reply is streamed or not.
pub(crate) trait ReplyWriter: Send {
    fn open(&mut self, prompt_tokens: usize, cached_tokens: usize, out: &mut EventBuffer);
    fn event(&mut self, choice: usize, event: Event, out: &mut EventBuffer);
    /// Adds text of hone's own to the answer.
    fn insert(&mut self, choice: usize, text: String, out: &mut EventBuffer) {
        self.event(choice, Event::Text(text), out);
    }
    /// A real event, since several clients take no notice of comments.
    fn keep_alive(&mut self, out: &mut EventBuffer);
    /// Follows the last choice's `Done`.
    fn close(&mut self, out: &mut EventBuffer);
    fn fail(&mut self, error: &ApiError, out: &mut EventBuffer);
    /// The body of a reply that is not streamed, once it has been closed.
    fn whole(&self) -> String;
}

/// How a stream separates its events.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Framing {
    #[default]
    ServerSentEvents,
    JsonLines,
}

#[derive(Default)]
pub(crate) struct EventBuffer {
    pub framing: Framing,
    pub text: String,
}

impl EventBuffer {
    pub fn data(&mut self, data: impl std::fmt::Display) {
        let _ = match self.framing {
            Framing::ServerSentEvents => write!(self.text, "data: {data}\n\n"),
            Framing::JsonLines => writeln!(self.text, "{data}"),
        };
    }

    /// An event that is named after its `type`.
    pub fn named(&mut self, event: &Value) {
        if self.framing == Framing::ServerSentEvents {
            let _ = writeln!(self.text, "event: {}", event["type"].as_str().unwrap_or_default());
        }
        self.data(event);
    }
}

/// Adds to the `notices` field of `reply`.
pub(crate) fn add_notice(reply: &mut Value, notice: String) {
    match &mut reply["notices"] {
        Value::Array(notices) => notices.push(notice.into()),
        absent => *absent = vec![notice].into(),
    }
}

/// Some clients strip all but letters and digits from an id.
pub(crate) fn new_id(prefix: &str) -> String {
    prefix.chars().chain(std::iter::repeat_with(fastrand::alphanumeric).take(24)).collect()
}

pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
