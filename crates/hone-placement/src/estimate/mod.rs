//! What a model will need, known before its weights are.

pub mod curve;
pub mod footprint;
pub mod memory;
