//! What the smaller cache formats cost a model: the mean KL divergence of its predictions from those
//! with an f16 cache.

use std::time::{Duration, Instant};

use hone_graph::{
    CacheFormat, Device, DeviceError, Output, PAGE_TOKENS, first_pages, single_sequence_step,
};
use serde::{Deserialize, Serialize};

use crate::distribution::{kl_divergence, log_softmax};

/// In nats.
pub const COST_LIMIT: f64 = 0.02;
pub const TEXT_TOKENS: usize = 256;
/// The start of a text costs several times what the rest does, and an agent's prompt is long.
const FIRST_COMPARED: usize = 128;
/// Runs that differ more by themselves could hide a cost beyond the limit.
const MOST_NOISE: f64 = 2.0 * COST_LIMIT;

/// One reading of the text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pass {
    pub format: CacheFormat,
    /// The last bit of each number in the first page is flipped. Where activations are rounded to 8
    /// bits or experts tie, that little is enough to make two runs differ, whatever their format.
    pub is_disturbed: bool,
}

/// Log-probabilities, for each compared position.
pub struct Predictions(Vec<Vec<f32>>);

/// `None` for what was not measured.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CacheCosts {
    pub k8v4: Option<f64>,
    pub k8v8: Option<f64>,
    /// That of a disturbed pass, which the others include.
    pub noise: Option<f64>,
}

impl CacheCosts {
    /// Asks for as few passes as settle the choice, and ends at the first that gives `None`.
    pub fn measure<E>(
        mut predict: impl FnMut(Pass) -> Result<Option<Predictions>, E>,
    ) -> Result<Self, E> {
        let (mut costs, plain) = (Self::default(), |format| Pass { format, is_disturbed: false });
        let Some(baseline) = predict(plain(CacheFormat::F16))? else { return Ok(costs) };
        let mut cost = |pass| Ok(predict(pass)?.map(|it| baseline.divergence(&it)));
        costs.k8v4 = cost(plain(CacheFormat::K8V4))?;
        if costs.k8v4.is_some() && costs.choice() == CacheFormat::F16 {
            costs.noise = cost(Pass { format: CacheFormat::F16, is_disturbed: true })?;
        }
        if costs.noise.is_some() && costs.choice() == CacheFormat::F16 {
            costs.k8v8 = cost(plain(CacheFormat::K8V8))?;
        }
        Ok(costs)
    }

    /// Whether no further pass could change the choice.
    pub fn is_complete(&self) -> bool {
        self.choice() != CacheFormat::F16 || self.k8v8.is_some()
    }

    /// The smallest format that was measured to be within the limit.
    pub fn choice(&self) -> CacheFormat {
        let limit = COST_LIMIT + self.noise.map_or(0.0, |noise| noise.min(MOST_NOISE));
        let formats = [(CacheFormat::K8V4, self.k8v4), (CacheFormat::K8V8, self.k8v8)];
        let found = formats.into_iter().find(|(_, cost)| cost.is_some_and(|cost| cost <= limit));
        found.map_or(CacheFormat::F16, |(format, _)| format)
    }
}

impl Pass {
    /// `None` if a logit is not finite, or as soon as the pass is set to take longer than `time`. A
    /// device that `compiles` its kernels has its first step free. It is left as it was.
    pub fn run(
        self,
        device: &mut dyn Device,
        tokens: &[u32; TEXT_TOKENS],
        time: Duration,
        compiles: bool,
    ) -> Result<Option<Predictions>, DeviceError> {
        let (mut rows, mut start, mut fastest) = (Vec::new(), Instant::now(), Duration::MAX);
        for (index, chunk) in tokens.chunks(PAGE_TOKENS).enumerate() {
            let (position, began) = (index * PAGE_TOKENS, Instant::now());
            let compared = (0..chunk.len()).filter(|_| position >= FIRST_COMPARED);
            let outputs = compared.map(Output::logits_of);
            let output = device.run(single_sequence_step(position, chunk, outputs.collect()))?;
            fastest = fastest.min(began.elapsed());
            rows.extend(output.rows.into_iter().map_while(|row| log_softmax(row.logits)));
            if index == 0 && self.is_disturbed {
                let mut page = Vec::new();
                device.read_page(0, &mut page)?;
                page.iter_mut().step_by(2).for_each(|low_byte| *low_byte ^= 1);
                device.write_page(0, &page)?;
            }
            // The first step may have read weights from disk, so it counts for only one more.
            let left = if index == 0 { 1 } else { (TEXT_TOKENS - position) / PAGE_TOKENS - 1 };
            if index == 0 && compiles {
                start = Instant::now();
            } else if left > 0 && start.elapsed() + fastest * left as u32 > time {
                break;
            }
        }
        device.release_pages(&first_pages(TEXT_TOKENS));
        device.release_slot(0);
        Ok((rows.len() == TEXT_TOKENS - FIRST_COMPARED).then_some(Predictions(rows)))
    }
}

impl Predictions {
    fn divergence(&self, other: &Self) -> f64 {
        let divergences = self.0.iter().zip(&other.0).map(|(a, b)| kl_divergence(a, b));
        divergences.sum::<f64>() / self.0.len() as f64
    }
}
