//! Sub-agents and commands that have files of their own.

use std::path::{Path, PathBuf};

use crate::launch::links::entries;
use crate::{Document, SettingsFile};

/// Those that have one of the `keys`, at most `depth` folders down.
pub fn definitions(
    folder: &Path,
    depth: usize,
    extensions: &[&str],
    keys: &[&str],
) -> Vec<PathBuf> {
    let has_key = |path: &Path| {
        let text = SettingsFile(path).read().ok().flatten().unwrap_or_default();
        Document::parse(path, &text)
            .is_ok_and(|it| keys.iter().any(|key| it.value()[key].is_string()))
    };
    let within = |path: PathBuf| match path.extension() {
        _ if path.is_dir() && depth > 0 => definitions(&path, depth - 1, extensions, keys),
        Some(it) if extensions.iter().any(|&ours| it == ours) && has_key(&path) => vec![path],
        _ => Vec::new(),
    };
    let mut found = Vec::from_iter(entries(folder).flat_map(within));
    found.sort();
    found
}
