//! The YAML between two `---` lines that opens a prompt.

use serde_json::Value;

use super::yaml;
use crate::error::SyntaxError;

const FENCE: &str = "---";

pub fn parse(text: &str) -> Result<Value, SyntaxError> {
    split(text).map_or(Ok(Value::Null), |(head, _)| yaml::parse(head))
}

pub fn edit(text: &str, wanted: &Value, path: &[String]) -> Option<String> {
    let (head, body) = split(if text.is_empty() { "---\n---\n" } else { text })?;
    Some(yaml::edit(head, wanted, path)? + body)
}

/// Before the closing line.
fn split(text: &str) -> Option<(&str, &str)> {
    let end = text.strip_prefix(FENCE)?.find("\n---")?;
    Some(text.split_at(FENCE.len() + end + 1))
}
