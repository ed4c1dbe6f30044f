//! The settings of the op that bounds the lengths of heads.

use crate::Weight;

/// Takes a row in heads of `size`, multiplies by `scales`, and shortens each head to `limit`.
#[derive(Clone, Copy, Debug)]
pub struct Clip {
    pub size: usize,
    /// As wide as the row.
    pub scales: Option<Weight>,
    pub limit: f32,
    /// The result is times `1 + growth_rate · ln((position + 1) / growth_from)`, where that is more.
    pub growth_rate: f32,
    pub growth_from: usize,
}

impl Clip {
    /// Added to a length before it divides.
    pub const EPSILON: f32 = 1e-6;

    /// What multiplies a scaled head with this sum of squares.
    #[inline(always)]
    pub fn factor(&self, squares: f32, position: usize) -> f32 {
        let excess = ((position + 1) as f32 / self.growth_from as f32).max(1.0);
        (self.limit / (squares.sqrt() + Self::EPSILON)).min(1.0)
            * (1.0 + self.growth_rate * excess.ln())
    }
}
