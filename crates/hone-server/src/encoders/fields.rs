//! What the requests and replies of both routes have.

use hone_embed::MAX_INPUTS;
use serde::Serialize;

use crate::error::Result;
use crate::json::Field;

/// Makes the reply's JSON from a vector for each of the task's sequences.
pub type Writer = Box<dyn FnOnce(Heading, Vec<Vec<f32>>) -> serde_json::Result<String> + Send>;

/// What every reply has.
#[derive(Serialize)]
pub struct Heading {
    pub object: &'static str,
    pub model: String,
    pub usage: Usage,
}

#[derive(Serialize)]
pub struct Usage {
    pub prompt_tokens: usize,
    pub total_tokens: usize,
}

/// Whether over-long texts are to be cut, under Ollama's name for that or Jina's.
pub fn truncates(body: &Field) -> Result<bool> {
    body.refuse(&["truncate_prompt_tokens", "max_tokens_per_doc"])?;
    body.first(&["truncate", "truncation"]).or_default()
}

pub fn items<'a>(list: &Field<'a>) -> Result<Vec<Field<'a>>> {
    match Vec::from_iter(list.items()?.take(MAX_INPUTS + 1)) {
        items if items.len() <= MAX_INPUTS => Ok(items),
        _ => Err(list.invalid(&format!("may have {MAX_INPUTS} items: send fewer at once"))),
    }
}
