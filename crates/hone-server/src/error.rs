//! API errors, with their HTTP status and their JSON in each protocol.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hone_chat::Failure;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Protocol {
    OpenAi,
    Anthropic,
    Ollama,
}

impl Protocol {
    pub fn of_path(path: &str) -> Self {
        if path.starts_with("/inference/anthropic") || path.starts_with("/v1/messages") {
            Self::Anthropic
        } else if path.starts_with("/api/") {
            Self::Ollama
        } else {
            Self::OpenAi
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ApiError {
    pub status: StatusCode,
    pub message: String,
    pub code: Option<&'static str>,
    pub param: Option<String>,
}

pub(crate) type Result<T> = std::result::Result<T, ApiError>;

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), code: None, param: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn body(&self, protocol: Protocol) -> Value {
        let Self { message, code, param, .. } = self;
        let kind = match (self.status.as_u16(), protocol) {
            (401, _) => "authentication_error",
            (403, _) => "permission_error",
            (404, Protocol::Anthropic) => "not_found_error",
            (413, Protocol::Anthropic) => "request_too_large",
            (..500, _) => "invalid_request_error",
            (_, Protocol::OpenAi | Protocol::Ollama) => "server_error",
            (503, Protocol::Anthropic) => "overloaded_error",
            (504, Protocol::Anthropic) => "timeout_error",
            (_, Protocol::Anthropic) => "api_error",
        };
        match protocol {
            Protocol::OpenAi => {
                json!({"error": {"message": message, "type": kind, "param": param, "code": code}})
            }
            Protocol::Anthropic => {
                json!({"type": "error", "error": {"type": kind, "message": message}})
            }
            Protocol::Ollama => json!({"error": message}),
        }
    }

    pub fn response(&self, protocol: Protocol) -> Response {
        let mut response = (self.status, json_response(&self.body(protocol))).into_response();
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(3));
        }
        response
    }
}

/// For the routes that belong to no one protocol.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        self.response(Protocol::OpenAi)
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Invalid(message) => Self::invalid(message),
            // Agents compact their history only on these very words. A reply needs one token.
            Failure::TooLong { tokens, window } => Self::invalid(format!(
                "prompt is too long: {tokens} tokens > {} maximum (context_length_exceeded: \
                 the maximum context length is {window} tokens)",
                window.min(tokens.saturating_sub(1))
            ))
            .with_code("context_length_exceeded"),
            Failure::Busy(message) => Self::new(StatusCode::SERVICE_UNAVAILABLE, message),
            Failure::Internal(message) => Self::new(StatusCode::INTERNAL_SERVER_ERROR, message),
        }
    }
}

pub(crate) fn json_response(body: &impl ToString) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}
