//! Changing which models a connected agent offers, and nothing else that its files hold by now.

use std::path::Path;

use serde_json::Value;

use crate::connections::Record;
use crate::{
    Agent, ConnectError, Connections, Document, Key, PlannedChange, ServedModel, SettingsFile,
    Target, provider_entry,
};

/// One key, with the earlier models and with the present ones. Either may lack it.
struct KeyChange<'a> {
    path: &'a [String],
    old: Option<&'a Key>,
    new: Option<&'a Key>,
    /// The file before `connect`, whose value stands where hone sets none.
    before: &'a Document,
}

impl Connections {
    /// Gives the picker the models that `others` makes of the present connection, beside the
    /// agent's default. Tells whether a file changed.
    pub fn set_other_models(
        &self,
        agent: &Agent,
        others: impl FnOnce(&Target) -> Vec<ServedModel>,
    ) -> Result<bool, ConnectError> {
        let _lock = self.lock()?;
        let Some(Record { version, target: old, changes }) = self.record(agent)? else {
            return Ok(false);
        };
        let new = Target { others: others(&old), ..old.clone() };
        let paths = (agent.files)(&self.environment);
        let latest = |path: &Path| changes.iter().rfind(|change| change.path == path);
        // Under other variables than at `connect`, these are not the files that it edited.
        if new == old || latest(&paths[0]).is_none() {
            return Ok(false);
        }
        let (old_keys, new_keys) =
            (self.keys(agent, &old, &paths)?, self.keys(agent, &new, &paths)?);
        let mut plans = Vec::new();
        for (path, (old, new)) in paths.iter().zip(old_keys.iter().zip(&new_keys)) {
            let (Some(change), Some(current)) = (latest(path), SettingsFile(path).read()?) else {
                continue;
            };
            let (mut change, before) = (change.clone(), change.before()?);
            let edits = key_changes(&change.keys, [old, new], &before);
            // Each is edited by itself, so `disconnect` still tells whether the user has been here.
            let text = apply(&edits, Document::parse(path, &current)?)?;
            change.after = apply(&edits, Document::parse(path, &change.after)?)?;
            edits.iter().for_each(|edit| edit.record_in(&mut change.keys));
            plans.push(PlannedChange::writing(change, current, text));
        }
        self.write(agent, (version, new), &plans)?;
        Ok(plans.iter().any(PlannedChange::changes_file))
    }
}

/// Those of the keys that hone has set, and those that only the present models need.
fn key_changes<'a>(
    recorded: &[Key],
    [old, new]: [&'a [Key]; 2],
    before: &'a Document,
) -> Vec<KeyChange<'a>> {
    let earlier = old.iter().filter(|key| find(recorded, &key.path).is_some());
    let added = new.iter().filter(|key| find(old, &key.path).is_none());
    let change = |Key { path, .. }: &'a Key| KeyChange {
        path,
        old: find(old, path),
        new: find(new, path),
        before,
    };
    earlier.chain(added).map(change).collect()
}

fn find<'a>(keys: &'a [Key], path: &[String]) -> Option<&'a Key> {
    keys.iter().find(|key| key.path == path)
}

fn apply(edits: &[KeyChange], mut document: Document) -> Result<String, ConnectError> {
    for edit in edits {
        match edit.applied_to(document.get(edit.path)) {
            Some(value) => document.update(edit.path, &value)?,
            None => document.set(edit.path, None)?,
        }
    }
    Ok(document.text().into())
}

impl KeyChange<'_> {
    fn applied_to(&self, now: Option<&Value>) -> Option<Value> {
        // A model that was picked in the agent, and is gone, gives way to the default.
        if let (Some(old), Some(new), Some(now)) = (self.old, self.new, now)
            && old.accepts(now)
            && !new.accepts(now)
        {
            return Some(new.value.clone());
        }
        let own = || self.before.get(self.path).cloned();
        let value = |key: &Key| key.merged_value(self.before);
        let [old, new] = [self.old, self.new].map(|key| key.map(value).or_else(own));
        provider_entry::carry_over(now, old.as_ref(), new.as_ref())
    }

    fn record_in(&self, keys: &mut Vec<Key>) {
        let Some(new) = self.new else { return keys.retain(|key| key.path != self.path) };
        let Some(key) = keys.iter_mut().find(|key| key.path == self.path) else {
            return keys.push(new.clone());
        };
        let old = self.old.map(|it| &it.value);
        let value = provider_entry::carry_over(Some(&key.value), old, Some(&new.value));
        (key.value, key.ownership) = (value.unwrap_or_default(), new.ownership.clone());
    }
}
