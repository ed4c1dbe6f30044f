//! Carries a reply's events to the client, as a stream or as one body.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use hone_chat::{Event, Failure, Job, Request};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

use crate::Models;
use crate::error::{Result, json_response};
use crate::notices::Notices;
use crate::reply_writer::{EventBuffer, Framing, ReplyWriter};

/// Headers wait this long for a job to start, since until then a refusal can have its own status.
const GRACE: Duration = Duration::from_millis(250);

/// A request's body in no protocol's terms, and the writer of its reply.
pub(crate) struct ParsedRequest {
    pub requests: Vec<Request>,
    pub choices_per_prompt: usize,
    pub writer: Box<dyn ReplyWriter>,
    pub notices: Notices,
}

/// A request that has been rendered, counted and checked.
pub(crate) struct PreparedRequest {
    pub model: String,
    pub jobs: Vec<Job>,
    pub writer: Box<dyn ReplyWriter>,
    pub notices: Notices,
    /// `None` leaves it to the protocol.
    pub streams: Option<bool>,
}

pub(crate) struct Reply {
    events: UnboundedReceiver<(usize, Event)>,
    writer: Box<dyn ReplyWriter>,
    notices: Notices,
    prompt_tokens: usize,
    unfinished: usize,
    /// Dropped with the connection, which cancels the jobs.
    _jobs: JoinHandle<Vec<Box<dyn Send>>>,
}

impl Reply {
    pub fn start(models: &Arc<dyn Models>, request: PreparedRequest) -> Self {
        let PreparedRequest { model, jobs, writer, notices, .. } = request;
        let (sender, events) = unbounded_channel();
        let (prompt_tokens, unfinished) = (jobs[0].prompt.len(), jobs.len());
        let models = models.clone();
        let _jobs = tokio::task::spawn_blocking(move || start_all(&*models, &model, jobs, &sender));
        let notices = notices.for_choices(unfinished);
        Self { events, writer, notices, prompt_tokens, unfinished, _jobs }
    }

    async fn next(&mut self) -> Result<(usize, Event)> {
        match self.events.recv().await {
            Some((_, Event::Failed(failure))) => Err(failure.into()),
            Some(next) => Ok(next),
            None => Err(Failure::Internal("the model stopped in mid-reply".into()).into()),
        }
    }

    fn open(&mut self, first: Option<(usize, Event)>, out: &mut EventBuffer) {
        let cached_tokens = match first {
            Some((_, Event::Started { cached_tokens })) => cached_tokens,
            _ => 0,
        };
        self.writer.open(self.prompt_tokens, cached_tokens, out);
        self.notices.write_listed(&mut *self.writer, out);
        first.into_iter().for_each(|first| self.write(first, out));
    }

    fn write(&mut self, (choice, event): (usize, Event), out: &mut EventBuffer) {
        self.unfinished -= usize::from(event.is_last());
        self.notices.write_event(&mut *self.writer, choice, event, out);
        if self.unfinished == 0 {
            self.writer.close(out);
        }
    }

    pub async fn whole(mut self) -> Result<Response> {
        self.open(None, &mut EventBuffer::default());
        while self.unfinished > 0 {
            let next = self.next().await?;
            self.write(next, &mut EventBuffer::default());
        }
        Ok(json_response(&self.writer.whole()))
    }

    /// Each item holds one or more whole events.
    pub async fn events(
        mut self,
        framing: Framing,
        keep_alive: Duration,
    ) -> Result<impl Stream<Item = String>> {
        let first = timeout(GRACE, self.next()).await.ok().transpose()?;
        let mut out = EventBuffer { framing, text: String::new() };
        self.open(first, &mut out);
        Ok(futures_util::stream::unfold((self, out), move |(mut reply, mut out)| async move {
            let deadline = Instant::now() + keep_alive;
            while out.text.is_empty() && reply.unfinished > 0 {
                match timeout_at(deadline, reply.next()).await {
                    Ok(Ok(next)) => reply.write(next, &mut out),
                    Ok(Err(error)) => {
                        reply.writer.fail(&error, &mut out);
                        reply.unfinished = 0;
                    }
                    Err(_) => reply.writer.keep_alive(&mut out),
                }
            }
            (!out.text.is_empty()).then(|| (std::mem::take(&mut out.text), (reply, out)))
        }))
    }

    pub async fn streamed(self, framing: Framing, keep_alive: Duration) -> Result<Response> {
        let events = self.events(framing, keep_alive).await?.map(Ok::<_, Infallible>);
        let media_type = match framing {
            Framing::ServerSentEvents => "text/event-stream",
            Framing::JsonLines => "application/x-ndjson",
        };
        let headers = [
            (header::CONTENT_TYPE.as_str(), media_type),
            (header::CACHE_CONTROL.as_str(), "no-cache"),
            // Tells a proxy such as nginx not to hold events back.
            ("x-accel-buffering", "no"),
        ];
        Ok((headers, Body::from_stream(events)).into_response())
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
