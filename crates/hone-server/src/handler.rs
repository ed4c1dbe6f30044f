//! What every route that takes a JSON body does around its own work.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use axum::routing::{MethodRouter, post};
use hone_files::text::without_byte_order_mark;

use crate::error::{Protocol, Result};
use crate::json::{Body, Field, model_in, read_body};
use crate::state::{Server, Shared, blocking};

/// Reads the body within its limit, and words any error as the route's protocol does.
pub(crate) fn post_json<Answer: Future<Output = Result<Response>> + Send>(
    handle: impl Fn(Arc<Server>, Bytes) -> Answer + Clone + Send + Sync + 'static,
) -> MethodRouter<Arc<Server>> {
    post(move |State(server): Shared, uri: Uri, headers: HeaderMap, body| async move {
        let answer = match read_body(&headers, body).await {
            Ok(body) => handle(server, body).await,
            Err(error) => {
                server.models.note_refusal("", &error.message);
                Err(error)
            }
        };
        answer.unwrap_or_else(|error| error.response(Protocol::of_path(uri.path())))
    })
}

/// Runs `read` on a blocking thread.
pub(crate) async fn read_json<T: Send + 'static>(
    server: &Arc<Server>,
    body: Bytes,
    read: impl FnOnce(&Server, &Field) -> Result<T> + Send + 'static,
) -> Result<T> {
    let server = server.clone();
    blocking(move || read(&server, &Field::root(&Body::new(&body)?))).await
}

/// The same, for a request that would run a model. The user can see why it was refused.
pub(crate) async fn read_model_request<T: Send + 'static>(
    server: &Arc<Server>,
    body: Bytes,
    read: impl FnOnce(&Server, &Field) -> Result<T> + Send + 'static,
) -> Result<T> {
    read_json(server, body.clone(), read).await.inspect_err(|error| {
        let (models, cause) = (server.models.clone(), error.message.clone());
        tokio::task::spawn_blocking(move || {
            let model = model_in(without_byte_order_mark(&body)).unwrap_or_default();
            models.note_refusal(&model, &cause);
        });
    })
}
