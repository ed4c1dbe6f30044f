//! A model's files, opened but not read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hone_graph::{CacheFormat, Graph};
use hone_weights::{Gguf, Metadata, Tensor, TensorType};

use crate::builder::{MAX_HEAD_SIZE, ModelBuilder};
use crate::families::{ENCODER_FAMILIES, FAMILIES};
use crate::family::Family;
use crate::keys::{Keys, MAX_CONTEXT};
use crate::{
    DrafterFile, ModelError, Purpose, Reason, TextEncoder, extended_window, transformers,
    unknown_keys,
};

/// A GGUF file, or a safetensors folder presented under GGUF's names.
#[derive(Debug)]
pub struct Checkpoint {
    path: PathBuf,
    family: &'static Family,
    metadata: Metadata,
    context_length: usize,
    tensors: BTreeMap<String, Tensor>,
    is_folder: bool,
}

impl Checkpoint {
    pub fn open(path: &Path) -> Result<Self, ModelError> {
        if !path.is_dir() {
            return Self::from_gguf(path, Gguf::open(path)?);
        }
        require_chat(transformers::purpose(path), path)?;
        Self::new(path, transformers::open(path)?, true).map_err(|reason| reason.at(path))
    }

    /// A checkpoint of parts that are at hand. `path` only names it in errors.
    pub fn from_gguf(path: &Path, gguf: Gguf) -> Result<Self, ModelError> {
        require_chat(Purpose::of_gguf(&gguf), path)?;
        Self::new(path, gguf, false).map_err(|reason| reason.at(path))
    }

    /// Checks a GGUF file of which only the header is there, with holes for its weights.
    pub fn check_without_weights(path: &Path) -> Result<(), ModelError> {
        let mut gguf = Gguf::open(path)?;
        // A few vectors are read while the graph is built, and must be positive.
        let is_vector = |it: &&mut Tensor| {
            it.rows() == 1 && it.kind() == TensorType::F32 && it.columns() <= MAX_HEAD_SIZE
        };
        for vector in gguf.tensors.iter_mut().filter(is_vector) {
            *vector = Tensor::from_f32(vector.name(), vector.shape(), &vec![1.0; vector.columns()]);
        }
        match Purpose::of_gguf(&gguf) {
            Purpose::Chat => Self::from_gguf(path, gguf)?.graph().map(drop),
            _ => TextEncoder::from_gguf(path, gguf).map(drop),
        }
    }

    fn new(path: &Path, Gguf { metadata, tensors }: Gguf, is_folder: bool) -> Result<Self, Reason> {
        let key = "general.architecture";
        let name = metadata.string(key).ok_or_else(|| Reason::MissingKey(key.into()))?;
        let family = FAMILIES.into_iter().find(|family| family.name == name);
        let family = family.ok_or_else(|| Reason::Architecture(name.into()))?;
        let context_length = Keys::new(&metadata, name).count("context_length", 1..=MAX_CONTEXT)?;
        if !is_folder {
            unknown_keys::check(&metadata, name)?;
        }
        let tensors = tensors.into_iter().map(|it| (it.name().to_owned(), it)).collect();
        Ok(Self { path: path.to_owned(), family, metadata, context_length, tensors, is_folder })
    }

    /// Describes the model, and checks every tensor's presence and shape. No matrix is read.
    pub fn graph(&self) -> Result<Graph, ModelError> {
        self.describe(false)
    }

    /// The same, with a draft entry if the file has an MTP block.
    pub fn graph_with_mtp(&self) -> Result<Graph, ModelError> {
        self.describe(true)
    }

    /// The same, with a drafter from another file in place of that. Errors name the drafter's file.
    pub fn graph_with_drafter(&self, drafter: &DrafterFile) -> Result<Graph, ModelError> {
        let joined = self.builder(false).and_then(|it| drafter.join(it));
        joined.and_then(self.family.describe).map_err(|reason| reason.at(drafter.path()))
    }

    fn describe(&self, wants_mtp: bool) -> Result<Graph, ModelError> {
        let described = self.builder(wants_mtp).and_then(self.family.describe);
        described.map_err(|reason| reason.at(&self.path))
    }

    fn builder(&self, wants_mtp: bool) -> Result<ModelBuilder<'_>, Reason> {
        let keys = Keys::new(&self.metadata, self.family.name);
        ModelBuilder::new(&self.tensors, keys, self.is_folder, wants_mtp)
    }

    /// GGUF's name for the family.
    pub fn architecture(&self) -> &str {
        self.family.name
    }

    /// The window that the model was trained for.
    pub fn context_length(&self) -> usize {
        self.context_length
    }

    /// How far its makers extend it with YaRN, if they do and the file does not.
    pub fn longest_extension(&self) -> Option<usize> {
        extended_window::longest(&self.metadata, self.family.name)
    }

    /// Turns YaRN on if `window` is within that extension, and returns its factor.
    pub fn extend_window(&mut self, window: usize) -> Option<usize> {
        extended_window::extend(&mut self.metadata, self.family.name, window)
    }

    /// The smallest format that `--kv auto` tries for this model.
    pub fn cache_format(&self) -> CacheFormat {
        self.family.cache_format
    }

    /// A folder has only its hyperparameters here, and no tokenizer.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

fn require_chat(purpose: Purpose, path: &Path) -> Result<(), ModelError> {
    if purpose == Purpose::Chat { Ok(()) } else { Err(Reason::NotForChat(purpose).at(path)) }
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
            Reason::EncoderArchitecture(_) => {
                format!("use a model of one of {}", ENCODER_FAMILIES.map(|it| it.name).join(", "))
            }
            Reason::NotForChat(purpose) => {
                format!("name a chat model; `hone serve` offers this one at {}", purpose.route())
            }
            Reason::DrafterArchitecture(_) | Reason::OtherTarget(_) => {
                "use a DFlash, DFlash2, DSpark or Gemma assistant file made for this model".into()
            }
            Reason::NoPooler => "use the model's safetensors folder".into(),
            Reason::Unsupported(_) | Reason::UnknownKey(_) => {
                "use a plain GGUF file of this model, such as Q4_K_M".into()
            }
            _ => "download the model again, or use another conversion of it".into(),
        })
    }
}
