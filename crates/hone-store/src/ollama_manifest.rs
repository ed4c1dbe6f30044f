//! The manifest in which Ollama lists a model's files.

use std::path::{Path, PathBuf};

const LAYER_PREFIX: &str = "application/vnd.ollama.image.";

/// Each layer's kind, such as `model` or `system`, and its file.
pub(crate) struct Manifest(pub Vec<(String, PathBuf)>);

impl Manifest {
    pub fn read(root: &Path, path: &Path) -> Option<Self> {
        let manifest = hone_weights::read_json(path).ok()?;
        let layers = manifest["layers"].as_array()?.iter().filter_map(|layer| {
            let kind = layer["mediaType"].as_str()?.strip_prefix(LAYER_PREFIX)?;
            let hash = layer["digest"].as_str()?.strip_prefix("sha256:")?;
            let blob = root.join("blobs").join(format!("sha256-{hash}"));
            hash.chars().all(|it| it.is_ascii_hexdigit()).then(|| (kind.to_owned(), blob))
        });
        Some(Self(layers.collect()))
    }

    pub fn weights(&self) -> Option<&PathBuf> {
        self.layer("model")
    }

    pub fn encoder(&self) -> Option<&PathBuf> {
        self.layer("projector")
    }

    fn layer(&self, wanted: &str) -> Option<&PathBuf> {
        self.0.iter().find(|(kind, _)| kind == wanted).map(|(_, blob)| blob)
    }
}
