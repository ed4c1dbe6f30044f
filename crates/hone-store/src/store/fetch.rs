//! Getting a model that is not stored: from another program's folder if it is there, or the hub.

use std::fs;
use std::path::PathBuf;

use hone_catalog::{canonical_name, nearest_catalogued};
use hone_files::Lock;
use hone_models::Purpose;

use super::records::{Origin, Record, repo_folder};
use super::stored_models::fetched_from;
use crate::compatibility::{
    check_files, check_graph, check_tokenizer, has_remote_header, nearest_supported,
    remote_unsupported_reason, unsupported_reason,
};
use crate::download::{self, Download, is_copy};
use crate::external_models::ExternalModel;
use crate::file_selection::{CONFIG_FILE, TOKENIZER_FILE, model_id, select};
use crate::hub::{RemoteFile, Revision};
use crate::hub_source::Source;
use crate::id_candidates::{candidates, first_free};
use crate::{Model, Progress, Store, StoreError, encoder_files, model_files};

impl Store {
    /// Finds a model, and downloads it with its encoder and drafter if need be. `report` is called
    /// only while files are fetched or checked.
    pub fn fetch(
        &self,
        typed: &str,
        report: &mut dyn FnMut(Progress),
    ) -> Result<Model, StoreError> {
        let (name, records) = (canonical_name(typed), self.records()?);
        if let Some(found) = self.find(&name)? {
            return self.unless_unusable(found, &records);
        }
        let gone = records.iter().find(|record| record.is_called(&name)).and_then(source_of);
        let source = gone.or(Source::parse(&name)?).ok_or_else(|| self.not_found(&name))?;
        let external = self.external(&records);
        let mut earlier = Progress::default();
        let acquired = self.acquire(&name, &source, &external, &mut |progress| {
            earlier = if progress.checking { earlier } else { progress };
            report(progress);
        });
        let model = match acquired {
            Err(error @ StoreError::Network { .. }) => {
                return by_name(&source, &external).ok_or(error);
            }
            outcome => outcome?,
        };
        let mut with_encoder = earlier;
        self.fetch_encoder(&model, &mut |progress| {
            with_encoder = if progress.checking { with_encoder } else { progress.after(earlier) };
            report(progress.after(earlier));
        })?;
        match self.fetch_drafter(&model, &mut |progress| report(progress.after(with_encoder))) {
            Err(StoreError::Cancelled) => Err(StoreError::Cancelled),
            // The model runs without its drafter, and each load says that it does.
            _ => Ok(model),
        }
    }

    /// The size of what `model` would fetch, by the hub's listing.
    pub fn published_size(&self, model: &str) -> Result<u64, StoreError> {
        let source = Source::parse(model)?.ok_or_else(|| self.not_found(model))?;
        let revision = Revision::of(&self.hub, &source, &mut |_| {})?;
        let files = wanted_files(&source, &listing(&source, &revision, &mut |_| {})?)?;
        Ok(files.iter().map(|file| file.size).sum())
    }

    /// Refuses another program's model that hone cannot run. Ollama, for one, writes some with a
    /// layout of its own.
    fn unless_unusable(&self, model: Model, records: &[Record]) -> Result<Model, StoreError> {
        if records.iter().any(|record| self.model(record) == model) {
            return Ok(model);
        }
        let Some(external) = self.external(records).into_iter().find(|it| it.model == model) else {
            return Ok(model);
        };
        let Err(error) = model.check() else { return Ok(model) };
        let (problem, instead) = (error.without_path(), nearest_catalogued(&external.ids[0]));
        Err(StoreError::Unusable { id: model.id, program: external.program, problem, instead })
    }

    fn acquire(
        &self,
        name: &str,
        source: &Source,
        external: &[ExternalModel],
        report: &mut dyn FnMut(Progress),
    ) -> Result<Model, StoreError> {
        let revision = Revision::of(&self.hub, source, report)?;
        let listing = listing(source, &revision, report)?;
        let files = wanted_files(source, &listing)?;
        let _lock = self.wait_for_lock(&revision, source.repo, &files[0].path)?;
        if let Some(fetched_meanwhile) = fetched_from(source, &self.records()?) {
            return Ok(self.model(fetched_meanwhile));
        }
        let copy = find_copy(&revision, &files, external, report)?;
        let lacking = match copy {
            Some(copy) => unsupported_reason(check_files(copy)),
            None => self.download(name, source, &revision, &files, report)?,
        };
        let paths: Vec<String> = files.iter().map(|file| file.path.clone()).collect();
        if copy.is_some() || lacking.is_some() {
            self.delete_unneeded(source.repo, &paths)?;
        }
        if let Some(problem) = lacking {
            let instead = nearest_supported(source, &revision, &listing, &files, report)
                .or_else(|| nearest_catalogued(source.name).filter(|_| source.id.is_none()));
            let model = format!("{}/{}", source.repo, paths[0]);
            return Err(StoreError::Lacking { model, problem, instead });
        }
        let encoder_files = encoder_files::published(&paths[0], &listing);
        let origin = Origin { repo: source.repo.into(), revision: revision.commit, files: paths };
        self.record(source, origin, encoder_files, copy)
    }

    pub(super) fn wait_for_lock(
        &self,
        revision: &Revision,
        repo: &str,
        first: &str,
    ) -> Result<Lock, StoreError> {
        revision.client.wait_for_lock(|| self.try_lock(repo, first))
    }

    /// Tells what hone lacks for the model, as soon as that shows.
    fn download(
        &self,
        name: &str,
        source: &Source,
        revision: &Revision,
        files: &[RemoteFile],
        report: &mut dyn FnMut(Progress),
    ) -> Result<Option<String>, StoreError> {
        let folder = &self.root.join(repo_folder(source.repo));
        let progress = download::plan(folder, files)?;
        if has_remote_header(files)
            && let Some(lacking) = remote_unsupported_reason(revision, files, report)?
        {
            return Ok(Some(lacking));
        }
        let mut download = Download { revision, folder, name, progress, report };
        download.begin(files)?;
        for file in files {
            download.fetch(file)?;
            // A folder's small files come first, and may rule the model out before its weights do.
            let checked = match &*file.path {
                CONFIG_FILE => check_graph(folder, Purpose::of(folder)),
                TOKENIZER_FILE => check_tokenizer(folder, Purpose::of(folder)),
                _ => Ok(()),
            };
            if let Some(lacking) = unsupported_reason(checked) {
                return Ok(Some(lacking));
            }
        }
        let first = Some(&*files[0].path).filter(|&first| first != CONFIG_FILE);
        Ok(unsupported_reason(check_files(
            &first.map_or(folder.clone(), |first| folder.join(first)),
        )))
    }

    fn record(
        &self,
        source: &Source,
        origin: Origin,
        encoder_files: Vec<String>,
        copy: Option<&PathBuf>,
    ) -> Result<Model, StoreError> {
        let (name, path) = match origin.files[0].as_str() {
            CONFIG_FILE => (source.name, repo_folder(source.repo)),
            file => (model_id(file), repo_folder(source.repo).join(file)),
        };
        let repo = format!("{}-{}", source.owner, source.name);
        let ids = candidates(source.id.unwrap_or(name), &[&repo], &path);
        let _lock = self.lock_records()?;
        let mut others = self.records()?;
        others.retain(|it| it.keeps_id() && it.path != path && Some(&it.path) != copy);
        // An update has moved a download, but it is still the same one.
        let is_same = |old: &Origin| {
            old.repo.eq_ignore_ascii_case(&origin.repo) && old.files.first() == origin.files.first()
        };
        others
            .retain(|it| it.revision_folder.is_none() || !it.origin.as_ref().is_some_and(is_same));
        let id = first_free(ids, |id| others.iter().any(|record| record.is_called(id)));
        let mut record = Record::new(&id, copy.cloned().unwrap_or(path));
        *if copy.is_some() { &mut record.copy_of } else { &mut record.origin } = Some(origin);
        record.encoder_files = Some(encoder_files);
        self.save(&record)
    }
}

/// What fetches exactly the files that a record once had.
pub(super) fn source_of(record: &Record) -> Option<Source<'_>> {
    let Origin { repo, revision, files } = record.source()?;
    let file = files.first().map(String::as_str).filter(|&first| first != CONFIG_FILE);
    Some(Source { revision: Some(revision), id: Some(&record.id), ..Source::in_repo(repo, file)? })
}

pub(super) fn listing(
    source: &Source,
    revision: &Revision,
    report: &mut dyn FnMut(Progress),
) -> Result<Vec<RemoteFile>, StoreError> {
    revision.files(report).map_err(|error| match (error, source.revision) {
        (StoreError::Status { status: 404, .. }, Some(_)) => {
            let label = source.quant.map(|label| format!(":{label}")).unwrap_or_default();
            StoreError::PinGone { repo: source.repo.into(), label }
        }
        (error, _) => error,
    })
}

fn wanted_files(source: &Source, listing: &[RemoteFile]) -> Result<Vec<RemoteFile>, StoreError> {
    let names = select(source, &Vec::from_iter(listing.iter().map(|it| it.path.as_str())))?;
    Ok(RemoteFile::named(&names, listing))
}

/// An external model with exactly the contents of `files`, whatever its name.
fn find_copy<'a>(
    revision: &Revision,
    files: &[RemoteFile],
    external: &'a [ExternalModel],
    report: &mut dyn FnMut(Progress),
) -> Result<Option<&'a PathBuf>, StoreError> {
    'external: for path in external.iter().map(|it| &it.model.path) {
        let parts: Vec<PathBuf> = match path.is_dir() {
            is_folder if is_folder != (files[0].path == CONFIG_FILE) => continue,
            true => files.iter().map(|file| path.join(&file.path)).collect(),
            false => model_files::parts(path),
        };
        let sizes = parts.iter().map(|part| fs::metadata(part).ok().map(|it| it.len()));
        if !sizes.eq(files.iter().map(|file| file.checksum().and(Some(file.size)))) {
            continue;
        }
        for (part, file) in parts.iter().zip(files) {
            if !is_copy(revision, part, file, report)? {
                continue 'external;
            }
        }
        return Ok(Some(path));
    }
    Ok(None)
}

/// Without the hub, an external model is matched by name, if it opens.
fn by_name(source: &Source, external: &[ExternalModel]) -> Option<Model> {
    let named = external.iter().filter_map(|it| Some((it.name_in(source.repo)?, it)));
    let usable: Vec<(&str, &ExternalModel)> =
        named.filter(|(_, it)| it.model.check().is_ok()).collect();
    let whole = |name: &str| format!("{}.gguf", model_id(name));
    let names: Vec<String> =
        usable.iter().filter(|it| it.0 != CONFIG_FILE).map(|it| whole(it.0)).collect();
    let found = match select(source, &Vec::from_iter(names.iter().map(String::as_str))) {
        Ok(chosen) => usable.iter().find(|it| whole(it.0) == chosen[0]),
        Err(_) => usable.iter().find(|it| it.0 == CONFIG_FILE && source.quant.is_none()),
    };
    let model = &found?.1.model;
    Some(Model { id: source.id.unwrap_or(&model.id).into(), path: model.path.clone() })
}
