//! Ids that tell models apart, although their files have the same name.

use std::io;
use std::path::{Path, PathBuf};

use ring::digest::{SHA256, digest};

use super::records::Record;
use super::{Model, Store};
use crate::elsewhere::Held;
use crate::selection::model_id;
use crate::{CatalogError, look_up};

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

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b || a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

impl Store {
    /// A stored model, or else one whose id is no stored model's.
    pub(super) fn at(&self, path: &Path, records: &[Record]) -> io::Result<Model> {
        // A file's link is kept, since caches link good names to hashes.
        let path = if path.is_dir() { path.canonicalize()? } else { std::path::absolute(path)? };
        let is_here = |record: &&Record| is_same_file(&self.model(record).path, &path);
        let ids = path_candidates(&path);
        let named = |id: &String| records.iter().filter(is_here).find(|it| it.is_called(id));
        if let Some(record) = ids.iter().find_map(named) {
            return Ok(self.model(record));
        }
        let id = first_free(ids, |id| records.iter().any(|it| it.is_called(id) && it.keeps_id()));
        Ok(Model { id, path })
    }

    /// The same model, under an id that neither a stored model nor one of `others` has.
    pub fn distinct_from(&self, others: &[Model], model: Model) -> Result<Model, CatalogError> {
        let is_used = |id: &str| others.iter().any(|other| other.id.eq_ignore_ascii_case(id));
        if !is_used(&model.id) || others.contains(&model) {
            return Ok(model);
        }
        let records = self.records()?;
        let is_taken = |id: &str| is_used(id) || records.iter().any(|it| it.is_called(id));
        Ok(Model { id: first_free(path_candidates(&model.path), is_taken), ..model })
    }

    /// Other programs' models, each under its stored id or under one that nothing else has.
    pub(super) fn held(&self, records: &[Record]) -> Vec<Held> {
        let mut all = self.elsewhere.held();
        let ids: Vec<Vec<String>> = all.iter().map(|held| held.ids.clone()).collect();
        for held in &mut all {
            let stored = records.iter().find(|record| self.stands_for(record, held));
            let is_taken = |id: &str| {
                let has_it = |ids: &&Vec<String>| ids.iter().any(|it| it.eq_ignore_ascii_case(id));
                // Ollama gives a model new weights under its old name.
                let keeps_it = |record: &Record| record.keeps_id() || held.manifest.is_none();
                ids.iter().filter(has_it).count() > 1
                    || records.iter().any(|record| record.is_called(id) && keeps_it(record))
                    || look_up(id).is_some()
            };
            let id =
                stored.map_or_else(|| first_free(held.ids.clone(), is_taken), |it| it.id.clone());
            (held.model.id, held.is_stored) = (id, stored.is_some());
        }
        all
    }

    fn stands_for(&self, record: &Record, held: &Held) -> bool {
        let is_copy = record.copy_of.as_ref().is_some_and(|it| held.name_in(&it.repo).is_some());
        record.is_whole
            && is_same_file(&self.model(record).path, &held.model.path)
            && (held.manifest.is_none() || held.may_be_called(&record.id) || is_copy)
    }
}

fn path_candidates(path: &Path) -> Vec<String> {
    let real: PathBuf = path.parent().and_then(|it| it.canonicalize().ok()).unwrap_or_default();
    let folders = real.ancestors().filter_map(|folder| folder.file_name()?.to_str());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    candidates(model_id(&name), &Vec::from_iter(folders.take(2)), &real.join(&*name))
}
