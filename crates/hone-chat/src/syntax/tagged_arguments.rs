//! Turns arguments that stand in tags into JSON as they arrive, typed by the tool's schema.

use std::sync::Arc;

use super::Tags;
use super::literal_arguments::{LiteralParser, push_escaped, scalar};
use super::prefix_match::NoMatch::{Mismatch, Partial};
use super::prefix_match::{PrefixMatch, match_exact, optional};
use crate::json_numbers::{self, is_part_of_number};
use crate::json_schema::{ArgumentSchema, CompiledSchema, JsonTypes};

const CDATA: (&str, &str) = ("<![CDATA[", "]]>");
/// A value that is longer than this is no boolean or null.
const LONGEST_WORD: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct TaggedParser {
    tags: &'static Tags,
    /// The block's closing, which also ends a call whose own end tag is missing.
    closing: &'static str,
    schema: Arc<CompiledSchema>,
    first: bool,
    state: State,
}

#[derive(Clone, Debug)]
enum State {
    Between,
    /// The key is not sent until its value has begun, since an empty one may be left out.
    Value {
        key: String,
    },
    String {
        cdata: bool,
    },
    Nested(LiteralParser),
    Done,
}

/// Where a value ends.
enum End {
    At {
        value: usize,
        tag: usize,
    },
    /// This much is sure to be part of the value.
    Beyond(usize),
}

impl TaggedParser {
    pub fn new(tags: &'static Tags, closing: &'static str, schema: Arc<CompiledSchema>) -> Self {
        Self { tags, closing: closing.trim(), schema, first: true, state: State::Between }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.state, State::Done)
    }

    /// Takes one step into `text` and returns the bytes used, or `None` to wait for more.
    pub fn step(&mut self, text: &str, json: &mut String) -> Option<usize> {
        match &mut self.state {
            State::Between => self.between(text, json),
            State::Value { key } => {
                let key = key.clone();
                self.value(&key, text, json)
            }
            &mut State::String { cdata } => match self.find_end(text, cdata) {
                End::At { value, tag } => {
                    push_escaped(json, &text[..value]);
                    json.push('"');
                    self.state = State::Between;
                    Some(tag)
                }
                End::Beyond(length) => {
                    push_escaped(json, &text[..length]);
                    (length > 0).then_some(length)
                }
            },
            State::Nested(literal) => {
                let used = literal.step(text, json);
                if literal.is_done() {
                    self.state = State::Between;
                }
                used
            }
            State::Done => None,
        }
    }

    /// Skips all but the next argument's tag and the end.
    fn between(&mut self, text: &str, json: &mut String) -> Option<usize> {
        let used = match self.match_tags(text) {
            [Ok(start), ..] => {
                let (key, _) = text[start..].split_once(self.tags.after_key)?;
                self.state = State::Value { key: key.trim().into() };
                return Some(start + key.len() + self.tags.after_key.len());
            }
            [_, Ok(length), _] => length,
            [_, _, Ok(_)] => 0,
            seen if seen.contains(&Err(Partial)) => return None,
            _ => return Some(text.ceil_char_boundary(1)),
        };
        json.push('}');
        self.state = State::Done;
        Some(used)
    }

    /// Matches the next argument's tag, the end tag and the block's closing.
    fn match_tags(&self, text: &str) -> [PrefixMatch; 3] {
        [self.tags.open, self.tags.end, self.closing].map(|tag| match tag {
            "" => Err(Mismatch),
            tag => match_exact(text, tag),
        })
    }

    fn value(&mut self, key: &str, text: &str, json: &mut String) -> Option<usize> {
        let schema = self.schema.clone();
        let argument = schema.argument(key);
        let types = argument.types();
        let start = optional(match_exact(text, self.tags.frame))?;
        let text = &text[start..];
        let mut string = |reader: &mut Self, cdata: bool| {
            reader.write_key(key, json);
            json.push('"');
            reader.state = State::String { cdata };
            Some(start + if cdata { CDATA.0.len() } else { 0 })
        };
        match match_exact(text, CDATA.0) {
            Ok(_) if self.tags.cdata => return string(self, true),
            Err(Partial) if self.tags.cdata => return None,
            _ if types == JsonTypes::STRING => return string(self, false),
            _ => {}
        }
        let may_nest =
            text.trim_ascii_start().starts_with(['[', '{']) && types.intersects(JsonTypes::NESTED);
        if may_nest && !types.intersects(JsonTypes::STRING) {
            self.write_key(key, json);
            self.state = State::Nested(LiteralParser::value(self.tags.dialect));
            return Some(start);
        }
        let (value, tag) = match self.find_end(text, false) {
            End::At { value, tag } => (&text[..value], tag),
            End::Beyond(sure) if !may_nest && begins_no_scalar(text[..sure].trim_ascii()) => {
                return string(self, false);
            }
            End::Beyond(_) => return None,
        };
        let word = value.trim_ascii();
        let fits = |json: &&str| {
            !types.intersects(JsonTypes::STRING)
                || json_numbers::parse(json).is_ok_and(|it| argument.takes(&it))
        };
        let typed = match may_nest {
            true => self.nested(value, &argument),
            false => scalar(word).filter(fits).map(str::to_owned),
        };
        match typed {
            Some(typed) => {
                self.write_key(key, json);
                json.push_str(&typed);
            }
            None if word.is_empty() && !types.intersects(JsonTypes::STRING) => {}
            None => return string(self, false),
        }
        self.state = State::Between;
        Some(start + tag)
    }

    /// The JSON of a whole value that opens with a bracket, unless it is better read as a string.
    fn nested(&self, value: &str, argument: &ArgumentSchema) -> Option<String> {
        let fits_as_json = json_numbers::parse(value).is_ok_and(|nested| argument.takes(&nested));
        if !fits_as_json && argument.takes(&value.into()) {
            return None;
        }
        let (mut literal, mut json) = (LiteralParser::value(self.tags.dialect), String::new());
        let mut rest = value.trim_ascii();
        while !literal.is_done() {
            rest = &rest[literal.step(rest, &mut json)?..];
        }
        rest.is_empty().then_some(json)
    }

    fn write_key(&mut self, key: &str, json: &mut String) {
        json.push_str(if std::mem::take(&mut self.first) { "\"" } else { ",\"" });
        push_escaped(json, key);
        json.push_str("\":");
    }

    fn find_end(&self, text: &str, cdata: bool) -> End {
        let before = if cdata { CDATA.1 } else { self.tags.frame };
        for (value, _) in text.match_indices(|c| c == '<' || before.starts_with(c)) {
            match self.match_end(&text[value..], cdata) {
                Ok(length) => return End::At { value, tag: value + length },
                Err(Partial) => return End::Beyond(value),
                Err(Mismatch) => {}
            }
        }
        End::Beyond(text.len())
    }

    /// A closing tag counts only if another argument or the end of the call follows it.
    fn match_end(&self, text: &str, cdata: bool) -> PrefixMatch {
        let mut length = match cdata {
            true => match_exact(text, CDATA.1)?,
            false => optional(match_exact(text, self.tags.frame)).ok_or(Partial)?,
        };
        length += match_exact(&text[length..], self.tags.close)?;
        match self.match_tags(text[length..].trim_ascii_start()) {
            followers if followers.iter().any(Result::is_ok) => Ok(length),
            followers if followers.contains(&Err(Partial)) => Err(Partial),
            _ => Err(Mismatch),
        }
    }
}

fn begins_no_scalar(start: &str) -> bool {
    start.len() > LONGEST_WORD && !start.chars().all(is_part_of_number)
}
