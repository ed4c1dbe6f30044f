//! What can be wrong with a model's file.

use std::io;
use std::path::{Path, PathBuf};

use crate::TensorType;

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
