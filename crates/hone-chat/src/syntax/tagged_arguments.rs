//! Turns arguments that stand in tags into JSON as they arrive, typed by the tool's schema.

use std::sync::Arc;

use super::literal::{Literal, scalar};
use super::{Seen, Tags, blanks, exactly, push_escaped};
use crate::exact::{self, is_part_of_number};
use crate::shape::{Argument, Kinds, Shapes};

const CDATA: (&str, &str) = ("<![CDATA[", "]]>");
/// A value that is longer than this is no boolean or null.
const LONGEST_WORD: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct TagReader {
    tags: &'static Tags,
    /// The block's closing, which also ends a call whose own end tag is missing.
    closing: &'static str,
    shapes: Arc<Shapes>,
    first: bool,
    place: Place,
}

#[derive(Clone, Debug)]
enum Place {
    Between,
    /// The key is not sent until its value has begun, since an empty one may be left out.
    Value {
        key: String,
    },
    String {
        cdata: bool,
    },
    Nested(Literal),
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

impl TagReader {
    pub fn new(tags: &'static Tags, closing: &'static str, shapes: Arc<Shapes>) -> Self {
        Self { tags, closing: closing.trim(), shapes, first: true, place: Place::Between }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.place, Place::Done)
    }

    /// Takes one step into `text` and returns the bytes used, or `None` to wait for more.
    pub fn step(&mut self, text: &str, json: &mut String) -> Option<usize> {
        match &mut self.place {
            Place::Between => self.between(text, json),
            Place::Value { key } => {
                let key = key.clone();
                self.value(&key, text, json)
            }
            &mut Place::String { cdata } => match self.find_end(text, cdata) {
                End::At { value, tag } => {
                    push_escaped(json, &text[..value]);
                    json.push('"');
                    self.place = Place::Between;
                    Some(tag)
                }
                End::Beyond(length) => {
                    push_escaped(json, &text[..length]);
                    (length > 0).then_some(length)
                }
            },
            Place::Nested(literal) => {
                let used = literal.step(text, json);
                if literal.is_done() {
                    self.place = Place::Between;
                }
                used
            }
            Place::Done => None,
        }
    }

    /// Skips all but the next argument's tag and the end.
    fn between(&mut self, text: &str, json: &mut String) -> Option<usize> {
        let closing =
            if self.closing.is_empty() { Seen::Other } else { exactly(text, self.closing) };
        let used = match (exactly(text, self.tags.open), exactly(text, self.tags.end), closing) {
            (Seen::Whole(start), ..) => {
                let (key, _) = text[start..].split_once(self.tags.after_key)?;
                self.place = Place::Value { key: key.trim().into() };
                return Some(start + key.len() + self.tags.after_key.len());
            }
            (_, Seen::Whole(length), _) => length,
            (_, _, Seen::Whole(_)) => 0,
            (Seen::Other, Seen::Other, Seen::Other) => return Some(text.ceil_char_boundary(1)),
            _ => return None,
        };
        json.push('}');
        self.place = Place::Done;
        Some(used)
    }

    fn value(&mut self, key: &str, text: &str, json: &mut String) -> Option<usize> {
        let shapes = self.shapes.clone();
        let argument = shapes.argument(key);
        let kinds = argument.kinds();
        let start = match exactly(text, self.tags.frame) {
            Seen::Whole(length) => length,
            Seen::Beginning => return None,
            Seen::Other => 0,
        };
        let text = &text[start..];
        let mut string = |reader: &mut Self, cdata: bool| {
            reader.write_key(key, json);
            json.push('"');
            reader.place = Place::String { cdata };
            Some(start + if cdata { CDATA.0.len() } else { 0 })
        };
        match exactly(text, CDATA.0) {
            Seen::Whole(_) if self.tags.cdata => return string(self, true),
            Seen::Beginning if self.tags.cdata => return None,
            _ if kinds == Kinds::STRING => return string(self, false),
            _ => {}
        }
        let may_nest = text.trim_ascii_start().starts_with(['[', '{']) && kinds.has(Kinds::NESTED);
        if may_nest && !kinds.has(Kinds::STRING) {
            self.write_key(key, json);
            self.place = Place::Nested(Literal::value(self.tags.dialect));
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
            !kinds.has(Kinds::STRING) || exact::parse(json).is_ok_and(|it| argument.takes(&it))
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
            None if word.is_empty() && !kinds.has(Kinds::STRING) => {}
            None => return string(self, false),
        }
        self.place = Place::Between;
        Some(start + tag)
    }

    /// The JSON of a whole value that opens with a bracket, unless it is better read as a string.
    fn nested(&self, value: &str, argument: &Argument) -> Option<String> {
        let fits_as_json = exact::parse(value).is_ok_and(|nested| argument.takes(&nested));
        if !fits_as_json && argument.takes(&value.into()) {
            return None;
        }
        let (mut literal, mut json) = (Literal::value(self.tags.dialect), String::new());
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

    /// A closing tag counts only if another argument or the end of the call follows it.
    fn find_end(&self, text: &str, cdata: bool) -> End {
        let before = if cdata { CDATA.1 } else { self.tags.frame };
        let may_start = |c| c == '<' || before.starts_with(c);
        for (value, _) in text.match_indices(may_start) {
            let tag = match exactly(&text[value..], before) {
                Seen::Whole(length) => value + length,
                Seen::Beginning => return End::Beyond(value),
                Seen::Other if cdata => continue,
                Seen::Other => value,
            };
            let tag = match exactly(&text[tag..], self.tags.close) {
                Seen::Whole(length) => tag + length,
                Seen::Beginning => return End::Beyond(value),
                Seen::Other => continue,
            };
            let next = &text[tag + blanks(&text[tag..])..];
            let closing =
                if self.closing.is_empty() { Seen::Other } else { exactly(next, self.closing) };
            let followers = [exactly(next, self.tags.open), exactly(next, self.tags.end), closing];
            if followers.iter().any(|seen| matches!(seen, Seen::Whole(_))) {
                return End::At { value, tag };
            }
            if followers.contains(&Seen::Beginning) {
                return End::Beyond(value);
            }
        }
        End::Beyond(text.len())
    }
}

fn begins_no_scalar(start: &str) -> bool {
    start.len() > LONGEST_WORD && !start.chars().all(is_part_of_number)
}
