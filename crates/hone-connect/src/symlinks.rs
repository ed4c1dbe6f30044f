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

/// Keeps the user's logins, sessions and extensions in reach. A name that is taken is left, and
/// so is everything where Windows allows no links.
pub fn link(original: &Path, link: PathBuf) -> Option<PathBuf> {
    #[cfg(unix)]
    let made = std::os::unix::fs::symlink(original, &link);
    #[cfg(windows)]
    let made = match original.is_dir() {
        true => std::os::windows::fs::symlink_dir(original, &link),
        false => std::os::windows::fs::symlink_file(original, &link),
    };
    (made.is_ok() || fs::read_link(&link).is_ok_and(|it| it == original)).then_some(link)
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
        let [from, to] =
            [&*made, original].map(|it| [it.as_os_str(), ending.as_ref()].join(OsStr::new("")));
        let _ = fs::rename(from, to);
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
