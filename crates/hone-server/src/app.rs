//! What the server needs of the web app, and the headers that its files are sent with.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use hone_chat::Failure;

/// Nothing from elsewhere, no inline script, and no other site's frame around the buttons.
const POLICY: &str = "default-src 'self'; img-src 'self' data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub trait App: Send + Sync {
    /// The page that holds the rest. It and the files are the same on every server, so they are
    /// no secret.
    fn shell(&self) -> String;

    /// A file under `/app/`, with its media type.
    fn file(&self, name: &str) -> Option<(&'static str, &'static str)>;

    /// Answers the JSON in `body` with HTML. It may block.
    fn call(&self, body: &[u8]) -> Result<String, Failure>;
}

pub(crate) fn html(text: String) -> Response {
    document("text/html; charset=utf-8", text)
}

pub(crate) fn document(kind: &'static str, text: String) -> Response {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, text).into_response()
}
