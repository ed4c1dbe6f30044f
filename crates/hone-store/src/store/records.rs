//! The file that stands for each stored model.

use std::path::{Path, PathBuf};
use std::{fs, io};

use hone_files::{Durability, Lock};
use serde::{Deserialize, Serialize};

use crate::ollama_manifest::Manifest;
use crate::{Model, Store, StoreError};

const VERSION: u64 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    version: u64,
    pub id: String,
    /// Relative to the store for a download, so that the store can be moved.
    pub path: PathBuf,
    /// Only a download has this, and only what it lists is ever deleted.
    pub origin: Option<Origin>,
    /// For another program's file that stands in for a download.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<Origin>,
    /// What its repository has for its images. `None` until the hub has been asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoder_files: Option<Vec<String>>,
    /// Where an update has put its downloads, relative to the store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision_folder: Option<PathBuf>,
    /// The downloads from before an update that are still to be deleted, likewise.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub superseded: Vec<PathBuf>,
    /// It is a model of Ollama's, whose weights alone would be another model.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_manifest: bool,
    /// Whether all of its files were there when it was read.
    #[serde(skip)]
    pub is_whole: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    pub repo: String,
    pub revision: String,
    pub files: Vec<String>,
}

impl Record {
    pub fn new(id: &str, path: PathBuf) -> Self {
        let (origin, copy_of, encoder_files, revision_folder, superseded, has_manifest) =
            Default::default();
        Self {
            version: VERSION,
            id: id.into(),
            path,
            origin,
            copy_of,
            encoder_files,
            revision_folder,
            superseded,
            has_manifest,
            is_whole: true,
        }
    }

    /// As the name of its file does, this ignores letter case.
    pub fn is_called(&self, id: &str) -> bool {
        self.id.to_lowercase() == id.to_lowercase()
    }

    /// A file that has been moved gets its id back when it is listed again.
    pub fn keeps_id(&self) -> bool {
        self.is_whole || self.origin.is_some()
    }

    pub fn source(&self) -> Option<&Origin> {
        self.origin.as_ref().or(self.copy_of.as_ref())
    }

    /// Where its downloads lie as they do in their repository, relative to the store.
    pub fn folder(&self) -> PathBuf {
        let usual = || self.source().map(|origin| repo_folder(&origin.repo));
        self.revision_folder.clone().or_else(usual).unwrap_or_default()
    }
}

impl Store {
    pub(super) fn model(&self, record: &Record) -> Model {
        Model { id: record.id.clone(), path: self.root.join(&record.path) }
    }

    /// A damaged record is passed over: fetching its model again rewrites it and keeps the files.
    pub(super) fn records(&self) -> Result<Vec<Record>, StoreError> {
        let folder = self.root.join("records");
        let entries = match fs::read_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(StoreError::io(&folder))?,
        };
        let mut records = Vec::<Record>::new();
        let paths = entries.flatten().map(|entry| entry.path());
        for path in paths.filter(|path| path.extension().is_some_and(|it| it == "json")) {
            records.extend(read(path)?.map(|it| Record { is_whole: self.is_whole(&it), ..it }));
        }
        records.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(records)
    }

    /// It does not say whether the model is whole.
    pub(super) fn record_of(&self, model: &Model) -> Option<Record> {
        read(self.record_path(&model.id)).ok()?.filter(|record| self.model(record) == *model)
    }

    pub(super) fn save(&self, record: &Record) -> Result<Model, StoreError> {
        let path = self.record_path(&record.id);
        let json = serde_json::to_vec_pretty(record).map_err(io::Error::from);
        json.and_then(|json| hone_files::replace(&path, &[&json], Durability::Synced))
            .map_err(StoreError::io(&path))?;
        Ok(self.model(record))
    }

    /// Held from choosing an id until its record is saved.
    pub(super) fn lock_records(&self) -> Result<Lock, StoreError> {
        let path = self.root.join("locks/records");
        Lock::acquire(&path).map_err(StoreError::io(&path))
    }

    pub(super) fn record_path(&self, id: &str) -> PathBuf {
        self.root.join("records").join(format!("{}.json", id.to_lowercase()))
    }

    /// The files that hone downloaded for a model, or began to.
    pub(super) fn downloads(&self, record: &Record) -> Vec<PathBuf> {
        [self.model_downloads(record), self.encoder_downloads(record)].concat()
    }

    pub(super) fn encoder_downloads(&self, record: &Record) -> Vec<PathBuf> {
        let files = record.source().and(record.encoder_files.as_ref()).into_iter().flatten();
        files.map(|file| self.root.join(record.folder()).join(file)).collect()
    }

    fn model_downloads(&self, record: &Record) -> Vec<PathBuf> {
        let Some(Origin { files, .. }) = &record.origin else { return Vec::new() };
        files.iter().map(|file| self.root.join(record.folder()).join(file)).collect()
    }

    fn is_whole(&self, record: &Record) -> bool {
        let model = self.model(record);
        model.path.exists()
            && self.model_downloads(record).iter().all(|it| it.exists())
            && (!record.has_manifest || Manifest::of(&model).is_some())
    }
}

fn read(path: PathBuf) -> Result<Option<Record>, StoreError> {
    let json = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        json => json.map_err(StoreError::io(&path))?,
    };
    let json = hone_files::text::without_byte_order_mark(&json);
    let json: serde_json::Value = serde_json::from_slice(json).unwrap_or_default();
    if json["version"].as_u64() > Some(VERSION) {
        return Err(StoreError::NewerRecord(path));
    }
    Ok(serde_json::from_value(json).ok())
}

/// The hub ignores letter case, so two spellings share their files.
pub fn repo_folder(repo: &str) -> PathBuf {
    Path::new("files").join(repo.to_lowercase())
}
