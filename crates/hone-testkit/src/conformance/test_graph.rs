//! A graph to try on a device, and how far the results may be from the reference.

use hone_graph::{CacheFormat, Device, Graph, Part};

/// Loads a graph on the device under test.
pub type Load<'a> = &'a dyn Fn(Graph, CacheFormat) -> Box<dyn Device>;
pub type LoadPart<'a> = &'a dyn Fn(Graph, CacheFormat) -> Box<dyn Part>;

/// The largest relative error of a row. Each is two to three times what its rounding explains.
pub mod tolerance {
    /// Operands may be rounded to f16.
    pub const F16: f64 = 4e-3;
    /// Operands may be rounded to bf16, or f16 errors may add up over steps or layers.
    pub const COARSE: f64 = 1e-2;
    /// Activations may be rounded to int8.
    pub const INT8: f64 = 5e-2;
    /// Queries and probabilities may be rounded to 8 bits, and a cached code may round either way.
    pub const QUANTISED_CACHE: f64 = 5e-2;
    /// A code that rounds the other way in one layer moves many in the next.
    pub const QUANTISED_CACHES: f64 = 1e-1;
}

pub struct Trial<'a> {
    /// Unique, since the reference's results are kept under it.
    pub name: String,
    pub graph: &'a Graph,
    pub format: CacheFormat,
    pub tolerance: f64,
}
