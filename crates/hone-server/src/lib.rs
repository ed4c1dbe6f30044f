//! hone over HTTP: each protocol as a thin translation to `hone-chat`'s conversation, and the
//! gateway for Claude Code. Knows nothing of how a model is loaded or run.

mod admin_token;
mod anthropic;
mod app;
mod app_routes;
mod auth;
mod body_end;
mod config;
mod conversation_builder;
mod encoders;
mod error;
mod gateway;
mod handler;
mod inference;
mod json;
mod llama_cpp;
mod logprobs;
mod model_list;
mod models;
mod notices;
mod ollama;
mod omission;
mod openai;
mod readiness;
mod reply;
mod reply_writer;
mod routes;
mod sampling_options;
mod secret;
mod serve;
mod shutdown;
mod signals;
mod state;
mod timings;
mod tool_definitions;

pub use admin_token::AdminToken;
pub use app::App;
pub use config::Config;
pub use inference::{Api, requests_in};
pub use models::{LoadedModel, ModelDetails, ModelInfo, Models, Sink, VectorSink};
pub use serve::{bind, serve, serve_forever};
pub use signals::request_stop;
