//! The gateway for Claude Code: Anthropic's own models are relayed, and nothing else is.

mod credentials;
mod relay;
mod strip_thinking;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;

use self::relay::BASE;
use crate::error::{ApiError, Protocol, Result, json_response};
use crate::json::{model_in, read_body};
use crate::model_list::{self, LOCAL_PREFIX};
use crate::state::{Server, Shared, blocking};
use crate::{Api, Config, inference};

const MAX_NAME_BYTES: usize = 100;

pub(crate) fn router(config: &Config) -> Router<Arc<Server>> {
    let upstream = relay::upstream_client(config);
    let handle = async move |State(server): Shared, request| {
        route(server, upstream, request).await.map_err(|error| error.response(Protocol::Anthropic))
    };
    Router::new().route(&format!("{BASE}/{{*path}}"), any(handle))
}

async fn route(server: Arc<Server>, upstream: ureq::Agent, request: Request) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let path = parts.uri.path().strip_prefix(BASE).unwrap_or_default();
    let api = match (&parts.method, path) {
        (_, "/api/hello") => return Ok(StatusCode::OK.into_response()),
        (&Method::GET, "/v1/models") => {
            let list = blocking(move || Ok(model_list::list(&*server.models, LOCAL_PREFIX)));
            return Ok(json_response(&list.await?));
        }
        (&Method::POST, "/v1/messages") => Some(Api::Messages),
        (&Method::POST, "/v1/messages/count_tokens") => Some(Api::CountTokens),
        _ => None,
    };
    let body = read_body(&parts.headers, body).await?;
    let unread = body.clone();
    let (models, path) = (server.models.clone(), path.to_owned());
    let (model, is_cloud) = blocking(move || {
        let model = model_in(&unread);
        let is_cloud = model.as_ref().is_ok_and(|name| {
            is_anthropics(name) && model_list::position(&models.list(), name).is_none()
        });
        Ok((model, is_cloud))
    })
    .await?;
    match (api, model) {
        (_, Ok(model)) if is_cloud => {
            credentials::keep_only_upstream_credentials(
                &server.config,
                &mut parts.headers,
                &model,
            )?;
            relay::relay(server, upstream, parts, body).await
        }
        (Some(api), Ok(_)) => inference::handle(server, api, body).await,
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
