//! A model on this machine.

use std::path::PathBuf;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Model {
    pub id: String,
    /// A GGUF file or a safetensors folder.
    pub path: PathBuf,
}

/// A stored model whose files are gone. [`Store::remove`] forgets it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MissingModel {
    pub model: Model,
    /// It came from the hub, so [`Store::fetch`] brings it back by its id.
    pub can_fetch: bool,
}
