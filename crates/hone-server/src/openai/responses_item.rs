//! Responses: the kinds of output item, and the one that is being written.

use serde_json::{Value, json};

use super::request_fields::INPUT;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Summary,
    Reasoning,
    Message,
    Function,
    Custom,
}

pub(super) struct Item {
    pub kind: Kind,
    /// As it was when it was added.
    pub json: Value,
    pub text: String,
    pub logprobs: Vec<Value>,
    /// A custom call's arguments, until its input has begun.
    lead: Option<String>,
    input_ended: bool,
}

impl Kind {
    /// The name of its text's events, and the text's field in the last of them.
    pub fn events(self) -> (&'static str, &'static str) {
        match self {
            Self::Summary => ("reasoning_summary_text", "text"),
            Self::Reasoning => ("reasoning_text", "text"),
            Self::Message => ("output_text", "text"),
            Self::Function => ("function_call_arguments", "arguments"),
            Self::Custom => ("custom_tool_call_input", "input"),
        }
    }

    /// The name of its part's events, the item's list of parts, and the part.
    pub fn part(self, text: &str) -> Option<(&'static str, &'static str, Value)> {
        let (events, list, kind) = match self {
            Self::Summary => ("reasoning_summary_part", "summary", "summary_text"),
            Self::Reasoning => ("content_part", "content", "reasoning_text"),
            Self::Message => ("content_part", "content", "output_text"),
            Self::Function | Self::Custom => return None,
        };
        let mut part = json!({"type": kind, "text": text});
        if self == Self::Message {
            (part["annotations"], part["logprobs"]) = (json!([]), json!([]));
        }
        Some((events, list, part))
    }

    /// Only an answer's text has them.
    pub fn with_logprobs(self, mut fields: Value, logprobs: &[Value]) -> Value {
        if self == Self::Message {
            fields["logprobs"] = logprobs.into();
        }
        fields
    }
}

impl Item {
    pub fn new(kind: Kind, json: Value) -> Self {
        let lead = (kind == Kind::Custom).then(String::new);
        Self { kind, json, text: String::new(), logprobs: Vec::new(), lead, input_ended: false }
    }

    /// The text that this part of a custom call's arguments adds to its one string.
    pub fn input_in(&mut self, part: &str) -> String {
        let mut part = part.to_owned();
        if let Some(lead) = &mut self.lead {
            *lead += &part;
            let Some((_, input)) = lead.split_once(&format!("\"{INPUT}\":\"")) else {
                return String::new();
            };
            (part, self.lead) = (input.into(), None);
        }
        if self.input_ended {
            return String::new();
        }
        // The quote that is added here closes the string only if the part has not done so itself.
        let quoted = format!("\"{part}\"");
        let mut strings = serde_json::Deserializer::from_str(&quoted).into_iter::<String>();
        let text = strings.next().and_then(Result::ok).unwrap_or_default();
        self.input_ended = strings.byte_offset() < quoted.len();
        text
    }
}
