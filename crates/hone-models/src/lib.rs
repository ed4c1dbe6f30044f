//! Model families: a checkpoint in, a graph out. Knows no device, block format or page.

mod builder;
mod checkpoint;
mod detect_purpose;
mod drafters;
mod error;
mod extended_window;
mod families;
mod family;
mod keys;
mod purpose;
mod text_encoder;
mod transformers;
mod unknown_keys;
mod vision;

pub use checkpoint::Checkpoint;
pub use drafters::DrafterFile;
pub use error::{ModelError, Reason};
pub use purpose::Purpose;
pub use text_encoder::TextEncoder;
pub use vision::ImageEncoder;
