//! What tells the server to stop.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

/// How long running replies get to finish.
const DRAIN_TIME: Duration = Duration::from_secs(300);

/// Like signals, requests to stop belong to the process. Each carries the time for replies.
static REQUESTS: OnceLock<UnboundedSender<Duration>> = OnceLock::new();

/// Stops [`serve`](crate::serve) as SIGTERM does, on any system. False if that has not begun.
pub fn request_stop() -> bool {
    request(DRAIN_TIME)
}

fn request(drain_time: Duration) -> bool {
    REQUESTS.get().map(|requests| requests.send(drain_time)).is_some()
}

pub(crate) fn listen() -> io::Result<UnboundedReceiver<Duration>> {
    let (sender, requests) = mpsc::unbounded_channel();
    REQUESTS.set(sender).map_err(|_| io::Error::other("a process has one server"))?;
    forward_signals()?;
    Ok(requests)
}

#[cfg(unix)]
fn forward_signals() -> io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // Under `nohup` the signal must stay ignored. A child inherits that, and so survives it.
    let probe = std::process::Command::new("/bin/sh").args(["-c", "kill -HUP $$"]).output();
    let is_ignored = probe.is_ok_and(|it| it.status.success());
    let mut hangup = (!is_ignored).then(|| signal(SignalKind::hangup())).transpose()?;
    tokio::spawn(async move {
        loop {
            // A hangup counts only as the first, since closing a terminal may send two.
            let mut hangup = hangup.take();
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                Some(()) = async { hangup.as_mut()?.recv().await } => {}
            }
            request_stop();
        }
    });
    Ok(())
}

#[cfg(windows)]
fn forward_signals() -> io::Result<()> {
    use hone_process::Stop;
    hone_process::on_stop(|stop| {
        request(match stop {
            Stop::Requested => DRAIN_TIME,
            // The rest of the few seconds is for saving context.
            Stop::Imminent => Duration::from_secs(1),
        });
    })
}
