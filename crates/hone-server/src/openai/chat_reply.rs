//! Chat Completions: the reply.

use hone_chat::{Event, Logprob};
use serde_json::{Value, json};

use super::choices::Content;
use crate::logprobs::logprob_json;
use crate::reply_writer::new_id;

#[derive(Clone, Default)]
pub(super) struct ChatMessage {
    reasoning: String,
    text: String,
    /// Id, name and arguments.
    calls: Vec<(String, String, String)>,
}

impl Content for ChatMessage {
    const ID_PREFIX: &str = "chatcmpl-";
    const WHOLE: (&str, &str) = ("chat.completion", "message");
    const CHUNK: (&str, &str) = ("chat.completion.chunk", "delta");

    fn push(&mut self, event: Event) -> Option<Value> {
        Some(match event {
            Event::Reasoning(text) => {
                self.reasoning += &text;
                json!({"reasoning_content": text})
            }
            Event::Text(text) => {
                self.text += &text;
                json!({"content": text})
            }
            Event::Call(name) => {
                let id = new_id("call");
                let mut delta = call(&id, &name, "");
                delta["index"] = self.calls.len().into();
                self.calls.push((id, name, String::new()));
                json!({"tool_calls": [delta]})
            }
            Event::Arguments(part) => {
                self.calls.last_mut()?.2 += &part;
                let index = self.calls.len() - 1;
                json!({"tool_calls": [{"index": index, "function": {"arguments": part}}]})
            }
            _ => return None,
        })
    }

    fn empty_delta() -> Value {
        json!({})
    }

    fn whole(&self) -> Value {
        let text = Some(&self.text).filter(|text| !text.is_empty() || self.calls.is_empty());
        let mut message = json!({"role": "assistant", "content": text});
        if !self.reasoning.is_empty() {
            message["reasoning_content"] = self.reasoning.as_str().into();
        }
        if !self.calls.is_empty() {
            let calls = self.calls.iter().map(|(id, name, json)| call(id, name, json));
            message["tool_calls"] = calls.collect();
        }
        message
    }

    fn logprobs(tokens: &[(Logprob, usize)], is_chunk: bool) -> Value {
        let content: Value = tokens.iter().map(|(logprob, _)| logprob_json(logprob)).collect();
        if is_chunk && tokens.is_empty() { Value::Null } else { json!({"content": content}) }
    }

    fn first_delta() -> Option<Value> {
        Some(json!({"role": "assistant", "content": ""}))
    }
}

fn call(id: &str, name: &str, arguments: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}
