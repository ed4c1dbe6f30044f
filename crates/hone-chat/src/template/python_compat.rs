//! Where minijinja differs from the Python that models were trained with.

use std::fmt::{self, Write};
use std::sync::Arc;

use minijinja::value::{Kwargs, Object, ObjectRepr, ValueKind};
use minijinja::{Environment, Error, ErrorKind, Value};
use minijinja_contrib::pycompat::unknown_method_callback;

use super::token_escape::BREAK;
use crate::json_numbers::{python_float, spelled_number};

pub(super) fn install(environment: &mut Environment) {
    minijinja_contrib::add_to_environment(environment);
    environment.set_unknown_method_callback(|state, value, name, arguments| {
        match value.as_str().and_then(|text| string_method(text, name, arguments)) {
            Some(result) => Ok(result),
            None => unknown_method_callback(state, value, name, arguments),
        }
    });
    environment.set_formatter(|output, _, value| {
        match value.as_str() {
            Some(text) => output.write_str(text),
            None => output.write_str(&text(value)),
        }
        .map_err(Error::from)
    });
    environment.add_filter("string", |value: &Value| text(value));
    environment.add_filter("upper", |value: &Value| text(value).to_uppercase());
    environment.add_filter("lower", |value: &Value| text(value).to_lowercase());
    environment.add_filter("tojson", tojson);
    let is_collection = |value: &Value| {
        use ValueKind::{Iterable, Map, Seq, String, Undefined};
        matches!(value.kind(), Undefined | String | Seq | Map | Iterable)
    };
    environment.add_test("iterable", is_collection);
    environment.add_test("sequence", is_collection);
}

/// The methods that take a text apart, which minijinja lacks.
fn string_method(text: &str, name: &str, arguments: &[Value]) -> Option<Value> {
    let part = arguments.first()?.as_str()?;
    let around = |(before, after)| [before, part, after];
    let parts: Vec<&str> = match name {
        "removeprefix" => return Some(text.strip_prefix(part).unwrap_or(text).into()),
        "removesuffix" => return Some(text.strip_suffix(part).unwrap_or(text).into()),
        "partition" => text.split_once(part).map_or([text, "", ""], around).into(),
        "rpartition" => text.rsplit_once(part).map_or(["", "", text], around).into(),
        "rsplit" => {
            let most = arguments.get(1).and_then(Value::as_usize).unwrap_or(text.len());
            let from_the_end: Vec<&str> = text.rsplitn(most.saturating_add(1), part).collect();
            from_the_end.into_iter().rev().collect()
        }
        _ => return None,
    };
    Some(parts.into_iter().map(Value::from).collect())
}

pub(super) fn convert(json: &serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match json {
        Json::Null => ().into(),
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => (number.as_i64().map(Value::from))
            .or(number.as_u64().map(Value::from))
            .unwrap_or_else(|| number.as_f64().into()),
        Json::String(text) => match spelled_number(json) {
            Some(spelling) => Value::from_object(Spelled(spelling.into())),
            None => text.as_str().into(),
        },
        Json::Array(items) => items.iter().map(convert).collect(),
        Json::Object(entries) => {
            Value::from_pairs(entries.iter().map(|(key, value)| (key.as_str(), convert(value))))
        }
    }
}

/// A number that is always written so.
#[derive(Debug)]
struct Spelled(String);

impl Object for Spelled {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, output: &mut fmt::Formatter<'_>) -> fmt::Result {
        output.write_str(&self.0)
    }
}

/// Python's `str`.
fn text(value: &Value) -> String {
    let listed = |parts: Vec<String>| parts.join(", ");
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => {
            format!("[{}]", listed(items(value).map(|item| repr(&item)).collect()))
        }
        ValueKind::Map => {
            let entry = |(key, value)| format!("{}: {}", repr(&key), repr(&value));
            format!("{{{}}}", listed(entries(value).map(entry).collect()))
        }
        ValueKind::Number if !value.is_integer() => {
            f64::try_from(value.clone()).map_or_else(|_| value.to_string(), python_float)
        }
        _ => value.to_string(),
    }
}

fn repr(value: &Value) -> String {
    let Some(string) = value.as_str() else { return text(value) };
    let quote = if string.contains('\'') && !string.contains('"') { '"' } else { '\'' };
    let mut quoted = String::from(quote);
    for character in string.chars() {
        match character {
            '\\' | '\n' | '\r' | '\t' => quoted.extend(character.escape_default()),
            _ if character == quote => quoted.extend(['\\', quote]),
            _ if character.is_control() => quoted += &format!("\\x{:02x}", u32::from(character)),
            _ => quoted.push(character),
        }
    }
    quoted.push(quote);
    quoted
}

fn items(value: &Value) -> impl Iterator<Item = Value> {
    value.try_iter().into_iter().flatten()
}

fn entries(value: &Value) -> impl Iterator<Item = (Value, Value)> {
    items(value).map(|key| (key.clone(), value.get_item(&key).unwrap_or_default()))
}

/// The options of Python's `json.dumps`.
#[derive(Default)]
struct Dumps {
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<usize>,
    separators: Option<(String, String)>,
}

fn tojson(value: &Value, ensure_ascii: Option<bool>, options: Kwargs) -> Result<String, Error> {
    let separators = match options.get::<Option<Vec<String>>>("separators")?.as_deref() {
        Some([item, key]) => Some((item.clone(), key.clone())),
        Some(_) => return Err(Error::new(ErrorKind::InvalidOperation, "separators is no pair")),
        None => None,
    };
    let dumps = Dumps {
        ensure_ascii: options.get::<Option<_>>("ensure_ascii")?.or(ensure_ascii).unwrap_or(false),
        sort_keys: options.get::<Option<_>>("sort_keys")?.unwrap_or(false),
        indent: options.get::<Option<u8>>("indent")?.map(usize::from),
        separators,
    };
    let mut json = String::new();
    dumps.write(value, 0, &mut json);
    Ok(json)
}

/// JSON as models see it in training: with spaces, and nothing escaped that need not be.
pub(crate) fn json_text(value: &serde_json::Value) -> String {
    let mut json = String::new();
    Dumps::default().write(&convert(value), 0, &mut json);
    json
}

impl Dumps {
    fn write(&self, value: &Value, depth: usize, json: &mut String) {
        let (brackets, mut members): (_, Vec<(Option<Value>, Value)>) = match value.kind() {
            ValueKind::Seq | ValueKind::Iterable => {
                (['[', ']'], items(value).map(|item| (None, item)).collect())
            }
            ValueKind::Map => {
                (['{', '}'], entries(value).map(|(key, value)| (Some(key), value)).collect())
            }
            ValueKind::Undefined | ValueKind::None => return json.push_str("null"),
            ValueKind::Bool | ValueKind::Number => return *json += &text(value).to_lowercase(),
            _ if value.downcast_object_ref::<Spelled>().is_some() => return *json += &text(value),
            _ => return self.write_string(value, json),
        };
        if self.sort_keys {
            members.sort_by(|a, b| a.0.cmp(&b.0));
        }
        let (comma, colon) = match (&self.separators, self.indent) {
            (Some((comma, colon)), _) => (comma.as_str(), colon.as_str()),
            (None, Some(_)) => (",", ": "),
            (None, None) => (", ", ": "),
        };
        let new_line = |depth: usize, json: &mut String| {
            if let Some(indent) = self.indent {
                json.push('\n');
                json.extend(std::iter::repeat_n(' ', indent * depth));
            }
        };
        json.push(brackets[0]);
        for (index, (key, member)) in members.iter().enumerate() {
            json.push_str(if index > 0 { comma } else { "" });
            new_line(depth + 1, json);
            if let Some(key) = key {
                self.write_string(key, json);
                json.push_str(colon);
            }
            self.write(member, depth + 1, json);
        }
        if !members.is_empty() {
            new_line(depth, json);
        }
        json.push(brackets[1]);
    }

    fn write_string(&self, value: &Value, json: &mut String) {
        let quoted = serde_json::Value::String(value.to_string()).to_string();
        if !self.ensure_ascii {
            return json.push_str(&quoted);
        }
        for character in quoted.chars() {
            if character.is_ascii() || character == BREAK {
                json.push(character);
            } else {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    let _ = write!(json, "\\u{unit:04x}");
                }
            }
        }
    }
}
