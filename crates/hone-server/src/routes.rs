//! Every route.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any, get, post};
use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::error::{ApiError, Dialect, Result, json_response};
use crate::field::Field;
use crate::gateway::{self, Upstream};
use crate::readiness::Readiness;
use crate::{Api, Config, Models, access, app, exchange, listing};

const MAX_BODY_BYTES: usize = 64 << 20;

pub(crate) struct Server {
    pub models: Arc<dyn Models>,
    pub upstream: Upstream,
    pub config: Config,
}

type Shared = State<Arc<Server>>;

pub(crate) fn router(
    models: Arc<dyn Models>,
    mut config: Config,
    readiness: Arc<Readiness>,
) -> Router {
    config.api_key.take_if(|key| key.trim().is_empty());
    let server = Arc::new(Server { models, upstream: Upstream::new(&config), config });
    let listings =
        Router::new().route("/v1/models", get(list)).route("/v1/models/{*id}", get(describe));
    let openai = Router::new()
        .route("/v1/chat/completions", answer(Api::Chat))
        .route("/v1/completions", answer(Api::Completions))
        .route("/v1/responses", answer(Api::Responses));
    let anthropic = Router::new()
        .route("/v1/messages", answer(Api::Messages))
        .route("/v1/messages/count_tokens", answer(Api::CountTokens));
    Router::new()
        .nest("/inference", listings.clone().merge(openai.clone()))
        .nest("/inference/anthropic", listings.clone().merge(anthropic.clone()))
        .merge(listings.merge(openai).merge(anthropic))
        .route(&format!("{}/{{*path}}", gateway::BASE), any(gateway::handle))
        .route("/health", get(async || json_response(&json!({"status": "ok"}))))
        .route("/ready", get(async move || readiness.answer()))
        .route("/metrics", get(metrics))
        .route("/hone/ps", get(ps))
        .route("/hone/stop", post(stop))
        .merge(server.config.app.as_ref().map(app::router).unwrap_or_default())
        .fallback(async |method: Method, uri: Uri| no_route(StatusCode::NOT_FOUND, &method, &uri))
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            no_route(StatusCode::METHOD_NOT_ALLOWED, &method, &uri)
        })
        .layer(axum::middleware::from_fn_with_state(server.clone(), access::guard))
        .with_state(server)
}

fn answer(api: Api) -> MethodRouter<Arc<Server>> {
    post(async move |State(server): Shared, headers: HeaderMap, body: Body| {
        let body = read(&headers, body).await;
        let body = body.inspect_err(|error| server.models.note_refusal("", &error.message));
        let answered = async { exchange::answer(server, api, body?).await };
        answered.await.unwrap_or_else(|error| error.response(api.dialect()))
    })
}

pub(crate) async fn read(headers: &HeaderMap, body: Body) -> Result<Bytes> {
    let too_large = || {
        let problem = format!("the request's body is larger than {} MiB", MAX_BODY_BYTES >> 20);
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, problem)
    };
    let declared =
        headers.get(header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    if declared.is_some_and(|length: usize| length > MAX_BODY_BYTES) {
        return Err(too_large());
    }
    if headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        let problem = "compressed requests are not supported: send plain JSON";
        return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, problem));
    }
    let (mut bytes, mut chunks) =
        (Vec::with_capacity(declared.unwrap_or(0)), body.into_data_stream());
    while let Some(chunk) = chunks.next().await {
        bytes.extend_from_slice(&chunk.map_err(|_| ApiError::invalid("the body is incomplete"))?);
        if bytes.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
    }
    Ok(bytes.into())
}

/// Keeps slow work, and any panic in it, away from other requests.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let failed =
        |_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "hone failed on this request");
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}

async fn report(work: impl FnOnce() -> Result<Value> + Send + 'static) -> Response {
    blocking(work).await.map_or_else(|it| it.response(Dialect::OpenAi), |it| json_response(&it))
}

async fn list(State(server): Shared) -> Response {
    report(move || Ok(listing::list(&*server.models, ""))).await
}

async fn describe(State(server): Shared, Path(id): Path<String>) -> Response {
    report(move || Ok(listing::entry(&listing::find(server.models.list(), Some(&id))?, ""))).await
}

async fn ps(State(server): Shared) -> Response {
    report(move || Ok(server.models.ps())).await
}

async fn stop(State(server): Shared, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let body = read(&parts.headers, body).await;
    report(move || {
        let bytes = body?;
        let body = crate::body::Body::new(&bytes)?;
        let name: String = Field::root(&body).get("model").required()?;
        // A model whose files are gone is listed no longer, but may still be loaded.
        let ps = server.models.ps();
        let id = match ps["models"].as_array().into_iter().flatten().any(|it| it["id"] == name) {
            true => name,
            false => listing::find(server.models.list(), Some(&name))?.id,
        };
        server.models.stop(&id)?;
        Ok(json!({"stopped": id}))
    })
    .await
}

async fn metrics(State(server): Shared) -> Response {
    match blocking(move || Ok(server.models.metrics())).await {
        Ok(text) => ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response(),
        Err(error) => error.response(Dialect::OpenAi),
    }
}

fn no_route(status: StatusCode, method: &Method, uri: &Uri) -> Response {
    let problem = format!("there is no route {method} {}", uri.path());
    ApiError::new(status, problem).response(Dialect::of_path(uri.path()))
}
