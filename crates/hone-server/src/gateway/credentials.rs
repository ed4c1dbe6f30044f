//! Only the upstream's own credentials go to it: not hone's key, a dummy, or another provider's.

use axum::http::{HeaderMap, HeaderValue, StatusCode};

use crate::Config;
use crate::error::{ApiError, Result};

const HEADERS: [&str; 2] = ["authorization", "x-api-key"];

/// Takes all others out, and refuses a request that is left with none.
pub(super) fn keep_only_upstream_credentials(
    config: &Config,
    headers: &mut HeaderMap,
    model: &str,
) -> Result<()> {
    let is_upstreams = |value: &HeaderValue| {
        let token = value.to_str().unwrap_or_default().rsplit(' ').next().unwrap_or_default();
        token.starts_with(&config.upstream_key_prefix) && !config.holds_key(value)
    };
    for name in HEADERS {
        if !headers.get_all(name).iter().all(is_upstreams) {
            headers.remove(name);
        }
    }
    if HEADERS.iter().any(|&name| headers.contains_key(name)) {
        return Ok(());
    }
    let problem = format!(
        "{model} is a cloud model, and the request has no Anthropic login or key, so nothing was \
         sent: pick a local model, or log in and run `hone connect claude-code` again"
    );
    Err(ApiError::new(StatusCode::FORBIDDEN, problem))
}
