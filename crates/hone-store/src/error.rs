//! Why a model could not be found, fetched or stored.

use std::io;
use std::path::{Path, PathBuf};

use hone_chat::OpenError;
use hone_models::ModelError;

use crate::{ExternalProgram, MissingModel};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{name} is not a file, a folder, a stored model or one of the catalogue")]
    Unknown { name: String, nearest: Vec<String> },
    #[error("{0} is not a stored model")]
    NotStored(String),
    #[error("hone cannot use {id}, which {program} holds: {problem}")]
    Unusable { id: String, program: ExternalProgram, problem: String, instead: Option<String> },
    #[error("hone cannot run {model}: {problem}")]
    Lacking { model: String, problem: String, instead: Option<String> },
    #[error("hone cannot use {id}, which Ollama holds: {problem}")]
    Modelfile { id: String, problem: String },
    #[error("{} is stored, but its files are gone from {}", .0.model.id, .0.model.path.display())]
    Gone(MissingModel),
    #[error("hone fetches a repository's latest revision, and not {revision}")]
    OtherRevision { revision: String, latest: String },
    #[error("{repo} no longer has the revision that this model comes from")]
    PinGone { repo: String, label: String },
    #[error("{repo} no longer has {file}")]
    Withdrawn { repo: String, file: String },
    #[error("{id} stays as it is, since hone cannot run its new revision: {problem}")]
    UnusableUpdate { id: String, problem: String },
    #[error("{url} is in a gated repository")]
    Gated { url: String },
    #[error("{url} answered 429: there have been too many requests")]
    RateLimited { url: String, seconds: Option<u64> },
    #[error("{0} is being fetched")]
    BeingFetched(String),
    #[error("the download was cancelled")]
    Cancelled,
    #[error("{0} is not of the form hf:OWNER/REPO[:QUANT]")]
    BadSource(String),
    #[error("{repo} has no {wanted}")]
    NoSuchFile { repo: String, wanted: String, available: Vec<String> },
    #[error("{repo} lacks {part}, one of the model's parts")]
    MissingPart { repo: String, part: String },
    #[error("{url} answered {status}")]
    Status { url: String, status: u16 },
    #[error("cannot fetch {url}: {cause}")]
    Network { url: String, cause: String },
    #[error("{file} arrived damaged twice: it does not have its published size and checksum")]
    Checksum { file: String },
    #[error("the download needs {} MB, but {} MB is free in {}", .needed / 1_000_000, .free / 1_000_000, .folder.display())]
    NoSpace { needed: u64, free: u64, folder: PathBuf },
    #[error("the id {0} belongs to another stored model")]
    IdTaken(String),
    #[error("{} was written by a newer hone", .0.display())]
    NewerRecord(PathBuf),
    #[error("{}: {cause}", .path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error(transparent)]
    Tokenizer(#[from] OpenError),
}

impl MissingModel {
    /// What is wrong, with its fix as the hint.
    pub fn error(&self) -> StoreError {
        StoreError::Gone(self.clone())
    }
}

impl StoreError {
    /// The hub could not be reached, or would not give what was asked for.
    pub fn is_unanswered(&self) -> bool {
        use StoreError::{Gated, Network, PinGone, RateLimited, Status, Withdrawn};
        matches!(
            self,
            Network { .. }
                | Status { .. }
                | RateLimited { .. }
                | Gated { .. }
                | PinGone { .. }
                | Withdrawn { .. }
        )
    }

    /// The user's next step.
    pub fn hint(&self) -> Option<String> {
        Some(match self {
            Self::Unknown { name, .. }
                if name.matches('/').count() == 1 && !name.ends_with(".gguf") =>
            {
                format!("for a Hugging Face repository, write hf:{name}")
            }
            Self::Unknown { name, .. } if Path::new(name).is_absolute() => "check the path".into(),
            Self::Unknown { nearest, .. } if !nearest.is_empty() => {
                format!("did you mean {}?", nearest.join(" or "))
            }
            Self::Unusable { instead: Some(name), .. } => {
                format!("`hone pull {name}` fetches the nearest model of the catalogue")
            }
            Self::Lacking { instead: Some(name), .. } => {
                format!("`hone pull {name}` fetches the nearest that runs")
            }
            Self::Modelfile { .. } => {
                "create it in Ollama without that, or merge an adapter into the weights".into()
            }
            Self::Gone(MissingModel { model, can_fetch }) => {
                let (id, forget) = (&model.id, format!("`hone rm {}` forgets it", model.id));
                match can_fetch {
                    true => format!("`hone pull {id}` fetches it again, and {forget}"),
                    false => format!("`hone pull PATH` lists it in its new place, and {forget}"),
                }
            }
            Self::OtherRevision { latest, .. } => format!("{latest} names the latest one"),
            Self::Unknown { .. }
            | Self::BadSource(_)
            | Self::Unusable { .. }
            | Self::Lacking { .. } => {
                "`hone list` names the models here, and `hone recommend` those to fetch".into()
            }
            Self::NotStored(name) => format!("`hone pull {name}` fetches it"),
            Self::PinGone { repo, label } => format!("hf:{repo}{label} names the latest one"),
            Self::Withdrawn { repo, .. } => {
                format!("hf:{repo}:QUANT names one of its present files")
            }
            Self::UnusableUpdate { .. } => "upgrade hone, or try again later".into(),
            Self::Gated { .. } => {
                "accept its terms on the repository's page, and run `hf auth login` or set HF_TOKEN"
                    .into()
            }
            Self::RateLimited { seconds, .. } => {
                let when = seconds.map_or("a few minutes".into(), |it| format!("{it} s"));
                format!("try again in {when} to resume; HF_TOKEN raises the limit")
            }
            Self::BeingFetched(_) => "end that download first".into(),
            Self::Cancelled => "fetching the model again resumes".into(),
            Self::NoSuchFile { available, .. } if !available.is_empty() => {
                format!("after the colon, name one of {}", available.join(", "))
            }
            Self::NoSuchFile { .. } | Self::MissingPart { .. } => "try another repository".into(),
            Self::Status { status: 401 | 403 | 404, .. } => {
                "check the name; a private or gated repository also needs HF_TOKEN".into()
            }
            Self::Status { .. } | Self::Network { .. } => {
                "try again to resume; HF_ENDPOINT names a mirror".into()
            }
            Self::Checksum { .. } => "try again, or check the proxy or mirror".into(),
            Self::NoSpace { .. } => "free some space, or set HONE_HOME to a larger disk".into(),
            Self::IdTaken(_) => "try again, which gives it another id".into(),
            Self::NewerRecord(_) => "upgrade hone".into(),
            Self::Io { cause, .. } if cause.kind() == io::ErrorKind::StorageFull => {
                "free some space, and try again to resume".into()
            }
            Self::Io { .. } => return None,
            Self::Model(error) => return error.hint(),
            Self::Tokenizer(error) => return error.hint(),
        })
    }

    /// For where the model is named already.
    pub(crate) fn without_path(&self) -> String {
        match self {
            Self::Model(ModelError::File(error)) => error.problem.to_string(),
            Self::Model(ModelError::Refused { reason, .. }) => reason.to_string(),
            Self::Tokenizer(OpenError::Tokenizer { problem, .. })
            | Self::Modelfile { problem, .. } => problem.clone(),
            Self::Gone(_) => "its files are gone".into(),
            other => other.to_string(),
        }
    }

    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    pub(crate) fn network(url: &str, cause: impl ToString) -> Self {
        Self::Network { url: url.to_owned(), cause: cause.to_string() }
    }

    /// Whether asking again may help.
    pub(crate) fn is_passing(&self) -> bool {
        use StoreError::{Network, RateLimited, Status};
        matches!(self, Network { .. } | RateLimited { .. } | Status { status: 408 | 500.., .. })
    }
}
