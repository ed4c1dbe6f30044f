//! Whether hone can run a model, told from its header: on disk, or before it is downloaded.

use std::fs::{self, File};
use std::path::Path;

use hone_chat::{Chat, OpenError, Settings};
use hone_embed::EncoderTokenizer;
use hone_models::{Checkpoint, ModelError, Purpose, TextEncoder};
use hone_weights::{FileError, Metadata, Problem};

use crate::file_selection::{alternatives, is_gguf_model, model_id, parts};
use crate::hub::{RemoteFile, Revision};
use crate::hub_source::Source;
use crate::{Model, Modelfile, Progress, StoreError};

/// The first read of a header. Each further one makes four times as much.
const FIRST_BYTES: u64 = 1 << 20;
const MAX_HEADER_BYTES: u64 = 1 << 28;
/// Each costs a header, of about 10 MB.
const MAX_ALTERNATIVES: usize = 4;

impl Model {
    /// Refuses a model that could not be served. No weight is read.
    pub fn check(&self) -> Result<(), StoreError> {
        Modelfile::of(self)?;
        check_files(&self.path)
    }

    /// It reads the model's header.
    pub fn purpose(&self) -> Purpose {
        Purpose::of(&self.path)
    }
}

pub fn check_files(path: &Path) -> Result<(), StoreError> {
    let purpose = Purpose::of(path);
    check_graph(path, purpose)?;
    check_tokenizer(path, purpose)
}

pub fn check_graph(path: &Path, purpose: Purpose) -> Result<(), StoreError> {
    match purpose {
        Purpose::Chat => drop(Checkpoint::open(path)?.graph()?),
        _ => drop(TextEncoder::open(path)?),
    }
    Ok(())
}

/// A template that fails is no reason to refuse a model, since a setting replaces it.
pub fn check_tokenizer(path: &Path, purpose: Purpose) -> Result<(), StoreError> {
    if purpose != Purpose::Chat {
        return Ok(EncoderTokenizer::open(path).map(drop)?);
    }
    match Chat::open(path, &Settings::default()) {
        Err(error @ OpenError::Tokenizer { .. }) => Err(error.into()),
        _ => Ok(()),
    }
}

/// What hone lacks, if that is why a check failed. Damage is for checksums and the loader to judge.
pub fn unsupported_reason(checked: Result<(), StoreError>) -> Option<String> {
    let error = checked.err()?;
    let is_lack = match &error {
        StoreError::Model(ModelError::File(FileError { problem, .. })) => {
            matches!(problem, Problem::TensorType { .. } | Problem::Unsupported(_))
        }
        other => matches!(other, StoreError::Model(_) | StoreError::Tokenizer(_)),
    };
    is_lack.then(|| error.without_path())
}

/// Whether reading the headers of `files` takes less than downloading them.
pub fn has_remote_header(files: &[RemoteFile]) -> bool {
    files[0].path.ends_with(".gguf") && files.iter().any(|file| file.size > FIRST_BYTES)
}

/// What hone lacks for a GGUF model on the hub. Its headers go into files with holes for weights.
pub fn remote_unsupported_reason(
    revision: &Revision,
    files: &[RemoteFile],
    report: &mut dyn FnMut(Progress),
) -> Result<Option<String>, StoreError> {
    // Without room for this, the model is still checked once it has arrived.
    let Ok(folder) = tempfile::tempdir() else { return Ok(None) };
    let place = |file: &RemoteFile| folder.path().join(file.path.rsplit('/').next().unwrap_or(""));
    for file in files {
        let (path, mut start) = (place(file), Vec::new());
        while (start.len() as u64) < file.size.min(MAX_HEADER_BYTES) {
            let len = start.len() as u64;
            let range = len..(4 * len).max(FIRST_BYTES).min(file.size);
            start.extend(revision.client.read(revision.file_url(file), range, report)?);
            let Ok(()) = fs::write(&path, &start) else { return Ok(None) };
            match Metadata::read(&path) {
                Err(FileError { problem: Problem::Truncated { .. }, .. }) => {}
                Err(error) => return Ok(unsupported_reason(Err(ModelError::from(error).into()))),
                Ok(_) => break,
            }
        }
        let grown = File::options().write(true).open(&path).and_then(|it| it.set_len(file.size));
        let Ok(()) = grown else { return Ok(None) };
    }
    let first = place(&files[0]);
    let checked = Checkpoint::check_without_weights(&first).map_err(StoreError::from);
    Ok(unsupported_reason(checked.and_then(|()| check_tokenizer(&first, Purpose::of(&first)))))
}

/// The `hf:` name of the repository's model that runs and is nearest in size to `refused`.
pub fn nearest_supported(
    source: &Source,
    revision: &Revision,
    listing: &[RemoteFile],
    refused: &[RemoteFile],
    report: &mut dyn FnMut(Progress),
) -> Option<String> {
    let paths: Vec<&str> = listing.iter().map(|file| &*file.path).collect();
    let size = |files: &[RemoteFile]| files.iter().map(|file| file.size as f64).sum::<f64>();
    let files_of = |path| Some(RemoteFile::named(&parts(source, path, &paths).ok()?, listing));
    let others = alternatives(&paths).filter(|&path| path != refused[0].path);
    let mut others: Vec<Vec<RemoteFile>> = others.filter_map(files_of).collect();
    let distance = |files: &[RemoteFile]| (size(files) / size(refused)).ln().abs();
    others.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
    let runs = |files: &Vec<RemoteFile>| {
        matches!(remote_unsupported_reason(revision, files, report), Ok(None))
    };
    let path = &others.into_iter().take(MAX_ALTERNATIVES).find(runs)?[0].path;
    let namesakes = paths.iter().filter(|it| is_gguf_model(it) && model_id(it) == model_id(path));
    let label = if namesakes.count() == 1 { model_id(path) } else { path };
    Some(format!("hf:{}:{label}", source.repo))
}
