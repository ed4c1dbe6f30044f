//! A client of the Hugging Face hub, or of a mirror of it.

use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::config::ConfigBuilder;
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use ureq::{Agent, Body};

use crate::home::{folder_in, user_cache};
use crate::hub_source::Source;
use crate::{Progress, StoreError, variable};

/// In a row, without getting further.
pub const MAX_RETRIES: u32 = 3;
/// How soon a request that gets no answer notices that it was cancelled.
pub const CANCEL_POLL: Duration = Duration::from_millis(100);
/// The hub counts requests in windows of five minutes. A longer wait is left to the user.
const MAX_WAIT_SECONDS: u64 = 301;
const MAX_REDIRECTS: usize = 8;
const MAX_LISTING_PAGES: usize = 100;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

#[derive(Clone)]
pub struct Hub {
    pub endpoint: String,
    /// Sent to the endpoint alone, never to where it redirects.
    pub token: Option<String>,
    /// How long a server may send nothing. A slow download has no limit.
    pub silence: Duration,
    /// Before the first retry. It doubles each time.
    pub pause: Duration,
    /// A larger file is fetched in pieces of this size, several at a time.
    pub piece_bytes: u64,
    pub cancelled: Arc<AtomicBool>,
}

impl Hub {
    pub fn from_environment() -> Self {
        Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            token: variable("HF_TOKEN").or(variable("HUGGING_FACE_HUB_TOKEN")).or_else(saved_token),
            silence: Duration::from_secs(60),
            pause: Duration::from_secs(1),
            piece_bytes: 64 << 20,
            cancelled: Arc::default(),
        }
    }
}

/// Where the hub's own tools keep their files.
pub fn hub_home() -> Option<PathBuf> {
    folder_in("HF_HOME").or(user_cache().map(|it| it.join("huggingface")))
}

/// The token of `hf auth login`.
fn saved_token() -> Option<String> {
    let is_true = |it: String| ["1", "on", "yes", "true"].contains(&&*it.to_lowercase());
    if variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(is_true) {
        return None;
    }
    let path = variable("HF_TOKEN_PATH").map(PathBuf::from);
    let text =
        hone_files::text::read_file(&path.or(hub_home().map(|it| it.join("token")))?).ok()?;
    text.split_whitespace().next().map(String::from)
}

/// A client that trusts the system's certificates, and leaves redirects and statuses to its caller.
pub fn http_config() -> ConfigBuilder<AgentScope> {
    // The other provider is a far larger C build, for post-quantum key exchange alone.
    #[allow(deprecated)]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(crypto);
    Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("hone/", env!("CARGO_PKG_VERSION")))
        .max_redirects(0)
        .http_status_as_error(false)
}

#[derive(Clone, Deserialize)]
pub struct RemoteFile {
    pub path: String,
    #[serde(default)]
    pub size: u64,
    /// Git's SHA-1 of the blob.
    pub oid: Option<String>,
    pub lfs: Option<LargeFile>,
}

#[derive(Clone, Deserialize)]
pub struct LargeFile {
    /// The SHA-256 of the contents.
    pub oid: String,
}

impl RemoteFile {
    pub fn named(paths: &[String], listing: &[Self]) -> Vec<Self> {
        paths
            .iter()
            .filter_map(|path| listing.iter().find(|it| it.path == *path))
            .cloned()
            .collect()
    }

    pub fn checksum(&self) -> Option<&str> {
        self.lfs.as_ref().map(|lfs| &*lfs.oid).or(self.oid.as_deref())
    }
}

/// One repository at one commit, since publishers replace files under the same name.
pub struct Revision<'a> {
    pub client: Client,
    repo: &'a str,
    pub commit: String,
    files_at: String,
}

impl<'a> Revision<'a> {
    pub fn of(
        hub: &Hub,
        source: &Source<'a>,
        report: &mut dyn FnMut(Progress),
    ) -> Result<Self, StoreError> {
        #[derive(Deserialize)]
        struct Info {
            sha: String,
        }
        let (plain, repo) = (Self::plain(hub), source.repo);
        let commit = match source.revision {
            Some(pinned) => pinned.to_owned(),
            None => {
                let url = plain.url(&format!("api/models/{repo}/revision/main"));
                let ask = move |client: &Client| json::<Info>(&url, client.get(&url, None)?);
                plain.client.ask(Offline::Fails, report, ask)?.sha
            }
        };
        Ok(Self { repo, files_at: format!("{repo}/resolve/{commit}/"), commit, ..plain })
    }

    /// No repository: the files lie directly under the endpoint.
    pub fn plain(hub: &Hub) -> Self {
        let config =
            http_config().timeout_connect(Some(hub.silence)).timeout_per_read(Some(hub.silence));
        let (commit, files_at) = Default::default();
        let client =
            Client { hub: hub.clone(), agent: config.build().into(), resumes: Arc::default() };
        Self { client, repo: "", commit, files_at }
    }

    /// Folders are listed too. Paths that would leave the repository's folder are left out.
    pub fn files(&self, report: &mut dyn FnMut(Progress)) -> Result<Vec<RemoteFile>, StoreError> {
        let listing = self.url(&format!("api/models/{}/tree/{}", self.repo, self.commit));
        let (mut files, mut url) = (Vec::new(), listing + "?recursive=true");
        for _ in 0..MAX_LISTING_PAGES {
            let (page, next) = self.client.ask(Offline::Fails, report, move |client| {
                let response = client.get(&url, None)?;
                let next = header(&response, "link").and_then(|links| {
                    let next = links.split(',').find(|link| link.contains("rel=\"next\""))?;
                    Some(resolve(&url, next.split(['<', '>']).nth(1)?))
                });
                Ok((json::<Vec<RemoteFile>>(&url, response)?, next))
            })?;
            files.extend(page);
            let Some(next) = next else { break };
            url = next;
        }
        let plain = |part: &str| !["", ".", ".."].contains(&part) && !part.contains(['\\', ':']);
        files.retain(|file| file.path.split('/').all(plain));
        Ok(files)
    }

    pub fn file_url(&self, file: &RemoteFile) -> String {
        self.url(&format!("{}{}", self.files_at, file.path))
    }

    fn url(&self, path: &str) -> String {
        let endpoint = self.client.hub.endpoint.trim_end_matches('/');
        format!("{endpoint}/{}", utf8_percent_encode(path, ESCAPED))
    }
}

#[derive(Clone)]
pub struct Client {
    pub hub: Hub,
    agent: Agent,
    /// When the wait that the hub has asked for ends.
    resumes: Arc<Mutex<Option<Instant>>>,
}

/// What a failed connection does to a request.
#[derive(Clone, Copy, PartialEq)]
enum Offline {
    /// Being offline should be known at once.
    Fails,
    Retries,
}

impl Client {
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
    fn ask<T: Send + 'static>(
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

    pub fn pause(&self, time: Duration) -> Result<(), StoreError> {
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

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn json<T: DeserializeOwned>(url: &str, response: Response<Body>) -> Result<T, StoreError> {
    let body = response.into_body().read_to_vec().map_err(|it| StoreError::network(url, it))?;
    serde_json::from_slice(&body)
        .map_err(|error| StoreError::network(url, format!("not a hub's answer: {error}")))
}

/// The scheme, host and port.
fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    Some(format!("{}://{}", uri.scheme()?, uri.authority()?))
}

fn resolve(base: &str, location: &str) -> String {
    match origin(base) {
        Some(origin) if location.starts_with('/') => origin + location,
        _ => location.to_owned(),
    }
}
