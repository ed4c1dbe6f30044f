//! YAML, edited by lines. Only block maps are followed; an entry of any other style is rewritten.

use std::ops::Range;

use serde_json::Value;

use crate::error::SyntaxError;

pub fn parse(text: &str) -> Result<Value, SyntaxError> {
    serde_saphyr::from_str(text).map_err(|error| SyntaxError {
        line: error.location().map_or(1, |location| location.line() as usize),
        message: error.without_snippet().to_string(),
    })
}

pub fn edit(text: &str, wanted: &Value, path: &[String]) -> Option<String> {
    let mut lines: Vec<String> = text.split_terminator('\n').map(String::from).collect();
    let whole = 0..lines.len();
    if content(&lines, whole.clone()).next().is_none_or(|first| is_entry(&lines[first])) {
        put(&mut lines, whole, wanted, path)?;
    } else {
        lines.retain(|line| !has_content(line));
        lines.extend(wanted.as_object()?.iter().flat_map(|(key, value)| render(key, value, 0)));
    }
    Some(lines.iter().map(|line| format!("{line}\n")).collect())
}

fn put(
    lines: &mut Vec<String>,
    block: Range<usize>,
    wanted: &Value,
    path: &[String],
) -> Option<()> {
    let (key, rest) = path.split_first()?;
    let used: Vec<usize> = content(lines, block.clone()).collect();
    let depth = used.first().map_or(0, |&first| indentation(&lines[first]));
    let mut new = wanted.get(key).map_or(Vec::new(), |value| render(key, value, depth));
    let starts_entry = |at: &usize| indentation(&lines[*at]) == depth && is_entry(&lines[*at]);
    let Some(&start) = used.iter().find(|at| starts_entry(at) && has_key(&lines[**at], key)) else {
        let end = used.last().map_or(block.end, |last| last + 1);
        lines.splice(end..end, new);
        return Some(());
    };
    let inner: Vec<usize> =
        used.into_iter().filter(|&at| at > start).take_while(|at| !starts_entry(at)).collect();
    let end = inner.last().unwrap_or(&start) + 1;

    let (head, comment) = split_comment(&lines[start]);
    let opens_block = head.ends_with(':') || head.contains(": &");
    let is_map = opens_block && inner.first().is_some_and(|&first| is_entry(&lines[first]));
    if let Some(inner) =
        wanted.get(key).filter(|it| is_map && !rest.is_empty() && is_filled_map(it))
    {
        return put(lines, start + 1..end, inner, rest);
    }
    match new.first_mut() {
        Some(first) => first.push_str(comment),
        None if !comment.is_empty() => new.push(" ".repeat(depth) + comment.trim_start()),
        None => {}
    }
    new.extend(lines[start..end].iter().filter(|line| line.trim_start().starts_with('#')).cloned());
    lines.splice(start..end, new);
    Some(())
}

/// JSON is YAML too, so it serves for everything but maps.
fn render(key: &str, value: &Value, depth: usize) -> Vec<String> {
    let is_plain = key.starts_with(char::is_alphabetic)
        && key.chars().all(|it| it.is_alphanumeric() || it == '_');
    let key = if is_plain { key.into() } else { Value::from(key).to_string() };
    let head = format!("{:depth$}{key}:", "");
    match value.as_object().filter(|_| is_filled_map(value)) {
        Some(map) => [head]
            .into_iter()
            .chain(map.iter().flat_map(|(key, it)| render(key, it, depth + 2)))
            .collect(),
        None => vec![format!("{head} {value}")],
    }
}

fn is_filled_map(value: &Value) -> bool {
    value.as_object().is_some_and(|map| !map.is_empty())
}

fn content(lines: &[String], block: Range<usize>) -> impl Iterator<Item = usize> {
    block.filter(|&at| has_content(&lines[at]))
}

fn has_content(line: &str) -> bool {
    let is_marker = ["---", "...", "%"].iter().any(|marker| line.starts_with(marker));
    !is_marker && !line.trim().is_empty() && !line.trim_start().starts_with('#')
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

fn is_entry(line: &str) -> bool {
    line.contains(':') && !line.trim_start().starts_with(['-', '{', '[', '}', ']'])
}

fn has_key(line: &str, key: &str) -> bool {
    ["", "\"", "'"].iter().any(|quote| {
        let after = line.trim_start().strip_prefix(&format!("{quote}{key}{quote}"));
        after.is_some_and(|after| after.trim_start().starts_with(':'))
    })
}

/// A `#` starts a comment where cutting the line there leaves its meaning alone.
fn split_comment(line: &str) -> (&str, &str) {
    let meaning = |text: &str| parse(text).ok();
    let cut = line
        .match_indices(" #")
        .map(|(at, _)| at)
        .find(|&at| meaning(&line[..at]) == meaning(line));
    let head = line[..cut.unwrap_or(line.len())].trim_end();
    (head, if cut.is_some() { &line[head.len()..] } else { "" })
}
