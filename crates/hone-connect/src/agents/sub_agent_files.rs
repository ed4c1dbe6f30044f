//! Finds the sub-agents and commands that are defined in files of their own.

use std::path::{Path, PathBuf};

use crate::Document;
use crate::symlinks::entries;

/// Those that have one of the `keys`, at most `depth` folders down.
pub fn sub_agent_files(
    folder: &Path,
    depth: usize,
    extensions: &[&str],
    keys: &[&str],
) -> Vec<PathBuf> {
    let has_key = |it: Document| keys.iter().any(|key| it.value()[key].is_string());
    let within = |path: PathBuf| match path.extension() {
        _ if path.is_dir() && depth > 0 => sub_agent_files(&path, depth - 1, extensions, keys),
        Some(it) if extensions.iter().any(|&ours| it == ours) => {
            Vec::from_iter(Document::read(&path).is_ok_and(has_key).then_some(path))
        }
        _ => Vec::new(),
    };
    let mut found = Vec::from_iter(entries(folder).flat_map(within));
    found.sort();
    found
}
