//! TOML.

use serde::Serialize;
use serde_json::Value;
use toml_edit::{Array, Decor, DocumentMut, Item, RawString, Table};

use crate::error::SyntaxError;

pub fn parse(text: &str) -> Result<Value, SyntaxError> {
    toml_edit::de::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        SyntaxError { line: before.split('\n').count(), message: error.message().into() }
    })
}

/// A value on one line.
pub fn inline(value: &Value) -> Option<toml_edit::Value> {
    value.serialize(toml_edit::ser::ValueSerializer::new()).ok()
}

pub fn edit(text: &str, wanted: &Value, path: &[String]) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    let before = document.to_string();
    let orphaned = put(document.as_item_mut(), wanted, path)?;
    let mut after = document.to_string();
    // What was removed began with the blank lines before the first line that differs.
    let lines = before.split_inclusive('\n').zip(after.split_inclusive('\n'));
    let same = lines.take_while(|(old, new)| old == new).map(|(line, _)| line.len()).sum();
    let blank = after[..same].split_inclusive('\n').rev().take_while(|it| it.trim().is_empty());
    let place = same - blank.map(str::len).sum::<usize>();
    after.insert_str(place, &orphaned);
    Some(after)
}

/// Returns the comments of what was removed, as whole lines.
fn put(parent: &mut Item, wanted: &Value, path: &[String]) -> Option<String> {
    let (key, rest) = path.split_first()?;
    if !rest.is_empty() && parent.get(key).is_some_and(Item::is_table_like) {
        return put(parent.get_mut(key)?, wanted.get(key)?, rest);
    }
    let has_headers = parent.as_table().is_some_and(|table| !table.is_dotted());
    let table = parent.as_table_like_mut()?;
    let Some(value) = wanted.get(key) else {
        let (name, item) = table.get_key_value(key)?;
        let comments = comments_of_entry(name.leaf_decor(), item);
        table.remove(key);
        // Without entries, a table exists only by its own header.
        if let Some(table) = parent.as_table_mut().filter(|table| table.is_empty()) {
            table.set_dotted(false);
            table.set_implicit(false);
        }
        return Some(comments);
    };
    let Some(old) = table.get_mut(key) else {
        table.insert(key, item(value, has_headers)?);
        return Some(String::new());
    };
    if let Some((list, items)) = old.as_array_mut().zip(value.as_array()) {
        return edit_list(list, items).map(|()| String::new());
    }
    let comments = comments_inside(old);
    let mut new = item(value, has_headers && !old.is_value())?;
    match (&*old, &mut new) {
        (Item::Value(old), Item::Value(new)) => *new.decor_mut() = old.decor().clone(),
        (Item::Table(old), Item::Table(new)) => *new.decor_mut() = old.decor().clone(),
        _ => {}
    }
    *old = new;
    Some(comments)
}

/// Items that stay keep their spelling, and the gaps between items keep their comments.
fn edit_list(list: &mut Array, wanted: &[Value]) -> Option<()> {
    let mut old: Vec<toml_edit::Value> = list.iter().cloned().collect();
    // One before each item, and one after the last.
    let mut gaps = vec![String::new()];
    for item in &old {
        gaps.last_mut()?.push_str(written(item.decor().prefix()));
        gaps.push(written(item.decor().suffix()).into());
    }
    gaps.last_mut()?.push_str(written(Some(list.trailing())));
    let broken = gaps.iter().find_map(|gap| gap.rsplit_once('\n'));
    let indent = broken.map(|(_, indent)| indent.to_owned());

    let means = |item: &toml_edit::Value, value: &Value| {
        let bare = item.clone().decorated("", "");
        parse(&format!("item = {bare}")).is_ok_and(|it| it["item"] == *value)
    };
    for at in (0..old.len()).rev() {
        if !wanted.iter().any(|value| means(&old[at], value)) {
            old.remove(at);
            let after = gaps.remove(at + 1);
            if after.contains('#') {
                gaps[at] += after.trim_start_matches(' ');
            } else if at == old.len() {
                gaps[at] = gaps[at].trim_end().to_owned()
                    + if after.contains('\n') || !gaps[at].contains('#') { &after } else { "\n" };
            }
        }
    }
    list.clear();
    for (at, value) in wanted.iter().enumerate() {
        let kept = old.iter().position(|item| means(item, value)).map(|it| old.remove(it));
        if gaps.len() == at + 1 {
            let (closing, gap) = (gaps[at].clone(), gaps[at].trim_end());
            gaps[at] = match &indent {
                Some(indent) => format!("{gap}\n{indent}"),
                None => if at == 0 { "" } else { " " }.into(),
            };
            gaps.push(closing[closing.rfind('\n').unwrap_or(0)..].into());
        }
        list.push_formatted(kept.or_else(|| inline(value))?.decorated(&*gaps[at], ""));
    }
    list.set_trailing(gaps[wanted.len()..].concat());
    Some(())
}

/// Those above it keep their blank lines.
fn comments_of_entry(key: &Decor, item: &Item) -> String {
    let own = item.as_table().map(Table::decor).or(item.as_value().map(|it| it.decor()));
    let above = written(item.as_table().map_or(key, Table::decor).prefix());
    let above = above.trim_end_matches([' ', '\t']);
    let (behind, inside) =
        (comment_lines(written(own.and_then(Decor::suffix))), comments_inside(item));
    let all = if item.is_table() { [above, &behind, &inside] } else { [above, &inside, &behind] };
    Some(all.concat()).filter(|it| it.contains('#')).unwrap_or_default()
}

fn comments_inside(item: &Item) -> String {
    if let Some(table) = item.as_table_like() {
        let entries = table.iter().filter_map(|(key, _)| table.get_key_value(key));
        return entries.map(|(key, item)| comments_of_entry(key.leaf_decor(), item)).collect();
    }
    let Some(list) = item.as_array() else { return String::new() };
    let gaps = list.iter().flat_map(|it| [it.decor().prefix(), it.decor().suffix()]);
    gaps.chain([Some(list.trailing())]).map(|gap| comment_lines(written(gap))).collect()
}

fn comment_lines(gap: &str) -> String {
    gap.lines().filter(|line| line.contains('#')).flat_map(|line| [line.trim(), "\n"]).collect()
}

fn written(decoration: Option<&RawString>) -> &str {
    decoration.and_then(RawString::as_str).unwrap_or_default()
}

fn item(value: &Value, with_header: bool) -> Option<Item> {
    let Some(map) = value.as_object().filter(|_| with_header) else {
        return inline(value).map(Item::Value);
    };
    let entries = map.iter().map(|(key, value)| Some((key, item(value, true)?)));
    let mut table: Table = entries.collect::<Option<_>>()?;
    table.set_implicit(!map.is_empty());
    Some(Item::Table(table))
}
