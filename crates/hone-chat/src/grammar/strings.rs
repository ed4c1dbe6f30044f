//! Grammars for strings: quoted ones, and those that stand unescaped between markers.

use regex_syntax::escape;
use serde_json::json;

use super::compile::check;
use super::lark::{Lark, literal, pattern};
use super::regex_set::RegexSet;
use crate::json_schema::{ANYTHING, CountRange, Pattern, StringRules};
use crate::syntax::{Dialect, GEMMA_QUOTE};

/// One character, with a pair of surrogates as one.
const JSON_CHARACTER: &str = concat!(
    r#"([^"\\\x00-\x1F\x7F]|\\["\\/bfnrt]|\\u([0-9a-cA-CefEF][0-9a-fA-F]{3}|[dD][0-7][0-9a-fA-F]{2}"#,
    r"|[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}))"
);
const PYTHON_STRING: &str = r#""([^"\\]|\\(?s:.))*"|'([^'\\]|\\(?s:.))*'"#;
/// In an unescaped string, every character that is counted costs a mask of its own.
const LONGEST_COUNTED: usize = 1024;
/// Of the lengths, patterns and formats of one string.
const MAX_PARTS: usize = 8;
/// llguidance recurses along a grammar's rules, and so no deeper than this allows.
const MAX_GRAMMAR_BYTES: usize = 32 << 10;
/// Through `A & ~B` it also recurses for each mask, which the engine's own thread computes.
const MAX_NEGATING_GRAMMAR_BYTES: usize = 4 << 10;

impl Lark {
    pub fn string(&mut self, text: &StringRules, dialect: Dialect) -> String {
        if dialect == Dialect::Gemma {
            if let Some(body) = self.embedded(text) {
                return self.rule(&format!("{0} {body} {0}", literal(GEMMA_QUOTE)));
            }
            let quote = escape(GEMMA_QUOTE);
            return match self.unescaped(text, GEMMA_QUOTE, None) {
                Some(body) => self.terminal(&format!("{0} {body} {0}", pattern(&quote))),
                None => self.lazy(&format!("{quote}{ANYTHING}{quote}")),
            };
        }
        // It describes the text itself, and here the model writes escapes.
        if text.grammar.is_some() {
            self.relax("grammar");
        }
        if dialect == Dialect::Python && *text == StringRules::default() {
            return self.terminal(&pattern(PYTHON_STRING));
        }
        let CountRange { min, max } = text.length;
        let max =
            max.or(text.formats.iter().find_map(|it| longest_time(it)).filter(|&it| it >= min));
        let mut parts = vec![json!({"type": "string", "minLength": min})];
        parts.extend(max.map(|max| json!({"maxLength": max})));
        let patterns = text.patterns.iter().map(|pattern| ("pattern", pattern));
        let mut rule = None;
        // Keyword by keyword, so that one that cannot be enforced loosens nothing else.
        for (keyword, value) in patterns.chain(text.formats.iter().map(|it| ("format", it))) {
            parts.push(json!({keyword: value}));
            let narrower = (parts.len() <= MAX_PARTS).then(|| self.leaf(&json!({"allOf": parts})));
            match narrower.flatten() {
                Some(narrower) => rule = Some(narrower),
                None => {
                    self.relax(keyword);
                    parts.pop();
                }
            }
        }
        rule.unwrap_or_else(|| self.json_string(text.length))
    }

    pub fn json_string(&mut self, length: CountRange) -> String {
        self.terminal(&pattern(&format!("\"{JSON_CHARACTER}{}\"", repetition(length))))
    }

    /// A rule for the text's own grammar, if it has one that compiles.
    pub fn embedded(&mut self, text: &StringRules) -> Option<String> {
        let grammar = text.grammar.as_ref()?;
        let may_negate = grammar.contains('&') && grammar.contains('~');
        let limit = if may_negate { MAX_NEGATING_GRAMMAR_BYTES } else { MAX_GRAMMAR_BYTES };
        // With `%json`, which is no Lark, llguidance would follow a schema's references itself.
        if grammar.len() > limit || grammar.contains("%json") || check(grammar).is_err() {
            self.relax("grammar");
            return None;
        }
        Some(self.rule(&format!("%lark {{\n{grammar}\n}}")))
    }

    /// A terminal for the strings that fit `text`, do not hold `closer` and do not match
    /// `excluded`. `None` if any will do.
    pub fn unescaped(
        &mut self,
        text: &StringRules,
        closer: &str,
        excluded: Option<String>,
    ) -> Option<String> {
        if !text.formats.is_empty() {
            self.relax("format");
        }
        let CountRange { min, max } = text.length;
        let length = CountRange { min, max: max.filter(|&max| max <= LONGEST_COUNTED) };
        if length.max != max {
            self.relax("maxLength");
        }
        let mut strings = RegexSet::default();
        strings.none_of.push(format!("{ANYTHING}{}{ANYTHING}", escape(closer)));
        strings.none_of.extend(excluded);
        if min > 0 || length.max.is_some() {
            strings.all_of.push(format!("(?s:.){}", repetition(length)));
        }
        for source in &text.patterns {
            let before = strings.all_of.len();
            strings
                .all_of
                .extend(Pattern::new(source).filter(|_| before < MAX_PARTS).map(|it| it.whole));
            if strings.all_of.len() == before || strings.is_empty() != Some(false) {
                self.relax("pattern");
                strings.all_of.truncate(before);
            }
        }
        (!strings.all_of.is_empty()).then(|| self.terminal(&strings.between("", "")))
    }
}

/// A time may have any number of decimals, on which small models loop. This leaves room
/// for picoseconds, the finest that databases keep.
fn longest_time(format: &str) -> Option<usize> {
    match format {
        "date-time" => Some("2000-01-01T00:00:00.123456789012+00:00".len()),
        "time" => Some("00:00:00.123456789012+00:00".len()),
        _ => None,
    }
}

fn repetition(CountRange { min, max }: CountRange) -> String {
    format!("{{{min},{}}}", max.map_or(String::new(), |max| max.to_string()))
}
