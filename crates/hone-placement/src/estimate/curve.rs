//! A function of a count, as the corners of its straight pieces.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Curve(Vec<(u64, u64)>);

impl Curve {
    /// `places` are at least two, in increasing order.
    pub fn of(places: impl IntoIterator<Item = usize>, value: impl Fn(usize) -> usize) -> Self {
        let mut corners: Vec<(u64, u64)> = Vec::new();
        for place in places {
            let next = (place as u64, value(place) as u64);
            if let [.., before, last] = corners[..]
                && along(before, next, last.0) == last.1
            {
                corners.pop();
            }
            corners.push(next);
        }
        Self(corners)
    }

    /// Beyond the last corner, the last piece goes on.
    pub fn at(&self, place: usize) -> usize {
        let end = self.0.partition_point(|it| it.0 < place as u64).clamp(1, self.0.len() - 1);
        along(self.0[end - 1], self.0[end], place as u64) as usize
    }
}

fn along(from: (u64, u64), to: (u64, u64), place: u64) -> u64 {
    let rise = i128::from(to.1) - i128::from(from.1);
    let run = i128::from(place) - i128::from(from.0);
    let value = i128::from(from.1) + rise.saturating_mul(run) / i128::from(to.0 - from.0);
    value.clamp(0, i128::from(u64::MAX >> 2)) as u64
}

#[cfg(test)]
mod tests {
    use super::Curve;

    #[test]
    fn only_corners_are_kept_and_straight_pieces_are_exact() {
        let sliding = |tokens: usize| 7 + 3 * tokens + 50 * tokens.min(512);
        let curve = Curve::of((0..=64).map(|it| it * 64), sliding);
        assert_eq!(curve.0.len(), 3);
        for tokens in [0, 100, 512, 513, 4096, 1 << 27] {
            assert_eq!(curve.at(tokens), sliding(tokens));
        }
    }
}
