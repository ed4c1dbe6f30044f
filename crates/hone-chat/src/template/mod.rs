//! From a conversation to the text of its prompt, through the model's chat template.

mod capabilities;
mod image_marks;
mod jinja;
mod messages;
mod prompt;
mod python_compat;
mod token_escape;
mod tool_result_order;

pub use jinja::Template;
pub(crate) use prompt::PromptRenderer;
pub(crate) use python_compat::json_text;
pub(crate) use token_escape::TokenEscaper;
