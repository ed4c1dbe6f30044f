//! Choosing a token from a row of logits. Host devices run this code, and others are held to it.
//!
//! The choice is the largest logit after adding Gumbel noise that depends only on the seed, the
//! position and the token. That needs no ordering, so it suits a GPU, and a row gives the same
//! token whether it ran alone, in a batch or as a draft.

use std::sync::Arc;

/// No noise value spans more than this, so tokens further below the best one cannot win.
const NOISE_SPAN: f32 = 20.0;

/// Applied in this order: mask, penalties, temperature, top-k, top-p, min-p.
#[derive(Clone, Debug)]
pub struct Sampling {
    /// Bit `token % 32` of word `token / 32` allows a token. Missing words allow nothing.
    pub mask: Option<Arc<[u32]>>,
    pub penalties: Option<Penalties>,
    /// Zero takes the best token, and the lowest id among equals.
    pub temperature: f32,
    /// Zero keeps all.
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    pub seed: u64,
}

#[derive(Clone, Debug)]
pub struct Penalties {
    /// Divides a positive logit and multiplies a negative one.
    pub repetition: f32,
    pub presence: f32,
    pub frequency: f32,
    /// Each penalised token, once, with its count. A device adds the token that
    /// [`crate::SAMPLED_TOKEN`] stood for in the span, which the caller could not know.
    pub counts: Vec<(u32, u32)>,
}

impl Sampling {
    pub const GREEDY: Self = Self {
        mask: None,
        penalties: None,
        temperature: 0.0,
        top_k: 0,
        top_p: 1.0,
        min_p: 0.0,
        seed: 0,
    };

    /// Samples for the row at `position`, using `logits` as scratch. `uncounted` is the token that
    /// the span's [`crate::SAMPLED_TOKEN`] stood for.
    pub fn sample(
        &self,
        logits: &mut [f32],
        position: usize,
        uncounted: Option<u32>,
    ) -> Option<u32> {
        // Neither this fold nor `largest` stops early, so both vectorise.
        if !logits.iter().fold(true, |finite, logit| finite & logit.is_finite()) {
            return None;
        }
        if let Some(penalties) = &self.penalties {
            penalties.apply(logits, uncounted);
        }
        if let Some(mask) = &self.mask {
            for (word, logits) in logits.chunks_mut(32).enumerate() {
                let allowed = mask.get(word).copied().unwrap_or(0);
                for (bit, logit) in logits.iter_mut().enumerate() {
                    *logit = if allowed >> bit & 1 == 1 { *logit } else { f32::NEG_INFINITY };
                }
            }
        }
        let best = Some(largest(logits)).filter(|best| best.is_finite())?;
        if self.temperature == 0.0 {
            return logits.iter().position(|&logit| logit == best).map(|token| token as u32);
        }
        let key = self.noise_key(position);
        let noisy = |(token, score): (u32, f32)| (token, score + gumbel(key, token));
        let candidates = self.candidates(logits, best).into_iter().map(noisy);
        candidates.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(token, _)| token)
    }

    /// The tokens that pass every filter, with their log-probabilities relative to the best.
    fn candidates(&self, logits: &[f32], best: f32) -> Vec<(u32, f32)> {
        let likelier = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        let mut floor = best - NOISE_SPAN * self.temperature;
        let mut kept = Vec::new();
        let keep_top_k = |kept: &mut Vec<(u32, f32)>| {
            kept.select_nth_unstable_by(self.top_k - 1, likelier);
            kept.truncate(self.top_k);
        };
        for (token, &logit) in logits.iter().enumerate() {
            if logit >= floor {
                kept.push((token as u32, logit));
                if self.top_k > 0 && kept.len() / 4 >= self.top_k {
                    keep_top_k(&mut kept);
                    floor = kept[self.top_k - 1].1;
                }
            }
        }
        if (1..kept.len()).contains(&self.top_k) {
            keep_top_k(&mut kept);
        }
        kept.iter_mut().for_each(|(_, logit)| *logit = (*logit - best) / self.temperature);
        if self.top_p < 1.0 {
            let total: f32 = kept.iter().map(|(_, score)| score.exp()).sum();
            // Tokens this unlikely cannot add up to the part that is cut, so they need no sorting.
            let negligible = ((1.0 - self.top_p) * total / kept.len() as f32).ln().min(0.0);
            kept.retain(|&(_, score)| score >= negligible);
            kept.sort_unstable_by(likelier);
            let mut left = self.top_p * total;
            let last = kept.iter().position(|(_, score)| {
                left -= score.exp();
                left <= 0.0
            });
            kept.truncate(last.map_or(kept.len(), |last| last + 1));
        }
        let least = self.min_p.ln().min(0.0);
        kept.retain(|&(_, score)| score >= least);
        kept
    }

    /// What the noise of the row at `position` is drawn from.
    pub fn noise_key(&self, position: usize) -> u64 {
        mix(mix(self.seed).wrapping_add(position as u64))
    }
}

impl Penalties {
    pub fn count(&mut self, token: u32) {
        match self.counts.iter_mut().find(|(known, _)| *known == token) {
            Some((_, count)) => *count += 1,
            None => self.counts.push((token, 1)),
        }
    }

    fn apply(&self, logits: &mut [f32], mut uncounted: Option<u32>) {
        let mut penalise = |token: u32, count: u32| {
            if let Some(logit) = logits.get_mut(token as usize) {
                let scaled =
                    if *logit > 0.0 { *logit / self.repetition } else { *logit * self.repetition };
                *logit = scaled - self.presence - self.frequency * count as f32;
            }
        };
        for &(token, count) in &self.counts {
            let again = uncounted.take_if(|uncounted| *uncounted == token);
            penalise(token, count + u32::from(again.is_some()));
        }
        if let Some(token) = uncounted {
            penalise(token, 1);
        }
    }
}

fn largest(logits: &[f32]) -> f32 {
    let larger = |a: f32, b: f32| if b > a { b } else { a };
    let (runs, rest) = logits.as_chunks::<16>();
    let lanes = runs.iter().fold([f32::NEG_INFINITY; 16], |lanes, run| {
        std::array::from_fn(|lane| larger(lanes[lane], run[lane]))
    });
    lanes.iter().chain(rest).copied().fold(f32::NEG_INFINITY, larger)
}

/// One round of SplitMix64.
fn mix(state: u64) -> u64 {
    let z = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let z = (z ^ z >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let z = (z ^ z >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    z ^ z >> 31
}

fn gumbel(key: u64, token: u32) -> f32 {
    let bits = mix(key.wrapping_add(token.into())) >> 41;
    let uniform = (bits as f32 + 0.5) / (1 << 23) as f32;
    -(-uniform.ln()).ln()
}
