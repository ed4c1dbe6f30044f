//! The frequencies of rotary positions.

/// Radians per position for each pair, before any scaling.
pub fn plain_frequencies(base: f64, pairs: usize) -> impl Iterator<Item = f64> {
    (0..pairs).map(move |pair| base.powf(-(pair as f64) / pairs as f64))
}
