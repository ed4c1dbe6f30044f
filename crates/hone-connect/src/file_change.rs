//! What connecting did to one file, and how to take it back.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ConnectError, Document, Key, Ownership, provider_entry};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileChange {
    pub path: PathBuf,
    /// The whole text, which is also the user's backup. `None` if there was no file.
    pub before: Option<String>,
    pub after: String,
    pub keys: Vec<Key>,
    /// Innermost first.
    pub created_folders: Vec<PathBuf>,
}

/// A file as it would be without hone.
pub struct RestoredFile {
    pub path: PathBuf,
    pub(crate) text: Option<String>,
    /// The keys that the user has set to something of their own since.
    pub kept: Vec<String>,
}

/// What becomes of the keys that the user has added to hone's entry.
#[derive(Clone, Copy, PartialEq)]
pub enum Additions {
    /// With the rest of the entry, since most agents refuse half of one.
    Keep,
    Drop,
}

/// Undoes the `changes` to `path` in its `current` text. There are several, oldest first, only
/// after a kill, when it is unknown which of them the file has.
pub fn restore(
    path: &Path,
    current: Option<&str>,
    changes: &[FileChange],
    additions: Additions,
) -> Result<RestoredFile, ConnectError> {
    let changes: Vec<&FileChange> =
        changes.iter().rev().filter(|change| change.path == path).collect();
    let restored = |text, kept| Ok(RestoredFile { path: path.into(), text, kept });
    for change in &changes {
        let is_untouched = current == Some(&change.after)
            && (additions == Additions::Drop
                || change.additions(&Document::parse(path, &change.after)?)?.is_empty());
        if is_untouched || current == change.before.as_deref() {
            return restored(change.before.clone(), Vec::new());
        }
    }
    let (Some(current), Some(latest)) = (current, changes.first()) else {
        return restored(current.map(String::from), Vec::new());
    };
    let (mut document, mut kept) = (Document::parse(path, current)?, Vec::new());
    for change in &changes {
        kept = change.undo(change.keys.iter(), &mut document, additions)?;
    }
    let is_required = |name: &String| {
        latest.keys.iter().any(|key| key.ownership == Ownership::Required && key.path[0] == *name)
    };
    let is_bare = document.value().as_object().is_some_and(|map| map.keys().all(is_required));
    let has_comments = document.text().contains(['#', '/']);
    let is_ours_alone = latest.before.is_none() && is_bare && !has_comments;
    restored((!is_ours_alone).then(|| document.text().into()), kept)
}

impl FileChange {
    /// The names of the keys that the user has added to hone's entries.
    pub fn additions(&self, document: &Document) -> Result<Vec<String>, ConnectError> {
        let before = self.before()?;
        Ok(self.keys.iter().flat_map(|key| additions_to(key, &before, document)).collect())
    }

    /// Takes out of `document` what this change set and `keys` do not. The rest stays in its place.
    pub fn remove_outdated(
        &self,
        keys: &[Key],
        document: &mut Document,
    ) -> Result<(), ConnectError> {
        let successor = |old: &Key| keys.iter().find(|key| key.path == old.path);
        let outdated = self.keys.iter().filter(|old| successor(old).is_none());
        self.undo(outdated, document, Additions::Keep)?;
        for old in self.keys.iter().filter(|old| old.ownership == Ownership::Whole) {
            if let Some((now, new)) = document.get(&old.path).zip(successor(old)) {
                document.update(&old.path, &provider_entry::merge(now, &old.value, &new.value))?;
            }
        }
        Ok(())
    }

    pub fn before(&self) -> Result<Document, ConnectError> {
        Document::parse(&self.path, self.before.as_deref().unwrap_or_default())
    }

    /// Gives the names of those that stay.
    fn undo<'a>(
        &self,
        keys: impl DoubleEndedIterator<Item = &'a Key>,
        document: &mut Document,
        additions: Additions,
    ) -> Result<Vec<String>, ConnectError> {
        let (before, mut kept) = (self.before()?, Vec::new());
        for key in keys.rev() {
            let Some(now) = document.get(&key.path) else { continue };
            let earlier = before.get(&key.path);
            let added = additions_to(key, &before, document);
            match &key.ownership {
                Ownership::Required => continue,
                Ownership::Whole if additions == Additions::Keep && !added.is_empty() => {
                    match earlier {
                        Some(it) => document
                            .update(&key.path, &provider_entry::merge(now, &key.value, it))?,
                        None => kept.push(key.path.join(".")),
                    }
                    kept.extend(added);
                }
                Ownership::Unchanged(_) if !key.accepts(now) => {
                    kept.extend((earlier != Some(now)).then(|| key.path.join(".")));
                }
                _ => document.set(&key.path, earlier)?,
            }
            // The maps that were made to hold the key go with it.
            for parent in (1..key.path.len()).rev().map(|len| &key.path[..len]) {
                if document.get(parent).and_then(Value::as_object).is_some_and(|it| it.is_empty()) {
                    document.set(parent, before.get(parent))?;
                }
            }
        }
        Ok(kept)
    }
}

fn additions_to(key: &Key, before: &Document, document: &Document) -> Vec<String> {
    let now = document.get(&key.path).filter(|_| key.ownership == Ownership::Whole);
    now.map_or(Vec::new(), |now| {
        provider_entry::additions(&key.path.join("."), now, &key.merged_value(before))
    })
}
