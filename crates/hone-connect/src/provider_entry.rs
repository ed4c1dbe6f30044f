//! Three-way merging of hone's provider entry, so that keys which the user has added to it stay.

use serde_json::{Map, Value};

/// The names of what `now` holds beyond `ours`, each behind `name`.
pub fn additions(name: &str, now: &Value, ours: &Value) -> Vec<String> {
    let Some((now, ours)) = alike(now, ours) else { return Vec::new() };
    let added = |(key, value): (&String, &Value)| match ours.get(key) {
        Some(ours) => additions(&format!("{name}.{key}"), value, ours),
        None => vec![format!("{name}.{key}")],
    };
    now.iter().flat_map(added).collect()
}

/// `new`, with all that `now` holds beyond `old`.
pub fn merge(now: &Value, old: &Value, new: &Value) -> Value {
    let Some((present, mut merged)) = alike(now, new) else { return new.clone() };
    let old = parts(old).unwrap_or_default();
    for (key, value) in present {
        let kept = match (old.get(&key), merged.get(&key)) {
            (old, Some(new)) => merge(&value, old.unwrap_or(&Value::Null), new),
            (Some(old), None) if additions(&key, &value, old).is_empty() => continue,
            (Some(old), None) if now.is_object() && value.is_object() => {
                merge(&value, old, &Map::new().into())
            }
            // An item of a list is valid only whole.
            (_, None) => value,
        };
        merged.insert(key, kept);
    }
    if new.is_array() { merged.into_values().collect() } else { merged.into() }
}

/// `now`, with the changes from `old` to `new` wherever the user has made none. `None` stands for
/// no such key.
pub fn carry_over(now: Option<&Value>, old: Option<&Value>, new: Option<&Value>) -> Option<Value> {
    if now == old {
        return new.cloned();
    }
    let now = now?;
    // An entry that is withdrawn goes with its edited values, but not with keys of the user's own.
    if new.is_none() && now.is_object() && old.is_some_and(|old| additions("", now, old).is_empty())
    {
        return None;
    }
    let (Some((present, wanted)), Some(old)) =
        (new.and_then(|it| alike(now, it)), old.and_then(parts))
    else {
        return Some(now.clone());
    };
    let names = present.keys().chain(wanted.keys().filter(|name| !present.contains_key(*name)));
    let merged = names.filter_map(|name| {
        Some((name.clone(), carry_over(present.get(name), old.get(name), wanted.get(name))?))
    });
    Some(if now.is_array() { merged.map(|it| it.1).collect() } else { merged.collect() })
}

/// The parts of two maps, or of two lists of models.
fn alike(a: &Value, b: &Value) -> Option<(Map<String, Value>, Map<String, Value>)> {
    parts(a).zip(parts(b)).filter(|_| a.is_array() == b.is_array())
}

/// A map's entries, or a list's models by id.
fn parts(value: &Value) -> Option<Map<String, Value>> {
    let by_id = |item: &Value| {
        Some((item.get("id").or(item.get("slug"))?.as_str()?.to_owned(), item.clone()))
    };
    match value {
        Value::Object(map) => Some(map.clone()),
        Value::Array(items) => items.iter().map(by_id).collect(),
        _ => None,
    }
}
