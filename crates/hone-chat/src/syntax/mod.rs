//! How each family writes its reasoning and its tool calls, and the streaming parser for them.

mod call_formats;
mod call_header;
mod call_writer;
mod detect;
pub(crate) mod harmony;
mod literal_arguments;
mod parser;
mod prefix_match;
mod tagged_arguments;

pub use call_formats::{
    ATEM, BARE_JSON, CallSyntax, GEMMA, HARMONY, INKLING, JSON, JSON_LIST, MINICPM, MISTRAL,
    PYTHON, XML,
};
pub(crate) use call_formats::{Arguments, Dialect, GEMMA_QUOTE, Tags};
pub(crate) use detect::{ADDRESS_END, ADDRESS_START, MODEL_MESSAGE, TEXT_CONTENT};
pub use detect::{
    ADDRESSED, ANALYSIS, CHANNEL, MISTRAL_THINK, ReasoningMarkers, Syntax, THINK, THINKING_CONTENT,
};
pub use parser::Parser;
pub(crate) use parser::Stage;
