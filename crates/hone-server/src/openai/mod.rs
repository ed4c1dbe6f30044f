//! OpenAI's three APIs: Chat Completions, Completions and Responses.

mod chat_reply;
pub(crate) mod chat_request;
mod choices;
mod completions_reply;
pub(crate) mod completions_request;
mod request_fields;
mod responses_input;
mod responses_item;
mod responses_reply;
pub(crate) mod responses_request;
pub(crate) mod responses_socket;
pub(crate) mod responses_store;
