//! Bringing a download up to date with its repository.
//!
//! The new files go into a folder of their own, and saving the record switches to them. So the
//! model is whole at every moment, in the old revision or in the new.

use std::fs;
use std::path::{Path, PathBuf};

use super::fetch::{listing, source_of};
use super::records::{Origin, Record};
use super::stored_models::delete;
use crate::compatibility::{
    check_files, has_remote_header, remote_unsupported_reason, unsupported_reason,
};
use crate::download::{self, Download, is_copy};
use crate::file_selection::{CONFIG_FILE, model_id, select};
use crate::hub::{RemoteFile, Revision};
use crate::hub_source::Source;
use crate::id_candidates::short_hash;
use crate::{Model, Progress, Store, StoreError, encoder_files};

/// What a stored model lacks of its repository's present revision.
pub struct Update {
    model: Model,
    /// The record once it is done.
    record: Record,
    /// The model's own files, without its encoder's.
    files: Vec<RemoteFile>,
    changed: Vec<RemoteFile>,
    /// Where the stored revision has the rest.
    unchanged: Vec<(RemoteFile, PathBuf)>,
}

impl Store {
    /// Only such a model is ever updated.
    pub fn is_download(&self, model: &Model) -> bool {
        self.record_of(model).is_some_and(|record| record.origin.is_some())
    }

    /// Asks the hub. `None` for a model that is up to date, or is no download of hone's. One of the
    /// catalogue follows the revision that the catalogue names.
    pub fn find_update(
        &self,
        model: &Model,
        report: &mut dyn FnMut(Progress),
    ) -> Result<Option<Update>, StoreError> {
        self.delete_superseded(model)?;
        let Some(stored) = self.record_of(model) else { return Ok(None) };
        let (Some(origin), Some(source)) = (&stored.origin, source_of(&stored)) else {
            return Ok(None);
        };
        let catalogued = Source::parse(&stored.id).ok().flatten();
        let catalogued = catalogued.filter(|it| it.repo.eq_ignore_ascii_case(source.repo));
        let source = Source { revision: catalogued.and_then(|it| it.revision), ..source };
        let revision = Revision::of(&self.hub, &source, report)?;
        if revision.commit == origin.revision {
            return Ok(None);
        }
        let listing = listing(&source, &revision, report)?;
        let names = same_model(&source, &origin.files[0], &listing)?;
        let (files, encoder) =
            (RemoteFile::named(&names, &listing), encoder_files::published(&names[0], &listing));
        // An encoder that the model has not had so far is no part of the switch.
        let had_encoder = self.encoder_downloads(&stored).iter().any(|it| it.exists());
        let encoders = RemoteFile::named(if had_encoder { &encoder } else { &[] }, &listing);
        let (mut changed, mut unchanged) = (Vec::new(), Vec::new());
        for file in files.iter().cloned().chain(encoders) {
            let path = self.root.join(stored.folder()).join(&file.path);
            match file.checksum().is_some() && is_copy(&revision, &path, &file, report)? {
                true => unchanged.push((file, path)),
                false => changed.push(file),
            }
        }
        let held = self.downloads(&stored).into_iter().filter(|it| it.exists()).count();
        let mut record = stored.clone();
        record.origin = Some(Origin { revision: revision.commit, files: names, ..origin.clone() });
        record.encoder_files = Some(encoder);
        if changed.is_empty() && unchanged.len() == held {
            return self.switch(model, record).map(|_| None);
        }
        record.move_to_revision_folder(source.name);
        Ok(Some(Update { model: model.clone(), record, files, changed, unchanged }))
    }

    /// Gives the model at its new path. After a failure the old one stays, and doing the update
    /// again resumes it.
    pub fn update(
        &self,
        Update { model, record, files, changed, unchanged }: Update,
        report: &mut dyn FnMut(Progress),
    ) -> Result<Model, StoreError> {
        let source = source_of(&record).expect("an update is of a download");
        let revision = &Revision::of(&self.hub, &source, report)?;
        let _lock = self.wait_for_lock(revision, source.repo, &record.id.to_lowercase())?;
        let updated = self.model(&record);
        if self.record_of(&model).is_none() {
            // Another command has updated or removed it meanwhile.
            return self.find(&model.id)?.ok_or(StoreError::NotStored(model.id));
        }
        self.delete_revisions(&model.id, &[&model, &updated]);
        let folder = &self.root.join(record.folder());
        let progress = download::plan(folder, &changed)?;
        let mut lacking = match has_remote_header(&files) {
            true => remote_unsupported_reason(revision, &files, report)?,
            false => None,
        };
        if lacking.is_none() {
            let mut download = Download { revision, folder, name: &model.id, progress, report };
            changed.iter().try_for_each(|file| download.fetch(file))?;
            unchanged.iter().try_for_each(|(file, old)| share(old, &folder.join(&file.path)))?;
            lacking = self.refusal(&model, &updated);
        }
        if let Some(problem) = lacking {
            self.delete_revisions(&model.id, &[&model]);
            return Err(StoreError::UnusableUpdate { id: model.id, problem });
        }
        let switched = self.switch(&model, record);
        self.delete_superseded(&updated)?;
        switched.inspect(|_| self.delete_revisions(&model.id, &[&updated]))
    }

    /// Even a publisher's damaged file must not replace one that runs.
    fn refusal(&self, old: &Model, new: &Model) -> Option<String> {
        match check_files(&new.path) {
            Err(error) if check_files(&old.path).is_ok() => Some(error.without_path()),
            checked => unsupported_reason(checked),
        }
    }

    fn switch(&self, model: &Model, mut record: Record) -> Result<Model, StoreError> {
        let _lock = self.lock_records()?;
        let stored = self.record_of(model).ok_or(StoreError::NotStored(model.id.clone()))?;
        if stored.path != record.path {
            let old = self.downloads(&stored);
            let old = old.iter().filter_map(|path| path.strip_prefix(&self.root).ok());
            record.superseded.extend(old.map(Path::to_owned));
        }
        self.save(&record)
    }

    /// Windows deletes no file that a server has loaded, so some may be left for the next time.
    fn delete_superseded(&self, model: &Model) -> Result<(), StoreError> {
        if self.record_of(model).is_none_or(|record| record.superseded.is_empty()) {
            return Ok(());
        }
        let _lock = self.lock_records()?;
        let Some(mut record) = self.record_of(model) else { return Ok(()) };
        let needed = Vec::from_iter(self.records()?.iter().flat_map(|it| self.downloads(it)));
        record.superseded.retain(|path| {
            let path = self.root.join(path);
            !needed.contains(&path) && delete(&path).is_err()
        });
        self.save(&record).map(drop)
    }

    /// Deletes the folders of a model's updates, finished or not, but for those of `kept`.
    pub(super) fn delete_revisions(&self, id: &str, kept: &[&Model]) {
        let all = self.root.join(revisions_folder(id));
        for folder in fs::read_dir(&all).into_iter().flatten().flatten().map(|it| it.path()) {
            if !kept.iter().any(|model| model.path.starts_with(&folder)) {
                let _ = fs::remove_dir_all(folder);
            }
        }
        let _ = fs::remove_dir(all);
    }
}

impl Record {
    /// The folder ends in the repository's `name`, which a safetensors model is known by.
    fn move_to_revision_folder(&mut self, name: &str) {
        let Some(Origin { revision, files, .. }) = &self.origin else { return };
        let folder = revisions_folder(&self.id).join(short_hash(revision.as_ref())).join(name);
        self.path = if files[0] == CONFIG_FILE { folder.clone() } else { folder.join(&files[0]) };
        self.revision_folder = Some(folder);
    }
}

fn revisions_folder(id: &str) -> PathBuf {
    Path::new("revisions").join(id.to_lowercase())
}

/// The files of the model that began with `first`. It may have been moved, split or joined.
fn same_model(
    source: &Source,
    first: &str,
    listing: &[RemoteFile],
) -> Result<Vec<String>, StoreError> {
    let is_own = |path: &&str| match first {
        CONFIG_FILE => !path.ends_with(".gguf"),
        _ => model_id(path) == model_id(first),
    };
    let paths = Vec::from_iter(listing.iter().map(|file| file.path.as_str()).filter(is_own));
    let quant = source.quant.filter(|it| paths.contains(it));
    select(&Source { quant, ..*source }, &paths).map_err(|error| match error {
        StoreError::NoSuchFile { repo, .. } => StoreError::Withdrawn { repo, file: first.into() },
        error => error,
    })
}

/// A link takes no room, but not every file system has them.
fn share(from: &Path, to: &Path) -> Result<(), StoreError> {
    if from == to {
        return Ok(());
    }
    delete(to)?;
    to.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop)))
        .map_err(StoreError::io(to))
}
