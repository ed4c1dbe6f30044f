//! What a matmul reads, and the forms that the tensor cores take it in.

use hone_gpu::Address;

use crate::scratch::Packed;

/// Up to this many rows, weights are worth reading only once.
pub const MAX_BATCH: usize = 32;

/// Rows of f32 that a matmul reads.
#[derive(Clone, Copy, PartialEq)]
pub struct Input {
    pub address: Address,
    pub columns: usize,
    /// The norm's weights, or zero.
    pub norm: Address,
    pub epsilon: f32,
    /// Where the rows go if they have to be packed.
    pub packed: Packed,
    /// Whether they are an FFN's hidden rows, whose large columns change from row to row.
    pub is_hidden: bool,
}

impl Input {
    /// Whether they are packed less a centre.
    pub fn is_centred(self, packing: Packing) -> bool {
        packing == Packing::Bytes && !self.is_hidden
    }

    /// How many of them a GEMM's block multiplies, since a centre takes one of its rows.
    pub fn job_rows(self, packing: Packing, block_rows: usize) -> usize {
        block_rows - usize::from(self.is_centred(packing))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    Halves,
    Bytes,
}

impl Packing {
    /// The rows, and their scales.
    pub fn addresses(self, packed: Packed) -> [Address; 2] {
        match self {
            Self::Halves => [packed.halves, packed.scales],
            Self::Bytes => [packed.bytes, packed.chunk_scales],
        }
    }

    pub fn entry(self) -> &'static str {
        match self {
            Self::Halves => "pack",
            Self::Bytes => "pack_bytes",
        }
    }
}
