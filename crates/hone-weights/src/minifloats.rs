//! The FP8 and MXFP4 matrices of folders, as tensor types that hold the same values. Their bytes
//! come as F16 tensors, two to a value.

use half::f16;

use crate::{Tensor, TensorType};

impl Tensor {
    /// E4M3 numbers, each of which is exactly an f16.
    pub(crate) fn from_fp8(bytes: Self) -> Self {
        let (name, mut shape) = (bytes.name().to_owned(), bytes.shape().to_vec());
        shape[0] *= 2;
        let widened = Self::deferred(TensorType::F16, &shape, move || {
            let table: [_; 256] = std::array::from_fn(|byte| e4m3(byte as u8).to_le_bytes());
            let all = bytes.bytes(0..bytes.rows()).iter();
            let halves = all.flat_map(|&byte| table[usize::from(byte)]).collect();
            bytes.evict(0..bytes.rows());
            halves
        });
        widened.renamed(&name)
    }

    /// Every `step`th row from `first` on, of a stack that has 16 bytes of `codes` and one of
    /// `scales` for each block. `None` if their shapes disagree.
    pub fn from_mxfp4(codes: &Self, scales: &Self, first: usize, step: usize) -> Option<Self> {
        const KIND: TensorType = TensorType::Mxfp4;
        let &[8, blocks, rows, count] = codes.shape() else { return None };
        let fits = scales.row_bytes() == blocks && scales.shape()[1..] == [rows, count];
        if !fits || codes.row_bytes() != 16 || !rows.is_multiple_of(step) {
            return None;
        }
        let (codes, scales) = (codes.clone(), scales.clone());
        Some(Self::deferred(KIND, &[32 * blocks, rows / step, count], move || {
            let mut bytes = Vec::with_capacity(scales.size() / step * KIND.block_bytes());
            for row in (first..rows * count).step_by(step) {
                let row_codes = codes.bytes(row * blocks..(row + 1) * blocks).chunks(16);
                for (block, &scale) in row_codes.zip(scales.bytes(row..row + 1)) {
                    // Here neighbours share a byte, and in GGUF values that are 16 apart.
                    let code = |at: usize| block[at / 2] >> (at % 2 * 4) & 15;
                    bytes.push(scale);
                    bytes.extend((0..16).map(|at| code(at) | code(at + 16) << 4));
                }
            }
            codes.evict(0..codes.rows());
            scales.evict(0..scales.rows());
            bytes
        }))
    }
}

fn e4m3(byte: u8) -> f16 {
    if byte & 0x7F == 0x7F {
        return f16::NAN;
    }
    // In an f16's place, its exponent counts for eight less.
    let bits = u16::from(byte & 0x80) << 8 | u16::from(byte & 0x7F) << 7;
    f16::from_f32(f16::from_bits(bits).to_f32() * 256.0)
}
