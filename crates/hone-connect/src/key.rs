//! A setting that hone writes into an agent's file.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ConnectError, Document, provider_entry};

/// A value that hone sets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Key {
    pub path: Vec<String>,
    pub value: Value,
    #[serde(rename = "claim")]
    pub ownership: Ownership,
    /// Another value could send text elsewhere, unasked.
    #[serde(skip)]
    pub keeps_local: bool,
}

/// What is still hone's to take back once the file has been edited.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ownership {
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
        Self {
            path,
            value: value.into(),
            ownership: Ownership::Unchanged(Vec::new()),
            keeps_local: false,
        }
    }

    /// hone's own entry in a map of providers.
    pub fn provider(providers: &[&str], entry: Value) -> Self {
        Self::new(&[providers, &["hone"]].concat(), entry).with_ownership(Ownership::Whole)
    }

    pub fn with_ownership(self, ownership: Ownership) -> Self {
        Self { ownership, ..self }
    }

    pub fn keeping_local(self) -> Self {
        Self { keeps_local: true, ..self }
    }

    pub fn accepts(&self, value: &Value) -> bool {
        *value == self.value
            || matches!(&self.ownership, Ownership::Unchanged(it) if it.contains(value))
    }

    /// The value that setting this key gives it in `document`.
    pub fn merged_value(&self, document: &Document) -> Value {
        match (&self.ownership, document.get(&self.path)) {
            (Ownership::Whole, Some(now)) => provider_entry::merge(now, &Value::Null, &self.value),
            (Ownership::Required, Some(now)) => now.clone(),
            _ => self.value.clone(),
        }
    }
}

pub fn apply(keys: &[Key], document: &mut Document) -> Result<(), ConnectError> {
    keys.iter().try_for_each(|key| document.update(&key.path, &key.merged_value(document)))
}
