//! Links that keep the rest of the user's folder in reach.

use std::fs;
use std::path::{Path, PathBuf};

use crate::ConnectError;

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
    made.ok().map(|()| link)
}

/// What cannot be moved or linked stays, where the next launch finds it.
pub fn move_and_link(made: PathBuf, original: &Path) {
    let folder = fs::create_dir_all(original.parent().unwrap_or(original));
    let is_moved = folder.and_then(|()| fs::rename(&made, original)).is_ok();
    if is_moved && link(original, made.clone()).is_none() {
        let _ = fs::rename(original, made);
    }
}

/// Writing through a link that an earlier launch made would change the user's file.
pub fn remove_links(folder: &Path) -> Result<(), ConnectError> {
    entries(folder).filter(|path| path.is_symlink()).try_for_each(|link| {
        fs::remove_file(&link).or_else(|_| fs::remove_dir(&link)).map_err(ConnectError::io(&link))
    })
}
