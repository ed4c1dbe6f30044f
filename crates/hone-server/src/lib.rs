//! hone over HTTP: three protocols as thin translations to `hone-chat`'s conversation, and the
//! gateway for Claude Code. Knows nothing of how a model is loaded or run.

mod access;
mod anthropic;
mod app;
mod body;
mod drain;
mod error;
mod exchange;
mod field;
mod gateway;
mod history;
mod listing;
mod notices;
mod openai;
mod owner;
mod readiness;
mod refusal;
mod routes;
#[cfg(feature = "scripted")]
pub mod scripted;
mod stream;
mod tools;

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use axum::serve::ListenerExt;
use hone_chat::{Chat, Event, Failure, Job};
use tokio::sync::{oneshot, watch};

pub use app::App;
use drain::{Replies, Signals};
pub use exchange::{Api, requests_in};
pub use owner::Owner;
use readiness::Readiness;

/// How long running replies get to finish once the server is told to stop.
const DRAIN_TIME: Duration = Duration::from_secs(300);

/// The models that a server offers. Every method may block.
pub trait Models: Send + Sync {
    fn list(&self) -> Vec<ModelInfo>;

    /// Loads no weights.
    fn chat(&self, id: &str) -> Result<Arc<Chat>, Failure>;

    /// How many jobs may run or wait at once. Each choice of a request is a job.
    fn max_requests(&self, _id: &str) -> usize {
        usize::MAX
    }

    /// Runs `job`, and loads the model first if need be. Dropping the result cancels the job.
    fn start(&self, id: &str, job: Job, sink: Sink) -> Result<Box<dyn Send>, Failure>;

    /// The entries that Codex expects for these models under `models` of `/v1/models`.
    fn codex_catalogue(&self, _models: &[ModelInfo]) -> serde_json::Value {
        serde_json::json!([])
    }

    /// In Prometheus's text format.
    fn metrics(&self) -> String;

    /// The loaded models, for `hone ps`.
    fn ps(&self) -> serde_json::Value;

    /// Unloads a model.
    fn stop(&self, id: &str) -> Result<(), Failure>;

    /// Hears of a request that never became a job. `model` may be empty. It never blocks.
    fn note_refusal(&self, _model: &str, _cause: &str) {}

    /// Why no model can be loaded any more. It never blocks.
    fn outage(&self) -> Option<String> {
        None
    }
}

/// Takes a reply's events, and never blocks.
pub type Sink = Box<dyn FnMut(Event) + Send>;

#[derive(Clone, Debug, PartialEq)]
pub struct ModelInfo {
    pub id: String,
    /// Further names. One that ends in `*` stands for every name that begins so.
    pub aliases: Vec<String>,
    /// What the model is served with, loaded or not.
    pub window: usize,
}

#[derive(Clone)]
pub struct Config {
    pub api_key: Option<String>,
    /// Who may call `/hone/`.
    pub owner: Arc<Owner>,
    /// Names that the server may be reached by, besides `localhost` and IP addresses.
    pub allowed_hosts: Vec<String>,
    /// Web pages that may use the server, besides its own.
    pub allowed_origins: Vec<String>,
    pub anthropic_upstream: String,
    /// How the upstream's credentials begin. No others are relayed.
    pub upstream_key_prefix: String,
    /// How long the upstream may send nothing.
    pub upstream_silence: Duration,
    /// How long a stream may send nothing.
    pub keep_alive: Duration,
    /// What is served at `/`.
    pub app: Option<Arc<dyn App>>,
}

impl Default for Config {
    /// Reads the `HONE_ANTHROPIC_` variables.
    fn default() -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let seconds = variable("HONE_ANTHROPIC_TIMEOUT").and_then(|seconds| seconds.parse().ok());
        Self {
            api_key: None,
            owner: Arc::default(),
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            anthropic_upstream: variable("HONE_ANTHROPIC_UPSTREAM")
                .unwrap_or("https://api.anthropic.com".into()),
            upstream_key_prefix: variable("HONE_ANTHROPIC_KEY_PREFIX").unwrap_or("sk-ant-".into()),
            upstream_silence: Duration::from_secs(seconds.map_or(600, |it: u32| it.into())),
            keep_alive: Duration::from_secs(5),
            app: None,
        }
    }
}

/// Refuses an address that other machines can reach, unless there is an API key.
pub fn bind(host: &str, port: u16, config: &Config) -> io::Result<TcpListener> {
    let addresses: Vec<_> = (host.trim_matches(['[', ']']), port).to_socket_addrs()?.collect();
    let has_key = config.api_key.as_ref().is_some_and(|key| !key.trim().is_empty());
    if !has_key && addresses.iter().any(|address| !address.ip().is_loopback()) {
        let problem = format!("other machines can reach {host}, so it needs --api-key");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
    }
    TcpListener::bind(&addresses[..])
}

/// Serves until SIGTERM, SIGHUP or Ctrl-C, and then lets running replies finish. A second signal
/// ends them.
pub fn serve(listener: TcpListener, models: Arc<dyn Models>, config: Config) -> io::Result<()> {
    run(async {
        let mut signals = Signals::new()?;
        let (drain, mut draining) = watch::channel(());
        let stop = async move { draining.changed().await.unwrap_or_default() };
        let impatience = async {
            signals.next().await;
            drain.send_replace(());
            let _ = tokio::time::timeout(DRAIN_TIME, signals.next()).await;
        };
        tokio::select! {
            served = accept(listener, models, config, stop) => served,
            () = impatience => Ok(()),
        }
    })
}

/// Serves for as long as the process lives, and leaves its signals alone.
pub fn serve_forever(
    listener: TcpListener,
    models: Arc<dyn Models>,
    config: Config,
) -> io::Result<()> {
    run(accept(listener, models, config, std::future::pending()))
}

/// One thread is enough to move bytes. All that takes time runs on blocking threads.
fn run(server: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(server);
    runtime.shutdown_background();
    served
}

async fn accept(
    listener: TcpListener,
    models: Arc<dyn Models>,
    config: Config,
    stop: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|connection| {
        let _ = connection.set_nodelay(true);
    });
    let (readiness, replies) = (Arc::new(Readiness::new(models.clone())), Replies::default());
    let router = routes::router(models, config, readiness.clone())
        .layer(axum::middleware::from_fn_with_state(replies.clone(), drain::count));
    let (close, closing) = oneshot::channel();
    let drained = async move {
        stop.await;
        readiness.withdraw().await;
        let _ = close.send(());
        replies.finish().await;
    };
    let closing = async move { closing.await.unwrap_or_default() };
    let service = router.into_make_service_with_connect_info::<SocketAddr>();
    tokio::select! {
        served = axum::serve(listener, service).with_graceful_shutdown(closing) => served,
        () = drained => Ok(()),
    }
}
