//! A settings file's text with its meaning. An edit that would mean anything more is refused.

use std::path::{Path, PathBuf};

use hone_files::text::BYTE_ORDER_MARK;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::difference::differences;
use crate::format::Format;
use crate::{ConnectError, entry};

/// A value that hone sets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Key {
    pub path: Vec<String>,
    pub value: Value,
    pub(crate) claim: Claim,
    /// Another value could send text elsewhere, unasked.
    #[serde(skip)]
    pub(crate) keeps_local: bool,
}

/// What is still hone's to take back once the file has been edited.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Claim {
    /// The value as it was set, or one of these, which the agent's picker may have put there.
    Unchanged(Vec<Value>),
    /// Whatever it has become, but for keys that were added to it: it is hone's own entry.
    Whole,
    /// Nothing, while the file holds anything else, since the agent needs the key.
    Required,
}

impl Key {
    pub fn new(path: &[&str], value: impl Into<Value>) -> Self {
        let path = path.iter().map(|&part| part.into()).collect();
        Self { path, value: value.into(), claim: Claim::Unchanged(Vec::new()), keeps_local: false }
    }

    pub(crate) fn claim(self, claim: Claim) -> Self {
        Self { claim, ..self }
    }

    pub(crate) fn keeping_local(self) -> Self {
        Self { keeps_local: true, ..self }
    }

    pub(crate) fn accepts(&self, value: &Value) -> bool {
        *value == self.value || matches!(&self.claim, Claim::Unchanged(it) if it.contains(value))
    }

    /// The value that setting this key gives it in `document`.
    pub(crate) fn laid_over(&self, document: &Document) -> Value {
        match (&self.claim, document.get(&self.path)) {
            (Claim::Whole, Some(now)) => entry::merge(now, &Value::Null, &self.value),
            (Claim::Required, Some(now)) => now.clone(),
            _ => self.value.clone(),
        }
    }
}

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
        let value = match Format::of(path).parse(text.trim_start_matches(BYTE_ORDER_MARK)) {
            Ok(Value::Null) => Map::new().into(),
            Ok(value @ Value::Object(_)) => value,
            Ok(_) => return Err(syntax(1, "the settings are not a map of keys".into())),
            Err(error) => return Err(syntax(error.line, error.message)),
        };
        Ok(Self { path: path.into(), text: text.into(), value })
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

    pub(crate) fn apply(&mut self, keys: &[Key]) -> Result<(), ConnectError> {
        keys.iter().try_for_each(|key| self.update(&key.path, &key.laid_over(self)))
    }

    /// Sets only what differs, so that the comments in a map stay.
    pub(crate) fn update(&mut self, path: &[String], value: &Value) -> Result<(), ConnectError> {
        let edits = differences(path, self.get(path), Some(value));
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
        let edited = Format::of(&self.path).edit(&body.replace(newline, "\n"), &wanted, path);
        let text = edited.map(|body| format!("{mark}{}", body.replace('\n', newline)));
        let document = text.and_then(|text| Self::parse(&self.path, &text).ok());
        *self = document.filter(|it| it.value == wanted).ok_or_else(|| {
            ConnectError::Entangled { path: self.path.clone(), key: path.join(".") }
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
