//! The size of a tile of weights, whatever their type.

pub const TILE_ROWS: usize = 8;
pub const RUN: usize = 32;
