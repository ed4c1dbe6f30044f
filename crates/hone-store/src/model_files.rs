//! Telling one model's content from another's, for the context that is saved under it.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use hone_files::{Durability, replace, text};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

/// The files of a model: a folder's, a split file's parts, or just the file.
pub fn files(path: &Path) -> Vec<PathBuf> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (folder, prefix) = match name.rsplit_once("-of-").and_then(|it| it.0.rsplit_once('-')) {
        _ if path.is_dir() => (path, ""),
        Some((prefix, _)) => (path.parent().unwrap_or(path), prefix),
        None => return vec![path.into()],
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let parts = entries.filter(|it| it.file_name().to_string_lossy().starts_with(prefix));
    let mut files: Vec<_> = parts.map(|it| it.path()).filter(|it| it.is_file()).collect();
    files.sort();
    files
}

pub fn size(path: &Path) -> usize {
    files(path).iter().flat_map(fs::metadata).map(|it| it.len() as usize).sum()
}

/// Changes whenever a file is written or replaced. It reads none of them.
pub fn stamp(path: &Path) -> String {
    let stamps = files(path).into_iter().flat_map(fs::metadata).map(|file| {
        // A copy can keep the time of the last write, but not these.
        #[cfg(unix)]
        let more = {
            use std::os::unix::fs::MetadataExt;
            (file.ino(), file.ctime(), file.ctime_nsec())
        };
        #[cfg(not(unix))]
        let more = file.created().ok();
        format!("{} {:?} {more:?}", file.len(), file.modified().ok())
    });
    format!("{:016x}", xxh3_64(stamps.collect::<String>().as_bytes()))
}

/// A hash of every byte, which is remembered until the stamp changes. `None` if the files are no
/// longer those of `opened`, their stamp from before they were opened.
pub fn hash(path: &Path, opened: &str) -> Option<String> {
    let name = format!("{:016x}", xxh3_64(path.as_os_str().as_encoded_bytes()));
    let record = hone_catalog::home().join("models/hashes").join(name);
    let known = text::read_file(&record).unwrap_or_default();
    let known = known.strip_prefix(opened).map(str::trim).filter(|hash| hash.len() == 32);
    let hash = known.map(str::to_owned).or_else(|| read_hash(path).ok())?;
    if stamp(path) != opened {
        return None;
    }
    if known.is_none() {
        let _ = replace(&record, &[format!("{opened} {hash}\n").as_bytes()], Durability::Cache);
    }
    Some(hash)
}

fn read_hash(path: &Path) -> io::Result<String> {
    let mut hasher = Xxh3::new();
    for file in files(path) {
        io::copy(&mut BufReader::with_capacity(1 << 20, File::open(file)?), &mut hasher)?;
    }
    Ok(format!("{:032x}", hasher.digest128()))
}
