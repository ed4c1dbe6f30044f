//! The gateway for Claude Code: Anthropic's own models are relayed, and nothing else is.

mod credentials;
mod relay;
mod thinking;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;

pub(crate) use relay::Upstream;

use crate::error::{ApiError, Dialect, Result, json_response};
use crate::routes::{Server, blocking, read};
use crate::{Api, exchange, listing};

pub(crate) const BASE: &str = "/inference/anthropic/proxies/claude-code";
pub(crate) const LOCAL_PREFIX: &str = "anthropic-local/";
const MAX_NAME_BYTES: usize = 100;

#[derive(Deserialize)]
struct Addressed {
    model: String,
}

pub(crate) async fn handle(State(server): State<Arc<Server>>, request: Request) -> Response {
    route(server, request).await.unwrap_or_else(|error| error.response(Dialect::Anthropic))
}

async fn route(server: Arc<Server>, request: Request) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let path = parts.uri.path().strip_prefix(BASE).unwrap_or_default();
    let api = match (&parts.method, path) {
        (_, "/api/hello") => return Ok(StatusCode::OK.into_response()),
        (&Method::GET, "/v1/models") => {
            let list = blocking(move || Ok(listing::list(&*server.models, LOCAL_PREFIX)));
            return Ok(json_response(&list.await?));
        }
        (&Method::POST, "/v1/messages") => Some(Api::Messages),
        (&Method::POST, "/v1/messages/count_tokens") => Some(Api::CountTokens),
        _ => None,
    };
    let body = read(&parts.headers, body).await?;
    let unread = body.clone();
    let (models, path) = (server.models.clone(), path.to_owned());
    let (model, is_cloud) = blocking(move || {
        let model = serde_json::from_slice::<Addressed>(&unread).map(|it| it.model);
        let is_cloud = model.as_ref().is_ok_and(|name| {
            is_anthropics(name) && listing::position(&models.list(), name).is_none()
        });
        Ok((model, is_cloud))
    })
    .await?;
    match (api, model) {
        (_, Ok(model)) if is_cloud => {
            credentials::keep_upstreams(&server.config, &mut parts.headers, &model)?;
            relay::relay(server, parts, body).await
        }
        (Some(api), Ok(_)) => exchange::answer(server, api, body).await,
        (Some(_), Err(error)) => {
            Err(ApiError::invalid(format!("the request names no model: {error}")))
        }
        (None, _) => {
            let problem = format!("there is no route {path}, but for one of Anthropic's models");
            Err(ApiError::new(StatusCode::NOT_FOUND, problem))
        }
    }
}

/// Other providers add a `/`, a `:` or an `@` to such a name.
fn is_anthropics(name: &str) -> bool {
    let is_plain = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || "-.".contains(it);
    name.len() <= MAX_NAME_BYTES && name.starts_with("claude-") && name.chars().all(is_plain)
}
