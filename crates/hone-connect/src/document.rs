//! A parsed settings file. An edit keeps the rest of its text, and is checked by parsing again.

use std::path::{Path, PathBuf};

use hone_files::text::BYTE_ORDER_MARK;
use serde_json::{Map, Value};

use crate::format::Format;
use crate::key_diff::diff;
use crate::{ConnectError, SettingsFile};

#[derive(Clone, Debug)]
pub struct Document {
    path: PathBuf,
    text: String,
    value: Value,
}

impl Document {
    /// The path's extension gives the format.
    pub fn parse(path: &Path, text: &str) -> Result<Self, ConnectError> {
        let syntax = |line, message| ConnectError::Syntax { path: path.into(), line, message };
        let value = match (Format::of(path).parse)(text.trim_start_matches(BYTE_ORDER_MARK)) {
            Ok(Value::Null) => Map::new().into(),
            Ok(value @ Value::Object(_)) => value,
            Ok(_) => return Err(syntax(1, "the settings are not a map of keys".into())),
            Err(error) => return Err(syntax(error.line, error.message)),
        };
        Ok(Self { path: path.into(), text: text.into(), value })
    }

    /// A file that does not exist is empty.
    pub fn read(path: &Path) -> Result<Self, ConnectError> {
        Self::parse(path, &SettingsFile(path).read()?.unwrap_or_default())
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    pub fn get(&self, path: &[String]) -> Option<&Value> {
        path.iter().try_fold(&self.value, |value, key| value.get(key))
    }

    /// Sets only what differs, so that the comments in a map stay.
    pub(crate) fn update(&mut self, path: &[String], value: &Value) -> Result<(), ConnectError> {
        let edits = diff(path, self.get(path), Some(value));
        edits.iter().try_for_each(|edit| self.set(&edit.path, edit.new.as_ref()))
    }

    /// Sets a key, or with `None` removes it. What stands in the way and is no map is replaced.
    pub fn set(&mut self, path: &[String], value: Option<&Value>) -> Result<(), ConnectError> {
        if self.get(path) == value {
            return Ok(());
        }
        let mut wanted = self.value.clone();
        put(&mut wanted, path, value);
        let body = self.text.trim_start_matches(BYTE_ORDER_MARK);
        let mark = &self.text[..self.text.len() - body.len()];
        let uses_crlf =
            body.contains('\n') && body.matches('\n').count() == body.matches("\r\n").count();
        let newline = if uses_crlf { "\r\n" } else { "\n" };
        let edited = (Format::of(&self.path).edit)(&body.replace(newline, "\n"), &wanted, path);
        let text = edited.map(|body| format!("{mark}{}", body.replace('\n', newline)));
        let document = text.and_then(|text| Self::parse(&self.path, &text).ok());
        *self = document.filter(|it| it.value == wanted).ok_or_else(|| {
            ConnectError::UnsafeEdit { path: self.path.clone(), key: path.join(".") }
        })?;
        Ok(())
    }
}

fn put(parent: &mut Value, path: &[String], value: Option<&Value>) {
    let mut map = match parent.take() {
        Value::Object(map) => map,
        _ => Map::new(),
    };
    match (path, value) {
        ([key], Some(value)) => _ = map.insert(key.clone(), value.clone()),
        ([key], None) => _ = map.shift_remove(key),
        ([key, rest @ ..], _) => put(map.entry(key).or_insert(Value::Null), rest, value),
        ([], _) => {}
    }
    *parent = map.into();
}
