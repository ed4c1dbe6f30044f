//! Ids that tell models apart, although their files have the same name.

use std::io;
use std::path::Path;

use hone_catalog::is_download;

use super::records::Record;
use crate::external_models::ExternalModel;
use crate::id_candidates::{first_free, path_candidates};
use crate::model_files::is_same_file;
use crate::{Model, Store, StoreError};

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
    pub fn distinct_from(&self, others: &[Model], model: Model) -> Result<Model, StoreError> {
        let is_used = |id: &str| others.iter().any(|other| other.id.eq_ignore_ascii_case(id));
        if !is_used(&model.id) || others.contains(&model) {
            return Ok(model);
        }
        let records = self.records()?;
        let is_taken = |id: &str| is_used(id) || records.iter().any(|it| it.is_called(id));
        Ok(Model { id: first_free(path_candidates(&model.path), is_taken), ..model })
    }

    /// Other programs' models, each under its stored id or under one that nothing else has.
    pub(super) fn external(&self, records: &[Record]) -> Vec<ExternalModel> {
        let mut all = self.external_folders.external();
        let ids: Vec<Vec<String>> = all.iter().map(|external| external.ids.clone()).collect();
        for external in &mut all {
            let stored = records.iter().find(|record| self.stands_for(record, external));
            let is_taken = |id: &str| {
                let has_it = |ids: &&Vec<String>| ids.iter().any(|it| it.eq_ignore_ascii_case(id));
                // Ollama gives a model new weights under its old name.
                let keeps_it = |record: &Record| record.keeps_id() || external.manifest.is_none();
                ids.iter().filter(has_it).count() > 1
                    || records.iter().any(|record| record.is_called(id) && keeps_it(record))
                    || is_download(id)
            };
            let id = stored
                .map_or_else(|| first_free(external.ids.clone(), is_taken), |it| it.id.clone());
            (external.model.id, external.is_stored) = (id, stored.is_some());
        }
        all
    }

    fn stands_for(&self, record: &Record, external: &ExternalModel) -> bool {
        let is_copy =
            record.copy_of.as_ref().is_some_and(|it| external.name_in(&it.repo).is_some());
        record.is_whole
            && is_same_file(&self.model(record).path, &external.model.path)
            && (external.manifest.is_none() || external.may_have_id(&record.id) || is_copy)
    }
}
