//! Where saved context lies, and deleting it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use xxhash_rust::xxh3::xxh3_64;

use crate::{Model, StoreError, home, model_files};

pub fn folder() -> PathBuf {
    home().join("context")
}

/// A model's own folder in it. Its id or its path may change, so either leads back to it.
pub fn name(model: &Model) -> String {
    halves(model).join("-")
}

/// Deletes all that any build has saved of a model that is not loaded, and tells its bytes. Files
/// outside the models' folders go too: they may be any model's, and nothing reads them.
pub fn forget(model: &Model) -> Result<usize, StoreError> {
    let [id, path] = halves(model);
    delete(|name| name.split_once('-').is_none_or(|it| it.0 == id || it.1 == path))
}

/// Deletes every model's, and tells its bytes.
pub fn clear() -> Result<usize, StoreError> {
    delete(|_| true).inspect(|_| _ = fs::remove_dir(folder()))
}

fn halves(model: &Model) -> [String; 2] {
    let id = model.id.to_lowercase();
    [id.as_bytes(), model.path.as_os_str().as_encoded_bytes()]
        .map(|bytes| format!("{:016x}", xxh3_64(bytes)))
}

fn delete(is_meant: impl Fn(&str) -> bool) -> Result<usize, StoreError> {
    let entries = fs::read_dir(folder()).into_iter().flatten().flatten();
    let meant = entries.filter(|entry| is_meant(&entry.file_name().to_string_lossy()));
    meant.map(|entry| remove(&entry.path())).sum()
}

fn remove(path: &Path) -> Result<usize, StoreError> {
    let bytes = model_files::size(path);
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(StoreError::io(path)(error)),
        _ => Ok(bytes),
    }
}
