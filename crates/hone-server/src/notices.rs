//! Tells the user, in any protocol, where hone did less than was asked.
//!
//! Every notice is listed in the reply's `notices` field. Agents show only a reply's text, so it
//! is also a line there, once in a conversation. Such lines are cut from the history that comes
//! back, which leaves the prompt as the model wrote it, and cached.

use std::collections::HashMap;

use hone_chat::{Conversation, Event, Message, ToolChoice};
use serde_json::Value;

use crate::error::ApiError;
use crate::stream::{Frames, Writer};

const OPENING: &str = "[Note from hone: ";
const CLOSING: char = ']';
const GAP: &str = "\n\n";

#[derive(Default)]
pub(crate) struct Notices {
    listed: Vec<String>,
    /// Whether the reply's text is free to hold more than the model wrote.
    is_free: bool,
    /// For each notice in the history, the last message that holds it.
    told: HashMap<String, usize>,
    /// To come before the model's text or calls.
    leading: Vec<String>,
    /// Told only beside a call so far. An agent in a script prints nothing but the last answer,
    /// so that ends with them.
    trailing: Vec<String>,
}

impl Notices {
    /// Cuts earlier notices from `conversation`. Each of `due` has the message of its cause.
    pub fn take_from<'a>(
        conversation: &mut Conversation,
        due: impl Iterator<Item = (&'a str, usize)>,
    ) -> Self {
        let must_call = matches!(
            conversation.tool_choice,
            ToolChoice::Required | ToolChoice::Named(_) | ToolChoice::Among { required: true, .. }
        );
        let is_free = conversation.answer.is_none() && !conversation.continues && !must_call;
        let mut this = Self { is_free, ..Self::default() };
        for (at, message) in conversation.messages.iter_mut().enumerate() {
            if let Message::Assistant { text, .. } = message {
                this.told.extend(cut(text).into_iter().map(|notice| (notice, at)));
            }
        }
        for (notice, cause) in due {
            let told = this.told.get(notice).filter(|&&at| at >= cause);
            match told.map(|&at| &conversation.messages[at]) {
                None => this.leading.push(notice.into()),
                Some(Message::Assistant { calls, .. }) if calls.is_empty() => {}
                Some(_) => this.trailing.push(notice.into()),
            }
            this.list(notice.into());
        }
        this
    }

    /// Only for the `notices` field.
    pub fn list(&mut self, notice: String) {
        self.listed.push(notice);
    }

    /// A writer that adds the notices to what `writer` writes.
    pub fn around(self, writer: Box<dyn Writer>, choices: usize) -> Box<dyn Writer> {
        let choice = Choice { waiting: self.leading.clone(), ..Choice::default() };
        Box::new(NoticeWriter { notices: self, writer, choices: vec![choice; choices] })
    }
}

/// Takes the notices out of a text, each with the gap that was written beside it.
fn cut(text: &mut String) -> Vec<String> {
    let (mut notices, mut kept, mut rest) = (Vec::new(), String::new(), text.as_str());
    while let Some((before, inside)) = rest.split_once(OPENING)
        && let Some((notice, after)) = inside.split_once(CLOSING)
    {
        notices.push(notice.to_owned());
        kept += before;
        rest = after;
        match kept.strip_suffix(GAP).map(str::len) {
            Some(length) => kept.truncate(length),
            None => rest = rest.strip_prefix(GAP).unwrap_or(rest),
        }
    }
    if !notices.is_empty() {
        *text = kept + rest;
    }
    notices
}

struct NoticeWriter {
    notices: Notices,
    writer: Box<dyn Writer>,
    choices: Vec<Choice>,
}

#[derive(Clone, Default)]
struct Choice {
    waiting: Vec<String>,
    shown: Vec<String>,
    has_text: bool,
    has_called: bool,
    /// The text so far ends in a notice.
    needs_gap: bool,
}

impl NoticeWriter {
    fn show_waiting(&mut self, index: usize, out: &mut Frames) {
        let choice = &mut self.choices[index];
        for notice in std::mem::take(&mut choice.waiting) {
            if self.notices.is_free && !choice.shown.contains(&notice) {
                let gap = if choice.has_text { GAP } else { "" };
                self.writer.insert(index, format!("{gap}{OPENING}{notice}{CLOSING}"), out);
                (choice.has_text, choice.needs_gap) = (true, true);
                choice.shown.push(notice);
            }
        }
    }
}

impl Writer for NoticeWriter {
    fn open(&mut self, prompt_tokens: usize, cached_tokens: usize, out: &mut Frames) {
        self.writer.open(prompt_tokens, cached_tokens, out);
        for notice in &self.notices.listed {
            self.writer.event(0, Event::Notice(notice.clone()), out);
        }
    }

    fn event(&mut self, index: usize, event: Event, out: &mut Frames) {
        match &event {
            Event::Notice(notice) => {
                let line = notice.replace(CLOSING, ")");
                if !self.notices.told.contains_key(&line) {
                    self.choices[index].waiting.push(line);
                }
                if self.notices.listed.contains(notice) {
                    return;
                }
                self.notices.list(notice.clone());
            }
            Event::Text(_) => {
                self.show_waiting(index, out);
                let choice = &mut self.choices[index];
                if std::mem::take(&mut choice.needs_gap) {
                    self.writer.insert(index, GAP.into(), out);
                }
                choice.has_text = true;
            }
            Event::Call(_) => {
                self.show_waiting(index, out);
                self.choices[index].has_called = true;
            }
            Event::Done(_) if !self.choices[index].has_called => {
                self.choices[index].waiting.extend(self.notices.trailing.iter().cloned());
                self.show_waiting(index, out);
            }
            _ => {}
        }
        self.writer.event(index, event, out);
    }

    fn keep_alive(&mut self, out: &mut Frames) {
        self.writer.keep_alive(out);
    }

    fn close(&mut self, out: &mut Frames) {
        self.writer.close(out);
    }

    fn fail(&mut self, error: &ApiError, out: &mut Frames) {
        self.writer.fail(error, out);
    }

    fn whole(&self) -> String {
        self.writer.whole()
    }
}

/// Adds to the `notices` field of `reply`.
pub(crate) fn add(reply: &mut Value, notice: String) {
    match &mut reply["notices"] {
        Value::Array(notices) => notices.push(notice.into()),
        absent => *absent = vec![notice].into(),
    }
}
