//! The one conversation type, to which every protocol is translated.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::Content;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conversation {
    pub messages: Vec<Message>,
    pub tools: Vec<Tool>,
    pub tool_choice: ToolChoice,
    /// The turn ends after its first call.
    pub single_call: bool,
    /// What an answer that is not a call must conform to.
    pub answer: Option<AnswerSchema>,
    /// `None` leaves it to the model's settings, and then to its template.
    pub effort: Option<Effort>,
    /// Reasoning is closed after this many tokens.
    pub reasoning_budget: Option<usize>,
    /// The last message is the assistant's, and the reply goes on from its text.
    pub continues: bool,
    /// Further variables for the template.
    pub variables: Map<String, Value>,
}

/// `Said` is plain text only while a prompt is rendered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message<Said = Content> {
    System(String),
    User(Said),
    Assistant { reasoning: String, text: String, calls: Vec<Call> },
    Tool { call_id: String, text: Said },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub arguments: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// A JSON schema.
    pub parameters: Value,
    /// A Lark grammar for the tool's one argument, a string.
    pub input_grammar: Option<String>,
    /// A message defines it, so the list at the top of the prompt leaves it out.
    pub defined_later: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ToolChoice {
    #[default]
    Auto,
    /// The tools stay in the prompt, which keeps its cache, but none is called.
    None,
    Required,
    /// Exactly one call, of this tool.
    Named(String),
    /// `Auto` or `Required`, among some of the tools.
    Among {
        names: Vec<String>,
        required: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AnswerSchema {
    pub schema: Value,
    /// A schema that cannot be enforced whole is refused instead of relaxed.
    pub strict: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    #[serde(alias = "off")]
    None,
    Minimal,
    Low,
    Medium,
    High,
    #[serde(alias = "max")]
    XHigh,
}

impl Conversation {
    /// A model's setting never turns off the reasoning that a request turns on.
    pub(crate) fn effort_or(&self, setting: Option<Effort>) -> Option<Effort> {
        let turns_on = self.variables.get("enable_thinking").is_some_and(|on| *on == true);
        self.effort.or(setting.filter(|&effort| effort != Effort::None || !turns_on))
    }
}

impl Effort {
    pub(crate) fn name(self) -> &'static str {
        ["none", "minimal", "low", "medium", "high", "xhigh"][self as usize]
    }

    /// Stands in for the effort where a template has no such setting.
    pub(crate) fn budget(self) -> Option<usize> {
        [Some(0), Some(512), Some(2048), Some(8192), None, None][self as usize]
    }
}

impl Call {
    /// Arguments that are no JSON object are wrapped in one, so that one bad turn in a history
    /// cannot block the conversation.
    pub fn from_json(id: String, name: String, arguments: &str) -> Self {
        let arguments = match crate::json_numbers::parse(arguments) {
            Ok(Value::Object(object)) => object,
            _ if arguments.trim().is_empty() => Map::new(),
            other => Map::from_iter([("input".into(), other.unwrap_or(arguments.into()))]),
        };
        Self { id, name, arguments }
    }
}

impl Tool {
    /// As models are trained to read it.
    pub fn definition(&self) -> Value {
        json!({"name": self.name, "description": self.description, "parameters": self.parameters})
    }
}
