//! Each tensor type's block layout, and the plain decoder that every kernel is held to.

use half::{bf16, f16};

use super::codebooks::{FP4, IQ4};
use super::grids;

pub(super) struct Layout {
    pub name: &'static str,
    pub values: usize,
    pub bytes: usize,
    pub f16_scales: &'static [usize],
    /// Of any number of blocks.
    pub decode: fn(&[u8], &mut [f32]),
}

macro_rules! on_grid {
    ($grid:ident) => {
        |block, out| grids::$grid.decode(block, out)
    };
}

macro_rules! tensor_types {
    ($($kind:ident: $name:literal, $values:literal in $bytes:literal, $scales:expr, $decode:expr;)*) => {
        /// How a tensor's values are stored. A row is a whole number of blocks.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum TensorType { $($kind),* }

        impl TensorType {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$kind),*];

            pub(super) const fn layout(self) -> Layout {
                match self {$(
                    Self::$kind => Layout {
                        name: $name, values: $values, bytes: $bytes, f16_scales: &$scales,
                        decode: |blocks, out| each_block::<$values, $bytes>(blocks, out, $decode),
                    },
                )*}
            }
        }
    };
}

// The name in files, a block's values in its bytes, the offsets of its f16 scales, and the decoder.
tensor_types! {
    F32: "F32", 1 in 4, [], single;
    F16: "F16", 1 in 2, [], half;
    Bf16: "BF16", 1 in 2, [], brain;
    Q8_0: "Q8_0", 32 in 34, [0], q8_0;
    Q4_0: "Q4_0", 32 in 18, [0], q4_0;
    Q5_0: "Q5_0", 32 in 22, [0], q5_0;
    Q4K: "Q4_K", 256 in 144, [0, 2], q4_k;
    Q5K: "Q5_K", 256 in 176, [0, 2], q5_k;
    Q6K: "Q6_K", 256 in 210, [208], q6_k;
    Q4_1: "Q4_1", 32 in 20, [0, 2], q4_1;
    Q5_1: "Q5_1", 32 in 24, [0, 2], q5_1;
    Q3K: "Q3_K", 256 in 110, [108], q3_k;
    Iq4Nl: "IQ4_NL", 32 in 18, [0], iq4_nl;
    Iq4Xs: "IQ4_XS", 256 in 136, [0], iq4_xs;
    Iq3S: "IQ3_S", 256 in 110, [0], on_grid!(IQ3_S);
    Mxfp4: "MXFP4", 32 in 17, [], mxfp4;
    Nvfp4: "NVFP4", 64 in 36, [], nvfp4;
    Q2K: "Q2_K", 256 in 84, [80, 82], q2_k;
    Iq3Xxs: "IQ3_XXS", 256 in 98, [0], on_grid!(IQ3_XXS);
    Iq2S: "IQ2_S", 256 in 82, [0], on_grid!(IQ2_S);
    Iq2Xs: "IQ2_XS", 256 in 74, [0], on_grid!(IQ2_XS);
    Iq2Xxs: "IQ2_XXS", 256 in 66, [0], on_grid!(IQ2_XXS);
    Iq1M: "IQ1_M", 256 in 56, [], on_grid!(IQ1_M);
    Iq1S: "IQ1_S", 256 in 50, [0], on_grid!(IQ1_S);
    // GGUF lacks these two, which hold MLX's weights.
    Affine6: "AFFINE6", 32 in 28, [0, 2], affine6;
    Affine8: "AFFINE8", 32 in 36, [0, 2], affine8;
}

/// A loop for each type, since a call for each float would cost more than decoding it.
fn each_block<const VALUES: usize, const BYTES: usize>(
    blocks: &[u8],
    out: &mut [f32],
    decode: impl Fn(&[u8], &mut [f32]),
) {
    let outs = out.as_chunks_mut::<VALUES>().0;
    blocks.as_chunks::<BYTES>().0.iter().zip(outs).for_each(|(block, out)| decode(block, out));
}

fn half_at(block: &[u8], offset: usize) -> f32 {
    f16::from_le_bytes([block[offset], block[offset + 1]]).to_f32()
}

fn single(block: &[u8], out: &mut [f32]) {
    out[0] = f32::from_le_bytes([block[0], block[1], block[2], block[3]]);
}

fn half(block: &[u8], out: &mut [f32]) {
    out[0] = half_at(block, 0);
}

fn brain(block: &[u8], out: &mut [f32]) {
    out[0] = bf16::from_le_bytes([block[0], block[1]]).to_f32();
}

/// An f16 scale, then 32 signed bytes.
fn q8_0(block: &[u8], out: &mut [f32]) {
    let scale = half_at(block, 0);
    for (value, &code) in out.iter_mut().zip(&block[2..]) {
        *value = scale * f32::from(code as i8);
    }
}

/// The low nibbles of `bytes` hold the first codes, and the high nibbles the rest.
fn nibble(bytes: &[u8], index: usize) -> u8 {
    bytes[index % bytes.len()] >> (index / bytes.len() * 4) & 15
}

/// An f16 scale, then 32 nibbles centred on 8.
fn q4_0(block: &[u8], out: &mut [f32]) {
    let scale = half_at(block, 0);
    for (index, value) in out.iter_mut().enumerate() {
        *value = scale * (f32::from(nibble(&block[2..], index)) - 8.0);
    }
}

fn bit(bytes: &[u8], index: usize) -> u8 {
    bytes[index / 8] >> (index % 8) & 1
}

/// 32 fifth bits, then 32 nibbles.
fn five_bits(bytes: &[u8], index: usize) -> u8 {
    nibble(&bytes[4..], index) | bit(bytes, index) << 4
}

/// An f16 scale, then 32 codes of five bits, centred on 16.
fn q5_0(block: &[u8], out: &mut [f32]) {
    let scale = half_at(block, 0);
    for (index, value) in out.iter_mut().enumerate() {
        *value = scale * (f32::from(five_bits(&block[2..], index)) - 16.0);
    }
}

/// Q4_K and Q5_K: two f16 factors, then a 6-bit scale and minimum for each group of 32 codes.
fn groups(block: &[u8], out: &mut [f32], code: impl Fn(usize) -> u8) {
    let packed = &block[4..16];
    for (group, values) in out.chunks_exact_mut(32).enumerate() {
        let (scale, min) = if group < 4 {
            (packed[group] & 63, packed[group + 4] & 63)
        } else {
            let low = packed[group + 4];
            (low & 15 | packed[group - 4] >> 6 << 4, low >> 4 | packed[group] >> 6 << 4)
        };
        let scale = half_at(block, 0) * f32::from(scale);
        let min = half_at(block, 2) * f32::from(min);
        for (index, value) in values.iter_mut().enumerate() {
            *value = scale * f32::from(code(group * 32 + index)) - min;
        }
    }
}

/// The group header, then four runs of 64 nibbles.
fn q4_k(block: &[u8], out: &mut [f32]) {
    groups(block, out, |index| nibble(&block[16 + index / 64 * 32..][..32], index % 64));
}

/// The group header, 32 bytes with one fifth bit for each group, then nibbles as in Q4_K.
fn q5_k(block: &[u8], out: &mut [f32]) {
    groups(block, out, |index| {
        let fifth = block[16 + index % 32] >> (index / 32) & 1;
        nibble(&block[48 + index / 64 * 32..][..32], index % 64) | fifth << 4
    });
}

/// Two runs of 128 nibbles, their top two bits, a signed scale for each 16, and an f16 factor.
fn q6_k(block: &[u8], out: &mut [f32]) {
    let factor = half_at(block, 208);
    for (index, value) in out.iter_mut().enumerate() {
        let (run, at) = (index / 128, index % 128);
        let top = block[128 + run * 32 + at % 32] >> (at / 32 * 2) & 3;
        let code = nibble(&block[run * 64..][..64], at) | top << 4;
        *value = factor * f32::from(block[192 + index / 16] as i8) * (f32::from(code) - 32.0);
    }
}

/// An f16 scale and offset, then 32 nibbles.
fn q4_1(block: &[u8], out: &mut [f32]) {
    let (scale, offset) = (half_at(block, 0), half_at(block, 2));
    for (index, value) in out.iter_mut().enumerate() {
        *value = scale * f32::from(nibble(&block[4..], index)) + offset;
    }
}

/// An f16 scale and offset, then 32 codes of five bits.
fn q5_1(block: &[u8], out: &mut [f32]) {
    let (scale, offset) = (half_at(block, 0), half_at(block, 2));
    for (index, value) in out.iter_mut().enumerate() {
        *value = scale * f32::from(five_bits(&block[4..], index)) + offset;
    }
}

/// Third bits, two runs of 128 low pairs of bits, a 6-bit scale for each 16, and an f16 factor.
/// Codes are centred on 4, and scales on 32.
fn q3_k(block: &[u8], out: &mut [f32]) {
    let factor = half_at(block, 108);
    for (index, value) in out.iter_mut().enumerate() {
        let (run, at) = (index / 16, index % 32);
        let top = block[104 + run % 4] >> (run / 4 * 2) & 3;
        let scale = f32::from(nibble(&block[96..104], run) | top << 4) - 32.0;
        let low = block[32 + index / 128 * 32 + at] >> (index / 32 % 4 * 2) & 3;
        let third = block[at] >> (index / 32) & 1;
        *value = factor * scale * (f32::from(low | third << 2) - 4.0);
    }
}

/// A nibble of scale and one of minimum for each 16, two runs of 128 pairs of bits, and an f16
/// factor for the scales and for the minimums.
fn q2_k(block: &[u8], out: &mut [f32]) {
    let factors = [80, 82].map(|at| half_at(block, at));
    for (index, value) in out.iter_mut().enumerate() {
        let [scale, min] = [block[index / 16] & 15, block[index / 16] >> 4].map(f32::from);
        let code = block[16 + index / 128 * 32 + index % 32] >> (index / 32 % 4 * 2) & 3;
        *value = factors[0] * scale * f32::from(code) - factors[1] * min;
    }
}

/// An f16 scale and offset, 32 nibbles, and their top two bits.
fn affine6(block: &[u8], out: &mut [f32]) {
    let (scale, offset) = (half_at(block, 0), half_at(block, 2));
    for (index, value) in out.iter_mut().enumerate() {
        let top = block[20 + index % 8] >> (index / 8 * 2) & 3;
        *value = scale * f32::from(nibble(&block[4..20], index) | top << 4) + offset;
    }
}

/// An f16 scale and offset, then 32 signed bytes, each 128 less than its code.
fn affine8(block: &[u8], out: &mut [f32]) {
    let (scale, offset) = (half_at(block, 0), half_at(block, 2));
    for (value, &code) in out.iter_mut().zip(&block[4..]) {
        *value = scale * f32::from(code ^ 128) + offset;
    }
}

/// Nibbles that name entries of a codebook.
fn looked_up(codebook: &[i8; 16], scale: f32, nibbles: &[u8], out: &mut [f32]) {
    for (index, value) in out.iter_mut().enumerate() {
        *value = scale * f32::from(codebook[usize::from(nibble(nibbles, index))]);
    }
}

/// An f16 scale, then 32 nibbles.
fn iq4_nl(block: &[u8], out: &mut [f32]) {
    looked_up(&IQ4, half_at(block, 0), &block[2..], out);
}

/// An f16 factor, the top two bits and then the nibbles of eight scales, which are centred on 32,
/// and 32 nibbles for each scale.
fn iq4_xs(block: &[u8], out: &mut [f32]) {
    for (group, values) in out.chunks_exact_mut(32).enumerate() {
        let top = block[2 + group / 4] >> (group % 4 * 2) & 3;
        let scale = f32::from(nibble(&block[4 + group / 2..][..1], group % 2) | top << 4) - 32.0;
        looked_up(&IQ4, half_at(block, 0) * scale, &block[8 + group * 16..][..16], values);
    }
}

/// An exponent with a bias of 127, then 32 nibbles.
fn mxfp4(block: &[u8], out: &mut [f32]) {
    looked_up(&FP4, 2f64.powi(i32::from(block[0]) - 128) as f32, &block[1..], out);
}

/// Four unsigned E4M3 scales, then 16 nibbles for each. The code for NaN counts as zero.
fn nvfp4(block: &[u8], out: &mut [f32]) {
    for (run, values) in out.chunks_exact_mut(16).enumerate() {
        let (exponent, fraction) = (i32::from(block[run] >> 3 & 15), f32::from(block[run] & 7));
        let scale = match exponent {
            _ if block[run] == 0x7F => 0.0,
            0 => fraction / 512.0,
            _ => (8.0 + fraction) * 2f32.powi(exponent - 10),
        };
        looked_up(&FP4, scale / 2.0, &block[4 + run * 8..][..8], values);
    }
}
