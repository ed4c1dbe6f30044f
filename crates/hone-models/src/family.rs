//! What a family's file provides.

use hone_graph::{CacheFormat, Graph};

use crate::Reason;
use crate::builder::ModelBuilder;
use crate::transformers::TransformersMapping;

#[derive(Debug)]
pub struct Family {
    /// GGUF's `general.architecture`.
    pub name: &'static str,
    pub describe: fn(ModelBuilder) -> Result<Graph, Reason>,
    /// The smallest format that the family is not known to suffer from.
    pub cache_format: CacheFormat,
    pub transformers: TransformersMapping,
}
