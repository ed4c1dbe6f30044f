//! How a user weighs speed against intelligence.

use std::str::FromStr;

use serde::Serialize;

/// From 0 for speed to 1 for intelligence.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Preference(f64);

impl Preference {
    pub const SPEED: Self = Self(0.0);
    pub const BALANCED: Self = Self(0.5);
    pub const INTELLIGENCE: Self = Self(1.0);

    pub fn new(weight: f64) -> Option<Self> {
        (0.0..=1.0).contains(&weight).then_some(Self(weight))
    }

    /// The share of its intelligence that a model of this speed is worth. Well under the target speed,
    /// twice the speed is worth twice as much; well over it, more speed is worth nothing.
    pub(crate) fn utility(self, tokens_per_second: f64) -> f64 {
        // Even for intelligence, a finer quantisation must not be worth a tenth of the speed.
        const TARGETS: [f64; 3] = [300.0, 10.0, 1.0];
        let (half, share) = if self.0 < 0.5 { (0, 2.0 * self.0) } else { (1, 2.0 * self.0 - 1.0) };
        let target = TARGETS[half].powf(1.0 - share) * TARGETS[half + 1].powf(share);
        1.0 - (-tokens_per_second / target).exp()
    }
}

impl FromStr for Preference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match &*text.to_lowercase() {
            "speed" => Ok(Self::SPEED),
            "balanced" => Ok(Self::BALANCED),
            "intelligence" => Ok(Self::INTELLIGENCE),
            number => number.parse().ok().and_then(Self::new).ok_or_else(|| {
                "use speed, balanced, intelligence, or a number from 0 (speed) to 1".into()
            }),
        }
    }
}
