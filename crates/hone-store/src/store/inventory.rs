//! Every model on this machine: the stored ones, unfinished ones, and those of other programs.

use std::thread;

use hone_catalog::nearest_catalogued;
use hone_models::Purpose;
use serde::Serialize;

use crate::model_files::{self, is_same_file};
use crate::{
    ExternalProgram, MissingModel, Model, Progress, Store, StoreError, UnfinishedDownload,
};

/// Checking a model builds its tokenizer, which takes a moment and tens of megabytes.
const CHECKS_AT_ONCE: usize = 4;

#[derive(Clone, Debug, Default, Serialize)]
pub struct ListEntry {
    pub id: String,
    pub bytes: u64,
    pub path: String,
    /// Unknown until its download has ended.
    pub purpose: Option<Purpose>,
    /// If not, it is served once it is pulled, which lists another program's file where it is.
    pub stored: bool,
    /// Only a download is deleted with its record.
    pub downloaded: bool,
    pub held_by: Option<ExternalProgram>,
    /// How far the download has come, if it is not finished.
    pub unfinished: Option<Progress>,
    /// Why hone cannot use it.
    pub problem: Option<String>,
    /// The user's next step, for a problem of a model that is hone's own.
    pub fix: Option<String>,
    /// The catalogue's model that comes nearest to another program's that hone cannot use.
    pub instead: Option<String>,
}

impl Store {
    /// The stored models come first. It reads the header of each model.
    pub fn inventory(&self) -> Result<Vec<ListEntry>, StoreError> {
        let (records, mut all) = (self.records()?, Vec::new());
        let external = self.external(&records);
        let stored: Vec<Model> = records.iter().map(|record| self.model(record)).collect();
        for ((record, model), checked) in records.iter().zip(&stored).zip(check_each(&stored)) {
            let error =
                self.missing_model(record).as_ref().map(MissingModel::error).or(checked.err());
            let holder = external.iter().find(|it| is_same_file(&it.model.path, &model.path));
            let encoder = self.encoder(model).filter(|it| *it != model.path);
            let drafter = self.drafter_download(record);
            let files = [&model.path].into_iter().chain(&encoder).chain(&drafter);
            let bytes = files.map(|it| model_files::size(it));
            all.push(ListEntry {
                bytes: bytes.sum::<usize>() as u64,
                stored: true,
                downloaded: record.origin.is_some(),
                held_by: holder.map(|it| it.program),
                problem: error.as_ref().map(StoreError::without_path),
                fix: error.and_then(|error| error.hint()),
                ..ListEntry::of(model)
            });
        }
        all.extend(self.unfinished()?.into_iter().map(ListEntry::of_download));
        let others = external.iter().filter(|it| !it.is_stored);
        let models: Vec<Model> = others.clone().map(|it| it.model.clone()).collect();
        for (external, checked) in others.zip(check_each(&models)) {
            let problem = checked.err().map(|error| error.without_path());
            // The hub's cache is full of folders that are no language models.
            if problem.is_none() || !external.model.path.is_dir() {
                let instead = problem.as_ref().and_then(|_| nearest_catalogued(&external.ids[0]));
                let held_by = Some(external.program);
                all.push(ListEntry { held_by, problem, instead, ..ListEntry::of(&external.model) });
            }
        }
        Ok(all)
    }
}

impl ListEntry {
    fn of(model @ Model { id, path }: &Model) -> Self {
        let (bytes, path) = (model_files::size(path) as u64, path.to_string_lossy().into());
        Self { id: id.clone(), bytes, path, purpose: Some(model.purpose()), ..Self::default() }
    }

    fn of_download(
        UnfinishedDownload { name, progress, is_running, folder, .. }: UnfinishedDownload,
    ) -> Self {
        let state = if is_running { "running" } else { "paused" };
        let percent = (100 * u128::from(progress.done)) / u128::from(progress.total.max(1));
        let fix = format!("`hone pull {name}` resumes it, and `hone rm {name}` deletes it");
        Self {
            id: name,
            bytes: progress.done,
            path: folder.to_string_lossy().into(),
            unfinished: Some(progress),
            problem: Some(format!("its download is {state} at {percent}%")),
            fix: (!is_running).then_some(fix),
            ..Self::default()
        }
    }
}

fn check_each(models: &[Model]) -> Vec<Result<(), StoreError>> {
    let check_together = |models: &[Model]| {
        thread::scope(|scope| {
            let checks = Vec::from_iter(models.iter().map(|model| scope.spawn(|| model.check())));
            Vec::from_iter(checks.into_iter().map(|it| it.join().expect("a check does not panic")))
        })
    };
    models.chunks(CHECKS_AT_ONCE).flat_map(check_together).collect()
}
