//! YaRN: slows the pairs that turn seldom in a model's original window, leaves those that turn
//! often, blends in between, and sharpens attention to make up for the longer text.

use std::f64::consts::TAU;

use super::frequencies::plain_frequencies;
use crate::Reason;
use crate::keys::Keys;

pub const ORIGINAL_WINDOW: &str = "rope.scaling.original_context_length";
/// Whether the blend starts and ends at whole pairs.
pub const YARN_TRUNCATES: &str = "rope.scaling.yarn_truncate";

pub(super) struct Yarn {
    pub frequencies: Vec<f32>,
    pub gain: f32,
}

impl Yarn {
    pub fn read(keys: Keys, base: f64, pairs: usize) -> Result<Self, Reason> {
        let setting = |name: &str| keys.optional_number(&format!("rope.scaling.{name}"), 0.0..=1e6);
        let stated = |name| Ok::<_, Reason>(setting(name)?.filter(|&it| it > 0.0));
        if stated("yarn_ext_factor")?.is_some_and(|share| share != 1.0) {
            return Err(Reason::Unsupported("YaRN with a yarn_ext_factor".into()));
        }
        let factor = keys.number("rope.scaling.factor", 1.0..=1e6)?;
        let window = keys.count(ORIGINAL_WINDOW, 1..=usize::MAX)? as f64;

        // The pair that turns so often in the window.
        let pair_of = |turns: f64| pairs as f64 * (window / (turns * TAU)).log(base);
        let mut first = pair_of(stated("yarn_beta_fast")?.unwrap_or(32.0));
        let mut last = pair_of(stated("yarn_beta_slow")?.unwrap_or(1.0));
        // gpt-oss does not round them, which most of its GGUF files fail to say.
        let usually_truncates = keys.architecture != "gpt-oss";
        if keys.optional_count(YARN_TRUNCATES, 0..=1)?.map_or(usually_truncates, |it| it == 1) {
            (first, last) = (first.floor(), last.ceil());
        }
        let (first, last) = (first.max(0.0), last.min(2.0 * pairs as f64 - 1.0));
        let blend = |(pair, frequency): (usize, f64)| {
            let slowed = ((pair as f64 - first) / (last - first).max(1e-3)).clamp(0.0, 1.0);
            (frequency * (1.0 - slowed + slowed / factor)) as f32
        };

        let gain_at = |strength: f64| 1.0 + 0.1 * strength * factor.ln();
        let usual_gain = gain_at(1.0) / gain_at(setting("yarn_log_multiplier")?.unwrap_or(0.0));
        Ok(Self {
            frequencies: plain_frequencies(base, pairs).enumerate().map(blend).collect(),
            gain: stated("yarn_attn_factor")?.unwrap_or(usual_gain) as f32,
        })
    }
}
