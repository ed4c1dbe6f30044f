//! Finding and fetching a model's image encoder.

use std::fs;
use std::path::PathBuf;

use hone_image::ImageLayout;
use hone_models::ImageEncoder;
use hone_weights::{FileError, Problem};

use super::fetch::{listing, source_of};
use super::records::Record;
use crate::download::{self, Download};
use crate::file_selection::CONFIG_FILE;
use crate::hub::{RemoteFile, Revision};
use crate::ollama_manifest::Manifest;
use crate::{Model, Progress, Store, StoreError, encoder_files, home};

/// An encoder's metadata takes a few kilobytes.
const HEADER_BYTES: u64 = 1 << 18;

impl Model {
    /// [`Store::encoder`], in the user's own store.
    pub fn encoder(&self) -> Option<PathBuf> {
        Store::new(&home()).encoder(self)
    }

    /// How it sees. An error is the encoder's alone, and the model still reads text.
    pub fn image_layout(&self) -> Result<Option<ImageLayout>, FileError> {
        self.encoder().map_or(Ok(None), |path| ImageLayout::read(&path))
    }

    pub fn sees_images(&self) -> bool {
        matches!(self.image_layout(), Ok(Some(_)))
    }

    /// The weights of its encoder, if it has one that loads.
    pub fn encoder_bytes(&self) -> usize {
        let encoder = self.encoder().and_then(|path| ImageEncoder::open(&path).ok());
        encoder.map_or(0, |it| it.graph.weight_bytes())
    }
}

impl Store {
    /// An `mmproj` file, or the model's own folder if that has an encoder. No header is read, so
    /// it may be one that hone cannot run.
    pub fn encoder(&self, model: &Model) -> Option<PathBuf> {
        if let Some(manifest) = Manifest::of(model) {
            return manifest.encoder().filter(|it| it.is_file()).cloned();
        }
        let downloaded = self.record_of(model).and_then(|it| self.encoder_downloads(&it).pop());
        let downloaded = downloaded.filter(|it| it.is_file() && !model.path.is_dir());
        downloaded.or_else(|| encoder_files::beside(&model.path))
    }

    /// Downloads the encoder of a model from the hub, unless it is here or the repository is known
    /// to have none. One that hone cannot run is left there.
    pub fn fetch_encoder(
        &self,
        model: &Model,
        report: &mut dyn FnMut(Progress),
    ) -> Result<(), StoreError> {
        let Some(record) = self.record_of(model).filter(|it| self.may_lack_encoder(it)) else {
            return Ok(());
        };
        let Some(source) = source_of(&record) else { return Ok(()) };
        let revision = Revision::of(&self.hub, &source, report)?;
        let listing = listing(&source, &revision, report)?;
        let names = encoder_files::published(source.quant.unwrap_or(CONFIG_FILE), &listing);
        let files = RemoteFile::named(&names, &listing);
        self.note_encoder(model, names)?;
        let Some(first) = files.first() else { return Ok(()) };
        if !model.path.is_dir() && is_unsupported(&revision, first, report)? {
            return Ok(());
        }
        let _lock = self.wait_for_lock(&revision, source.repo, &first.path)?;
        let folder = &self.root.join(record.folder());
        let (name, progress) = (&model.id, download::plan(folder, &files)?);
        let mut download = Download { revision: &revision, folder, name, progress, report };
        files.iter().try_for_each(|file| download.fetch(file))
    }

    fn may_lack_encoder(&self, record: &Record) -> bool {
        let model = self.model(record);
        // Another program's folder is only ever read.
        if record.origin.is_none() && (model.path.is_dir() || self.encoder(&model).is_some()) {
            return false;
        }
        record.encoder_files.is_none()
            || self.encoder_downloads(record).iter().any(|it| !it.exists())
    }

    /// It comes before the download, so that removing the model also deletes an unfinished one.
    fn note_encoder(&self, model: &Model, files: Vec<String>) -> Result<(), StoreError> {
        let _lock = self.lock_records()?;
        let Some(mut record) = self.record_of(model) else { return Ok(()) };
        record.encoder_files = Some(files);
        self.save(&record).map(drop)
    }
}

/// Told from its header. Damage is for the checksum to judge.
fn is_unsupported(
    revision: &Revision,
    file: &RemoteFile,
    report: &mut dyn FnMut(Progress),
) -> Result<bool, StoreError> {
    let range = 0..file.size.min(HEADER_BYTES);
    let start = revision.client.read(revision.file_url(file), range, report)?;
    let copy = tempfile::NamedTempFile::new().and_then(|it| fs::write(&it, start).map(|()| it));
    Ok(copy.is_ok_and(|copy| {
        let layout = ImageLayout::read(copy.path());
        matches!(layout, Ok(None) | Err(FileError { problem: Problem::Unsupported(_), .. }))
    }))
}
