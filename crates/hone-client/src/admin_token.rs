//! The admin token, which outlasts a server so that an open page finds the next one.

use std::path::Path;
use std::{fs, io};

use hone_files::{Durability, Lock, replace, text};
use hone_server::AdminToken;

/// Reads `$HONE_HOME/token`, or writes a new one if it is missing, damaged or no secret.
pub fn admin_token() -> io::Result<AdminToken> {
    let path = hone_store::home().join("token");
    if let Some(token) = read(&path) {
        return Ok(token);
    }
    let _lock = Lock::acquire(&path.with_extension("lock"))?;
    if let Some(token) = read(&path) {
        return Ok(token);
    }
    // A file that is replaced keeps its mode.
    let _ = fs::remove_file(&path);
    let token = AdminToken::default();
    replace(&path, &[token.as_str().as_bytes(), b"\n"], Durability::Synced)?;
    Ok(token)
}

fn read(path: &Path) -> Option<AdminToken> {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&fs::metadata(path).ok()?) & 0o077 != 0 {
        return None;
    }
    AdminToken::parse(text::read_file(path).ok()?.trim())
}
