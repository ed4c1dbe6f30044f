//! The ids that a model may get, the plainest first.

use std::path::{Path, PathBuf};

use ring::digest::{SHA256, digest};

use crate::file_selection::model_id;

/// `name`, then with more and more of `qualifiers` in front, and last with a hash of `place`.
pub fn candidates(name: &str, qualifiers: &[&str], place: &Path) -> Vec<String> {
    let mut ids = vec![name.to_owned()];
    for qualifier in qualifiers {
        ids.push(format!("{qualifier}-{}", ids[ids.len() - 1]));
    }
    ids.push(format!("{name}-{}", short_hash(place)));
    ids
}

pub fn first_free(mut candidates: Vec<String>, is_taken: impl Fn(&str) -> bool) -> String {
    let free = candidates.iter().position(|id| !is_taken(id));
    candidates.swap_remove(free.unwrap_or(candidates.len() - 1))
}

pub fn short_hash(place: &Path) -> String {
    let hash = digest(&SHA256, place.as_os_str().as_encoded_bytes());
    hash.as_ref()[..4].iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn path_candidates(path: &Path) -> Vec<String> {
    let real: PathBuf = path.parent().and_then(|it| it.canonicalize().ok()).unwrap_or_default();
    let folders = real.ancestors().filter_map(|folder| folder.file_name()?.to_str());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    candidates(model_id(&name), &Vec::from_iter(folders.take(2)), &real.join(&*name))
}
