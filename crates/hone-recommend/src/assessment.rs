//! How one model would do on one machine.

use hone_placement::{AGENT_CONTEXT, Backend, DeviceSet, Footprint, Hardware, Layout};
use serde::Serialize;

use crate::speed::SpeedModel;
use crate::{Measurements, Phase, Preference};

/// An agent's system text and tools.
pub const FIRST_PROMPT_TOKENS: usize = 13_000;
const SHORT_DEPTH: usize = 512;
/// The drafts a step for which the gain from speculation is given.
const DRAFTS: usize = 7;
/// A measurement that had to be adjusted by more than this, for its depth, is an estimate again.
const ADJUSTMENT: f64 = 1.1;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Requirements {
    pub preference: Preference,
    pub context: usize,
}

impl Default for Requirements {
    fn default() -> Self {
        Self { preference: Preference::BALANCED, context: AGENT_CONTEXT }
    }
}

pub struct Recommender {
    pub hardware: Hardware,
    /// All are among the hardware's devices.
    pub devices: DeviceSet,
    pub requirements: Requirements,
    pub measurements: Measurements,
}

#[derive(Clone, Debug, Serialize)]
pub struct Assessment {
    /// The best of those in `placement`.
    pub device: Backend,
    pub placement: Layout,
    /// Whether `window` is the whole context that was wished for.
    pub fits: bool,
    /// What the loader would give it. Zero if it does not load.
    pub window: usize,
    /// With the context filled, as far as the model was trained for it.
    pub memory_bytes: usize,
    /// Without speculation, as are the next two.
    pub decode_short_tok_s: Figure,
    pub decode_deep_tok_s: Figure,
    pub first_prompt_seconds: Figure,
    /// The factor by which speculation speeds up text that repeats the context, such as an edit.
    pub speculation_gain_when_quoting: f64,
    /// Of the latest reply in which speculation played a part.
    pub speculation_tok_s: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Figure {
    pub value: f64,
    pub measured: bool,
}

impl Recommender {
    /// `id` is the one under which the model's speeds were recorded.
    pub fn assess(&self, id: &str, model: &Footprint) -> Assessment {
        let wanted = self.requirements.context.min(model.shape.context_length);
        let layout = self.devices.lay_out(&model.needs, wanted, wanted);
        self.assess_layout(id, model, &layout).expect("its devices are the hardware's")
    }

    /// `None` if the layout has a device that was not measured.
    pub fn assess_layout(
        &self,
        id: &str,
        model: &Footprint,
        layout: &Layout,
    ) -> Option<Assessment> {
        let wanted = self.requirements.context.min(model.shape.context_length);
        let speed_model = SpeedModel::new(model, layout, &self.hardware)?;
        let sample = |phase, depth| self.measurements.nearest(layout, id, phase, depth);
        let decode = |depth| {
            let sample = sample(Phase::Decode, depth);
            Figure::new(
                speed_model.decode_rate(depth),
                sample.map(|it| (it.rate(), speed_model.decode_rate(it.middle()))),
            )
        };
        let tokens = FIRST_PROMPT_TOKENS.min(wanted);
        let read = sample(Phase::Prefill, tokens / 2).map(|it| {
            let scale = tokens as f64 / it.tokens as f64;
            (scale * it.seconds, scale * speed_model.prefill_seconds(it.depth, it.tokens))
        });
        Some(Assessment {
            device: layout.main().device.backend,
            placement: layout.clone(),
            fits: layout.window == self.requirements.context,
            window: layout.window,
            memory_bytes: model.needs.memory_bytes(layout, wanted),
            decode_short_tok_s: decode(SHORT_DEPTH.min(wanted)),
            decode_deep_tok_s: decode(wanted),
            first_prompt_seconds: Figure::new(speed_model.prefill_seconds(0, tokens), read),
            speculation_gain_when_quoting: speed_model.drafting_gain(tokens, DRAFTS).max(1.0),
            speculation_tok_s: sample(Phase::Drafting, tokens).map(|it| it.rate()),
        })
    }
}

impl Assessment {
    /// Whether it may be picked. With experts on a disk, whose speed is a guess, it must have run.
    pub fn is_eligible(&self) -> bool {
        self.fits && (!self.placement.is_paged() || self.decode_short_tok_s.measured)
    }
}

impl Figure {
    /// What stands before its value: `~` marks an estimate.
    pub fn mark(self) -> &'static str {
        if self.measured { "" } else { "~" }
    }

    /// `sample` is what was measured at some depth, and the estimate for that depth.
    fn new(estimate: f64, sample: Option<(f64, f64)>) -> Self {
        let Some((measured, expected)) = sample else {
            return Self { value: estimate, measured: false };
        };
        let adjustment = estimate / expected;
        let is_close = (ADJUSTMENT.recip()..=ADJUSTMENT).contains(&adjustment);
        Self { value: measured * adjustment, measured: is_close }
    }
}
