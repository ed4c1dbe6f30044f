//! The routes of the app: its fixed files, and the calls that only its owner may make.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use hone_chat::Failure;
use serde_json::json;

use crate::access::TOKEN_ROUTE;
use crate::error::{ApiError, Dialect, json_response};
use crate::routes::{Server, blocking, read};

/// Nothing from elsewhere, no inline script, and no other site's frame around the buttons.
const POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub trait App: Send + Sync {
    /// The page that holds the rest. It and the files are the same on every server, so they are
    /// no secret.
    fn shell(&self) -> String;

    /// A file under `/app/`, with its media type.
    fn file(&self, name: &str) -> Option<(&'static str, &'static str)>;

    /// Answers the JSON in `body` with HTML. It may block.
    fn call(&self, body: &[u8]) -> Result<String, Failure>;
}

pub(crate) fn router(app: &Arc<dyn App>) -> Router<Arc<Server>> {
    let [for_shell, for_files, for_calls] = [(); 3].map(|()| Arc::clone(app));
    let file = async move |Path(name): Path<String>| match for_files.file(&name) {
        Some((kind, text)) => document(kind, text.into()),
        None => ApiError::new(StatusCode::NOT_FOUND, format!("the app has no file {name}"))
            .response(Dialect::OpenAi),
    };
    let call = async move |request: Request| {
        let (parts, body) = request.into_parts();
        let body = read(&parts.headers, body).await;
        let answer = blocking(move || Ok(for_calls.call(&body?)?)).await;
        answer.map_or_else(|error| error.response(Dialect::OpenAi), html)
    };
    Router::new()
        .route("/", get(async move || html(for_shell.shell())))
        .route("/app/{name}", get(file))
        .route("/hone/app", post(call))
        .route("/hone/code", post(code))
        .route(TOKEN_ROUTE, post(token))
}

async fn code(State(server): State<Arc<Server>>) -> Response {
    json_response(&json!({"code": server.config.owner.issue_code()}))
}

async fn token(State(server): State<Arc<Server>>) -> Response {
    json_response(&json!({"token": server.config.owner.token()}))
}

pub(crate) fn html(text: String) -> Response {
    document("text/html; charset=utf-8", text)
}

fn document(kind: &'static str, text: String) -> Response {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, text).into_response()
}
