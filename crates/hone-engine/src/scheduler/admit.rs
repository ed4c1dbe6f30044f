//! Which waiting requests start, and from which cached tokens.

use std::time::Duration;

use hone_graph::{DeviceError, PAGE_TOKENS};

use super::{Worker, insert};
use crate::context::{Found, Worth, common_prefix};
use crate::sequence::{Sequence, WORTH_REUSING};
use crate::{Failure, Reuse};

/// Smaller requests may pass one that waits for memory, but only for this long.
const PATIENCE: Duration = Duration::from_secs(20);
/// The most requests that are passed, which bounds the look-ups in a turn.
const MOST_PASSED: usize = 4;
/// How long a turn may read from disk, while streams wait.
const RECALL_SLICE: Duration = Duration::from_millis(40);

impl Worker {
    pub(super) fn admit(&mut self) -> Result<(), DeviceError> {
        let (mut index, mut passed) = (0, 0);
        while index < self.waiting.len() && self.running.len() < self.max_running {
            let found = self.context.find(self.waiting[index].reusable());
            if self.follows_a_leader(index, found.reuse.cached) {
                index += 1;
            } else if self.running.is_empty() || self.has_room_for(&self.waiting[index], &found) {
                let sequence = self.waiting.remove(index);
                self.enter(sequence, &found)?;
            } else if passed < MOST_PASSED && self.now() < self.waiting[index].arrival + PATIENCE {
                (index, passed) = (index + 1, passed + 1);
            } else {
                break;
            }
        }
        Ok(())
    }

    /// Whether a running sequence is about to compute much more of this one's prompt than is
    /// cached. If so it is worth waiting for, and is asked for the snapshot that this one needs.
    fn follows_a_leader(&mut self, index: usize, cached: usize) -> bool {
        let (tokens, is_recurrent) = (self.waiting[index].reusable(), self.context.is_recurrent());
        let is_unfinished = |leader: &&mut Sequence| {
            leader.place.len + 1 < leader.tokens.len() || leader.reply.has_ended()
        };
        self.running.iter_mut().filter(is_unfinished).any(|leader| {
            let shared = common_prefix(&leader.tokens, tokens);
            if shared < cached + WORTH_REUSING || shared <= leader.place.len {
                return false;
            }
            if is_recurrent && leader.recall.is_none() && !leader.reply.has_ended() {
                let is_marked = leader.marks.range(leader.place.len + 1..=shared).next().is_some();
                if shared <= leader.submitted {
                    return is_marked;
                }
                leader.mark_near(shared, Worth::Lasting);
            }
            true
        })
    }

    /// Counts the rest of every running prompt, and a page of reply each, so that a new request
    /// is not preempted at once. Nothing is reserved by that.
    fn has_room_for(&self, sequence: &Sequence, found: &Found) -> bool {
        let to_come = |it: &Sequence| {
            (it.tokens.len().div_ceil(PAGE_TOKENS) + 1).saturating_sub(it.place.pages.len())
        };
        let more_pages = self.running.iter().map(to_come).sum();
        self.context.has_room_for(found, sequence.tokens.len(), more_pages)
    }

    fn enter(&mut self, mut sequence: Sequence, found: &Found) -> Result<(), DeviceError> {
        sequence.reply.leave_queue(self.now());
        let entered = self.context.enter(&mut sequence.place, found, &sequence.tokens);
        if entered.is_err() || found.on_disk {
            sequence.recall = Some(found.reuse);
        } else {
            start(&mut sequence, found.reuse, self.context.is_recurrent());
        }
        let entered = fail_if_out_of_memory(entered, &mut sequence);
        insert(&mut self.running, sequence);
        entered
    }

    /// Goes on reading the context of sequences that resume from disk.
    pub(super) fn recall(&mut self) -> Result<(), DeviceError> {
        let deadline = self.now() + RECALL_SLICE;
        let is_recalling = |it: &Sequence| it.recall.is_some() && !it.reply.has_ended();
        while let Some(index) = self.running.iter().position(is_recalling) {
            let sequence = &mut self.running[index];
            let reuse = sequence.recall.unwrap_or_default();
            match self.context.recall_page(&mut sequence.place, &sequence.tokens[..reuse.cached]) {
                Ok(true) if sequence.place.len == reuse.cached => {
                    sequence.recall = None;
                    start(sequence, reuse, self.context.is_recurrent());
                }
                Ok(true) => {}
                Ok(false) => self.requeue(index),
                Err(error) => fail_if_out_of_memory(Err(error), sequence)?,
            }
            if self.now() > deadline {
                break;
            }
        }
        Ok(())
    }
}

fn start(sequence: &mut Sequence, reuse: Reuse, is_recurrent: bool) {
    sequence.start(reuse);
    if is_recurrent {
        sequence.choose_marks(reuse);
    }
}

fn fail_if_out_of_memory(
    result: Result<(), DeviceError>,
    sequence: &mut Sequence,
) -> Result<(), DeviceError> {
    match result {
        Err(error @ DeviceError::OutOfMemory { .. }) => {
            sequence.reply.fail(Failure::OutOfMemory(error.to_string()));
            Ok(())
        }
        other => other,
    }
}
