//! Escapes special tokens in a conversation, so that only the template's own text yields them.
//!
//! Before rendering, a break is put behind each character of a conversation that could begin one.
//! It survives whatever the template does to the text. The breaks are taken out again for the
//! tokenizer, and a control token's spelling that held one stays text.

use foldhash::HashSet;
use serde_json::{Map, Value};

use crate::Tokenizer;
use crate::json_numbers::spelled_number;
use crate::tokenizer::TokenKind;

/// Unicode reserves these two for a program's own use.
pub(super) const BREAK: char = '\u{FDD0}';
/// Stands before a `BREAK` or `LITERAL` that the text itself held.
const LITERAL: char = '\u{FDD1}';
const SWITCHES: [&str; 3] = ["/think", "/no_think", "/system_override"];

pub(crate) struct TokenEscaper {
    tokens: HashSet<u32>,
    /// For each escaped token, the first character that is no letter or digit.
    signs: Vec<char>,
}

impl TokenEscaper {
    /// Escapes the control tokens, and those added tokens that are markup to the template or to
    /// the reply's syntax. Others, such as Gemma's HTML tags, are plain words.
    pub fn new(tokenizer: &Tokenizer, is_markup: impl Fn(&str) -> bool) -> Self {
        let (mut tokens, mut signs) = (HashSet::default(), Vec::new());
        for (token, spelling) in tokenizer.added() {
            let bracketed = spelling.starts_with(['<', '[']) && spelling.len() > 2;
            if tokenizer.kind(token) == TokenKind::Control || (bracketed && is_markup(spelling)) {
                tokens.insert(token);
                let sign = spelling.chars().find(|c| !c.is_alphanumeric() && !c.is_whitespace());
                signs.extend(sign.filter(|sign| !signs.contains(sign)));
            }
        }
        Self { tokens, signs }
    }

    pub fn escape(&self, text: &str) -> String {
        let is_special = |c| c == BREAK || c == LITERAL || self.signs.contains(&c);
        let mut escaped = String::new();
        let mut done = 0;
        for (start, special) in text.match_indices(is_special) {
            escaped.push_str(&text[done..start]);
            done = start + special.len();
            if special.starts_with([BREAK, LITERAL]) {
                escaped.push(LITERAL);
                escaped.push_str(special);
            } else {
                escaped.push_str(special);
                escaped.push(BREAK);
            }
        }
        escaped + &text[done..]
    }

    /// SmolLM3's template takes its switches from anywhere in the system text, and cuts them out.
    /// Inside a path or a tag they are text.
    pub fn escape_system(&self, text: &str) -> String {
        let escape_word = |word: &str| {
            let escaped = self.escape(word);
            if SWITCHES.contains(&word.trim_end().trim_end_matches('.')) {
                return escaped;
            }
            SWITCHES.iter().fold(escaped, |word, switch| {
                word.replace(switch, &format!("/{BREAK}{}", &switch[1..]))
            })
        };
        text.split_inclusive(char::is_whitespace).map(escape_word).collect()
    }

    pub fn escape_json(&self, value: &Value) -> Value {
        match value {
            Value::String(text) if spelled_number(value).is_none() => self.escape(text).into(),
            Value::Array(items) => items.iter().map(|item| self.escape_json(item)).collect(),
            Value::Object(object) => self.escape_object(object).into(),
            _ => value.clone(),
        }
    }

    pub fn escape_object(&self, object: &Map<String, Value>) -> Map<String, Value> {
        object.iter().map(|(key, value)| (self.escape(key), self.escape_json(value))).collect()
    }

    pub fn encode(&self, tokenizer: &Tokenizer, rendered: &str) -> Vec<u32> {
        let (mut text, mut breaks) = (String::with_capacity(rendered.len()), Vec::new());
        let mut literal = false;
        for part in rendered.split_inclusive([BREAK, LITERAL]) {
            let before = part.trim_end_matches([BREAK, LITERAL]);
            if std::mem::take(&mut literal) && before.is_empty() {
                text.push_str(part);
                continue;
            }
            text.push_str(before);
            literal = part.ends_with(LITERAL);
            if part.ends_with(BREAK) {
                breaks.push(text.len());
            }
        }
        tokenizer.encode_where(&text, |token, place| {
            let next = breaks.get(breaks.partition_point(|&at| at <= place.start));
            !self.tokens.contains(&token) || next.is_none_or(|&at| at > place.end)
        })
    }
}
