//! Loading an encoder's graph on one device, and tuning it there.

use std::time::Instant;

use hone_devices::{Kernels, OpenDevice, TunableDevice, open_device};
use hone_graph::{CacheFormat, Graph, MAX_ENCODER_SPANS, Span, Step};
use hone_messages::Result;
use hone_placement::DeviceMemory;
use hone_settings::LoadSettings;
use hone_tune::{Phase, budget_for};

use crate::tuning::{self, CheckScope, OnProgress};

/// The most rows of a span, and of the step, on which the tuner confirms its settings.
const TIMED_ROWS: (usize, usize) = (128, 512);

/// Reads the weights, and tunes what has not been.
pub fn open_encoder(
    id: &str,
    graph: &Graph,
    device: &DeviceMemory,
    settings: &LoadSettings,
    watch: OnProgress,
) -> Result<OpenDevice> {
    let mut opened = open_untuned(graph, device, settings)?;
    if settings.tune != Some(false) {
        tune_encoder(id, &mut *opened.device, CheckScope::New, watch);
    }
    opened.device.warm_up()?;
    Ok(opened)
}

pub(crate) fn open_untuned(
    graph: &Graph,
    device: &DeviceMemory,
    settings: &LoadSettings,
) -> Result<OpenDevice> {
    // An encoder has no cache, so any format will do.
    // No self-check measures what rounding costs it.
    open_device(device, graph.clone(), CacheFormat::F16, settings, Kernels::Precise)
}

pub(crate) fn tune_encoder(
    id: &str,
    device: &mut (dyn TunableDevice + 'static),
    scope: CheckScope,
    watch: OnProgress,
) -> Option<hone_tune::Report> {
    let budget = budget_for(device.graph().weight_bytes());
    let step = timed_step(device.graph(), device.max_rows());
    let time_step = &mut |device: &mut (dyn TunableDevice + 'static), phase| {
        let (step, start) = ((phase == Phase::Prefill).then(|| step.clone())?, Instant::now());
        device.run(step).ok().map(|_| start.elapsed())
    };
    tuning::run_tuner(id, device, scope, budget, time_step, watch)
}

/// Every row is at position zero, which any table of positions has.
fn timed_step(graph: &Graph, max_rows: usize) -> Step {
    let (mut random, rows) = (fastrand::Rng::with_seed(1), TIMED_ROWS.0.min(max_rows));
    let input_width = graph.entries().next().and_then(|first| graph.input_width(first));
    let span = |_| {
        let span = match input_width {
            Some(width) => Span::of_rows((0..rows * width).map(|_| random.f32()).collect(), width),
            None => Span::of_tokens(
                (0..rows).map(|_| random.u32(..graph.vocabulary() as u32)).collect(),
            ),
        };
        Span { rope_positions: vec![[0; 3]; rows], ..span }
    };
    let spans = (TIMED_ROWS.1.min(max_rows) / rows).min(MAX_ENCODER_SPANS);
    Step::encode((0..spans).map(span).collect())
}
