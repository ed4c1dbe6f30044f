//! Ollama's API.

pub(crate) mod chat_request;
mod context;
mod duration;
mod embed;
pub(crate) mod generate_request;
mod keep_alive;
mod model_routes;
mod refused_routes;
mod reply;
mod request_fields;
mod timestamp;
mod tools;

use std::sync::Arc;

use axum::Router;
use axum::routing::{MethodRouter, get};
use serde_json::json;

use self::keep_alive::Route;
use crate::error::json_response;
use crate::handler::post_json;
use crate::state::Server;

/// The release of Ollama whose API this is. Clients choose their features by it.
const API_VERSION: &str = "0.24.0";

pub(crate) fn router() -> Router<Arc<Server>> {
    let version = json!({"version": API_VERSION, "hone": env!("CARGO_PKG_VERSION")});
    Router::new()
        .route("/api/chat", run(Route::Chat))
        .route("/api/generate", run(Route::Generate))
        .route("/api/embed", run(Route::Embed))
        .route("/api/embeddings", run(Route::Embeddings))
        .route("/api/tags", model_routes::listing(model_routes::tags))
        .route("/api/ps", model_routes::listing(model_routes::ps))
        .route("/api/show", post_json(model_routes::show))
        .route("/api/version", get(async move || json_response(&version)))
        .merge(refused_routes::router())
}

fn run(route: Route) -> MethodRouter<Arc<Server>> {
    post_json(move |server, body| keep_alive::handle(server, route, body))
}
