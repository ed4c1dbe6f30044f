//! Telling from a model's files what it is for.

use std::path::Path;

use hone_weights::Gguf;

use crate::families::ENCODER_ONLY;
use crate::keys::pooling_type;
use crate::purpose::Purpose;
use crate::transformers;

impl Purpose {
    /// A model that cannot be read counts as a chat model, and opening it tells what is wrong.
    pub fn of(path: &Path) -> Self {
        match path.is_dir() {
            true => transformers::purpose(path),
            false => Gguf::open(path).map_or(Self::Chat, |gguf| Self::of_gguf(&gguf)),
        }
    }

    pub(crate) fn of_gguf(Gguf { metadata, tensors }: &Gguf) -> Self {
        let architecture = metadata.string("general.architecture").unwrap_or_default();
        let pooling = metadata.integer(&format!("{architecture}.pooling_type")).unwrap_or(0);
        let has_classifier = tensors.iter().any(|tensor| tensor.name().starts_with("cls."));
        let pools = (pooling_type::MEAN..=pooling_type::LAST).contains(&pooling);
        match () {
            () if has_classifier || pooling == pooling_type::RANK => Self::Reranking,
            () if pools || ENCODER_ONLY.contains(&architecture) => Self::Embedding,
            () => Self::Chat,
        }
    }
}
