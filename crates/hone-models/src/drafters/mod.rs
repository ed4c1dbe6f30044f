//! Drafters that come in a file of their own, each trained for one model.

mod block_convolution;
mod dflash;
mod gemma4_assistant;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hone_weights::{Gguf, Metadata, Tensor};

use crate::builder::{DescribeDrafter, MAX_WIDTH, ModelBuilder, SeparateDrafter};
use crate::keys::Keys;
use crate::{ModelError, Reason};

const PREFIX: &str = "drafter.";

/// A drafter's GGUF file, opened but not read. Its keys are not vetted as a model's are, since no
/// draft can change a reply.
#[derive(Debug)]
pub struct DrafterFile {
    path: PathBuf,
    metadata: Metadata,
    /// By their names in the file. They are renamed, since the model has tensors of the same names.
    tensors: BTreeMap<String, Tensor>,
}

impl DrafterFile {
    pub fn open(path: &Path) -> Result<Self, ModelError> {
        Ok(Self::from_gguf(path, Gguf::open(path)?))
    }

    /// A drafter of parts that are at hand. `path` only names it in errors.
    pub fn from_gguf(path: &Path, Gguf { metadata, tensors }: Gguf) -> Self {
        let named = |tensor: Tensor| {
            let name = tensor.name().to_owned();
            let tensor = tensor.renamed(&format!("{PREFIX}{name}"));
            (name, tensor)
        };
        Self { path: path.to_owned(), metadata, tensors: tensors.into_iter().map(named).collect() }
    }

    /// Whether a graph has this tensor from a drafter's file.
    pub fn is_source_of(tensor: &Tensor) -> bool {
        tensor.name().starts_with(PREFIX)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn join<'a>(&'a self, model: ModelBuilder<'a>) -> Result<ModelBuilder<'a>, Reason> {
        let key = "general.architecture";
        let name = self.metadata.string(key).ok_or_else(|| Reason::MissingKey(key.into()))?;
        let (tensors, keys) = (&self.tensors, Keys::new(&self.metadata, name));
        let (describe, width_key, taps): (DescribeDrafter, _, _) = match name {
            "dflash" => (dflash::describe, "embedding_length", dflash::taps(tensors, keys)?),
            "gemma4-assistant" => (gemma4_assistant::describe, "embedding_length_out", Vec::new()),
            _ => return Err(Reason::DrafterArchitecture(name.into())),
        };
        let wanted = keys.count(width_key, 1..=MAX_WIDTH)?;
        let width = model.keys.count("embedding_length", 1..=MAX_WIDTH)?;
        if wanted != width {
            return Err(Reason::OtherTarget(format!("one of width {wanted}, and not {width}")));
        }
        Ok(model.with_drafter(SeparateDrafter { tensors, keys, describe, taps, features: None }))
    }
}
