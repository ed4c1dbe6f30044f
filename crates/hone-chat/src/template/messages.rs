//! Messages in the JSON form that chat templates read.

use serde_json::{Value, json};

use crate::Call;

pub(super) struct MessageList {
    pub messages: Vec<Value>,
    /// The template insists that roles alternate.
    pub merges_same_role: bool,
}

impl MessageList {
    pub fn push(&mut self, message: Value) {
        let joinable = |last: &&mut Value| {
            let is_plain = |message: &Value| message.get("tool_calls").is_none();
            last["role"] == message["role"]
                && last["role"] != "tool"
                && is_plain(last)
                && is_plain(&message)
        };
        match self.messages.last_mut().filter(|_| self.merges_same_role).filter(joinable) {
            Some(last) => extend(last, message["content"].as_str().unwrap_or_default()),
            None => self.messages.push(message),
        }
    }

    pub fn extend_user_side(&mut self, text: &str) {
        match self.messages.last_mut() {
            Some(last) if last["role"] == "user" || last["role"] == "tool" => extend(last, text),
            _ => self.messages.push(text_message("user", text)),
        }
    }
}

/// For a template that wants the user and the assistant's texts to alternate whatever calls and
/// results lie between, and no text to be empty.
pub(super) fn alternating(messages: Vec<Value>) -> Vec<Value> {
    const FILLER: &str = "Understood.";
    let (mut filled, mut users_turn) = (Vec::new(), true);
    for mut message in messages {
        let is_text = message["role"] == "assistant" && message.get("tool_calls").is_none();
        if is_text && message["content"] == "" {
            message["content"] = FILLER.into();
        }
        if is_text || message["role"] == "user" {
            match (is_text, users_turn) {
                (true, true) => filled.push(text_message("user", "")),
                (false, false) => filled.push(text_message("assistant", FILLER)),
                _ => {}
            }
            users_turn = is_text;
        }
        filled.push(message);
    }
    filled
}

fn extend(message: &mut Value, text: &str) {
    if let Value::String(content) = &mut message["content"] {
        append(content, text);
    }
}

pub(super) fn append(text: &mut String, paragraph: &str) {
    if !text.is_empty() && !paragraph.is_empty() {
        text.push_str("\n\n");
    }
    text.push_str(paragraph);
}

pub(super) fn text_message(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

pub(super) fn assistant_message(reasoning: &str, text: &str, calls: &[Call]) -> Value {
    let mut message = text_message("assistant", text);
    if !reasoning.is_empty() {
        // Families differ in what they call it.
        message["reasoning_content"] = reasoning.into();
        message["thinking"] = reasoning.into();
    }
    if !calls.is_empty() {
        let call = |call: &Call| {
            let function = json!({"name": call.name, "arguments": call.arguments});
            json!({"id": call.id, "type": "function", "function": function})
        };
        message["tool_calls"] = calls.iter().map(call).collect();
    }
    message
}

/// These texts, with an image between each two.
pub(super) fn parts<'a>(texts: impl IntoIterator<Item = &'a str>) -> Value {
    let parts = texts.into_iter().flat_map(|text| {
        let text = (!text.is_empty()).then(|| json!({"type": "text", "text": text}));
        [json!({"type": "image"})].into_iter().chain(text)
    });
    parts.skip(1).collect()
}
