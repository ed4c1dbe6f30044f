//! The matrices of folders in small floats, as tensor types that hold the same values. Their bytes
//! come as F16 tensors, two to a value.

use half::{bf16, f16};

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

    /// The same for NVFP4, which has an E4M3 scale for each eight bytes.
    pub fn from_nvfp4(codes: &Self, scales: &Self, first: usize, step: usize) -> Option<Self> {
        Self::joined(
            TensorType::Nvfp4,
            [codes, scales],
            [32, 4],
            [first, step],
            |codes, scales, to| {
                to.extend(scales);
                // Here neighbours share a byte, and in GGUF values that are eight apart.
                for run in codes.chunks(8) {
                    let code = |at: usize| run[at / 2] >> (at % 2 * 4) & 15;
                    to.extend((0..8).map(|at| code(at) | code(at + 8) << 4));
                }
            },
        )
    }

    /// The same for MXFP8, whose 32 E4M3 numbers share a power of two. Each is exactly a bfloat.
    pub fn from_mxfp8(codes: &Self, scales: &Self, first: usize, step: usize) -> Option<Self> {
        let table: [f32; 256] = std::array::from_fn(|byte| e4m3(byte as u8).to_f32());
        Self::joined(
            TensorType::Bf16,
            [codes, scales],
            [32, 1],
            [first, step],
            move |codes, scale, to| {
                let scale = f32::from_bits(u32::from(scale[0]) << 23);
                let values =
                    codes.iter().map(|&code| bf16::from_f32(table[usize::from(code)] * scale));
                to.extend(values.flat_map(bf16::to_le_bytes));
            },
        )
    }

    /// `join` makes bytes of type `kind` from each so many of a row's codes and scales.
    fn joined(
        kind: TensorType,
        [codes, scales]: [&Self; 2],
        [code_bytes, scale_bytes]: [usize; 2],
        [first, step]: [usize; 2],
        join: impl Fn(&[u8], &[u8], &mut Vec<u8>) + Send + Sync + std::panic::RefUnwindSafe + 'static,
    ) -> Option<Self> {
        let (&[_, rows, count], blocks) = (codes.shape(), codes.row_bytes() / code_bytes) else {
            return None;
        };
        let fits = [codes.row_bytes(), scales.row_bytes()]
            == [code_bytes, scale_bytes].map(|it| it * blocks);
        if !fits || scales.shape()[1..] != [rows, count] || !rows.is_multiple_of(step) {
            return None;
        }
        let shape = [blocks * kind.block_len().max(code_bytes), rows / step, count];
        let (codes, scales) = (codes.clone(), scales.clone());
        Some(Self::deferred(kind, &shape, move || {
            let mut bytes = Vec::with_capacity(kind.bytes_for(shape.iter().product()));
            for row in (first..rows * count).step_by(step) {
                let own_scales = scales.bytes(row..row + 1).chunks(scale_bytes);
                for (codes, scales) in codes.bytes(row..row + 1).chunks(code_bytes).zip(own_scales)
                {
                    join(codes, scales, &mut bytes);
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
