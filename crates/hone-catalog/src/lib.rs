//! The built-in list of models, and how their names are read. Knows nothing of files, the network
//! or devices.

mod entries;
mod name;
mod suggestions;
mod text_encoders;

pub use entries::{Drafter, Entry, INDEX, Quant, Sampling, Score, catalog, is_download, look_up};
pub use name::{canonical_name, without_separators};
pub use suggestions::{catalog_ids, nearest, nearest_catalogued};
pub use text_encoders::{TextEncoderEntry, look_up_text_encoder, text_encoders};
