//! Responses: the reply, a list of items.

use std::collections::HashMap;

use hone_chat::{Event, Finish, Summary};
use serde_json::{Value, json};

use super::responses_input::ClientTool;
use super::responses_item::{Item, Kind};
use super::responses_store::PendingTurn;
use crate::error::ApiError;
use crate::json::Field;
use crate::logprobs::TextLogprobs;
use crate::reply_writer::{EventBuffer, ReplyWriter, add_notice, new_id, now};
use crate::secret::secret;

pub(super) struct ResponseWriter {
    /// Its `output` holds the items that are done.
    response: Value,
    declared: HashMap<String, ClientTool>,
    /// Reasoning goes out as the summary that the client asked for, and otherwise as content.
    reasoning: Kind,
    open: Option<Item>,
    text_logprobs: TextLogprobs,
    items: usize,
    sequence: usize,
    turn: Option<PendingTurn>,
    /// The request asks for no output, so it is complete without any.
    only_prefills: bool,
}

impl ResponseWriter {
    pub fn new(
        body: &Field,
        model: &str,
        declared: HashMap<String, ClientTool>,
        turn: Option<PendingTurn>,
        only_prefills: bool,
    ) -> Self {
        let mut response = json!({
            // Whoever knows it can go on with the conversation.
            "id": format!("resp_{}", secret::<16>()),
            "object": "response",
            "created_at": now(),
            "status": "in_progress",
            "model": model,
            "output": [],
            "error": null,
            "incomplete_details": null,
            "usage": null,
            "store": turn.as_ref().is_some_and(|turn| turn.is_public),
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": true,
        });
        let echoed = "instructions tools tool_choice parallel_tool_calls max_output_tokens \
                      temperature top_p reasoning text metadata previous_response_id";
        for key in echoed.split(' ') {
            if let Some(value) = body.get(key).echo() {
                response[key] = value;
            }
        }
        let summary = body.get("reasoning").first(&["summary", "generate_summary"]);
        let summarises = summary.is_string() && !summary.is("none");
        let reasoning = if summarises { Kind::Summary } else { Kind::Reasoning };
        let text_logprobs = TextLogprobs::default();
        Self {
            response,
            declared,
            reasoning,
            text_logprobs,
            open: None,
            items: 0,
            sequence: 0,
            turn,
            only_prefills,
        }
    }

    fn send(&mut self, name: &str, fields: Value, out: &mut EventBuffer) {
        let mut event =
            json!({"type": format!("response.{name}"), "sequence_number": self.sequence});
        self.sequence += 1;
        for (key, value) in fields.as_object().into_iter().flatten() {
            event[key] = value.clone();
        }
        out.named(&event);
    }

    fn send_response(&mut self, name: &str, out: &mut EventBuffer) {
        self.send(name, json!({"response": self.response}), out);
    }

    /// An event about the text or the part of the open item.
    fn send_inner(&mut self, name: &str, mut fields: Value, out: &mut EventBuffer) {
        let Some(Item { kind, json, .. }) = &self.open else { return };
        (fields["item_id"], fields["output_index"]) = (json["id"].clone(), self.items.into());
        if let Some((_, list, _)) = kind.part("") {
            fields[format!("{list}_index")] = 0.into();
        }
        self.send(name, fields, out);
    }

    fn begin(&mut self, kind: Kind, mut json: Value, out: &mut EventBuffer) {
        self.end("completed", out);
        json["status"] = "in_progress".into();
        self.send("output_item.added", json!({"output_index": self.items, "item": json}), out);
        self.open = Some(Item::new(kind, json));
        if let Some((events, _, part)) = kind.part("") {
            self.send_inner(&format!("{events}.added"), json!({"part": part}), out);
        }
    }

    fn prose(&mut self, kind: Kind, text: &str, logprobs: Vec<Value>, out: &mut EventBuffer) {
        if self.open.as_ref().is_none_or(|item| item.kind != kind) {
            let item = match kind {
                Kind::Message => {
                    json!({"id": new_id("msg_"), "type": "message", "role": "assistant", "content": []})
                }
                _ => {
                    json!({"id": new_id("rs_"), "type": "reasoning", "summary": [], "content": []})
                }
            };
            self.begin(kind, item, out);
        }
        self.extend(text, logprobs, out);
    }

    fn call(&mut self, name: &str, out: &mut EventBuffer) {
        let ClientTool { namespace, name, is_custom } =
            self.declared.get(name).cloned().unwrap_or_default();
        let (kind, type_name, prefix) = match is_custom {
            true => (Kind::Custom, "custom_tool_call", "ctc_"),
            false => (Kind::Function, "function_call", "fc_"),
        };
        let mut item = json!({"id": new_id(prefix), "type": type_name, "call_id": new_id("call"), "name": name});
        item[kind.events().1] = "".into();
        if let Some(namespace) = namespace {
            item["namespace"] = namespace.into();
        }
        self.begin(kind, item, out);
    }

    fn extend(&mut self, text: &str, logprobs: Vec<Value>, out: &mut EventBuffer) {
        let Some(item) = &mut self.open else { return };
        let text = if item.kind == Kind::Custom { item.input_in(text) } else { text.into() };
        if !text.is_empty() {
            item.text += &text;
            let name = format!("{}.delta", item.kind.events().0);
            let fields = item.kind.with_logprobs(json!({"delta": text}), &logprobs);
            item.logprobs.extend(logprobs);
            self.send_inner(&name, fields, out);
        }
    }

    fn end(&mut self, status: &str, out: &mut EventBuffer) {
        let Some(Item { kind, json, text, logprobs, .. }) = &self.open else { return };
        let (kind, mut item, text, logprobs) =
            (*kind, json.clone(), text.clone(), logprobs.clone());
        let (events, key) = kind.events();
        self.send_inner(
            &format!("{events}.done"),
            kind.with_logprobs(json!({key: text}), &logprobs),
            out,
        );
        match kind.part(&text) {
            Some((events, list, part)) => {
                let part = kind.with_logprobs(part, &logprobs);
                item[list] = json!([part]);
                self.send_inner(&format!("{events}.done"), json!({"part": part}), out);
            }
            None => item[key] = text.into(),
        }
        item["status"] = status.into();
        self.send("output_item.done", json!({"output_index": self.items, "item": item}), out);
        self.response["output"].as_array_mut().into_iter().for_each(|all| all.push(item.clone()));
        (self.open, self.items) = (None, self.items + 1);
    }

    fn finish(&mut self, summary: &Summary, out: &mut EventBuffer) {
        let is_cut_off = summary.finish == Finish::Length && !self.only_prefills;
        let status = if is_cut_off { "incomplete" } else { "completed" };
        self.end(status, out);
        self.response["status"] = status.into();
        if is_cut_off {
            self.response["incomplete_details"] = json!({"reason": "max_output_tokens"});
        }
        self.response["usage"] = json!({
            "input_tokens": summary.prompt_tokens,
            "input_tokens_details": {"cached_tokens": summary.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": summary.generated_tokens,
            "output_tokens_details": {"reasoning_tokens": summary.reasoning_tokens},
            "total_tokens": summary.prompt_tokens + summary.generated_tokens,
        });
        if let Some(turn) = self.turn.take() {
            let output = self.response["output"].as_array().into_iter().flatten();
            turn.keep(
                self.response["id"].as_str().unwrap_or_default(),
                output.map(Value::to_string),
            );
        }
        self.send_response(status, out);
    }
}

impl ReplyWriter for ResponseWriter {
    fn open(&mut self, _: usize, _: usize, out: &mut EventBuffer) {
        self.send_response("created", out);
        self.send_response("in_progress", out);
    }

    fn event(&mut self, _: usize, event: Event, out: &mut EventBuffer) {
        if matches!(event, Event::Reasoning(_) | Event::Arguments(_) | Event::CallEnd) {
            self.text_logprobs.discard();
        }
        match event {
            Event::Reasoning(text) => self.prose(self.reasoning, &text, Vec::new(), out),
            Event::Text(text) => {
                let logprobs = self.text_logprobs.take(&text);
                self.prose(Kind::Message, &text, logprobs, out);
            }
            Event::Logprob(logprob) => self.text_logprobs.push(logprob),
            Event::Notice(notice) => add_notice(&mut self.response, notice),
            Event::Call(name) => self.call(&name, out),
            Event::Arguments(part) => self.extend(&part, Vec::new(), out),
            Event::CallEnd => self.end("completed", out),
            Event::Done(summary) => self.finish(&summary, out),
            Event::Started { .. } | Event::Failed(_) => {}
        }
    }

    fn insert(&mut self, _: usize, text: String, out: &mut EventBuffer) {
        if !self.only_prefills {
            self.prose(Kind::Message, &text, Vec::new(), out);
        }
    }

    fn keep_alive(&mut self, out: &mut EventBuffer) {
        self.send_response("in_progress", out);
    }

    fn close(&mut self, _: &mut EventBuffer) {}

    fn fail(&mut self, error: &ApiError, out: &mut EventBuffer) {
        self.response["status"] = "failed".into();
        self.response["error"] = json!({"code": "server_error", "message": error.message});
        self.send_response("failed", out);
    }

    fn whole(&self) -> String {
        self.response.to_string()
    }
}
