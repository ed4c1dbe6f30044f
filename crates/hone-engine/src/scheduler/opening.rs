//! Reading a text's first tokens in a step that is small enough to keep them precise.
//!
//! The first token and the first line break become attention sinks: a few of their activations are
//! hundreds of times the usual size. As bytes they lose all the others, and every later token
//! attends to them.

use super::Scheduler;
use crate::sequence::Need;

/// Chat templates end their first line well within these.
const OPENING_TOKENS: usize = 16;

impl Scheduler {
    /// The most rows of the next step, if it is to read openings and no other part of a prompt.
    pub(super) fn opening_step_rows(&self, needs: &[Need], streams: usize) -> Option<usize> {
        let opens = |(at, need)| matches!(need, &Need::Prefill(_)) && self.opening_left(at) > 0;
        if !needs.iter().enumerate().any(opens) {
            return None;
        }
        let device = &self.cache.device;
        let most = device.precise_rows();
        (streams + 1..device.max_rows()).contains(&most).then_some(most)
    }

    /// It ends before any image, which may need a large step.
    pub(super) fn opening_left(&self, index: usize) -> usize {
        let sequence = &self.running[index];
        let end = sequence.media.ranges().map(|it| it.start).fold(OPENING_TOKENS, usize::min);
        end.saturating_sub(sequence.submitted)
    }
}
