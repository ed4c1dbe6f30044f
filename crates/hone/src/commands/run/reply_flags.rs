//! `--think` and `--format`, in the spellings that Ollama's users know.

use hone_chat::{AnswerSchema, Conversation, Effort};
use hone_files::text;
use hone_messages::{Error, Result};
use serde_json::{Value, json};

const THINKING_SWITCH: &str = "enable_thinking";

#[derive(Clone, Copy)]
pub enum Thinking {
    /// As long as the model's settings say, unless they turn it off.
    On,
    With(Effort),
}

pub fn thinking(text: &str) -> Result<Thinking, &'static str> {
    match text.to_lowercase().as_str() {
        "true" | "on" => Ok(Thinking::On),
        "false" => Ok(Thinking::With(Effort::None)),
        effort => serde_json::from_value(effort.into())
            .map(Thinking::With)
            .map_err(|_| "it must be true, false, minimal, low, medium, high or xhigh"),
    }
}

impl Thinking {
    pub fn apply(self, conversation: &mut Conversation) {
        conversation.effort = if let Self::With(effort) = self { Some(effort) } else { None };
        let is_on = conversation.effort != Some(Effort::None);
        conversation.variables.insert(THINKING_SWITCH.into(), is_on.into());
    }
}

/// Strict, since a script relies on the answer.
pub fn answer_schema(format: &str) -> Result<AnswerSchema> {
    let refusal = |problem: String| {
        Error::new(format!("--format: {problem}")).hint(
            "give json, a JSON schema such as '{\"type\": \"array\"}', or a file that holds one",
        )
    };
    let json = match format.trim() {
        word if word.eq_ignore_ascii_case("json") => json!({"type": "object"}).to_string(),
        inline if inline.starts_with('{') => inline.into(),
        path => text::read_file(path.as_ref()).map_err(|it| refusal(format!("{path}: {it}")))?,
    };
    match serde_json::from_str(&json) {
        Ok(schema @ Value::Object(_)) => Ok(AnswerSchema { schema, strict: true }),
        Ok(_) => Err(refusal("the schema is not a JSON object".into())),
        Err(error) => Err(refusal(format!("the schema is not JSON: {error}"))),
    }
}
