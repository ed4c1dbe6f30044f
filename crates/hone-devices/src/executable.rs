//! This very program, for starting more processes of it after an upgrade has replaced its file.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, io};

use hone_store::model_files;

/// Its file, and that file's stamp when it was first asked for.
static STARTED: LazyLock<Option<(PathBuf, String)>> = LazyLock::new(|| {
    let path = env::current_exe().ok().filter(|path| path.is_file())?;
    let stamp = model_files::stamp(&path);
    Some((path, stamp))
});

/// Never another version's file, whose processes would not understand this one.
pub fn path() -> io::Result<PathBuf> {
    match &*STARTED {
        Some((path, stamp)) if model_files::stamp(path) == *stamp => Ok(path.clone()),
        _ if cfg!(target_os = "linux") => Ok("/proc/self/exe".into()),
        _ => Err(io::Error::other("hone's program was replaced or deleted: restart the server")),
    }
}
