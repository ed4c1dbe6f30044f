//! Messages and tools in the form of OpenAI's Chat Completions.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// An assistant's message, put together from the chunks of a stream.
#[derive(Debug, Default)]
pub struct Reply {
    text: String,
    reasoning: String,
    /// By their index in the stream.
    pub calls: BTreeMap<u64, Call>,
    pub is_cut_off: bool,
}

#[derive(Debug, Default)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub arguments: String,
}

/// Its parameters are all strings, and required.
pub fn tool_definition(name: &str, description: &str, parameters: &[&str]) -> Value {
    let properties = Value::from_iter(parameters.iter().map(|it| (*it, json!({"type": "string"}))));
    let schema = json!({"type": "object", "properties": properties, "required": parameters});
    let function = json!({"name": name, "description": description, "parameters": schema});
    json!({"type": "function", "function": function})
}

impl Reply {
    /// Takes a chunk's first choice.
    pub fn push(&mut self, choice: &Value) {
        let delta = &choice["delta"];
        self.text.extend(delta["content"].as_str());
        self.reasoning.extend(delta["reasoning_content"].as_str().or(delta["reasoning"].as_str()));
        for part in delta["tool_calls"].as_array().into_iter().flatten() {
            let call = self.calls.entry(part["index"].as_u64().unwrap_or(0)).or_default();
            if call.id.is_empty() {
                call.id.extend(part["id"].as_str());
            }
            call.name.extend(part["function"]["name"].as_str());
            call.arguments.extend(part["function"]["arguments"].as_str());
        }
        self.is_cut_off |= choice["finish_reason"] == "length";
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.reasoning.is_empty() && self.calls.is_empty()
    }

    /// As the next request's history has it.
    pub fn message(&self) -> Value {
        let mut message = json!({"role": "assistant", "content": self.text});
        if !self.reasoning.is_empty() {
            message["reasoning_content"] = self.reasoning.as_str().into();
        }
        if !self.calls.is_empty() {
            let call = |Call { id, name, arguments }: &Call| {
                let function = json!({"name": name, "arguments": arguments});
                json!({"id": id, "type": "function", "function": function})
            };
            message["tool_calls"] = self.calls.values().map(call).collect();
        }
        message
    }
}
