//! Finding and fetching the drafter that the catalogue pairs with a model's repository.

use std::path::PathBuf;

use hone_catalog::{Drafter, catalog};

use super::records::{Record, repo_folder};
use crate::download::{self, Download};
use crate::hub::Revision;
use crate::hub_source::Source;
use crate::{Model, Progress, Store, StoreError, home};

impl Model {
    /// [`Store::drafter`], in the user's own store.
    pub fn drafter(&self) -> Option<PathBuf> {
        Store::new(&home()).drafter(self)
    }
}

impl Store {
    /// Where its drafter is, or will be once that is fetched.
    pub fn drafter(&self, model: &Model) -> Option<PathBuf> {
        self.drafter_download(&self.record_of(model)?)
    }

    /// Does nothing if the model has no drafter, or that is here.
    pub fn fetch_drafter(
        &self,
        model: &Model,
        report: &mut dyn FnMut(Progress),
    ) -> Result<(), StoreError> {
        let paired = self.record_of(model).as_ref().and_then(paired);
        let Some(drafter) = paired.filter(|it| !self.path_of(it).exists()) else { return Ok(()) };
        let Drafter { repo, revision, file } = drafter;
        let source = Source::in_repo(repo, None).expect("a tested catalogue");
        let revision =
            Revision::of(&self.hub, &Source { revision: Some(revision), ..source }, report)?;
        let listed = revision.files(report)?.into_iter().find(|it| it.path == *file);
        let files = [listed.ok_or_else(|| StoreError::NoSuchFile {
            repo: repo.clone(),
            wanted: file.clone(),
            available: Vec::new(),
        })?];
        let _lock = self.wait_for_lock(&revision, repo, file)?;
        let folder = &self.root.join(repo_folder(repo));
        let (name, progress) = (&model.id, download::plan(folder, &files)?);
        Download { revision: &revision, folder, name, progress, report }.fetch(&files[0])
    }

    /// [`Self::downloads`], with the drafter, which lies in another repository's folder.
    pub(super) fn all_downloads(&self, record: &Record) -> Vec<PathBuf> {
        self.downloads(record).into_iter().chain(self.drafter_download(record)).collect()
    }

    pub(super) fn drafter_download(&self, record: &Record) -> Option<PathBuf> {
        paired(record).map(|drafter| self.path_of(drafter))
    }

    fn path_of(&self, Drafter { repo, file, .. }: &Drafter) -> PathBuf {
        self.root.join(repo_folder(repo)).join(file)
    }
}

fn paired(record: &Record) -> Option<&'static Drafter> {
    let repo = &record.source()?.repo;
    catalog().iter().find(|entry| entry.repo.eq_ignore_ascii_case(repo))?.drafter.as_ref()
}

pub(super) fn is_drafter(repo: &str, file: &str) -> bool {
    let mut drafters = catalog().iter().flat_map(|entry| &entry.drafter);
    drafters.any(|it| it.repo.eq_ignore_ascii_case(repo) && it.file == file)
}
