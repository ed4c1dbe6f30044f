//! Seeded random numbers and tensors.

use half::{bf16, f16};
use hone_weights::{Tensor, TensorType};

pub struct Random(pub fastrand::Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// Close to normal, with mean 0 and deviation 1.
    pub fn normal(&mut self) -> f32 {
        let sum: u16 = self.0.u64(..).to_le_bytes().into_iter().map(u16::from).sum();
        (f32::from(sum) - 1020.0) / 209.0
    }

    pub fn normals(&mut self, count: usize, mean: f32, deviation: f32) -> Vec<f32> {
        (0..count).map(|_| mean + deviation * self.normal()).collect()
    }

    pub fn tokens(&mut self, count: usize, vocabulary: usize) -> Vec<u32> {
        (0..count).map(|_| self.0.u32(..vocabulary as u32)).collect()
    }

    /// A matrix that keeps the size of its inputs.
    pub fn matrix(&mut self, name: &str, kind: TensorType, shape: &[usize]) -> Tensor {
        self.tensor(name, kind, shape, (shape[0] as f32).sqrt().recip())
    }

    /// Values of about this deviation around zero. Blocks use every bit, and scales of both signs.
    pub fn tensor(
        &mut self,
        name: &str,
        kind: TensorType,
        shape: &[usize],
        deviation: f32,
    ) -> Tensor {
        let mut bytes = vec![0; kind.bytes_for(shape.iter().product())];
        for block in bytes.chunks_mut(kind.block_bytes()) {
            match kind {
                TensorType::F32 => {
                    block.copy_from_slice(&(deviation * self.normal()).to_le_bytes())
                }
                TensorType::F16 => put_half(block, 0, deviation * self.normal()),
                TensorType::Bf16 => {
                    block.copy_from_slice(&bf16::from_f32(deviation * self.normal()).to_le_bytes());
                }
                _ => self.quantised_block(kind, block, deviation),
            }
        }
        Tensor::new(name, kind, shape, bytes)
    }

    fn quantised_block(&mut self, kind: TensorType, block: &mut [u8], deviation: f32) {
        self.0.fill(block);
        let scale =
            deviation * (0.75 + self.0.f32() / 2.0) * if self.0.bool() { 1.0 } else { -1.0 };
        let mut put_with_offset = |divisor: f32, middle: f32| {
            put_half(block, kind.f16_scales()[0], scale / divisor);
            put_half(block, kind.f16_scales()[1], scale / divisor * middle);
        };
        // Each divisor is the deviation of random codes under a scale of one.
        match kind {
            TensorType::Q8_0 => {
                // Quantisers never write -128, and kernels may rely on that.
                block.iter_mut().filter(|code| **code == 0x80).for_each(|code| *code = 0x81);
                put_half(block, 0, scale / 74.0);
            }
            TensorType::Q4_0 => put_half(block, 0, scale / 4.6),
            TensorType::Q2K => put_with_offset(13.9, 1.5),
            TensorType::Q4K => put_with_offset(258.0, 7.5),
            TensorType::Q5K => put_with_offset(526.0, 15.5),
            TensorType::Q6K => put_half(block, 208, scale / 1366.0),
            TensorType::Q4_1 => put_with_offset(4.6, -7.5),
            TensorType::Q5_1 => put_with_offset(9.2, -15.5),
            TensorType::Affine6 => put_with_offset(18.5, -31.5),
            TensorType::Affine8 => put_with_offset(74.0, -127.5),
            TensorType::Iq1M => {
                let factor = f16::from_f32(scale / 7.3).to_bits();
                for (nibble, byte) in block[49..].iter_mut().step_by(2).enumerate() {
                    *byte = *byte & 15 | ((factor >> (4 * nibble)) as u8) << 4;
                }
            }
            TensorType::Mxfp4 => block[0] = (128.0 + (scale.abs() / 5.9).log2()).round() as u8,
            TensorType::Nvfp4 => {
                // The smallest scales lie evenly apart, and the others in eight steps an octave.
                let size = scale.abs() / 2.9;
                let code = if size < 1.0 / 64.0 { size * 512.0 } else { 8.0 * size.log2() + 56.0 };
                block[..4].iter_mut().for_each(|it| *it = (code as u8 + *it % 3).min(0x7E));
            }
            // Any other type's is measured.
            _ => {
                let (offsets, mut values) = (kind.f16_scales(), vec![0.0; kind.block_len()]);
                assert!(!offsets.is_empty(), "{kind} has no f16 scale to set");
                offsets.iter().for_each(|&at| put_half(block, at, 1.0));
                kind.decode(block, &mut values);
                let variance = values.iter().map(|x| x * x).sum::<f32>() / values.len() as f32;
                offsets.iter().for_each(|&at| put_half(block, at, scale / variance.sqrt()));
            }
        }
    }
}

fn put_half(block: &mut [u8], offset: usize, value: f32) {
    block[offset..offset + 2].copy_from_slice(&f16::from_f32(value).to_le_bytes());
}
