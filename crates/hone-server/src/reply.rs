//! Carries a reply's events to the client, as server-sent events or as one body.

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use hone_chat::{Event, Failure, Job};
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

use crate::Models;
use crate::error::{ApiError, Result, json_response};

/// Headers wait this long for a job to start, since until then a refusal can have its own status.
const GRACE: Duration = Duration::from_millis(250);

/// Writes one protocol's reply. It sees the same events whether the reply is streamed or not.
pub(crate) trait Writer: Send {
    fn open(&mut self, prompt_tokens: usize, cached_tokens: usize, out: &mut Frames);
    fn event(&mut self, choice: usize, event: Event, out: &mut Frames);
    /// Adds text of hone's own to the answer.
    fn insert(&mut self, choice: usize, text: String, out: &mut Frames) {
        self.event(choice, Event::Text(text), out);
    }
    /// A real event, since several clients take no notice of comments.
    fn keep_alive(&mut self, out: &mut Frames);
    /// Follows the last choice's `Done`.
    fn close(&mut self, out: &mut Frames);
    fn fail(&mut self, error: &ApiError, out: &mut Frames);
    /// The body of a reply that is not streamed, once it has been closed.
    fn whole(&self) -> String;
}

#[derive(Default)]
pub(crate) struct Frames(pub String);

impl Frames {
    pub fn data(&mut self, data: impl std::fmt::Display) {
        let _ = write!(self.0, "data: {data}\n\n");
    }

    /// An event that is named after its `type`.
    pub fn named(&mut self, event: &Value) {
        let _ = writeln!(self.0, "event: {}", event["type"].as_str().unwrap_or_default());
        self.data(event);
    }
}

pub(crate) struct Reply {
    events: UnboundedReceiver<(usize, Event)>,
    writer: Box<dyn Writer>,
    prompt_tokens: usize,
    unfinished: usize,
    /// Dropped with the connection, which cancels the jobs.
    _jobs: JoinHandle<Vec<Box<dyn Send>>>,
}

impl Reply {
    pub fn start(
        models: &Arc<dyn Models>,
        id: &str,
        jobs: Vec<Job>,
        writer: Box<dyn Writer>,
    ) -> Self {
        let (sender, events) = unbounded_channel();
        let (prompt_tokens, unfinished) = (jobs[0].prompt.len(), jobs.len());
        let (models, id) = (models.clone(), id.to_owned());
        let _jobs = tokio::task::spawn_blocking(move || start_all(&*models, &id, jobs, &sender));
        Self { events, writer, prompt_tokens, unfinished, _jobs }
    }

    async fn next(&mut self) -> Result<(usize, Event)> {
        match self.events.recv().await {
            Some((_, Event::Failed(failure))) => Err(failure.into()),
            Some(next) => Ok(next),
            None => Err(Failure::Internal("the model stopped in mid-reply".into()).into()),
        }
    }

    fn open(&mut self, first: Option<(usize, Event)>, out: &mut Frames) {
        let cached_tokens = match first {
            Some((_, Event::Started { cached_tokens })) => cached_tokens,
            _ => 0,
        };
        self.writer.open(self.prompt_tokens, cached_tokens, out);
        first.into_iter().for_each(|first| self.write(first, out));
    }

    fn write(&mut self, (choice, event): (usize, Event), out: &mut Frames) {
        self.unfinished -= usize::from(event.is_last());
        self.writer.event(choice, event, out);
        if self.unfinished == 0 {
            self.writer.close(out);
        }
    }

    pub async fn whole(mut self) -> Result<Response> {
        self.open(None, &mut Frames::default());
        while self.unfinished > 0 {
            let next = self.next().await?;
            self.write(next, &mut Frames::default());
        }
        Ok(json_response(&self.writer.whole()))
    }

    pub async fn streamed(mut self, keep_alive: Duration) -> Result<Response> {
        let first = timeout(GRACE, self.next()).await.ok().transpose()?;
        let mut out = Frames::default();
        self.open(first, &mut out);
        let frames =
            futures_util::stream::unfold((self, out), move |(mut reply, mut out)| async move {
                let deadline = Instant::now() + keep_alive;
                while out.0.is_empty() && reply.unfinished > 0 {
                    match timeout_at(deadline, reply.next()).await {
                        Ok(Ok(next)) => reply.write(next, &mut out),
                        Ok(Err(error)) => {
                            reply.writer.fail(&error, &mut out);
                            reply.unfinished = 0;
                        }
                        Err(_) => reply.writer.keep_alive(&mut out),
                    }
                }
                (!out.0.is_empty())
                    .then(|| (Ok::<_, Infallible>(out.0), (reply, Frames::default())))
            });
        let headers = [
            (header::CONTENT_TYPE.as_str(), "text/event-stream"),
            (header::CACHE_CONTROL.as_str(), "no-cache"),
            // Tells a proxy such as nginx not to hold events back.
            ("x-accel-buffering", "no"),
        ];
        Ok((headers, Body::from_stream(frames)).into_response())
    }
}

fn start_all(
    models: &dyn Models,
    id: &str,
    jobs: Vec<Job>,
    sender: &UnboundedSender<(usize, Event)>,
) -> Vec<Box<dyn Send>> {
    let start = |(choice, job)| {
        let sink = sender.clone();
        let started =
            models.start(id, job, Box::new(move |event| drop(sink.send((choice, event)))));
        started.map_err(|failure| sender.send((choice, Event::Failed(failure)))).ok()
    };
    jobs.into_iter().enumerate().take_while(|_| !sender.is_closed()).map_while(start).collect()
}
