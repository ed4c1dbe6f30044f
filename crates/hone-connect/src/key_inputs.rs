//! What an agent's keys are computed from, with helpers for the keys that name models.

use std::path::PathBuf;

use serde_json::Value;

use crate::key_diff::diff;
use crate::{Environment, Key, Ownership, ServedModel, Target};

pub struct KeyContext<'a> {
    pub target: &'a Target,
    pub environment: &'a Environment,
    /// Where the files will be written.
    pub paths: &'a [PathBuf],
    /// The user's own settings in each file.
    pub existing: &'a [Value],
    /// What the last connection set.
    pub earlier: &'a [Key],
}

impl KeyContext<'_> {
    /// The key that holds the chosen model's id behind `prefix`.
    pub fn model_key(&self, path: &[&str], prefix: &str) -> Key {
        let name = |model: &ServedModel| Value::from(format!("{prefix}{}", model.id));
        let others = self.target.others.iter().map(name).collect();
        Key::new(path, name(&self.target.model)).with_ownership(Ownership::Unchanged(others))
    }

    /// The same for a model that the agent calls by itself, such as for a title.
    pub fn side_model(&self, path: &[&str], prefix: &str) -> Key {
        self.model_key(path, prefix).keeping_local()
    }

    /// Points at the chosen model every model that `settings` name at one of these places.
    pub fn redirect(&self, settings: &mut Value, places: &[impl AsRef<str>], prefix: &str) {
        let local = Value::from(format!("{prefix}{}", self.target.model.id));
        let is_local =
            |name: &str| self.target.models().any(|it| name == format!("{prefix}{}", it.id));
        let redirect = |model: &mut Value| match model {
            Value::Null | Value::Object(_) => {}
            Value::String(name) if name.is_empty() || is_local(name) => {}
            _ => *model = local.clone(),
        };
        places.iter().for_each(|place| edit_at(settings, place.as_ref(), &redirect));
    }

    /// `keys`, and one for each other change that `edit` makes to the user's settings in a file.
    pub fn with_edits(
        &self,
        mut keys: Vec<Key>,
        file: usize,
        edit: impl Fn(&mut Value),
    ) -> Vec<Key> {
        let mut edited = self.existing[file].clone();
        edit(&mut edited);
        for edit in diff(&[], Some(&self.existing[file]), Some(&edited)) {
            let is_set = keys.iter().any(|key| key.path.starts_with(&edit.path));
            if let Some(value) = edit.new.filter(|_| !is_set) {
                keys.push(Key { path: edit.path, ..Key::new(&[], value).keeping_local() });
            }
        }
        keys
    }

    /// Whether the last connection overrode this variable. The app does not see the user's shell,
    /// and must not undo what was done about it.
    pub fn has_overridden(&self, variable: &str) -> bool {
        self.earlier.iter().any(|key| key.path.last().is_some_and(|name| name == variable))
    }

    /// An entry for each model, by id.
    pub fn models_by_id(&self, entry: impl Fn(&ServedModel) -> Value) -> Value {
        self.target.models().map(|model| (model.id.clone(), entry(model))).collect()
    }
}

/// Edits what there is at a place such as `agent.*.model`, where `*` is every entry or item.
pub fn edit_at(value: &mut Value, place: &str, edit: &dyn Fn(&mut Value)) {
    let (name, rest) = place.split_once('.').unwrap_or((place, ""));
    match (name, value) {
        ("", value) => edit(value),
        ("*", Value::Object(map)) => map.values_mut().for_each(|it| edit_at(it, rest, edit)),
        ("*", Value::Array(items)) => items.iter_mut().for_each(|it| edit_at(it, rest, edit)),
        (_, value) => value.get_mut(name).into_iter().for_each(|it| edit_at(it, rest, edit)),
    }
}
