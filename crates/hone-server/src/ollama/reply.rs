//! The replies of `chat` and `generate`.

use std::time::{Duration, Instant, SystemTime};

use hone_chat::{Event, Finish, Summary};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::context::Context;
use super::timestamp::timestamp;
use crate::error::{ApiError, Protocol};
use crate::logprobs::logprob_json;
use crate::reply_writer::{EventBuffer, ReplyWriter, new_id};

pub(super) enum Shape {
    Chat,
    /// With the conversation that the reply goes on, if the prompt is one.
    Generate(Option<Context>),
}

pub(super) struct OllamaWriter {
    model: String,
    shape: Shape,
    arrival: Instant,
    /// Until the model took the request up.
    load_time: Duration,
    output: Output,
    logprobs: Vec<Value>,
    sent_logprobs: usize,
    /// Its name and its arguments so far. Clients take a call only whole.
    open_call: Option<(String, String)>,
    notices: Vec<String>,
    ending: Option<Ending>,
}

#[derive(Default)]
struct Output {
    text: String,
    thinking: String,
    calls: Vec<ToolCall>,
}

#[derive(Clone, Serialize)]
struct ToolCall {
    id: String,
    function: Function,
}

#[derive(Clone, Serialize)]
struct Function {
    index: usize,
    name: String,
    /// As the model wrote them, with every digit of their numbers.
    arguments: Box<RawValue>,
}

#[derive(Serialize)]
struct Chunk<'a> {
    model: &'a str,
    created_at: String,
    #[serde(flatten)]
    generated: Option<Generated<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<Message<'a>>,
    done: bool,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    logprobs: &'a [Value],
    #[serde(flatten)]
    ending: Option<&'a Ending>,
}

#[derive(Serialize)]
struct Generated<'a> {
    response: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    thinking: &'a str,
}

#[derive(Serialize)]
struct Message<'a> {
    role: &'static str,
    content: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    thinking: &'a str,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    tool_calls: &'a [ToolCall],
}

#[derive(Default, Serialize)]
struct Ending {
    done_reason: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<Vec<u32>>,
    #[serde(flatten)]
    metrics: Option<Metrics>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notices: Vec<String>,
}

/// Times are in nanoseconds.
#[derive(Serialize)]
struct Metrics {
    total_duration: u128,
    load_duration: u128,
    prompt_eval_count: usize,
    prompt_eval_duration: u128,
    eval_count: usize,
    eval_duration: u128,
}

/// The reply to a request that only loads or unloads.
pub(super) fn without_output(model: &str, shape: Shape, done_reason: &'static str) -> String {
    let ending = Some(Ending { done_reason, ..Ending::default() });
    OllamaWriter { ending, ..OllamaWriter::new(model, shape) }.whole()
}

impl OllamaWriter {
    pub fn new(model: &str, shape: Shape) -> Self {
        Self {
            model: model.into(),
            shape,
            arrival: Instant::now(),
            load_time: Duration::ZERO,
            output: Output::default(),
            logprobs: Vec::new(),
            sent_logprobs: 0,
            open_call: None,
            notices: Vec::new(),
            ending: None,
        }
    }

    fn chunk(&self, Output { text, thinking, calls }: &Output, logprobs: &[Value]) -> String {
        let is_chat = matches!(self.shape, Shape::Chat);
        let chunk = Chunk {
            model: &self.model,
            created_at: timestamp(SystemTime::now()),
            generated: (!is_chat).then_some(Generated { response: text, thinking }),
            message: is_chat.then_some(Message {
                role: "assistant",
                content: text,
                thinking,
                tool_calls: calls,
            }),
            done: self.ending.is_some(),
            logprobs,
            ending: self.ending.as_ref(),
        };
        serde_json::to_string(&chunk).expect("its keys are strings")
    }

    fn send(&mut self, part: Output, out: &mut EventBuffer) {
        out.data(self.chunk(&part, &self.logprobs[self.sent_logprobs..]));
        self.sent_logprobs = self.logprobs.len();
        self.output.text += &part.text;
        self.output.thinking += &part.thinking;
        self.output.calls.extend(part.calls);
    }

    fn end_call(&mut self, out: &mut EventBuffer) {
        let Some((name, json)) = self.open_call.take() else { return };
        let Ok(arguments) = RawValue::from_string(json) else { return self.leave_out(&name) };
        let function = Function { index: self.output.calls.len(), name, arguments };
        let calls = vec![ToolCall { id: new_id("call"), function }];
        self.send(Output { calls, ..Output::default() }, out);
    }

    fn leave_out(&mut self, tool: &str) {
        self.notices.push(format!("A call of {tool} is left out, since it is not whole."));
    }

    fn finish(&mut self, summary: &Summary, out: &mut EventBuffer) {
        if let Some((name, _)) = self.open_call.take() {
            self.leave_out(&name);
        }
        let context = match &mut self.shape {
            Shape::Generate(context) => context.take(),
            Shape::Chat => None,
        };
        self.ending = Some(Ending {
            done_reason: if summary.finish == Finish::Length { "length" } else { "stop" },
            context: context.map(|context| context.with_answer(self.output.text.clone())),
            metrics: Some(Metrics {
                total_duration: self.arrival.elapsed().as_nanos(),
                load_duration: self.load_time.as_nanos(),
                prompt_eval_count: summary.prompt_tokens,
                prompt_eval_duration: summary.prefill_time.as_nanos(),
                eval_count: summary.generated_tokens,
                eval_duration: summary.decode_time.as_nanos(),
            }),
            notices: std::mem::take(&mut self.notices),
        });
        self.send(Output::default(), out);
    }
}

impl ReplyWriter for OllamaWriter {
    fn open(&mut self, _: usize, _: usize, _: &mut EventBuffer) {}

    fn event(&mut self, _: usize, event: Event, out: &mut EventBuffer) {
        match event {
            Event::Started { .. } => self.load_time = self.arrival.elapsed(),
            Event::Notice(notice) => self.notices.push(notice),
            Event::Logprob(logprob) => self.logprobs.push(logprob_json(&logprob)),
            Event::Reasoning(thinking) => self.send(Output { thinking, ..Output::default() }, out),
            Event::Text(text) => self.send(Output { text, ..Output::default() }, out),
            Event::Call(name) => self.open_call = Some((name, String::new())),
            Event::Arguments(part) => self.open_call.iter_mut().for_each(|call| call.1 += &part),
            Event::CallEnd => self.end_call(out),
            Event::Done(summary) => self.finish(&summary, out),
            Event::Failed(_) => {}
        }
    }

    fn keep_alive(&mut self, out: &mut EventBuffer) {
        self.send(Output::default(), out);
    }

    fn close(&mut self, _: &mut EventBuffer) {}

    fn fail(&mut self, error: &ApiError, out: &mut EventBuffer) {
        out.data(error.body(Protocol::Ollama));
    }

    fn whole(&self) -> String {
        self.chunk(&self.output, &self.logprobs)
    }
}
