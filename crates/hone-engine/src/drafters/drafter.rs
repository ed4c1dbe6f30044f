//! What the scheduler asks of whatever proposes tokens.

use hone_graph::DeviceError;

use crate::cache::CacheManager;
use crate::sequence::Sequence;
use crate::step_budget::StepBudget;

/// It sets [`Sequence::draft`], of which the scheduler verifies as much as pays.
pub trait Drafter: Send {
    /// A step has given the sequence its tokens from `known` on. A drafter learns from them, and
    /// drafts at once if that takes no device.
    fn observe(&mut self, sequence: &mut Sequence, known: usize);

    /// The sequence has ended.
    fn forget(&mut self, sequence: &Sequence);

    /// Whether it would use the device before a step of so many streams, which then cannot be
    /// submitted ahead.
    fn wants_device(&self, _streams: usize, _costs: &StepBudget) -> bool {
        false
    }

    /// Drafts on the idle device, for the sequences that are about to decode.
    fn run(
        &mut self,
        _sequences: Vec<&mut Sequence>,
        _streams: usize,
        _cache: &mut CacheManager,
        _costs: &mut StepBudget,
    ) -> Result<(), DeviceError> {
        Ok(())
    }
}

/// Moves the rate that each guessed token counts for, as far as the first miss.
pub fn note_hits(
    rates: &mut [f64],
    rate_of: impl Fn(usize) -> usize,
    guessed: &[u32],
    actual: &[u32],
) {
    for (index, (guessed, actual)) in guessed.iter().zip(actual).enumerate() {
        note_hit(&mut rates[rate_of(index)], guessed == actual);
        if guessed != actual {
            break;
        }
    }
}

pub fn note_hit(rate: &mut f64, is_hit: bool) {
    *rate += (f64::from(is_hit) - *rate) / 24.0;
}
