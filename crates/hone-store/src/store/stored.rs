//! The stored models: one record each under `models/records`, and downloads under `models/files`.

mod fetch;
mod find;
pub(crate) mod ids;
mod inventory;
mod records;
mod unfinished;

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::Serialize;

pub use self::inventory::Listed;
use self::records::Record;
pub use self::unfinished::Unfinished;
use crate::catalog::nearest;
use crate::ollama::Manifest;
use crate::selection::select;
use crate::source::Source;
use crate::{CatalogError, Elsewhere, Hub, catalog};

/// `HONE_HOME`, by default `~/.hone`.
pub fn home() -> PathBuf {
    let named = std::env::var_os("HONE_HOME").filter(|home| !home.is_empty());
    named.map_or_else(|| std::env::home_dir().unwrap_or_default().join(".hone"), PathBuf::from)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Model {
    pub id: String,
    /// A GGUF file or a safetensors folder.
    pub path: PathBuf,
}

/// A stored model whose files are gone. [`Store::remove`] forgets it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missing {
    pub model: Model,
    /// It came from the hub, so [`Store::fetch`] brings it back by its id.
    pub can_fetch: bool,
}

impl Missing {
    /// What is wrong, with its fix as the hint.
    pub fn error(&self) -> CatalogError {
        CatalogError::Gone(self.clone())
    }
}

#[derive(Clone)]
pub struct Store {
    root: PathBuf,
    hub: Hub,
    elsewhere: Elsewhere,
    aliases: fn(&str) -> Vec<String>,
}

impl Store {
    pub fn new(home: &Path) -> Self {
        Self::with_hub(home, Hub::from_environment()).beside(Elsewhere::from_environment())
    }

    /// It knows of no other program's files.
    pub fn with_hub(home: &Path, hub: Hub) -> Self {
        let (root, elsewhere) = (home.join("models"), Elsewhere::default());
        Self { root, hub, elsewhere, aliases: |_| Vec::new() }
    }

    pub fn beside(self, elsewhere: Elsewhere) -> Self {
        Self { elsewhere, ..self }
    }

    /// `aliases` gives the further names of the stored model with an id.
    pub fn with_aliases(self, aliases: fn(&str) -> Vec<String>) -> Self {
        Self { aliases, ..self }
    }

    /// Setting `flag` makes [`Self::fetch`] end with [`CatalogError::Cancelled`]. Fetching the
    /// model again resumes.
    pub fn cancelled_by(mut self, flag: Arc<AtomicBool>) -> Self {
        self.hub.cancelled = flag;
        self
    }

    /// The models whose files are there, by id.
    pub fn list(&self) -> Result<Vec<Model>, CatalogError> {
        Ok(self.records()?.iter().filter(|it| it.is_whole).map(|it| self.model(it)).collect())
    }

    /// The stored models that [`Self::list`] leaves out.
    pub fn missing(&self) -> Result<Vec<Missing>, CatalogError> {
        Ok(self.records()?.iter().filter_map(|record| self.missing_model(record)).collect())
    }

    /// The stored models that are in the catalogue, by its names.
    pub fn catalogued(&self) -> Result<HashMap<&'static str, Model>, CatalogError> {
        let (records, mut found) = (self.records()?, HashMap::new());
        for entry in catalog() {
            for quant in &entry.quants {
                let record = fetched_from(&Source::of(entry, quant), &records);
                found.extend(record.map(|record| (&*quant.name, self.model(record))));
            }
        }
        Ok(found)
    }

    /// Lists a model where it is. It takes the place of none but one whose files are gone.
    pub fn add(&self, model: &Model) -> Result<(), CatalogError> {
        let _lock = self.lock_records()?;
        match self.records()?.iter().find(|record| record.is_called(&model.id)) {
            Some(record) if ids::is_same_file(&self.model(record).path, &model.path) => Ok(()),
            Some(record) if record.keeps_id() => Err(CatalogError::IdTaken(record.id.clone())),
            _ => {
                let mut record = Record::new(&model.id, model.path.clone());
                record.has_manifest = Manifest::of(model).is_some();
                self.save(&record).map(drop)
            }
        }
    }

    /// Forgets a model, and deletes what was downloaded for it alone. False if it is not stored.
    pub fn remove(&self, model: &Model) -> Result<bool, CatalogError> {
        let _lock = self.lock_records()?;
        let (removed, others): (Vec<_>, Vec<_>) =
            self.records()?.into_iter().partition(|record| self.model(record) == *model);
        let needed: Vec<PathBuf> = others.iter().flat_map(|it| self.downloads(it)).collect();
        for record in &removed {
            let own = self.downloads(record).into_iter().filter(|it| !needed.contains(it));
            own.chain([self.record_path(&record.id)]).try_for_each(|path| delete(&path))?;
        }
        Ok(!removed.is_empty())
    }

    fn missing_model(&self, record: &Record) -> Option<Missing> {
        let can_fetch = record.source().is_some();
        (!record.is_whole).then(|| Missing { model: self.model(record), can_fetch })
    }
}

/// Chooses among the stored files as a download would among the repository's.
fn fetched_from<'a>(source: &Source, records: &'a [Record]) -> Option<&'a Record> {
    let stored = records.iter().filter(|it| it.is_whole).filter_map(|it| Some((it, it.source()?)));
    let mut stored = stored.filter(|(_, origin)| origin.repo.eq_ignore_ascii_case(source.repo));
    let paths: Vec<&str> =
        stored.clone().flat_map(|(_, it)| &it.files).map(String::as_str).collect();
    let chosen = select(source, &paths).ok()?;
    stored.find(|(_, it)| it.files.contains(&chosen[0])).map(|(record, _)| record)
}

fn delete(path: &Path) -> Result<(), CatalogError> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.map_err(CatalogError::io(path)),
    }
}

fn catalog_ids<'a>() -> impl Iterator<Item = &'a str> {
    catalog().iter().map(|entry| &*entry.id)
}

fn nearest_catalogued(name: &str) -> Option<String> {
    nearest(name, catalog_ids()).into_iter().next()
}
