//! Finding a model's image encoder.

use std::path::PathBuf;

use crate::ollama_manifest::Manifest;
use crate::{Model, Store, encoder_files, home};

impl Model {
    /// [`Store::encoder`], in the user's own store.
    pub fn encoder(&self) -> Option<PathBuf> {
        Store::new(&home()).encoder(self)
    }
}

impl Store {
    /// An `mmproj` file, or the model's own folder if that has an encoder. No header is read, so
    /// it may be one that hone cannot run.
    pub fn encoder(&self, model: &Model) -> Option<PathBuf> {
        match Manifest::of(model) {
            Some(manifest) => manifest.encoder().filter(|it| it.is_file()).cloned(),
            None => encoder_files::beside(&model.path),
        }
    }
}
