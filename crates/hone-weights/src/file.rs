//! What both readers share: mapping a file, placing tensors in it, and saying what is wrong.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::Mmap;

use crate::{Tensor, TensorType};

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", .path.display())]
pub struct FileError {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is empty")]
    Empty,
    #[error("not a {expected} file{}", .found.map_or(String::new(), |it| format!(", but {it}")))]
    Foreign { expected: &'static str, found: Option<&'static str> },
    #[error("the file is truncated: it has {len} bytes, and {what} needs {needed}")]
    Truncated { what: String, needed: u64, len: u64 },
    #[error("the file is damaged: {0}")]
    Damaged(String),
    #[error("{0} is not supported")]
    Unsupported(String),
    #[error("tensor {tensor} has type {kind}, which is not supported")]
    TensorType { tensor: String, kind: String },
    #[error("part {part} of {parts} is missing")]
    MissingPart { part: usize, parts: usize },
}

impl Problem {
    pub(crate) fn at(self, path: &Path) -> FileError {
        FileError { path: path.to_owned(), problem: self }
    }

    /// Names the things that end up under a model's name by mistake.
    pub(crate) fn foreign(expected: &'static str, bytes: &[u8]) -> Self {
        let signatures: [(&[u8], _); 4] = [
            (b"version https://git-lfs", "a Git LFS pointer"),
            (b"<", "a web page"),
            (b"PK\x03\x04", "a ZIP archive or PyTorch checkpoint"),
            (b"GGUF", "a GGUF file"),
        ];
        let found = signatures.into_iter().find(|(start, _)| bytes.starts_with(start));
        Self::Foreign { expected, found: found.map(|(_, name)| name) }
    }
}

impl FileError {
    /// The user's next step.
    pub fn hint(&self) -> Option<String> {
        Some(match self.problem {
            Problem::Io(_) => return None,
            Problem::Foreign { .. } => "name a GGUF file or a safetensors folder".into(),
            Problem::Empty | Problem::Truncated { .. } | Problem::Damaged(_) => {
                "download the model again".into()
            }
            Problem::Unsupported(_) => "use a recent GGUF file of this model".into(),
            Problem::TensorType { .. } => {
                let types = Vec::from_iter(TensorType::in_gguf().map(|it| it.to_string()));
                let types = types.join(", ");
                format!("use a file such as Q4_K_M or Q8_0, whose tensors are among {types}")
            }
            Problem::MissingPart { .. } => "put all the parts in one folder".into(),
        })
    }
}

pub(crate) fn map(path: &Path) -> Result<Arc<Mmap>, Problem> {
    // Checked before opening, which would wait for ever on a pipe.
    match fs::metadata(path)? {
        found if !found.is_file() => return Err(io::Error::other("not a regular file").into()),
        found if found.len() == 0 => return Err(Problem::Empty),
        _ => {}
    }
    // SAFETY: weights are too large to copy, so we rely on nobody rewriting a loaded file in
    // place. Our own downloads replace files by renaming.
    #[allow(unsafe_code)]
    let mapped = unsafe { Mmap::map(&File::open(path)?) }?;
    Ok(Arc::new(mapped))
}

/// Reads a JSON file that stands beside the weights.
pub fn read_json(path: &Path) -> Result<serde_json::Value, FileError> {
    let file = map(path).map_err(|problem| problem.at(path))?;
    let text = hone_files::text::without_byte_order_mark(&file);
    // Python writes this word, which JSON lacks, into Nemotron's configurations.
    let finite = || String::from_utf8_lossy(text).replace("Infinity", "1e308");
    (serde_json::from_slice(text).or_else(|_| serde_json::from_str(&finite())))
        .map_err(|error| Problem::Damaged(error.to_string()).at(path))
}

/// The tensor at `offset`, once it is known to lie inside `file`.
pub(crate) fn place(
    file: &Arc<Mmap>,
    name: &str,
    kind: TensorType,
    shape: &[u64],
    offset: u64,
) -> Result<Tensor, Problem> {
    let damaged = |why: &str| Problem::Damaged(format!("tensor {name} {shape:?} {why}"));
    if shape.contains(&0) {
        return Err(damaged("is empty"));
    }
    let block_len = kind.block_len() as u64;
    if !shape[0].is_multiple_of(block_len) {
        return Err(damaged(&format!("does not fill whole {kind} blocks")));
    }
    let end = (shape.iter().try_fold(1u64, |values, &size| values.checked_mul(size)))
        .and_then(|values| (values / block_len).checked_mul(kind.block_bytes() as u64))
        .and_then(|bytes| bytes.checked_add(offset))
        .ok_or_else(|| damaged("is absurdly large"))?;
    let len = file.len() as u64;
    if end > len {
        return Err(Problem::Truncated { what: format!("tensor {name}"), needed: end, len });
    }
    let shape: Vec<usize> = shape.iter().map(|&size| size as usize).collect();
    Ok(Tensor::mapped(name, kind, &shape, file.clone(), offset as usize))
}

pub(crate) fn check_unique(tensors: &[Tensor]) -> Result<(), Problem> {
    let mut names = HashSet::new();
    match tensors.iter().find(|tensor| !names.insert(tensor.name())) {
        Some(tensor) => Err(Problem::Damaged(format!("tensor {} occurs twice", tensor.name()))),
        None => Ok(()),
    }
}
