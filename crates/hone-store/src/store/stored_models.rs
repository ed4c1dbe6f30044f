//! Listing, adding and removing stored models.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use hone_catalog::catalog;
use hone_models::Purpose;

use super::records::Record;
use crate::download::partial::partial_files;
use crate::file_selection::select;
use crate::hub_source::Source;
use crate::model_files::is_same_file;
use crate::ollama_manifest::Manifest;
use crate::{MissingModel, Model, Store, StoreError};

impl Store {
    /// The models whose files are there, by id.
    pub fn list(&self) -> Result<Vec<Model>, StoreError> {
        Ok(self.records()?.iter().filter(|it| it.is_whole).map(|it| self.model(it)).collect())
    }

    /// Those of them that an agent can use.
    pub fn chat_models(&self) -> Result<Vec<Model>, StoreError> {
        Ok(self.list()?.into_iter().filter(|model| model.purpose() == Purpose::Chat).collect())
    }

    /// The stored models that [`Self::list`] leaves out.
    pub fn missing(&self) -> Result<Vec<MissingModel>, StoreError> {
        Ok(self.records()?.iter().filter_map(|record| self.missing_model(record)).collect())
    }

    /// The ids of the stored models that are in the catalogue, by its names.
    pub fn catalogued(&self) -> Result<HashMap<&'static str, String>, StoreError> {
        let (records, mut found) = (self.records()?, HashMap::new());
        for entry in catalog() {
            for quant in &entry.quants {
                let record = fetched_from(&Source::of(entry, quant), &records);
                found.extend(record.map(|record| (&*quant.name, record.id.clone())));
            }
        }
        Ok(found)
    }

    /// Lists a model where it is. It takes the place of none but one whose files are gone.
    pub fn add(&self, model: &Model) -> Result<(), StoreError> {
        let _lock = self.lock_records()?;
        match self.records()?.iter().find(|record| record.is_called(&model.id)) {
            Some(record) if is_same_file(&self.model(record).path, &model.path) => Ok(()),
            Some(record) if record.keeps_id() => Err(StoreError::IdTaken(record.id.clone())),
            _ => {
                let mut record = Record::new(&model.id, model.path.clone());
                record.has_manifest = Manifest::of(model).is_some();
                self.save(&record).map(drop)
            }
        }
    }

    /// Forgets a model, and deletes what was downloaded for it alone. False if it is not stored.
    pub fn remove(&self, model: &Model) -> Result<bool, StoreError> {
        let _lock = self.lock_records()?;
        let (removed, others): (Vec<_>, Vec<_>) =
            self.records()?.into_iter().partition(|record| self.model(record) == *model);
        let needed: Vec<PathBuf> = others.iter().flat_map(|it| self.all_downloads(it)).collect();
        for record in &removed {
            let superseded = record.superseded.iter().map(|path| self.root.join(path));
            let own = self.all_downloads(record).into_iter().chain(superseded);
            let own = own.filter(|it| !needed.contains(it));
            let own = own.flat_map(|path| partial_files(&path).into_iter().chain([path]));
            own.chain([self.record_path(&record.id)]).try_for_each(|path| delete(&path))?;
            self.delete_revisions(&record.id, &[]);
        }
        Ok(!removed.is_empty())
    }

    pub(super) fn missing_model(&self, record: &Record) -> Option<MissingModel> {
        let can_fetch = record.source().is_some();
        (!record.is_whole).then(|| MissingModel { model: self.model(record), can_fetch })
    }
}

/// Chooses among the stored files as a download would among the repository's.
pub fn fetched_from<'a>(source: &Source, records: &'a [Record]) -> Option<&'a Record> {
    let stored = records.iter().filter(|it| it.is_whole).filter_map(|it| Some((it, it.source()?)));
    let mut stored = stored.filter(|(_, origin)| origin.repo.eq_ignore_ascii_case(source.repo));
    let paths: Vec<&str> =
        stored.clone().flat_map(|(_, it)| &it.files).map(String::as_str).collect();
    let chosen = select(source, &paths).ok()?;
    stored.find(|(_, it)| it.files.contains(&chosen[0])).map(|(record, _)| record)
}

pub fn delete(path: &Path) -> Result<(), StoreError> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.map_err(StoreError::io(path)),
    }
}
