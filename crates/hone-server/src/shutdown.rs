//! Stopping: which signals ask for it, and which requests are waited for.

use std::io;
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
pub(crate) struct Replies(watch::Sender<()>);

impl Replies {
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

pub(crate) async fn count(
    State(replies): State<Replies>,
    mut request: Request,
    next: Next,
) -> Response {
    let counted = Arc::new(OnceLock::new());
    let slot = Arc::clone(&counted);
    let arrive = move || _ = slot.set(replies.0.subscribe());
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

#[cfg(unix)]
pub(crate) struct Signals {
    terminate: tokio::signal::unix::Signal,
    interrupt: tokio::signal::unix::Signal,
    hangup: Option<tokio::signal::unix::Signal>,
}

#[cfg(unix)]
impl Signals {
    pub fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        let terminate = signal(SignalKind::terminate())?;
        let interrupt = signal(SignalKind::interrupt())?;
        // Under `nohup` the signal must stay ignored. A child inherits that, and so survives it.
        let probe = std::process::Command::new("/bin/sh").args(["-c", "kill -HUP $$"]).output();
        let is_ignored = probe.is_ok_and(|it| it.status.success());
        let hangup = (!is_ignored).then(|| signal(SignalKind::hangup())).transpose()?;
        Ok(Self { terminate, interrupt, hangup })
    }

    /// A hangup counts only as the first, since closing a terminal may send two.
    pub async fn next(&mut self) {
        let mut hangup = self.hangup.take();
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
            Some(()) = async { hangup.as_mut()?.recv().await } => {}
        }
    }
}

#[cfg(windows)]
pub(crate) struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    pub fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    pub async fn next(&mut self) {
        self.0.recv().await;
    }
}
