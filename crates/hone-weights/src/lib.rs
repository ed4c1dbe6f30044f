//! Weight files and their block formats. Knows nothing of models or devices.

mod blocks;
mod error;
mod file;
mod gguf;
mod json;
mod metadata;
mod minifloats;
mod packed;
mod rearranged;
pub mod safetensors;
mod tensor;

pub use blocks::{Field, Grid, TensorType, codebooks};
pub use error::{FileError, Problem};
pub use gguf::{Gguf, SplitName};
pub use json::{read_json, read_optional_json};
pub use metadata::{Metadata, Strings, Value};
pub use packed::Packing;
pub use tensor::Tensor;
