//! The routes of llama.cpp's server that editors and tools use.

pub(crate) mod infill;
pub(crate) mod props;
pub(crate) mod tokens;
