//! The table of routes, and the handlers of the simple ones.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use hone_embed::Purpose;
use serde_json::json;

use crate::error::{ApiError, Protocol, Result, json_response};
use crate::handler::{post_json, read_json};
use crate::openai::responses_socket;
use crate::readiness::Readiness;
use crate::state::{Server, Shared, blocking};
use crate::{
    Api, Config, Models, app_routes, auth, encoders, gateway, inference, llama_cpp, model_list,
    ollama,
};

pub(crate) fn router(
    models: Arc<dyn Models>,
    mut config: Config,
    readiness: Arc<Readiness>,
) -> Router {
    config.api_key.take_if(|key| key.trim().is_empty());
    let server = Arc::new(Server { models, config, responses: Default::default() });
    let listings =
        Router::new().route("/v1/models", get(list)).route("/v1/models/{*id}", get(describe));
    let openai = Router::new()
        .route("/v1/chat/completions", answer(Api::Chat))
        .route("/v1/completions", answer(Api::Completions))
        .route("/v1/embeddings", encoders::route(Purpose::Embedding))
        .route("/v1/rerank", encoders::route(Purpose::Reranking))
        .route("/v1/responses", answer(Api::Responses).get(responses_socket::upgrade))
        .route("/v1/responses/input_tokens", answer(Api::InputTokens));
    let anthropic = Router::new()
        .route("/v1/messages", answer(Api::Messages))
        .route("/v1/messages/count_tokens", answer(Api::CountTokens));
    Router::new()
        .nest("/inference", listings.clone().merge(openai.clone()))
        .nest("/inference/anthropic", listings.clone().merge(anthropic.clone()))
        .merge(listings.merge(openai).merge(anthropic))
        .merge(gateway::router(&server.config))
        .merge(ollama::router())
        .route("/infill", answer(Api::Infill))
        .route("/tokenize", post_json(llama_cpp::tokens::tokenize))
        .route("/detokenize", post_json(llama_cpp::tokens::detokenize))
        .route("/props", get(llama_cpp::props::props))
        .route("/health", get(async || json_response(&json!({"status": "ok"}))))
        .route("/ready", get(async move || readiness.answer()))
        .route("/metrics", get(metrics))
        .route("/hone/ps", get(ps))
        .route("/hone/stop", post_json(stop))
        .merge(server.config.app.as_ref().map(app_routes::router).unwrap_or_default())
        .fallback(async |method: Method, uri: Uri| no_route(StatusCode::NOT_FOUND, &method, &uri))
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            no_route(StatusCode::METHOD_NOT_ALLOWED, &method, &uri)
        })
        .layer(axum::middleware::from_fn_with_state(server.clone(), auth::authorize))
        .with_state(server)
}

fn answer(api: Api) -> MethodRouter<Arc<Server>> {
    post_json(move |server, body| inference::handle(server, api, body))
}

async fn list(State(server): Shared) -> Result<Response> {
    blocking(move || Ok(json_response(&model_list::list(&*server.models, "")))).await
}

async fn describe(State(server): Shared, Path(id): Path<String>) -> Result<Response> {
    let model = blocking(move || model_list::find_any(&*server.models, &id)).await?;
    Ok(json_response(&model_list::entry(&model, "")))
}

async fn ps(State(server): Shared) -> Result<Response> {
    blocking(move || Ok(json_response(&server.models.ps()))).await
}

async fn stop(server: Arc<Server>, body: Bytes) -> Result<Response> {
    read_json(&server, body, |server, body| {
        let name: String = body.get("model").required()?;
        // A model whose files are gone is listed no longer, but may still be loaded.
        let ps = server.models.ps();
        let id = match ps["models"].as_array().into_iter().flatten().any(|it| it["id"] == name) {
            true => name,
            false => model_list::find_any(&*server.models, &name)?.id,
        };
        server.models.stop(&id)?;
        Ok(json_response(&json!({"stopped": id})))
    })
    .await
}

async fn metrics(State(server): Shared) -> Result<impl IntoResponse> {
    let text = blocking(move || Ok(server.models.metrics())).await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text))
}

fn no_route(status: StatusCode, method: &Method, uri: &Uri) -> Response {
    let problem = format!("there is no route {method} {}", uri.path());
    ApiError::new(status, problem).response(Protocol::of_path(uri.path()))
}
