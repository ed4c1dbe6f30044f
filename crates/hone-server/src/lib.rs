//! hone over HTTP: three protocols as thin translations to `hone-chat`'s conversation, and the
//! gateway for Claude Code. Knows nothing of how a model is loaded or run.

mod admin_token;
mod anthropic;
mod app;
mod app_routes;
mod auth;
mod config;
mod conversation_builder;
mod encoders;
mod error;
mod gateway;
mod inference;
mod infill;
mod json;
mod model_list;
mod models;
mod notices;
mod omission;
mod openai;
mod readiness;
mod reply;
mod reply_writer;
mod routes;
mod sampling_options;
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
pub use models::{ModelInfo, Models, Sink, VectorSink};
pub use serve::{bind, serve, serve_forever};
pub use signals::request_stop;
