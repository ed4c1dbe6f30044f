//! What a family's file provides.

use hone_graph::{CacheFormat, Graph, Value};

use crate::Reason;
use crate::builder::ModelBuilder;
use crate::transformers::TransformersMapping;

/// For a text encoder, which of a row's three positions is its place in the text, and which its token type.
pub(crate) const POSITION_AXIS: usize = 0;
pub(crate) const TOKEN_TYPE_AXIS: usize = 1;

#[derive(Debug)]
pub struct Family {
    /// GGUF's `general.architecture`.
    pub name: &'static str,
    pub describe: fn(ModelBuilder) -> Result<Graph, Reason>,
    /// The smallest format that the family is not known to suffer from.
    pub cache_format: CacheFormat,
    pub transformers: TransformersMapping,
}

/// A family of models that embed or rerank text.
#[derive(Debug)]
pub struct EncoderFamily {
    /// GGUF's `general.architecture`.
    pub name: &'static str,
    /// From the tokens to the last hidden states.
    pub describe: fn(&mut ModelBuilder) -> Result<Value, Reason>,
}
