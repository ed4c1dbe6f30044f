//! The speeds at which models have run here. They replace estimates.

use std::collections::BTreeMap;

use hone_placement::Layout;
use serde::{Deserialize, Serialize};

/// By layout and stored id.
#[derive(Default, Serialize, Deserialize)]
pub struct Measurements {
    models: BTreeMap<String, Vec<SpeedSample>>,
}

/// One sequence that had the device to itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpeedSample {
    pub phase: Phase,
    /// The context before these tokens.
    pub depth: usize,
    pub tokens: usize,
    pub seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Prefill,
    Decode,
    /// Decoding with speculation.
    Drafting,
}

impl Measurements {
    /// The latest sample is kept for each phase and each doubling of the context.
    pub fn add(&mut self, layout: &Layout, id: &str, sample: SpeedSample) {
        let class = |it: &SpeedSample| (it.phase, (it.middle() / 1024 + 1).ilog2());
        let samples = self.models.entry(key(layout, id)).or_default();
        samples.retain(|old| class(old) != class(&sample));
        samples.push(sample);
    }

    /// The sample whose context was most like `depth`.
    pub fn nearest(
        &self,
        layout: &Layout,
        id: &str,
        phase: Phase,
        depth: usize,
    ) -> Option<SpeedSample> {
        let samples = self.models.get(&key(layout, id))?.iter().filter(|it| it.phase == phase);
        samples.min_by_key(|it| it.middle().abs_diff(depth)).copied()
    }
}

impl SpeedSample {
    pub fn middle(&self) -> usize {
        self.depth + self.tokens / 2
    }

    pub fn rate(&self) -> f64 {
        self.tokens as f64 / self.seconds
    }
}

fn key(layout: &Layout, id: &str) -> String {
    format!("{} {}", layout.key(), id.to_lowercase())
}
