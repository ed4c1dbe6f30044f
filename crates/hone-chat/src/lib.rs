//! Between conversations and tokens: tokenizers, chat templates, each family's reasoning and
//! tool-call syntax, and grammars. Knows nothing of wire formats or devices.
//!
//! [`Chat::prepare`] turns a [`Request`] into a [`Job`] without any weights. Beside the engine,
//! [`Chat::begin`] turns that into the engine's request and an [`OutputProcessor`] of its events.

mod chat;
mod content;
mod conversation;
mod event;
mod grammar;
mod image_rows;
mod infill;
mod json_numbers;
mod json_schema;
mod line_limits;
mod model_files;
mod output_processor;
mod reply_rules;
mod request;
mod request_defaults;
mod sampling;
#[cfg(feature = "scripted")]
pub mod scripted;
mod settings;
mod stop_strings;
pub mod syntax;
mod template;
mod tokenizer;
mod utf8_stream;

pub use chat::Chat;
pub use content::{Content, Part};
pub use conversation::{AnswerSchema, Call, Conversation, Effort, Message, Tool, ToolChoice};
pub use event::{Event, Failure, Finish, Logprob, Summary};
pub use grammar::lark_of_regex;
pub use infill::{Infill, SourceFile};
pub use line_limits::LineLimits;
pub use model_files::OpenError;
pub use output_processor::OutputProcessor;
pub use request::{Input, Job, Options, PromptImage, Request};
pub use request_defaults::RequestDefaults;
pub use sampling::Sampling;
pub use settings::Settings;
pub use template::Template;
pub use tokenizer::{Tokenizer, WordPiece};
