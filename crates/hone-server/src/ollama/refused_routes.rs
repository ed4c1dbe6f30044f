//! Ollama's routes that change its models. hone's are changed only by their owner.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::http::HeaderMap;
use axum::routing::any;

use crate::error::{ApiError, Protocol};
use crate::json::read_body;
use crate::state::Server;

const CREATE: &str = "add a file with `hone pull PATH`, and give it `system` and other settings in \
                      config.toml";
const ADVICE: [(&str, &str); 6] = [
    ("/api/pull", "fetch the model with `hone pull MODEL`, which also finds Ollama's own"),
    ("/api/delete", "remove the model with `hone rm MODEL`"),
    ("/api/copy", "give the model `aliases` in config.toml"),
    ("/api/create", CREATE),
    ("/api/blobs/{digest}", CREATE),
    ("/api/push", "hone uploads nothing, and `hone show MODEL` tells where the files are"),
];

pub(super) fn router() -> Router<Arc<Server>> {
    ADVICE.into_iter().fold(Router::new(), |router, (path, advice)| {
        let refuse = async move |headers: HeaderMap, body: Body| {
            // A client that is still sending would miss the answer.
            let _ = read_body(&headers, body).await;
            let route = path.trim_end_matches("/{digest}");
            ApiError::invalid(format!("{route} is not supported by hone: {advice}"))
                .response(Protocol::Ollama)
        };
        router.route(path, any(refuse))
    })
}
