//! The web app's routes: its static files, and the calls that need the admin token.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::routing::{get, post};
use serde_json::json;

use crate::app::{App, document, html};
use crate::auth::TOKEN_ROUTE;
use crate::error::{ApiError, json_response};
use crate::json::read_body;
use crate::state::{Server, Shared, blocking};

pub(crate) fn router(app: &Arc<dyn App>) -> Router<Arc<Server>> {
    let [for_shell, for_files, for_calls] = [(); 3].map(|()| Arc::clone(app));
    let file = async move |Path(name): Path<String>| match for_files.file(&name) {
        Some((kind, text)) => Ok(document(kind, text.into())),
        None => Err(ApiError::new(StatusCode::NOT_FOUND, format!("the app has no file {name}"))),
    };
    let call = async move |headers: HeaderMap, body| {
        let body = read_body(&headers, body).await?;
        blocking(move || Ok(html(for_calls.call(&body)?))).await
    };
    Router::new()
        .route("/", get(async move || html(for_shell.shell())))
        .route("/app/{name}", get(file))
        .route("/hone/app", post(call))
        .route("/hone/code", post(code))
        .route(TOKEN_ROUTE, post(token))
}

async fn code(State(server): Shared) -> Response {
    json_response(&json!({"code": server.config.admin_token.issue_code()}))
}

async fn token(State(server): Shared) -> Response {
    json_response(&json!({"token": server.config.admin_token.as_str()}))
}
