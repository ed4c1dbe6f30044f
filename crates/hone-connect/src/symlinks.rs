//! Symbolic links from a launch folder to the rest of the user's own.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::ConnectError;

/// SQLite keeps these beside a database's real file, and opens none through a link.
const JOURNALS: [&str; 3] = ["-wal", "-shm", "-journal"];

pub fn is_journal(path: &Path) -> bool {
    JOURNALS.iter().any(|ending| path.to_string_lossy().ends_with(ending))
}

pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let found = fs::read_dir(folder).into_iter().flatten().flatten();
    Vec::from_iter(found.map(|entry| entry.path())).into_iter()
}

pub fn with_ending(path: &Path, ending: &str) -> PathBuf {
    [path.as_os_str(), ending.as_ref()].join(OsStr::new("")).into()
}

/// Whether a copy has to stand in for a link to this.
pub fn needs_copy(path: &Path) -> bool {
    cfg!(windows) && path.is_file()
}

/// Keeps the user's logins, sessions and extensions in reach. A name that is taken is left.
#[cfg(unix)]
pub fn link(original: &Path, link: PathBuf) -> Option<PathBuf> {
    let made = std::os::unix::fs::symlink(original, &link);
    (made.is_ok() || fs::read_link(&link).is_ok_and(|it| it == original)).then_some(link)
}

/// A junction needs no privilege, but leads only to a folder on a drive of this machine.
#[cfg(windows)]
pub fn link(original: &Path, link: PathBuf) -> Option<PathBuf> {
    let leads_there = || link.is_symlink() && link.is_dir();
    if original.is_dir() && link.symlink_metadata().is_err() {
        let _ = junction::create(original, &link);
        if !leads_there() {
            // The attempt leaves an empty folder.
            let _ = fs::remove_dir(&link);
        }
    }
    leads_there().then_some(link)
}

/// What cannot be moved or linked stays, where the next launch finds it.
pub fn move_and_link(made: PathBuf, original: &Path) {
    let folder = fs::create_dir_all(original.parent().unwrap_or(original));
    if folder.and_then(|()| fs::rename(&made, original)).is_err() {
        return;
    }
    if link(original, made.clone()).is_none() {
        let _ = fs::rename(original, made);
        return;
    }
    for ending in JOURNALS {
        let _ = fs::rename(with_ending(&made, ending), with_ending(original, ending));
    }
}

/// Leaves those that lead to their file in `source`, since a killed agent may still use them.
/// Writing one of the `copies` through a link would change the user's file.
pub fn remove_links(folder: &Path, source: &Path, copies: &[PathBuf]) -> Result<(), ConnectError> {
    let is_right = |link: &PathBuf| {
        let original = source.join(link.file_name().unwrap_or_default());
        fs::read_link(link).is_ok_and(|it| it == original && it.exists())
            && !is_journal(link)
            && !copies.contains(link)
    };
    entries(folder).filter(|path| path.is_symlink() && !is_right(path)).try_for_each(|link| {
        fs::remove_file(&link).or_else(|_| fs::remove_dir(&link)).map_err(ConnectError::io(&link))
    })
}
