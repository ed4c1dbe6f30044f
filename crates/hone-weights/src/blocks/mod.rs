//! What can be asked of a tensor type.

pub mod codebooks;
mod grid_points;
mod grids;
mod tensor_types;

use std::fmt;

pub use self::grids::{Field, Grid};
pub use self::tensor_types::TensorType;

impl TensorType {
    /// The type that files call `name`.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.layout().name == name)
    }

    /// The number of values in a block.
    pub const fn block_len(self) -> usize {
        self.layout().values
    }

    pub const fn block_bytes(self) -> usize {
        self.layout().bytes
    }

    /// Where a block has the f16 factors that all its values are made from, if it has such.
    pub const fn f16_scales(self) -> &'static [usize] {
        self.layout().f16_scales
    }

    /// For a type whose codes name points of a grid.
    pub const fn grid(self) -> Option<&'static Grid> {
        Some(match self {
            Self::Iq1S => &grids::IQ1_S,
            Self::Iq1M => &grids::IQ1_M,
            Self::Iq2Xxs => &grids::IQ2_XXS,
            Self::Iq2Xs => &grids::IQ2_XS,
            Self::Iq2S => &grids::IQ2_S,
            Self::Iq3Xxs => &grids::IQ3_XXS,
            Self::Iq3S => &grids::IQ3_S,
            _ => return None,
        })
    }

    /// The size of `len` values, which must fill whole blocks.
    pub const fn bytes_for(self, len: usize) -> usize {
        len / self.block_len() * self.block_bytes()
    }

    /// Decodes whole blocks.
    pub fn decode(self, blocks: &[u8], values: &mut [f32]) {
        assert_eq!(blocks.len(), self.bytes_for(values.len()));
        (self.layout().decode)(blocks, values);
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.layout().name)
    }
}
