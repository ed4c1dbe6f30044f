//! The built-in list of models, and how their names are read. Knows nothing of files, the network
//! or devices.

mod entries;
mod name;
mod text_encoders;

pub use entries::{
    Drafter, Entry, INDEX, Quant, Sampling, Score, catalog, catalog_ids, is_download, look_up,
    nearest, nearest_catalogued,
};
pub use name::{canonical_name, without_separators};
pub use text_encoders::{TextEncoderEntry, look_up_text_encoder, text_encoders};
