//! Between conversations and tokens: tokenizers, chat templates, each family's reasoning and
//! tool-call syntax, and grammars. Knows nothing of wire formats or devices.
//!
//! [`Chat::prepare`] turns a [`Request`] into a [`Job`] without any weights. Beside the engine,
//! [`Chat::begin`] turns that into the engine's request and a [`Reader`] of its events.

mod chat;
mod conversation;
mod event;
mod exact;
mod files;
mod grammar;
mod preset;
mod reader;
mod request;
#[cfg(feature = "scripted")]
pub mod scripted;
mod settings;
mod shape;
pub mod syntax;
mod template;
mod text;
mod tokenizer;

pub use chat::Chat;
pub use conversation::{AnswerSchema, Call, Conversation, Effort, Message, Tool, ToolChoice};
pub use event::{Event, Failure, Finish, Logprob, Summary};
pub use files::OpenError;
pub use grammar::lark_of_regex;
pub use preset::Preset;
pub use reader::Reader;
pub use request::{Input, Job, Options, Request};
pub use settings::{Sampling, Settings};
pub use template::Template;
pub use tokenizer::Tokenizer;
