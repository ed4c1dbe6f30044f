//! Why a checkpoint cannot be run.

use std::path::{Path, PathBuf};

use hone_graph::GraphError;
use hone_weights::FileError;

use crate::Purpose;

#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{}: {reason}", .path.display())]
    Refused { path: PathBuf, reason: Reason },
}

#[derive(Debug, thiserror::Error)]
pub enum Reason {
    #[error("the architecture {0:?} is not supported")]
    Architecture(String),
    #[error("the architecture {0:?} is not supported for embedding or reranking")]
    EncoderArchitecture(String),
    #[error("it is {0}, which does not write text")]
    NotForChat(Purpose),
    #[error("the cross-encoder lacks its pooler (cls.weight), without which its scores are wrong")]
    NoPooler,
    #[error("the architecture {0:?} is not that of a drafter which hone supports")]
    DrafterArchitecture(String),
    #[error("it is a drafter for another model: {0}")]
    OtherTarget(String),
    #[error("{0} is not supported")]
    Unsupported(String),
    #[error("the key {0} is not supported, and ignoring it could change the results")]
    UnknownKey(String),
    #[error("{0} is missing")]
    MissingKey(String),
    #[error("{key} is {found}, but must be {expected}")]
    WrongKey { key: String, found: String, expected: String },
    #[error(transparent)]
    Tensors(#[from] GraphError),
}

impl Reason {
    pub(crate) fn at(self, path: &Path) -> ModelError {
        ModelError::Refused { path: path.to_owned(), reason: self }
    }
}
