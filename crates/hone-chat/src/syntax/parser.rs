//! Splits a reply into reasoning, text and calls as it arrives. The events are the same however
//! the reply is cut into pieces, and nothing that was sent is taken back.

use std::sync::Arc;

use super::call_header::CallHeader;
use super::harmony::MessageHeader;
use super::literal_arguments::LiteralParser;
use super::prefix_match::NoMatch::{Mismatch, Partial};
use super::prefix_match::{leading_whitespace, match_exact, match_ignoring_spaces, optional};
use super::tagged_arguments::TaggedParser;
use super::{ADDRESS_END, ADDRESS_START, Arguments, MODEL_MESSAGE, Syntax, TEXT_CONTENT};
use crate::json_schema::CompiledSchema;
use crate::{Event, Tool};

/// Cheap to clone, which is how a grammar takes tokens back.
#[derive(Clone, Debug)]
pub struct Parser {
    syntax: Syntax,
    tools: Arc<[Tool]>,
    /// Once an answer has begun, nothing in it is a call.
    calls_lead: bool,
    state: State,
    /// Text that has not been used yet, and where in the reply it starts.
    pending: String,
    offset: usize,
    /// The character before `pending`.
    previous: char,
    /// Where the reply, or its part after the last reasoning or call, began.
    part: usize,
    has_reasoned: bool,
    calls: usize,
    /// What the pending text has shown of a call.
    call_stage: Option<Stage>,
}

#[derive(Clone, Debug)]
enum State {
    /// Before the first character of a part that is not whitespace.
    Start,
    Thinking {
        begun: bool,
    },
    Answer {
        begun: bool,
    },
    /// After a separator.
    Item,
    Arguments(Stage, ArgumentParser),
    /// Between the arguments and the end of the block.
    Tail(Stage),
}

#[derive(Clone, Debug)]
enum ArgumentParser {
    Literal(LiteralParser),
    Tags(TaggedParser),
}

/// What a grammar must know. `since` is the byte of the reply from which it applies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    Thinking,
    Part {
        since: usize,
        calls: usize,
        has_reasoned: bool,
    },
    /// A marker or a separator has promised a call, whose name is not complete.
    Header {
        since: usize,
        after_separator: bool,
        name_at: Option<usize>,
    },
    /// Applies from the call's name.
    Call {
        since: usize,
        tool: usize,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum EndOfInput {
    NotYet,
    TurnEnded,
    CutOff,
}

impl Parser {
    /// Only a call of one of `tools` is a call.
    pub fn new(syntax: Syntax, tools: Arc<[Tool]>) -> Self {
        Self {
            syntax,
            tools,
            calls_lead: false,
            state: State::Start,
            pending: String::new(),
            offset: 0,
            previous: '\n',
            part: 0,
            has_reasoned: false,
            calls: 0,
            call_stage: None,
        }
    }

    pub(crate) fn with_leading_calls(self, calls_lead: bool) -> Self {
        Self { calls_lead, ..self }
    }

    pub fn push(&mut self, text: &str, events: &mut Vec<Event>) {
        self.pending.push_str(text);
        self.run(EndOfInput::NotYet, events);
    }

    /// Sends what was held back. A call that is not whole stays as it is.
    pub fn finish(&mut self, cut_off: bool, events: &mut Vec<Event>) {
        self.run(if cut_off { EndOfInput::CutOff } else { EndOfInput::TurnEnded }, events);
    }

    pub(crate) fn stage(&self) -> Stage {
        let Self { part, calls, has_reasoned, .. } = *self;
        self.call_stage.unwrap_or(match self.state {
            State::Thinking { .. } => Stage::Thinking,
            State::Arguments(stage, _) | State::Tail(stage) => stage,
            _ => Stage::Part { since: part, calls, has_reasoned },
        })
    }

    pub(crate) fn is_thinking(&self) -> bool {
        matches!(self.state, State::Thinking { .. })
    }

    pub(crate) fn is_in_arguments(&self) -> bool {
        matches!(self.state, State::Arguments(..))
    }

    pub(crate) fn has_called(&self) -> bool {
        self.calls > 0
    }

    fn run(&mut self, more: EndOfInput, events: &mut Vec<Event>) {
        let pending = std::mem::take(&mut self.pending);
        let mut rest = pending.as_str();
        self.call_stage = None;
        while let Some(used) = self.step(rest, more, events) {
            self.previous = rest[..used].chars().next_back().unwrap_or(self.previous);
            self.offset += used;
            rest = &rest[used..];
        }
        self.pending = rest.into();
    }

    /// Returns the bytes used, or `None` to wait for more.
    fn step(&mut self, text: &str, more: EndOfInput, events: &mut Vec<Event>) -> Option<usize> {
        match &mut self.state {
            State::Start => self.start(text, more, events),
            State::Thinking { begun: false } => {
                text.trim_ascii_start().chars().next()?;
                self.state = State::Thinking { begun: true };
                Some(leading_whitespace(text))
            }
            State::Thinking { .. } | State::Answer { .. } => self.prose(text, more, events),
            State::Item => self.item(text, more, events),
            State::Arguments(stage, reader) => {
                let mut json = String::new();
                let (used, done) = match reader {
                    ArgumentParser::Literal(it) => (it.step(text, &mut json), it.is_done()),
                    ArgumentParser::Tags(it) => (it.step(text, &mut json), it.is_done()),
                };
                match events.last_mut() {
                    Some(Event::Arguments(earlier)) => earlier.push_str(&json),
                    _ if json.is_empty() => {}
                    _ => events.push(Event::Arguments(json)),
                }
                if done {
                    events.push(Event::CallEnd);
                    self.state = State::Tail(*stage);
                }
                used
            }
            State::Tail(_) => self.tail(text),
        }
    }

    fn begin_part(&mut self, used: usize) -> Option<usize> {
        (self.state, self.part) = (State::Start, self.offset + used);
        Some(used)
    }

    fn start(&mut self, text: &str, more: EndOfInput, events: &mut Vec<Event>) -> Option<usize> {
        let at = leading_whitespace(text);
        let rest = &text[at..];
        let mut undecided = rest.is_empty();
        if self.syntax.is_harmony() {
            match MessageHeader::read(text, &self.tools) {
                Ok(header) => return self.begin_message(header, events),
                Err(miss) => undecided |= miss == Partial,
            }
        }
        let mut sees = |at: usize, expected| {
            let seen = match_exact(&text[at..], expected);
            undecided |= seen == Err(Partial);
            seen.ok().map(|length| at + length)
        };
        if let Some(reasoning) = self.syntax.reasoning {
            if let Some(used) = sees(at, reasoning.open) {
                (self.state, self.has_reasoned) = (State::Thinking { begun: false }, true);
                return Some(used);
            }
            // Left over from reasoning that a call has ended.
            if let Some(used) = sees(at, reasoning.close) {
                return Some(used);
            }
        }
        if self.syntax.is_addressed() {
            if let Some(used) = sees(at, ADDRESS_START).or(sees(at, ADDRESS_END)) {
                return Some(used);
            }
            if let Some(used) = sees(at, "to=") {
                let name = text[used..].find(|c: char| c == '<' || c.is_whitespace());
                let end = used + name.unwrap_or(text.len() - used);
                if let Some(used) = sees(end, ADDRESS_END) {
                    return Some(used);
                }
            }
        }
        if self.syntax.is_inkling() {
            if let Some(used) = sees(at, TEXT_CONTENT) {
                return Some(used);
            }
            if let Some(used) = sees(at, MODEL_MESSAGE) {
                // A name may stand before the kind of content.
                let name = text[used..].find(|c: char| c == '<' || c.is_whitespace());
                let end = used + name.unwrap_or(text.len() - used);
                let end = end + leading_whitespace(&text[end..]);
                return match match_exact(&text[end..], "<|content_") {
                    Ok(_) => Some(end),
                    Err(Partial) if more == EndOfInput::NotYet => None,
                    Err(Partial) => Some(text.len()),
                    Err(Mismatch) => Some(used),
                };
            }
        }
        if undecided && more == EndOfInput::NotYet {
            return None;
        }
        self.state = State::Answer { begun: false };
        // Whitespace only sets a part off from the one before, but the first line keeps its indent.
        let indent = text[..at].rfind('\n').filter(|_| !rest.is_empty()).map_or(at, |end| end + 1);
        Some(if self.part > 0 { indent } else { 0 })
    }

    /// A header that never ends is dropped.
    fn begin_message(&mut self, header: MessageHeader, events: &mut Vec<Event>) -> Option<usize> {
        match header {
            MessageHeader::Call { at, header } if header.end.is_some() => {
                self.begin_call(header, at, events)
            }
            MessageHeader::Call { at, header } => {
                self.call_stage = self.stage_of(header, at, true, false);
                None
            }
            MessageHeader::Prose { at, is_reasoning } => {
                let begun = false;
                self.has_reasoned |= is_reasoning;
                self.state =
                    if is_reasoning { State::Thinking { begun } } else { State::Answer { begun } };
                Some(at)
            }
            MessageHeader::Unfinished => None,
        }
    }

    /// Sends reasoning or text, up to what ends it.
    fn prose(&mut self, text: &str, more: EndOfInput, events: &mut Vec<Event>) -> Option<usize> {
        let thinking = self.is_thinking();
        let reasoning = self.syntax.reasoning.filter(|_| thinking || self.syntax.has_messages());
        let calls = self.syntax.calls;
        let mut held = text.len();
        for (at, _) in text.match_indices(|c| c == '<' || calls.marker.starts_with(c)) {
            match reasoning.map(|reasoning| match_exact(&text[at..], reasoning.close)) {
                Some(Ok(length)) => {
                    self.send(text[..at].trim_ascii_end(), events);
                    return self.begin_part(at + length);
                }
                Some(Err(Partial)) if more == EndOfInput::NotYet => {
                    held = at;
                    break;
                }
                _ => {}
            }
            let leads = matches!(self.state, State::Answer { begun: false })
                && at == leading_whitespace(text);
            // Harmony's calls begin only in a message's header.
            let has_no_calls = self.tools.is_empty() || self.syntax.is_harmony();
            if has_no_calls || (self.calls_lead && !thinking && !leads) {
                continue;
            }
            let Some(header) = CallHeader::of_block(&text[at..], calls, &self.tools) else {
                continue;
            };
            if header.end.is_some() {
                self.send(text[..at].trim_ascii_end(), events);
                return self.begin_call(header, at, events);
            }
            // A marker after a space or a quote only mentions calls, until a tool's name follows.
            let before = text[..at].chars().next_back().unwrap_or(self.previous);
            let is_mention = thinking || (!leads && matches!(before, ' ' | '`' | '"' | '\''));
            let promises = header.has_marker && calls.has_unambiguous_marker() && !is_mention;
            if more == EndOfInput::NotYet
                || (more == EndOfInput::CutOff && (promises || header.tool.is_some()))
            {
                self.call_stage = self.stage_of(header, at, promises, false);
                held = at;
                break;
            }
        }
        // Whitespace is held back, since it is dropped before a call or the end of reasoning.
        let keeps_whitespace = !thinking
            && ((more != EndOfInput::NotYet && held == text.len())
                || (self.tools.is_empty() && reasoning.is_none()));
        let ready = if keeps_whitespace { &text[..held] } else { text[..held].trim_ascii_end() };
        self.send(ready, events);
        (!ready.is_empty()).then_some(ready.len())
    }

    fn send(&mut self, text: &str, events: &mut Vec<Event>) {
        match &mut self.state {
            _ if text.is_empty() => {}
            State::Answer { begun } => {
                *begun = true;
                events.push(Event::Text(text.into()));
            }
            _ => events.push(Event::Reasoning(text.into())),
        }
    }

    fn stage_of(
        &self,
        header: CallHeader,
        at: usize,
        promised: bool,
        listed: bool,
    ) -> Option<Stage> {
        let since = self.offset + at;
        let name_at = header.name_at.map(|name_at| since + name_at);
        match header.tool.zip(name_at) {
            Some((tool, since)) => Some(Stage::Call { since, tool }),
            None => promised.then_some(Stage::Header { since, after_separator: listed, name_at }),
        }
    }

    fn begin_call(
        &mut self,
        header: CallHeader,
        at: usize,
        events: &mut Vec<Event>,
    ) -> Option<usize> {
        let (tool, calls) = (&self.tools[header.tool?], self.syntax.calls);
        let reader = match &calls.arguments {
            Arguments::Literal(dialect) => {
                ArgumentParser::Literal(LiteralParser::arguments(*dialect))
            }
            Arguments::Tags(tags) => {
                let schema = CompiledSchema::of_arguments(&tool.parameters);
                ArgumentParser::Tags(TaggedParser::new(tags, calls.closing, schema.into()))
            }
        };
        events.extend([Event::Call(tool.name.clone()), Event::Arguments("{".into())]);
        self.state = State::Arguments(self.stage_of(header, at, true, false)?, reader);
        self.calls += 1;
        Some(at + header.end?)
    }

    fn item(&mut self, text: &str, more: EndOfInput, events: &mut Vec<Event>) -> Option<usize> {
        let header = CallHeader::of_item(text, self.syntax.calls, &self.tools);
        match (header, match_ignoring_spaces(text, self.syntax.calls.closing)) {
            (Some(header @ CallHeader { end: Some(_), .. }), _) => {
                self.begin_call(header, 0, events)
            }
            (_, Ok(length)) => self.begin_part(length),
            (None, Err(Mismatch)) => self.begin_part(0),
            _ if more == EndOfInput::TurnEnded => self.begin_part(0),
            (header, _) => {
                self.call_stage = self.stage_of(header.unwrap_or_default(), 0, true, true);
                None
            }
        }
    }

    fn tail(&mut self, text: &str) -> Option<usize> {
        let calls = self.syntax.calls;
        let at = optional(match_ignoring_spaces(text, calls.after_arguments))?;
        let separator =
            calls.separator.map(|separator| match_ignoring_spaces(&text[at..], separator));
        match (match_ignoring_spaces(&text[at..], calls.closing), separator) {
            (Ok(length), _) => self.begin_part(at + length),
            (_, Some(Ok(length))) => {
                self.state = State::Item;
                Some(at + length)
            }
            (Err(Partial), _) => None,
            (Err(Mismatch), _) => self.begin_part(at),
        }
    }
}
