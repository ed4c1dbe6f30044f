//! A model's files: their size, a stamp that changes when they do, and a hash of their content.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use hone_files::{Durability, replace, text};
use hone_weights::SplitName;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::home;

/// The files of a model: a folder's, a split file's parts, or just the file.
pub fn files(path: &Path) -> Vec<PathBuf> {
    let mut files = match fs::read_dir(path) {
        Ok(folder) => folder.flatten().map(|entry| entry.path()).collect(),
        Err(_) => parts(path),
    };
    files.retain(|it| it.is_file());
    files.sort();
    files
}

/// All parts of a split file, whether they exist or not, or just the file.
pub(crate) fn parts(path: &Path) -> Vec<PathBuf> {
    match SplitName::of(path) {
        Some(name) => (1..=name.parts).map(|it| path.with_file_name(name.part(it))).collect(),
        None => vec![path.to_owned()],
    }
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
    let record = home().join("models/hashes").join(name);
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

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b || a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}
