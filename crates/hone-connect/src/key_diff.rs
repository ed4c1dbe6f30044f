//! What differs between two versions of a file's settings.

use serde_json::Value;

const HIDDEN: &str = "(hidden)";
/// How the names of credentials end, in lower case.
const SECRET_NAMES: [&str; 6] = ["key", "token", "secret", "password", "authorization", "headers"];

/// One key's change. `None` stands for no such key.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    pub path: Vec<String>,
    pub old: Option<Value>,
    pub new: Option<Value>,
}

/// Follows the maps that both have.
pub fn diff(path: &[String], old: Option<&Value>, new: Option<&Value>) -> Vec<Edit> {
    match (old, new) {
        _ if old == new => Vec::new(),
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            let names = new.keys().chain(old.keys().filter(|name| !new.contains_key(*name)));
            let within = |name: &String| {
                let path = [path, std::slice::from_ref(name)].concat();
                diff(&path, old.get(name), new.get(name))
            };
            names.flat_map(within).collect()
        }
        _ => vec![Edit { path: path.into(), old: old.cloned(), new: new.cloned() }],
    }
}

impl Edit {
    pub fn name(&self) -> String {
        self.path.join(".")
    }

    /// What follows the name, such as `= NEW (was OLD)`.
    pub fn outcome(&self) -> String {
        let new = self.new.as_ref().map_or("is removed".into(), |new| format!("= {new}"));
        self.old.as_ref().map_or(new.clone(), |old| format!("{new} (was {old})"))
    }

    /// An edit for each key inside a map that comes or goes.
    pub(crate) fn flatten(self) -> Vec<Self> {
        let empty = Value::Object(Default::default());
        let inner = match (&self.old, &self.new) {
            (None, Some(new @ Value::Object(_))) => diff(&self.path, Some(&empty), Some(new)),
            (Some(old @ Value::Object(_)), None) => diff(&self.path, Some(old), Some(&empty)),
            _ => Vec::new(),
        };
        if inner.is_empty() {
            vec![self]
        } else {
            inner.into_iter().flat_map(Self::flatten).collect()
        }
    }

    /// Fit to be shown: without hone's key, or any other credential.
    pub(crate) fn masked(mut self) -> Self {
        let is_secret = self.path.iter().any(|name| names_secret(name));
        self.old.iter_mut().chain(&mut self.new).for_each(|value| mask(value, is_secret));
        self
    }
}

fn names_secret(name: &str) -> bool {
    SECRET_NAMES.iter().any(|ending| name.to_lowercase().ends_with(ending))
}

fn mask(value: &mut Value, is_secret: bool) {
    match value {
        Value::String(text) if is_secret && !text.is_empty() => *text = HIDDEN.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, is_secret)),
        Value::Object(map) => {
            map.iter_mut().for_each(|(name, it)| mask(it, is_secret || names_secret(name)));
        }
        _ => {}
    }
}
