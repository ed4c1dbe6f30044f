//! Tells the user, in any protocol, where hone did less than was asked.
//!
//! Every notice is listed in the reply's `notices` field. Agents show only a reply's text, so it
//! is also a line there, once in a conversation. Such lines are cut from the history that comes
//! back, which leaves the prompt as the model wrote it, and cached.

use std::collections::HashMap;

use hone_chat::{Conversation, Event, Message, ToolChoice};

use crate::reply_writer::{EventBuffer, ReplyWriter};

const OPENING: &str = "[Note from hone: ";
const CLOSING: char = ']';
const GAP: &str = "\n\n";

#[derive(Default)]
pub(crate) struct Notices {
    /// For the `notices` field.
    pub listed: Vec<String>,
    /// Whether the reply's text is free to hold more than the model wrote.
    may_add_text: bool,
    /// For each notice in the history, the last message that holds it.
    already_shown: HashMap<String, usize>,
    /// To come before the model's text or calls.
    leading: Vec<String>,
    /// Shown only beside a call so far. An agent in a script prints nothing but the last answer,
    /// so that ends with them.
    trailing: Vec<String>,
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
        let may_add_text = conversation.answer.is_none() && !conversation.continues && !must_call;
        let mut this = Self { may_add_text, ..Self::default() };
        for (at, message) in conversation.messages.iter_mut().enumerate() {
            if let Message::Assistant { text, .. } = message {
                this.already_shown.extend(cut(text).into_iter().map(|notice| (notice, at)));
            }
        }
        for (notice, cause) in due {
            let shown_at = this.already_shown.get(notice).filter(|&&at| at >= cause);
            match shown_at.map(|&at| &conversation.messages[at]) {
                None => this.leading.push(notice.into()),
                Some(Message::Assistant { calls, .. }) if calls.is_empty() => {}
                Some(_) => this.trailing.push(notice.into()),
            }
            this.listed.push(notice.into());
        }
        this
    }

    pub fn for_choices(self, count: usize) -> Self {
        let choice = Choice { waiting: self.leading.clone(), ..Choice::default() };
        Self { choices: vec![choice; count], ..self }
    }

    pub fn write_listed(&self, writer: &mut dyn ReplyWriter, out: &mut EventBuffer) {
        self.listed.iter().for_each(|notice| writer.event(0, Event::Notice(notice.clone()), out));
    }

    /// Passes a reply's event to `writer`, after the notices that are due.
    pub fn write_event(
        &mut self,
        writer: &mut dyn ReplyWriter,
        index: usize,
        event: Event,
        out: &mut EventBuffer,
    ) {
        match &event {
            Event::Notice(notice) => {
                let line = notice.replace(CLOSING, ")");
                if !self.already_shown.contains_key(&line) {
                    self.choices[index].waiting.push(line);
                }
                if self.listed.contains(notice) {
                    return;
                }
                self.listed.push(notice.clone());
            }
            Event::Text(_) => {
                self.show_waiting(writer, index, out);
                let choice = &mut self.choices[index];
                if std::mem::take(&mut choice.needs_gap) {
                    writer.insert(index, GAP.into(), out);
                }
                choice.has_text = true;
            }
            Event::Call(_) => {
                self.show_waiting(writer, index, out);
                self.choices[index].has_called = true;
            }
            Event::Done(_) if !self.choices[index].has_called => {
                self.choices[index].waiting.extend(self.trailing.iter().cloned());
                self.show_waiting(writer, index, out);
            }
            _ => {}
        }
        writer.event(index, event, out);
    }

    fn show_waiting(&mut self, writer: &mut dyn ReplyWriter, index: usize, out: &mut EventBuffer) {
        let choice = &mut self.choices[index];
        for notice in std::mem::take(&mut choice.waiting) {
            if self.may_add_text && !choice.shown.contains(&notice) {
                let gap = if choice.has_text { GAP } else { "" };
                writer.insert(index, format!("{gap}{OPENING}{notice}{CLOSING}"), out);
                (choice.has_text, choice.needs_gap) = (true, true);
                choice.shown.push(notice);
            }
        }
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
