//! The server's settings.

use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderValue;
use subtle::ConstantTimeEq;

use crate::{AdminToken, App};

#[derive(Clone)]
pub struct Config {
    pub api_key: Option<String>,
    /// What calls under `/hone/` must carry.
    pub admin_token: Arc<AdminToken>,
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
            admin_token: Arc::default(),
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

impl Config {
    pub(crate) fn holds_key(&self, value: &HeaderValue) -> bool {
        let offered = match value.as_bytes().split_at_checked("bearer ".len()) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer ") => token,
            _ => value.as_bytes(),
        };
        let is_key = |key: &String| offered.trim_ascii().ct_eq(key.trim().as_bytes()).into();
        self.api_key.as_ref().is_some_and(is_key)
    }
}
