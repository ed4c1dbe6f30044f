//! What a model will need and how fast it will run, known before its weights are.

pub mod curve;
pub mod footprint;
pub mod memory;
pub mod speed;
