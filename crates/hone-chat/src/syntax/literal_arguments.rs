//! Turns a nested value in any dialect into JSON as it arrives. It never fails and always moves
//! on: whatever a model writes, the JSON is valid once the outermost bracket has closed.

use super::prefix_match::{leading_whitespace, match_exact, optional};
use super::{Dialect, GEMMA, GEMMA_QUOTE};
use crate::json_numbers::is_number;
use crate::stop_strings::overlap;

const CLOSERS: [char; 3] = ['}', ']', ')'];

#[derive(Clone, Debug)]
pub(super) struct LiteralParser {
    dialect: Dialect,
    /// For each open bracket, whether it is an object's.
    open: Vec<bool>,
    state: State,
}

#[derive(Clone, Copy, Debug)]
enum State {
    /// Before a member or a closing bracket.
    Member {
        first: bool,
    },
    Key,
    AfterKey,
    Value,
    String {
        quote: &'static str,
        is_key: bool,
    },
}

impl LiteralParser {
    /// Starts before a value.
    pub fn value(dialect: Dialect) -> Self {
        Self { dialect, open: Vec::new(), state: State::Value }
    }

    /// Starts behind the bracket that opens a call's arguments.
    pub fn arguments(dialect: Dialect) -> Self {
        Self { dialect, open: vec![true], state: State::Member { first: true } }
    }

    pub fn is_done(&self) -> bool {
        self.open.is_empty() && matches!(self.state, State::Member { .. })
    }

    /// Takes one step into `text` and returns the bytes used, or `None` to wait for more.
    pub fn step(&mut self, text: &str, json: &mut String) -> Option<usize> {
        let next = text.chars().next()?;
        match self.state {
            State::String { quote, is_key } => self.string(text, quote, is_key, json),
            _ if next.is_ascii_whitespace() => Some(leading_whitespace(text)),
            State::Member { .. } if next == ',' => Some(1),
            State::Member { .. } if CLOSERS.contains(&next) => {
                json.push(if self.open.pop() == Some(true) { '}' } else { ']' });
                self.state = State::Member { first: false };
                Some(1)
            }
            State::Member { first } => {
                json.push_str(if first { "" } else { "," });
                self.state =
                    if self.open.last() == Some(&true) { State::Key } else { State::Value };
                Some(0)
            }
            State::AfterKey => {
                json.push(':');
                self.state = State::Value;
                Some(usize::from(next == ':' || next == '='))
            }
            State::Value if matches!(next, '{' | '[' | '(') => {
                json.push(if next == '{' { '{' } else { '[' });
                self.open.push(next == '{');
                self.state = State::Member { first: true };
                Some(1)
            }
            State::Key | State::Value => self.word(text, json),
        }
    }

    /// A key or a scalar, quoted or bare.
    fn word(&mut self, text: &str, json: &mut String) -> Option<usize> {
        let is_key = matches!(self.state, State::Key);
        let quotes = ["\"", "'", GEMMA_QUOTE];
        for quote in &quotes[..if self.dialect == Dialect::Gemma { 3 } else { 2 }] {
            if optional(match_exact(text, quote))? > 0 {
                json.push('"');
                self.state = State::String { quote, is_key };
                return Some(quote.len());
            }
        }
        let assigns =
            if self.dialect == Dialect::Python && self.open.len() == 1 { '=' } else { ':' };
        let ends = |c| c == ',' || CLOSERS.contains(&c) || (is_key && c == assigns);
        let length = text.find(ends)?;
        let word = text[..length].trim_ascii();
        match scalar(word).filter(|_| !is_key) {
            Some(scalar) => json.push_str(scalar),
            None if word.is_empty() && !is_key => json.push_str("null"),
            None if self.dialect == Dialect::Gemma && !is_key && lacks_opening_quote(text)? => {
                json.push('"');
                self.state = State::String { quote: GEMMA_QUOTE, is_key };
                return Some(0);
            }
            None => json.push_str(&serde_json::Value::from(word).to_string()),
        }
        self.state = if is_key { State::AfterKey } else { State::Member { first: false } };
        Some(length)
    }

    fn string(
        &mut self,
        text: &str,
        quote: &str,
        is_key: bool,
        json: &mut String,
    ) -> Option<usize> {
        if text.starts_with(quote) {
            json.push('"');
            self.state = if is_key { State::AfterKey } else { State::Member { first: false } };
            return Some(quote.len());
        }
        let length = if quote == GEMMA_QUOTE {
            text.find(quote).unwrap_or_else(|| text.len() - overlap(text, quote))
        } else if text.starts_with('\\') {
            let (character, length) = escape(text)?;
            push_escaped(json, character.encode_utf8(&mut [0; 4]));
            return Some(length);
        } else {
            text.find(|c| c == '\\' || quote.starts_with(c)).unwrap_or(text.len())
        };
        push_escaped(json, &text[..length]);
        (length > 0).then_some(length)
    }
}

/// The JSON for a bare word that is no string.
pub(super) fn scalar(word: &str) -> Option<&str> {
    match word {
        "true" | "True" => Some("true"),
        "false" | "False" => Some("false"),
        "null" | "None" => Some("null"),
        _ => is_number(word).then_some(word),
    }
}

/// Whether the next quote closes a string that began without one. `None` until that can be told.
fn lacks_opening_quote(text: &str) -> Option<bool> {
    let end = text.find(GEMMA.closing);
    match text[..end.unwrap_or(text.len())].find(GEMMA_QUOTE) {
        Some(quote) => Some(!text[..quote].trim_ascii_end().ends_with([':', ',', '[', '{'])),
        None => end.map(|_| false),
    }
}

/// The character that the escape at the start of `text` stands for, and its length. A backslash
/// that begins no escape stands for itself, as in Python. `None` until that can be told.
fn escape(text: &str) -> Option<(char, usize)> {
    const BACKSLASH: (char, usize) = ('\\', 1);
    let digits = match *text.as_bytes().get(1)? {
        byte @ (b'\\' | b'"' | b'\'' | b'/') => return Some((byte.into(), 2)),
        b'n' => return Some(('\n', 2)),
        b't' => return Some(('\t', 2)),
        b'r' => return Some(('\r', 2)),
        b'b' => return Some(('\x08', 2)),
        b'f' => return Some(('\x0C', 2)),
        b'x' => 2,
        b'u' => 4,
        b'U' => 8,
        _ => return Some(BACKSLASH),
    };
    let Some(mut code) = hexadecimal(&text[2..], digits)? else { return Some(BACKSLASH) };
    let mut length = 2 + digits;
    if (0xD800..0xDC00).contains(&code)
        && optional(match_exact(&text[length..], "\\u"))? > 0
        && let Some(low @ 0xDC00..0xE000) = hexadecimal(&text[length + 2..], 4)?
    {
        code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
        length += 6;
    }
    Some((char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER), length))
}

/// `None` while more digits may come, and `Some(None)` if there are too few.
fn hexadecimal(text: &str, digits: usize) -> Option<Option<u32>> {
    match text.bytes().take(digits).take_while(u8::is_ascii_hexdigit).count() {
        found if found == digits => Some(u32::from_str_radix(&text[..digits], 16).ok()),
        found if found == text.len() => None,
        _ => Some(None),
    }
}

/// Appends `text` as it stands between the quotes of a JSON string.
pub(super) fn push_escaped(json: &mut String, text: &str) {
    let quoted = serde_json::Value::from(text).to_string();
    json.push_str(&quoted[1..quoted.len() - 1]);
}
