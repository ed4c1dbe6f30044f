//! Whole steps on made-up context, on which the tuner confirms its settings.

use std::time::{Duration, Instant};

use hone_graph::{
    CacheFormat, Device, DeviceError, Graph, Output, PAGE_TOKENS, PageId, Sampling, Span, Step,
    noise_page,
};
use hone_tune::Phase;

const DEPTH: usize = 1024;
/// The context repeats its pages beyond this many bytes.
const CONTEXT_BYTES: usize = 48 << 20;
const BATCH_SEQUENCES: usize = 4;
const PREFILL_ROWS: (usize, usize) = (64, 2048);
const PREFILL_SECONDS: f64 = 0.3;
/// A small step runs up to this often, and for about this long.
const REPEATS: (usize, Duration) = (5, Duration::from_millis(100));

pub struct StepTimer<'a> {
    graph: &'a Graph,
    format: CacheFormat,
    /// Pages are numbered from zero: first those of the context, then those that steps write.
    context_pages: usize,
    used_pages: usize,
    prefill_rows: Option<usize>,
}

impl<'a> StepTimer<'a> {
    pub fn new(graph: &'a Graph, format: CacheFormat) -> Self {
        let fitting = CONTEXT_BYTES / graph.page_bytes(format).max(1);
        let context_pages = fitting.clamp(1, DEPTH / PAGE_TOKENS);
        Self { graph, format, context_pages, used_pages: 0, prefill_rows: None }
    }

    pub fn time(&mut self, device: &mut dyn Device, phase: Phase) -> Result<Duration, DeviceError> {
        if self.used_pages == 0 {
            let page = noise_page(self.graph.caches(), self.format);
            self.used_pages = self.context_pages;
            (0..self.context_pages).try_for_each(|id| device.write_page(id as PageId, &page))?;
            self.run(device, BATCH_SEQUENCES, 1)?;
        }
        match (phase, self.prefill_rows) {
            (Phase::Decode, _) => steady(|| self.run(device, 1, 1)),
            (Phase::Batch, _) => steady(|| self.run(device, BATCH_SEQUENCES, 2)),
            (Phase::Prefill, Some(rows)) => self.run(device, 1, rows),
            (Phase::Prefill, None) => {
                let (least, most) = (PREFILL_ROWS.0, PREFILL_ROWS.1.min(device.max_rows()));
                let time = self.run(device, 1, least.min(most))?;
                let growth = (PREFILL_SECONDS / time.as_secs_f64()) as usize;
                let rows = *self.prefill_rows.insert(least.saturating_mul(growth.max(1)).min(most));
                if rows > least { self.run(device, 1, rows) } else { Ok(time) }
            }
        }
    }

    pub fn release(self, device: &mut dyn Device) {
        device.release_pages(&Vec::from_iter(0..self.used_pages as PageId));
        (0..BATCH_SEQUENCES).for_each(|slot| device.release_slot(slot));
    }

    fn run(
        &mut self,
        device: &mut dyn Device,
        sequences: usize,
        rows: usize,
    ) -> Result<Duration, DeviceError> {
        let (mut random, written) = (fastrand::Rng::with_seed(1), rows.div_ceil(PAGE_TOKENS));
        let span = |slot: usize| {
            let context = (0..DEPTH / PAGE_TOKENS).map(|page| page % self.context_pages);
            let own = (0..written).map(|page| self.context_pages + slot * written + page);
            let sampling = Some(Sampling::GREEDY);
            let sampled = if sequences == 1 { rows - 1..rows } else { 0..rows };
            Span {
                slot,
                position: DEPTH,
                tokens: (0..rows).map(|_| random.u32(..self.graph.vocabulary() as u32)).collect(),
                pages: context.chain(own).map(|page| page as PageId).collect(),
                outputs: sampled
                    .map(|row| Output { row, sampling: sampling.clone(), ..Output::default() })
                    .collect(),
                ..Span::default()
            }
        };
        let step = Step::decode((0..sequences).map(span).collect());
        self.used_pages = self.used_pages.max(self.context_pages + sequences * written);
        let start = Instant::now();
        device.run(step).map(|_| start.elapsed())
    }
}

/// With new settings a GPU first plans its step, which can take longer than running it.
fn steady(mut run: impl FnMut() -> Result<Duration, DeviceError>) -> Result<Duration, DeviceError> {
    let mut times = vec![run()?];
    while times.len() < REPEATS.0 && times.iter().sum::<Duration>() < REPEATS.1 {
        times.push(run()?);
    }
    Ok(times.into_iter().min().expect("it has run"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn planning_is_left_out_and_a_slow_step_runs_once() {
        let timed = |all: &[u64]| {
            let mut times = all.iter().copied().map(Duration::from_millis);
            (steady(|| Ok(times.next().unwrap())).unwrap().as_millis(), times.len())
        };
        assert_eq!(timed(&[9, 3, 2, 3, 3, 1]), (2, 1));
        assert_eq!(timed(&[300, 200]), (300, 1));
    }
}
