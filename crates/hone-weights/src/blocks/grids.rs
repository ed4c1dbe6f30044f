//! The types whose codes name points of a grid: IQ1, IQ2 and IQ3. They differ only in the numbers
//! here, from which the decoder and every back end's unpacker are made.
//!
//! A weight is `factor * (2 * scale + 1) / divisor * values[2 * digit + sign]`.

use half::f16;

use super::grid_points;

/// Where a block has a series of small numbers, in bits. They come in runs.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub bits: usize,
    pub first: usize,
    /// From one number to the next in a run.
    pub step: usize,
    pub run: usize,
    /// From one run to the next.
    pub stride: usize,
}

impl Field {
    const NONE: Self = Self::at(0, 0);

    /// Side by side.
    const fn at(first: usize, bits: usize) -> Self {
        Self { bits, first, step: bits, run: 1, stride: bits }
    }

    const fn every(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    const fn four_every(self, stride: usize) -> Self {
        Self { run: 4, stride, ..self }
    }

    #[inline(always)]
    pub const fn position(self, index: usize) -> usize {
        self.first + index / self.run * self.stride + index % self.run * self.step
    }

    #[inline]
    pub fn read(self, block: &[u8], index: usize) -> u32 {
        let at = self.position(index);
        let bytes = [block[at / 8], block.get(at / 8 + 1).copied().unwrap_or(0)];
        u32::from(u16::from_le_bytes(bytes)) >> (at % 8) & ((1 << self.bits) - 1)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// Twice each digit, in the low nibbles and then the high ones.
    pub points: &'static [u32],
    /// The digits in a point.
    pub width: usize,
    pub values: [i8; 16],
    /// The low byte of each point's number, and the bits above it.
    pub low: Field,
    pub high: Field,
    /// For each eight weights: a bit each, or seven and their parity, or one bit for all.
    pub signs: Field,
    pub scales: Field,
    /// How many weights share a scale.
    pub scaled: usize,
    pub divisor: usize,
    /// The four nibbles of an f16.
    pub factor: Field,
}

const fn with_signs(magnitudes: [i8; 8]) -> [i8; 16] {
    let (mut values, mut digit) = ([0; 16], 0);
    while digit < 8 {
        (values[2 * digit], values[2 * digit + 1]) = (magnitudes[digit], -magnitudes[digit]);
        digit += 1;
    }
    values
}

pub(super) const IQ2_XXS: Grid = Grid {
    points: &grid_points::IQ2_XXS,
    width: 8,
    values: with_signs([8, 25, 43, 0, 0, 0, 0, 0]),
    low: Field::at(16, 8).four_every(64),
    high: Field::NONE,
    signs: Field::at(48, 7).four_every(64),
    scales: Field::at(76, 4).every(64),
    scaled: 32,
    divisor: 8,
    factor: Field::at(0, 4),
};

pub(super) const IQ2_XS: Grid = Grid {
    points: &grid_points::IQ2_XS,
    low: Field::at(16, 8).every(16),
    high: Field::at(24, 1).every(16),
    signs: Field::at(25, 7).every(16),
    scales: Field::at(528, 4),
    scaled: 16,
    ..IQ2_XXS
};

pub(super) const IQ2_S: Grid = Grid {
    points: &grid_points::IQ2_S,
    low: Field::at(16, 8),
    signs: Field::at(272, 8),
    high: Field::at(528, 2),
    scales: Field::at(592, 4),
    ..IQ2_XS
};

pub(super) const IQ3_XXS: Grid = Grid {
    points: &grid_points::IQ3_XXS,
    width: 4,
    values: with_signs([4, 12, 20, 28, 36, 44, 52, 62]),
    low: Field::at(16, 8),
    signs: Field::at(528, 7).four_every(32),
    scales: Field::at(556, 4).every(32),
    divisor: 4,
    ..IQ2_XXS
};

pub(super) const IQ3_S: Grid = Grid {
    points: &grid_points::IQ3_S,
    values: with_signs([1, 3, 5, 7, 9, 11, 13, 15]),
    high: Field::at(528, 1),
    signs: Field::at(592, 8),
    scales: Field::at(848, 4),
    divisor: 1,
    ..IQ3_XXS
};

/// The digits stand for -1, 0 and 1, and the sign is that of an eighth which is added to them.
pub(super) const IQ1_S: Grid = Grid {
    points: &grid_points::IQ1,
    values: [-7, -9, 1, -1, 9, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
    low: Field::at(16, 8),
    high: Field::at(272, 3).four_every(16),
    scales: Field::at(284, 3).every(16),
    signs: Field { step: 0, ..Field::at(287, 1).four_every(16) },
    ..IQ2_XXS
};

pub(super) const IQ1_M: Grid = Grid {
    low: Field::at(0, 8),
    high: Field::at(256, 3).every(4),
    signs: Field::at(259, 1).every(4),
    scales: Field::at(384, 3).four_every(16),
    scaled: 16,
    factor: Field::at(396, 4).every(16),
    ..IQ1_S
};

impl Grid {
    pub const fn largest(&self) -> i8 {
        let (mut largest, mut index) = (0, 0);
        while index < 16 {
            largest = if self.values[index] > largest { self.values[index] } else { largest };
            index += 1;
        }
        largest
    }

    /// What makes every value of a point positive, before its signs.
    pub const fn centre(&self) -> i8 {
        if self.signs.bits == 1 { self.largest() } else { 0 }
    }

    /// Four of a point's values before their signs, as bytes above the centre.
    pub fn quad(&self, point: usize, quad: usize) -> u32 {
        let digits = (self.points[point] >> (4 * quad) & 0x0f0f_0f0f).to_le_bytes();
        u32::from_le_bytes(digits.map(|it| (self.values[usize::from(it)] + self.centre()) as u8))
    }

    /// As the bits of an f16.
    #[inline]
    pub fn factor_of(&self, block: &[u8]) -> u16 {
        (0..4).map(|nibble| (self.factor.read(block, nibble) as u16) << (4 * nibble)).sum()
    }

    pub(super) fn decode(&self, block: &[u8], out: &mut [f32]) {
        let factor = f16::from_bits(self.factor_of(block)).to_f32() / self.divisor as f32;
        let point = |at| (self.low.read(block, at) | self.high.read(block, at) << 8) as usize;
        for (octet, values) in out.chunks_exact_mut(8).enumerate() {
            let digits = match self.width {
                8 => self.points[point(octet)],
                _ => self.points[point(2 * octet)] | self.points[point(2 * octet + 1)] << 4,
            };
            let signs = match (self.signs.bits, self.signs.read(block, octet)) {
                (1, sign) => sign * 255,
                (7, signs) => signs | (signs.count_ones() % 2) << 7,
                (_, signs) => signs,
            };
            let scale = factor * (2 * self.scales.read(block, 8 * octet / self.scaled) + 1) as f32;
            for (index, value) in values.iter_mut().enumerate() {
                let code = digits >> (index % 4 * 8 + index / 4 * 4) & 15 | signs >> index & 1;
                *value = scale * f32::from(self.values[code as usize]);
            }
        }
    }
}
