//! Why a checkpoint cannot be run.

use std::path::PathBuf;

use hone_graph::GraphError;
use hone_weights::FileError;

use crate::families::FAMILIES;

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

impl ModelError {
    /// The user's next step.
    pub fn hint(&self) -> Option<String> {
        let reason = match self {
            Self::File(error) => return error.hint(),
            Self::Refused { reason, .. } => reason,
        };
        Some(match reason {
            Reason::Architecture(_) => {
                format!("use a model of one of {}", FAMILIES.map(|family| family.name).join(", "))
            }
            Reason::Unsupported(_) | Reason::UnknownKey(_) => {
                "use a plain GGUF file of this model, such as Q4_K_M".into()
            }
            _ => "download the model again, or use another conversion of it".into(),
        })
    }
}
