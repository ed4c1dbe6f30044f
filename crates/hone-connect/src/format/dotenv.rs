//! `.env` files. A line that sets no variable is left as it is, as their readers leave it.

use serde_json::Value;

use crate::error::SyntaxError;

pub fn parse(text: &str) -> Result<Value, SyntaxError> {
    Ok(text.lines().filter_map(variable).collect())
}

pub fn edit(text: &str, wanted: &Value, path: &[String]) -> Option<String> {
    let name = path.first()?;
    let new = match wanted.get(name) {
        Some(value) => Some(format!("{name}={}", value.as_str()?)),
        None => None,
    };
    let mut lines: Vec<&str> = text.split_terminator('\n').collect();
    let sets_it = |line: &&str| variable(line).is_some_and(|it| it.0 == name);
    let place = lines.iter().position(sets_it).unwrap_or(lines.len());
    lines.retain(|line| !sets_it(line));
    lines.splice(place..place, new.as_deref());
    Some(lines.iter().map(|line| format!("{line}\n")).collect())
}

/// The value stays as it is written, quotes and all.
fn variable(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.trim().trim_start_matches("export ").split_once('=')?;
    let is_name = name.trim().chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    is_name.then(|| (name.trim(), value.trim()))
}
