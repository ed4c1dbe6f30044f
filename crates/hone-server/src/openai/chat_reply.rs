//! Chat Completions: the reply.

use hone_chat::{Event, Summary};
use serde_json::{Value, json};

use super::logprobs::scored;
use super::{finish_reason, now, with_usage};
use crate::error::{ApiError, Dialect};
use crate::notices;
use crate::stream::{Frames, Writer};
use crate::tools::new_id;

pub(super) struct ChatWriter {
    /// The fields that every chunk has.
    head: Value,
    choices: Vec<Choice>,
    logprobs: bool,
    /// Usage comes in a last chunk without choices. Otherwise it comes with the last finish.
    usage_chunk: bool,
    notices: Vec<String>,
}

#[derive(Clone, Default)]
struct Choice {
    reasoning: String,
    text: String,
    /// Id, name and arguments.
    calls: Vec<(String, String, String)>,
    logprobs: Vec<Value>,
    sent_logprobs: usize,
    summary: Option<Summary>,
}

impl ChatWriter {
    pub fn new(model: &str, choices: usize, logprobs: bool, usage_chunk: bool) -> Self {
        let (id, object) = (new_id("chatcmpl-"), "chat.completion.chunk");
        let head =
            json!({"id": id, "object": object, "created": now(), "model": model, "choices": []});
        let choices = vec![Choice::default(); choices];
        Self { head, choices, logprobs, usage_chunk, notices: Vec::new() }
    }

    fn chunk(&mut self, index: usize, delta: Value, finish: Option<&str>) -> Value {
        let choice = &mut self.choices[index];
        let sent = std::mem::replace(&mut choice.sent_logprobs, choice.logprobs.len());
        let logprobs = Some(&choice.logprobs[sent..]).filter(|new| !new.is_empty());
        let logprobs = logprobs.map(|new| json!({"content": new}));
        let mut chunk = self.head.clone();
        chunk["choices"] = json!([{"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": finish}]);
        chunk
    }

    fn with_usage(&self, mut reply: Value) -> Value {
        self.notices.iter().for_each(|notice| notices::add(&mut reply, notice.clone()));
        let summaries: Vec<_> = self.choices.iter().flat_map(|choice| &choice.summary).collect();
        with_usage(reply, &summaries, self.choices.len())
    }
}

impl Writer for ChatWriter {
    fn open(&mut self, _: usize, _: usize, out: &mut Frames) {
        for index in 0..self.choices.len() {
            out.data(self.chunk(index, json!({"role": "assistant", "content": ""}), None));
        }
    }

    fn event(&mut self, index: usize, event: Event, out: &mut Frames) {
        let choice = &mut self.choices[index];
        let delta = match event {
            Event::Reasoning(text) => {
                choice.reasoning += &text;
                json!({"reasoning_content": text})
            }
            Event::Text(text) => {
                choice.text += &text;
                json!({"content": text})
            }
            Event::Call(name) => {
                let id = new_id("call");
                let mut delta = call(&id, &name, "");
                delta["index"] = choice.calls.len().into();
                choice.calls.push((id, name, String::new()));
                json!({"tool_calls": [delta]})
            }
            Event::Arguments(part) => {
                let Some((.., arguments)) = choice.calls.last_mut() else { return };
                *arguments += &part;
                let index = choice.calls.len() - 1;
                json!({"tool_calls": [{"index": index, "function": {"arguments": part}}]})
            }
            Event::Notice(notice) => return self.notices.push(notice),
            Event::Logprob(logprob) => return choice.logprobs.push(scored(&logprob)),
            Event::Done(summary) => {
                let reason = finish_reason(choice.summary.insert(summary));
                let chunk = self.chunk(index, json!({}), Some(reason));
                let is_last = self.choices.iter().all(|choice| choice.summary.is_some());
                return out.data(if is_last && !self.usage_chunk {
                    self.with_usage(chunk)
                } else {
                    chunk
                });
            }
            Event::Started { .. } | Event::CallEnd | Event::Failed(_) => return,
        };
        out.data(self.chunk(index, delta, None));
    }

    fn keep_alive(&mut self, out: &mut Frames) {
        let index = self.choices.iter().position(|choice| choice.summary.is_none()).unwrap_or(0);
        out.data(self.chunk(index, json!({}), None));
    }

    fn close(&mut self, out: &mut Frames) {
        if self.usage_chunk {
            out.data(self.with_usage(self.head.clone()));
        }
        out.data("[DONE]");
    }

    fn fail(&mut self, error: &ApiError, out: &mut Frames) {
        out.data(error.body(Dialect::OpenAi));
    }

    fn whole(&self) -> String {
        let choices = self.choices.iter().enumerate().map(|(index, choice)| {
            let text =
                Some(&choice.text).filter(|text| !text.is_empty() || choice.calls.is_empty());
            let mut message = json!({"role": "assistant", "content": text});
            if !choice.reasoning.is_empty() {
                message["reasoning_content"] = choice.reasoning.as_str().into();
            }
            if !choice.calls.is_empty() {
                let calls = choice.calls.iter();
                message["tool_calls"] =
                    calls.map(|(id, name, json)| call(id, name, json)).collect();
            }
            json!({
                "index": index,
                "message": message,
                "logprobs": self.logprobs.then(|| json!({"content": choice.logprobs})),
                "finish_reason": choice.summary.as_ref().map(finish_reason),
            })
        });
        let mut reply = self.head.clone();
        reply["object"] = "chat.completion".into();
        reply["choices"] = choices.collect();
        self.with_usage(reply).to_string()
    }
}

fn call(id: &str, name: &str, arguments: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}
