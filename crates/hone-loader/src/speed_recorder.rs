//! Noting how fast a model ran, for `hone recommend`.

use hone_devices::{cpu_probe, profile};
use hone_engine::{Event, Summary};
use hone_placement::Layout;
use hone_recommend::{Phase, SpeedSample};
use hone_settings::LoadSettings;
use parking_lot::Mutex;

use crate::Plan;

/// Timings of fewer tokens are mostly noise.
const LEAST_PREFILL: usize = 256;
const LEAST_DECODE: usize = 16;

pub struct SpeedRecorder {
    /// `None` under settings that change the speed, for which nothing is noted.
    model: Mutex<Option<(Layout, String)>>,
    /// How many replies are running, and whether any has had company since none was.
    running: Mutex<(usize, bool)>,
}

impl SpeedRecorder {
    pub fn new(plan: &Plan) -> Self {
        let LoadSettings { kv, threads, cpu_level, .. } = &plan.settings;
        let is_usual = kv.and_then(|it| it.format()).is_none()
            && threads.is_none_or(|count| count.get() == cpu_probe::threads())
            && cpu_level.is_none();
        let model = is_usual.then(|| (plan.layout.clone(), plan.id.clone()));
        Self { model: model.into(), running: Mutex::default() }
    }

    /// For when the model leaves its layout.
    pub fn stop(&self) {
        *self.model.lock() = None;
    }

    /// Takes every event of every request. Only a reply that ran alone is noted.
    pub fn observe(&self, event: &Event) {
        let (count, had_company) = &mut *self.running.lock();
        match event {
            Event::Started(_) => (*count, *had_company) = (*count + 1, *count > 0),
            Event::Finished(summary) if *count == 1 && !*had_company => {
                *count = 0;
                self.note(samples(summary));
            }
            Event::Finished(_) | Event::Failed(_) => *count = count.saturating_sub(1),
            _ => {}
        }
    }

    pub fn note(&self, samples: impl IntoIterator<Item = SpeedSample>) {
        let least = |it: &SpeedSample| {
            if it.phase == Phase::Prefill { LEAST_PREFILL } else { LEAST_DECODE }
        };
        let telling = samples.into_iter().filter(|it| it.tokens >= least(it) && it.seconds > 0.0);
        let samples = Vec::from_iter(telling);
        let Some((layout, id)) = self.model.lock().clone().filter(|_| !samples.is_empty()) else {
            return;
        };
        let mut measurements = profile::measurements();
        samples.into_iter().for_each(|sample| measurements.add(&layout, &id, sample));
        profile::save_measurements(&measurements);
    }
}

fn samples(it: &Summary) -> Vec<SpeedSample> {
    // The time of an image's encoder says nothing of the model's own speed.
    if it.generated_tokens == 0 || it.fetched_media > 0 {
        return Vec::new();
    }
    let prefill = SpeedSample {
        phase: Phase::Prefill,
        depth: it.cached_tokens,
        tokens: it.prompt_tokens - it.cached_tokens,
        seconds: it.prefill_time.as_secs_f64(),
    };
    let has_drafted = 20 * it.drafted_tokens > it.generated_tokens;
    let decode = SpeedSample {
        phase: if has_drafted { Phase::Drafting } else { Phase::Decode },
        depth: it.prompt_tokens,
        tokens: it.generated_tokens - 1,
        seconds: it.decode_time.as_secs_f64(),
    };
    vec![prefill, decode]
}
