//! The owner's token, which outlasts a server so that an open page finds the next one.

use std::path::Path;
use std::{fs, io};

use hone_files::{Durability, Lock, replace, text};
use hone_server::Owner;

/// Reads `$HONE_HOME/token`, or writes a new one if it is missing, damaged or no secret.
pub fn owner_token() -> io::Result<Owner> {
    let path = hone_store::home().join("token");
    if let Some(owner) = read(&path) {
        return Ok(owner);
    }
    let _lock = Lock::acquire(&path.with_extension("lock"))?;
    if let Some(owner) = read(&path) {
        return Ok(owner);
    }
    // A file that is replaced keeps its mode.
    let _ = fs::remove_file(&path);
    let owner = Owner::default();
    replace(&path, &[owner.token().as_bytes(), b"\n"], Durability::Synced)?;
    Ok(owner)
}

fn read(path: &Path) -> Option<Owner> {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&fs::metadata(path).ok()?) & 0o077 != 0 {
        return None;
    }
    Owner::with_token(text::read_file(path).ok()?.trim())
}
