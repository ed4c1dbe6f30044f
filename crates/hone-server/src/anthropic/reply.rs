//! Anthropic's Messages: the reply, a list of blocks.

use hone_chat::{Event, Finish, Summary};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::error::{ApiError, Protocol};
use crate::reply_writer::{EventBuffer, ReplyWriter, add_notice, new_id};

/// Marks thinking as hone's, so that the gateway can keep it from an upstream that would refuse it.
pub(crate) const SIGNATURE: &str = "aG9uZS10aGlua2luZy12MQ==";
/// Claude Code gives up on pings after ten minutes, but not on empty deltas. A reply that was not
/// to think gets an empty thinking block for them only after this many pings.
const PINGS_ALONE: usize = 48;

pub(super) struct MessageWriter {
    /// Its `content` holds the blocks that are done.
    message: Value,
    /// Each call's input stands in `message` as the call's id, since a `Value` rounds numbers.
    inputs: Vec<(Value, String)>,
    open: Option<Block>,
    blocks: usize,
    thinks: bool,
    pings: usize,
}

struct Block {
    kind: Kind,
    /// As it was when it started.
    json: Value,
    text: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Thinking,
    Text,
    Call,
}

impl MessageWriter {
    pub fn new(model: &str, thinks: bool) -> Self {
        let message = json!({
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [],
            "stop_reason": null,
            "stop_sequence": null,
        });
        Self { message, inputs: Vec::new(), open: None, blocks: 0, thinks, pings: 0 }
    }

    fn begin(&mut self, kind: Kind, json: Value, out: &mut EventBuffer) {
        self.end(out);
        out.named(
            &json!({"type": "content_block_start", "index": self.blocks, "content_block": json}),
        );
        self.open = Some(Block { kind, json, text: String::new() });
    }

    fn delta(&self, delta: Value, out: &mut EventBuffer) {
        out.named(&json!({"type": "content_block_delta", "index": self.blocks, "delta": delta}));
    }

    fn extend(&mut self, kind: Kind, text: &str, out: &mut EventBuffer) {
        let (empty, delta) = match kind {
            Kind::Thinking => (
                json!({"type": "thinking", "thinking": "", "signature": ""}),
                json!({"type": "thinking_delta", "thinking": text}),
            ),
            Kind::Text => {
                (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}))
            }
            Kind::Call => (Value::Null, json!({"type": "input_json_delta", "partial_json": text})),
        };
        if kind != Kind::Call && self.open.as_ref().is_none_or(|block| block.kind != kind) {
            self.begin(kind, empty, out);
        }
        self.open.iter_mut().for_each(|block| block.text += text);
        self.delta(delta, out);
    }

    fn end(&mut self, out: &mut EventBuffer) {
        let Some(Block { kind, mut json, text }) = self.open.take() else { return };
        match kind {
            Kind::Thinking => {
                self.delta(json!({"type": "signature_delta", "signature": SIGNATURE}), out);
                (json["thinking"], json["signature"]) = (text.into(), SIGNATURE.into());
            }
            Kind::Text => json["text"] = text.into(),
            // A call that was cut off keeps an empty input, and is never made to look whole.
            Kind::Call if serde_json::from_str::<&RawValue>(&text).is_err() => {}
            Kind::Call => {
                json["input"] = json["id"].clone();
                self.inputs.push((json["id"].clone(), text));
            }
        }
        out.named(&json!({"type": "content_block_stop", "index": self.blocks}));
        self.message["content"].as_array_mut().into_iter().for_each(|all| all.push(json.clone()));
        self.blocks += 1;
    }

    fn finish(&mut self, summary: &Summary, out: &mut EventBuffer) {
        self.end(out);
        let (reason, sequence) = match &summary.finish {
            Finish::Answered => ("end_turn", None),
            Finish::Called => ("tool_use", None),
            Finish::StopString(stop) => ("stop_sequence", Some(stop.as_str())),
            Finish::Length => ("max_tokens", None),
        };
        let usage = usage(summary.prompt_tokens, summary.cached_tokens, summary.generated_tokens);
        let delta = json!({"stop_reason": reason, "stop_sequence": sequence});
        let mut event = json!({"type": "message_delta", "delta": delta, "usage": usage});
        if let Some(notices) = self.message.get("notices") {
            event["notices"] = notices.clone();
        }
        out.named(&event);
        (self.message["stop_reason"], self.message["stop_sequence"]) =
            (reason.into(), sequence.into());
        self.message["usage"] = usage;
    }
}

/// Here the input counts add up to the prompt.
fn usage(prompt: usize, cached: usize, generated: usize) -> Value {
    json!({
        "input_tokens": prompt - cached,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": cached,
        "output_tokens": generated,
    })
}

impl ReplyWriter for MessageWriter {
    fn open(&mut self, prompt_tokens: usize, cached_tokens: usize, out: &mut EventBuffer) {
        self.message["usage"] = usage(prompt_tokens, cached_tokens, 0);
        out.named(&json!({"type": "message_start", "message": self.message}));
    }

    fn event(&mut self, _: usize, event: Event, out: &mut EventBuffer) {
        match event {
            Event::Reasoning(text) => self.extend(Kind::Thinking, &text, out),
            Event::Text(text) => self.extend(Kind::Text, &text, out),
            Event::Call(name) => {
                let call =
                    json!({"type": "tool_use", "id": new_id("toolu"), "name": name, "input": {}});
                self.begin(Kind::Call, call, out);
            }
            Event::Arguments(part) => self.extend(Kind::Call, &part, out),
            Event::Notice(notice) => add_notice(&mut self.message, notice),
            Event::CallEnd => self.end(out),
            Event::Done(summary) => self.finish(&summary, out),
            Event::Started { .. } | Event::Logprob(_) | Event::Failed(_) => {}
        }
    }

    fn keep_alive(&mut self, out: &mut EventBuffer) {
        out.named(&json!({"type": "ping"}));
        self.pings += 1;
        let opens = self.blocks == 0 && (self.thinks || self.pings > PINGS_ALONE);
        if let Some(kind) = self.open.as_ref().map(|it| it.kind).or(opens.then_some(Kind::Thinking))
        {
            self.extend(kind, "", out);
        }
    }

    fn close(&mut self, out: &mut EventBuffer) {
        out.named(&json!({"type": "message_stop"}));
    }

    fn fail(&mut self, error: &ApiError, out: &mut EventBuffer) {
        out.named(&error.body(Protocol::Anthropic));
    }

    fn whole(&self) -> String {
        self.inputs.iter().fold(self.message.to_string(), |body, (id, input)| {
            body.replacen(&format!(r#""input":{id}"#), &format!(r#""input":{input}"#), 1)
        })
    }
}
