//! The settings of norms.

use crate::Weight;

/// RMS normalisation, then a weight for each element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    pub weight: Weight,
    pub epsilon: f32,
}
