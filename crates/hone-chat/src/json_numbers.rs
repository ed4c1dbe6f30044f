//! JSON whose numbers stay as they are spelled. serde_json keeps 64 bits of a number, so one that
//! would come out changed is carried as a string behind a mark, and written without its quotes.

use std::borrow::Cow;

use serde_json::value::RawValue;
use serde_json::{Number, Value};

/// Unicode reserves it for a program's own use.
const MARK: char = '\u{FDD2}';

pub(crate) fn parse(json: &str) -> serde_json::Result<Value> {
    serde_json::from_str(&with_marks(json))
}

/// The spelling of a number that [`parse`] has marked.
pub(crate) fn spelled_number(value: &Value) -> Option<&str> {
    value.as_str()?.strip_prefix(MARK).filter(|spelling| is_number(spelling))
}

/// Whether `word` is a number in JSON, of any size.
pub(crate) fn is_number(word: &str) -> bool {
    word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        && serde_json::from_str::<&RawValue>(word).is_ok_and(|raw| raw.get() == word)
}

pub(crate) fn is_part_of_number(character: char) -> bool {
    matches!(character, '0'..='9' | '-' | '+' | '.' | 'e' | 'E')
}

fn with_marks(json: &str) -> Cow<'_, str> {
    let (mut marked, mut copied) = (String::new(), 0);
    let (mut at, mut in_string) = (0, false);
    while let Some(&byte) = json.as_bytes().get(at) {
        at += match byte {
            b'\\' => 2,
            b'"' => {
                in_string = !in_string;
                1
            }
            b'-' | b'0'..=b'9' if !in_string => {
                let word = json[at..].split(|c| !is_part_of_number(c)).next().unwrap_or_default();
                let is_kept = serde_json::from_str(word).is_ok_and(|it| written(&it) == word);
                if !is_kept && is_number(word) {
                    marked += &format!("{}\"{MARK}{word}\"", &json[copied..at]);
                    copied = at + word.len();
                }
                word.len()
            }
            _ => 1,
        };
    }
    if copied == 0 { json.into() } else { (marked + &json[copied..]).into() }
}

/// As a prompt would show it.
fn written(number: &Number) -> String {
    number.as_f64().filter(|_| number.is_f64()).map_or(number.to_string(), python_float)
}

/// Rust turns to an exponent at the same sizes as Python, but writes it without sign or padding.
pub(crate) fn python_float(number: f64) -> String {
    let written = format!("{number:?}");
    match written.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => written,
    }
}
