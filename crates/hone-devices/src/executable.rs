//! This very program, for starting more processes of it after an upgrade has replaced its file.

use std::path::PathBuf;
use std::sync::{LazyLock, OnceLock};
use std::{env, fs, io};

use hone_store::model_files;

/// Its file, and that file's stamp when it was first asked for.
static STARTED: LazyLock<Option<(PathBuf, String)>> = LazyLock::new(|| {
    let path = env::current_exe().ok().filter(|path| path.is_file())?;
    let stamp = model_files::stamp(&path);
    Some((path, stamp))
});

static COPY: OnceLock<PathBuf> = OnceLock::new();

/// For a process that runs long. Only Linux can start a program whose file is gone. The caller
/// deletes the copy.
pub fn keep_copy(place: PathBuf) -> io::Result<()> {
    if !cfg!(target_os = "linux") {
        fs::copy(path()?, &place)?;
        // Fails if the file was replaced while it was read.
        path()?;
        let _ = COPY.set(place);
    }
    Ok(())
}

/// Never another version's file, whose processes would not understand this one.
pub fn path() -> io::Result<PathBuf> {
    match &*STARTED {
        Some((path, stamp)) if model_files::stamp(path) == *stamp => Ok(path.clone()),
        _ if cfg!(target_os = "linux") => Ok("/proc/self/exe".into()),
        _ => COPY.get().filter(|copy| copy.is_file()).cloned().ok_or_else(|| {
            io::Error::other("hone's program was replaced or deleted: restart the server")
        }),
    }
}
