//! How far one run's predictions of a text are from another's, over the whole vocabulary.

use hone_check::distribution::{kl_divergence, log_softmax, top_token};
use hone_engine::Failure;
use hone_graph::{Device, MAX_OUTPUTS, Output, first_pages, single_sequence_step};
use hone_messages::{ProgressLine, Result};
use serde::Serialize;

/// Where the baseline would take more, only evenly spaced positions are compared.
const BASELINE_BYTES: usize = 1 << 30;

/// The first run, which it and every later one are compared with.
pub struct Baseline<'a> {
    text: &'a [u32],
    stride: usize,
    log_probabilities: Vec<Vec<f32>>,
}

#[derive(Debug, Serialize)]
pub struct Divergence {
    /// In nats.
    pub mean_kl: f64,
    pub kl_99th_percentile: f64,
    pub same_top_token: f64,
    pub perplexity: f64,
}

impl<'a> Baseline<'a> {
    pub fn new(text: &'a [u32], vocabulary: usize) -> Self {
        let stride = (text.len() * vocabulary * size_of::<f32>()).div_ceil(BASELINE_BYTES);
        Self { text, stride, log_probabilities: Vec::new() }
    }

    pub fn positions(&self) -> usize {
        self.log_probabilities.len()
    }

    /// Leaves the device as it found it.
    pub fn compare(&mut self, device: &mut dyn Device) -> Result<Divergence> {
        let inputs = &self.text[..self.text.len() - 1];
        let rows = device.max_rows().min(MAX_OUTPUTS * self.stride);
        let (mut kls, mut agreements, mut surprise) = (Vec::new(), 0, 0.0);
        let mut line = ProgressLine::default();
        for (position, tokens) in (0..).step_by(rows).zip(inputs.chunks(rows)) {
            line.show(|| format!("Predicting the text: {position} of {} tokens", self.text.len()));
            let wanted = (0..tokens.len()).filter(|row| (position + row) % self.stride == 0);
            let outputs = wanted.map(|row| Output { row, logits: true, ..Output::default() });
            for row in device.run(single_sequence_step(position, tokens, outputs.collect()))?.rows {
                let (actual, index) =
                    (log_softmax(row.logits).ok_or(Failure::NotFinite)?, kls.len());
                if index == self.positions() {
                    self.log_probabilities.push(actual.clone());
                }
                let expected = &self.log_probabilities[index];
                kls.push(kl_divergence(expected, &actual));
                agreements += usize::from(top_token(expected) == top_token(&actual));
                surprise -= f64::from(actual[self.text[index * self.stride + 1] as usize]);
            }
        }
        device.release_pages(&first_pages(inputs.len()));
        device.release_slot(0);
        kls.sort_by(f64::total_cmp);
        let count = kls.len() as f64;
        Ok(Divergence {
            mean_kl: kls.iter().sum::<f64>() / count,
            kl_99th_percentile: kls[kls.len() * 99 / 100],
            same_top_token: agreements as f64 / count,
            perplexity: (surprise / count).exp(),
        })
    }
}

#[cfg(test)]
mod tests {
    use hone_graph::CacheFormat;
    use hone_graph::reference::Reference;

    use super::*;

    #[test]
    fn spaced_positions_are_scored_on_their_own_next_tokens() {
        let graph = hone_testkit::preset_graph("tiny-llama", "q4_k_m");
        let text = Vec::from_iter((0..70).map(|it| it * it % 127));
        let run = |stride| {
            let mut baseline = Baseline { stride, ..Baseline::new(&text, graph.vocabulary()) };
            let found = baseline.compare(&mut Reference::new(graph.clone(), CacheFormat::F16));
            (found.unwrap().perplexity, baseline.log_probabilities)
        };
        let ((_, all), (perplexity, spaced)) = (run(1), run(3));
        assert_eq!((all.len(), spaced.len()), (69, 23));
        let sum: f32 = (0..69).step_by(3).map(|at| all[at][text[at + 1] as usize]).sum();
        assert!((perplexity.ln() + f64::from(sum) / 23.0).abs() < 1e-4);
    }
}
