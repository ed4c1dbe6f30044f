//! Weight files and their block formats. Knows nothing of models or devices.

mod blocks;
mod file;
mod gguf;
mod metadata;
mod minifloats;
mod packed;
mod rearranged;
pub mod safetensors;
mod tensor;

pub use blocks::{Field, Grid, TensorType, codebooks};
pub use file::{FileError, Problem, read_json};
pub use gguf::{Gguf, SplitName};
pub use metadata::{Metadata, Strings, Value};
pub use packed::Packing;
pub use tensor::Tensor;
