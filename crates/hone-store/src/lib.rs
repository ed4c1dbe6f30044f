//! Finds, downloads and removes models, and keeps their records. Knows nothing of devices or
//! serving.

mod archive;
mod compatibility;
mod download;
mod encoder_files;
mod error;
mod external_models;
mod external_program;
mod file_selection;
mod home;
mod hub;
mod hub_source;
mod id_candidates;
pub mod json_cache;
mod model;
pub mod model_files;
mod modelfile;
mod ollama_manifest;
mod progress;
pub mod saved_context;
mod store;

pub use archive::Archive;
pub use error::StoreError;
pub use external_models::ExternalFolders;
pub use external_program::ExternalProgram;
pub use home::{home, variable};
pub use hub::Hub;
pub use model::{MissingModel, Model};
pub use modelfile::Modelfile;
pub use progress::Progress;
pub use store::inventory::ListEntry;
pub use store::open::Store;
pub use store::unfinished_downloads::UnfinishedDownload;
pub use store::update::Update;
