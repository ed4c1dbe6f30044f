//! Requests to the hub, with their redirects, retries and waits.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use hone_files::Lock;
use ureq::http::{Response, Uri};
use ureq::{Agent, Body};

use super::Hub;
use crate::{Progress, StoreError};

/// In a row, without getting further.
pub const MAX_RETRIES: u32 = 3;
/// How soon a request that gets no answer notices that it was cancelled.
pub const CANCEL_POLL: Duration = Duration::from_millis(100);
/// The hub counts requests in windows of five minutes. A longer wait is left to the user.
const MAX_WAIT_SECONDS: u64 = 301;
const MAX_REDIRECTS: usize = 8;
const LOCK_RETRY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Client {
    pub hub: Hub,
    agent: Agent,
    /// When the wait that the hub has asked for ends.
    resumes: Arc<Mutex<Option<Instant>>>,
}

/// What a failed connection does to a request.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Offline {
    /// Being offline should be known at once.
    Fails,
    Retries,
}

impl Client {
    pub(super) fn new(hub: &Hub) -> Self {
        let config = hone_http::client_config()
            .timeout_connect(Some(hub.silence))
            .timeout_per_read(Some(hub.silence));
        Self { hub: hub.clone(), agent: config.build().into(), resumes: Arc::default() }
    }

    /// A successful response. It covers only `range` if its status is 206.
    pub fn get(&self, url: &str, range: Option<Range<u64>>) -> Result<Response<Body>, StoreError> {
        // Errors name `url`, since where it redirects to carries a signature.
        let (mut target, mut token) = (url.to_owned(), self.hub.token.as_ref());
        for _ in 0..MAX_REDIRECTS {
            let mut request = self.agent.get(&target);
            if let Some(token) = token
                && origin(&target) == origin(&self.hub.endpoint)
            {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if let Some(Range { start, end }) = range {
                request = request.header("range", format!("bytes={start}-{}", end - 1));
            }
            let response = request.call().map_err(|error| StoreError::network(url, error))?;
            match (response.status().as_u16(), header(&response, "location")) {
                (200 | 206, _) => return Ok(response),
                (300..=399, Some(location)) => target = resolve(&target, location),
                // A token that has expired must not keep a public model away.
                (401, _) if token.is_some() => token = None,
                _ => return Err(refusal(url.into(), &response)),
            }
        }
        Err(StoreError::network(url, "too many redirects"))
    }

    /// Exactly these bytes of a file.
    pub fn read(
        &self,
        url: String,
        range: Range<u64>,
        report: &mut dyn FnMut(Progress),
    ) -> Result<Vec<u8>, StoreError> {
        self.ask(Offline::Retries, report, move |client| {
            let response = client.get(&url, Some(range.clone()))?;
            let skipped = if response.status() == 206 { 0 } else { range.start };
            let mut body = response.into_body().into_reader();
            let mut bytes = vec![0; (range.end - range.start) as usize];
            io::copy(&mut body.by_ref().take(skipped), &mut io::sink())
                .and_then(|_| body.read_exact(&mut bytes))
                .map_err(|error| StoreError::network(&url, error))?;
            Ok(bytes)
        })
    }

    /// Retries a busy server. The request has a thread of its own, which cancelling leaves behind.
    pub(super) fn ask<T: Send + 'static>(
        &self,
        offline: Offline,
        report: &mut dyn FnMut(Progress),
        request: impl Fn(&Self) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (client, (sender, answer), mut failures) = (self.clone(), mpsc::channel(), 0);
        let mut retry = move || loop {
            failures += 1;
            match request(&client) {
                Err(error @ StoreError::Network { .. }) if offline == Offline::Fails => {
                    return Err(error);
                }
                Err(error) => client.wait_to_retry(error, failures)?,
                answer => return answer,
            }
        };
        thread::spawn(move || drop(sender.send(retry())));
        loop {
            self.check_cancelled()?;
            match answer.recv_timeout(CANCEL_POLL) {
                Ok(answer) => return answer,
                Err(RecvTimeoutError::Disconnected) => panic!("a request to the hub panicked"),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if let waiting_seconds @ Some(_) = self.waiting() {
                report(Progress { waiting_seconds, ..Progress::default() });
            }
        }
    }

    /// The seconds that are left of a wait that the hub has asked for.
    pub fn waiting(&self) -> Option<u64> {
        let resumes = (*self.resumes.lock().ok()?)?;
        resumes.checked_duration_since(Instant::now()).map(|left| left.as_secs() + 1)
    }

    /// Gives `error` back if asking again is of no use. `failures` are those in a row.
    pub fn wait_to_retry(&self, error: StoreError, failures: u32) -> Result<(), StoreError> {
        let asked = match error {
            StoreError::RateLimited { seconds: Some(seconds), .. } => seconds,
            _ => 0,
        };
        if !error.is_passing() || failures > MAX_RETRIES || asked > MAX_WAIT_SECONDS {
            return Err(error);
        }
        if let Ok(mut resumes) = self.resumes.lock() {
            *resumes = (*resumes).max(Some(Instant::now() + Duration::from_secs(asked)));
        }
        self.pause(Duration::from_secs(asked).max(self.hub.pause * (1 << failures) / 2))
    }

    /// Until another download gives it up, or this one is cancelled.
    pub fn wait_for_lock(
        &self,
        try_lock: impl Fn() -> Result<Option<Lock>, StoreError>,
    ) -> Result<Lock, StoreError> {
        loop {
            match try_lock()? {
                Some(lock) => return Ok(lock),
                None => self.pause(LOCK_RETRY)?,
            }
        }
    }

    fn pause(&self, time: Duration) -> Result<(), StoreError> {
        let start = Instant::now();
        while let Some(left) = time.checked_sub(start.elapsed()) {
            self.check_cancelled()?;
            thread::sleep(left.min(Duration::from_millis(50)));
        }
        Ok(())
    }

    pub fn check_cancelled(&self) -> Result<(), StoreError> {
        if self.hub.cancelled.load(Ordering::Relaxed) { Err(StoreError::Cancelled) } else { Ok(()) }
    }
}

fn refusal(url: String, response: &Response<Body>) -> StoreError {
    match response.status().as_u16() {
        _ if header(response, "x-error-code") == Some("GatedRepo") => StoreError::Gated { url },
        429 => {
            let retry_after = header(response, "retry-after").and_then(|it| it.trim().parse().ok());
            let seconds = header(response, "ratelimit").and_then(until_reset).or(retry_after);
            StoreError::RateLimited { url, seconds }
        }
        status => StoreError::Status { url, status },
    }
}

/// Reads limits such as `"resolvers";r=0;t=20`: no request remains for 20 seconds, rounded down.
fn until_reset(limits: &str) -> Option<u64> {
    let exhausted = limits.split(',').filter_map(|limit| {
        let number = |name: &str| -> Option<u64> {
            let mut fields = limit.split(';').filter_map(|field| field.split_once('='));
            fields.find(|(key, _)| key.trim() == name)?.1.trim().parse().ok()
        };
        number("t").filter(|_| number("r") == Some(0))
    });
    exhausted.max().map(|seconds| seconds.saturating_add(1))
}

pub(super) fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The scheme, host and port.
fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    Some(format!("{}://{}", uri.scheme()?, uri.authority()?))
}

pub(super) fn resolve(base: &str, location: &str) -> String {
    match origin(base) {
        Some(origin) if location.starts_with('/') => origin + location,
        _ => location.to_owned(),
    }
}
