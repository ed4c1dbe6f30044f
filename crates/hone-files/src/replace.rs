//! Replacing a file in one step, so that no reader sees it half written.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

const MAX_LINKS: usize = 40;
const SUFFIX: &str = ".partial";

#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    /// On the disk before it takes the old file's place.
    Synced,
    /// For what has a checksum and can be worked out again: a power cut may damage it.
    Cache,
}

/// Gives the file these parts, one after the other, and makes its folder if need be. Links, mode
/// and owner stay. A new file is private to its owner, since most hold keys or conversations.
pub fn replace(path: &Path, parts: &[&[u8]], durability: Durability) -> io::Result<()> {
    let target = link_target(path);
    let (folder, prefix) = temporary_place(&target);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().prefix(&prefix).suffix(SUFFIX).tempfile_in(folder)?;
    if let Ok(old) = fs::metadata(&target) {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            // Only root can give a file away, and only root needs to.
            let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
        }
        file.as_file().set_permissions(old.permissions())?;
    }
    for part in parts {
        file.as_file_mut().write_all(part)?;
    }
    if durability == Durability::Synced {
        file.as_file().sync_all()?;
    }
    Ok(file.persist(&target).map(drop)?)
}

/// Removes what a process left beside the file when it was killed while replacing it. The caller
/// holds the lock that the file's writers take.
pub fn remove_leftovers(path: &Path) {
    let target = link_target(path);
    let (folder, prefix) = temporary_place(&target);
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if name.to_str().is_some_and(|it| it.starts_with(&prefix) && it.ends_with(SUFFIX)) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Where links lead, even to a file that is not there yet.
pub fn link_target(path: &Path) -> PathBuf {
    let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    let chain = std::iter::successors(Some(path.to_owned()), follow);
    chain.take(MAX_LINKS).last().unwrap_or_default()
}

fn temporary_place(target: &Path) -> (&Path, String) {
    let folder = target.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    (folder, format!("{}.hone-", target.file_name().unwrap_or_default().display()))
}
