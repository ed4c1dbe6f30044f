//! Downloads that were paused or cut off. Their partial files are the only record of them.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use hone_catalog::{TextEncoderEntry, canonical_name, catalog, text_encoders};
use hone_files::Lock;
use hone_weights::SplitName;

use super::drafters::is_drafter;
use super::records::{Record, repo_folder};
use super::stored_models::{delete, fetched_from};
use crate::download::partial::{PartialState, partial_files};
use crate::encoder_files::is_for_images;
use crate::external_models::walk;
use crate::file_selection::{CONFIG_FILE, has_label, is_checkpoint_file, select};
use crate::hub_source::Source;
use crate::id_candidates::short_hash;
use crate::{Progress, Store, StoreError};

/// Longer than a listing holds a download's lock.
const LOCK_PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct UnfinishedDownload {
    /// What resumes it in [`Store::fetch`], and deletes it in [`Store::discard`].
    pub name: String,
    pub progress: Progress,
    /// Some process is fetching it now.
    pub is_running: bool,
    pub(super) folder: PathBuf,
    repo: String,
    files: Vec<String>,
}

impl Store {
    pub fn unfinished(&self) -> Result<Vec<UnfinishedDownload>, StoreError> {
        let (root, mut paths) = (self.root.join("files"), Vec::new());
        walk(&root, &mut paths);
        paths.sort();
        let names: Vec<(String, String)> = paths.iter().filter_map(|it| split(&root, it)).collect();
        let (records, mut all) = (self.records()?, Vec::<UnfinishedDownload>::new());
        for (repo, name) in &names {
            // An encoder or a drafter is fetched once its model is stored, and goes with that.
            let file = name.strip_suffix(".partial").filter(|it| !is_for_images(it));
            let Some(file) = file.filter(|it| !is_drafter(repo, it)) else { continue };
            let beside = names.iter().filter(|it| it.0 == *repo);
            let files = files_of_model(file, beside.map(|it| it.1.trim_end_matches(".partial")));
            if all.iter().all(|it| it.repo != *repo || it.files != files) {
                all.push(self.describe(repo, files, &records));
            }
        }
        Ok(all)
    }

    /// Deletes what one unfinished download has fetched. False if `model` names none.
    pub fn discard(&self, model: &str) -> Result<bool, StoreError> {
        let (name, all) = (canonical_name(model), self.unfinished()?);
        let labelled = Source::parse(&name)?.filter(|it| it.quant.is_some()).and_then(|source| {
            let mut own = all.iter().filter(|it| it.repo.eq_ignore_ascii_case(source.repo));
            let paths = own.clone().flat_map(|it| &it.files).map(String::as_str);
            let chosen = select(&source, &Vec::from_iter(paths)).ok()?;
            own.find(|it| it.files == chosen)
        });
        let named = all.iter().find(|it| it.name.eq_ignore_ascii_case(&name));
        let Some(UnfinishedDownload { repo, files, .. }) = named.or(labelled) else {
            return Ok(false);
        };
        let mut lock = self.try_lock(repo, &files[0])?;
        if lock.is_none() {
            thread::sleep(LOCK_PATIENCE);
            lock = self.try_lock(repo, &files[0])?;
        }
        let _lock = lock.ok_or(StoreError::BeingFetched(name))?;
        self.delete_unneeded(repo, files).map(|()| true)
    }

    /// One download at a time writes a model's files, of which `first` is the one to open.
    pub(super) fn try_lock(&self, repo: &str, first: &str) -> Result<Option<Lock>, StoreError> {
        let path = self.root.join("locks").join(short_hash(&repo_folder(repo).join(first)));
        Lock::try_acquire(&path).map_err(StoreError::io(&path))
    }

    /// Deletes these files of a repository, whole or partial, unless a stored model has them.
    pub(super) fn delete_unneeded(&self, repo: &str, files: &[String]) -> Result<(), StoreError> {
        let stored = self.records()?.into_iter().filter(|record| record.is_whole);
        let needed: Vec<PathBuf> = stored.flat_map(|record| self.all_downloads(&record)).collect();
        for path in files.iter().map(|file| self.root.join(repo_folder(repo)).join(file)) {
            partial_files(&path).iter().try_for_each(|it| delete(it))?;
            if !needed.contains(&path) {
                delete(&path)?;
            }
        }
        Ok(())
    }

    fn describe(&self, repo: &str, files: Vec<String>, records: &[Record]) -> UnfinishedDownload {
        let folder = self.root.join(repo_folder(repo));
        let begun: Vec<PartialState> =
            files.iter().map(|file| PartialState::read(&folder.join(file))).collect();
        let done = begun.iter().map(|it| it.present).sum();
        let total = begun.iter().map(|it| it.size).sum();
        // Without a label, a name comes to mean whichever file of the repository is stored.
        let resumes = |name: &String| {
            let source = Source::parse(name).ok().flatten();
            !name.is_empty() && source.is_none_or(|it| fetched_from(&it, records).is_none())
        };
        let asked = begun.into_iter().map(|it| it.name).find(resumes);
        UnfinishedDownload {
            name: asked.unwrap_or_else(|| name_of(repo, &files[0])),
            progress: Progress { done, total, resumed: done, ..Progress::default() },
            is_running: matches!(self.try_lock(repo, &files[0]), Ok(None)),
            folder,
            repo: repo.into(),
            files,
        }
    }
}

/// `OWNER/REPO`, and the path in that repository.
fn split(root: &Path, path: &Path) -> Option<(String, String)> {
    let parts = path.strip_prefix(root).ok()?.iter().map(|part| part.to_str());
    let parts: Vec<&str> = parts.collect::<Option<_>>()?;
    let (repo, file) = parts.split_at_checked(2)?;
    Some((repo.join("/"), file.join("/")))
}

/// The files of the model to which `file` belongs.
fn files_of_model<'a>(file: &str, beside: impl Iterator<Item = &'a str>) -> Vec<String> {
    match SplitName::parse(file) {
        Some(name) => (1..=name.parts).map(|part| name.part(part)).collect(),
        None if file.ends_with(".gguf") => vec![file.into()],
        None => {
            let others = beside.filter(|it| is_checkpoint_file(it) && *it != CONFIG_FILE);
            [CONFIG_FILE].into_iter().chain(others).map(String::from).collect()
        }
    }
}

fn name_of(repo: &str, first: &str) -> String {
    let entries = catalog().iter().filter(|entry| entry.repo.eq_ignore_ascii_case(repo));
    let quant = entries.flat_map(|entry| &entry.quants).find(|it| has_label(first, &it.label));
    let is_this = |entry: &&TextEncoderEntry| {
        let has_file = entry.label.as_ref().map_or(first == CONFIG_FILE, |it| has_label(first, it));
        has_file && entry.repo.eq_ignore_ascii_case(repo)
    };
    match quant.map(|it| &it.name).or(text_encoders().iter().find(is_this).map(|it| &it.id)) {
        Some(name) => name.clone(),
        None if first == CONFIG_FILE => format!("hf:{repo}"),
        None => format!("hf:{repo}:{first}"),
    }
}
