//! Which waiting requests start, and from which cached tokens.

use std::time::Duration;

use hone_graph::{DeviceError, PAGE_TOKENS};

use super::{Scheduler, insert};
use crate::cache::{PrefixMatch, SnapshotKind, common_prefix};
use crate::sequence::{MIN_REUSED_TOKENS, Sequence};
use crate::{CacheHit, Failure};

/// Smaller requests may pass one that waits for memory, but only for this long.
const MAX_PASSED_TIME: Duration = Duration::from_secs(20);
/// The most requests that are passed, which bounds the look-ups in a tick.
const MOST_PASSED: usize = 4;
/// How long a tick may read from disk, while streams wait.
const LOAD_SLICE: Duration = Duration::from_millis(40);

impl Scheduler {
    pub(super) fn admit(&mut self) -> Result<(), DeviceError> {
        let (mut index, mut passed) = (0, 0);
        while index < self.waiting.len() && self.running.len() < self.max_running {
            let found = self.cache.find(self.waiting[index].reusable());
            if self.waits_for_shared_prefix(index, found.hit.cached) {
                index += 1;
            } else if self.running.is_empty() || self.fits(&self.waiting[index], &found) {
                let sequence = self.waiting.remove(index);
                if !self.admit_sequence(sequence, &found)? {
                    break;
                }
            } else if passed < MOST_PASSED
                && self.now() < self.waiting[index].arrival + MAX_PASSED_TIME
            {
                (index, passed) = (index + 1, passed + 1);
            } else {
                break;
            }
        }
        Ok(())
    }

    /// Whether a running sequence is about to compute much more of this one's prompt than is
    /// cached. If so it is worth waiting for, and is asked for the snapshot that this one needs.
    fn waits_for_shared_prefix(&mut self, index: usize, cached: usize) -> bool {
        let (tokens, is_recurrent) = (self.waiting[index].reusable(), self.cache.is_recurrent());
        let is_unfinished = |leader: &&mut Sequence| {
            leader.allocation.len + 1 < leader.tokens.len() || leader.reply.has_ended()
        };
        self.running.iter_mut().filter(is_unfinished).any(|leader| {
            let shared = common_prefix(&leader.tokens, tokens);
            if shared < cached + MIN_REUSED_TOKENS || shared <= leader.allocation.len {
                return false;
            }
            if is_recurrent && leader.loading.is_none() && !leader.reply.has_ended() {
                let is_planned = leader
                    .planned_snapshots
                    .range(leader.allocation.len + 1..=shared)
                    .next()
                    .is_some();
                if shared <= leader.submitted {
                    return is_planned;
                }
                leader.plan_snapshot_near(shared, SnapshotKind::SharedPrefix);
            }
            true
        })
    }

    /// Counts the rest of every running prompt, and a page of reply each, so that a new request
    /// is not preempted at once. Nothing is reserved by that.
    fn fits(&self, sequence: &Sequence, found: &PrefixMatch) -> bool {
        let to_come = |it: &Sequence| {
            (it.tokens.len().div_ceil(PAGE_TOKENS) + 1).saturating_sub(it.allocation.pages.len())
        };
        let more_pages = self.running.iter().map(to_come).sum();
        self.cache.fits(found, sequence.tokens.len(), more_pages)
    }

    /// Whether the device had the memory.
    fn admit_sequence(
        &mut self,
        mut sequence: Sequence,
        found: &PrefixMatch,
    ) -> Result<bool, DeviceError> {
        sequence.reply.leave_queue(self.now());
        let entered = self.cache.allocate(&mut sequence.allocation, found, &sequence.tokens);
        if entered.is_err() || found.on_disk {
            sequence.loading = Some(found.hit);
        } else {
            start(&mut sequence, found.hit, self.cache.is_recurrent());
        }
        let index = insert(&mut self.running, sequence);
        entered.map(|()| true).or_else(|error| self.requeue_refused(index, error).map(|()| false))
    }

    /// For a sequence whose cached context the device had no memory for. It tries again once
    /// another has ended or something is evicted, or on a new device.
    fn requeue_refused(&mut self, index: usize, error: DeviceError) -> Result<(), DeviceError> {
        if !matches!(error, DeviceError::OutOfMemory { .. }) {
            return Err(error);
        }
        if self.running.len() > 1 {
            self.max_running = self.running.len() - 1;
        } else if !self.cache.evict()? && !self.request_reload(&error.to_string()) {
            self.running[index].reply.fail(Failure::OutOfMemory(error.to_string()));
        }
        self.requeue(index);
        Ok(())
    }

    /// Goes on reading the context of sequences that resume from disk.
    pub(super) fn load_from_disk(&mut self) -> Result<(), DeviceError> {
        let deadline = self.now() + LOAD_SLICE;
        let is_loading = |it: &Sequence| it.loading.is_some() && !it.reply.has_ended();
        while let Some(index) = self.running.iter().position(is_loading) {
            let sequence = &mut self.running[index];
            let hit = sequence.loading.unwrap_or_default();
            let (allocation, tokens) = (&mut sequence.allocation, &sequence.tokens[..hit.cached]);
            match self.cache.load_pages_from_disk(allocation, tokens, &mut self.read_ahead) {
                Ok(true) if sequence.allocation.len == hit.cached => {
                    sequence.loading = None;
                    start(sequence, hit, self.cache.is_recurrent());
                }
                Ok(true) => {}
                Ok(false) => self.requeue(index),
                Err(error) => self.requeue_refused(index, error)?,
            }
            if self.now() > deadline {
                return Ok(());
            }
        }
        self.read_ahead = Default::default();
        Ok(())
    }
}

fn start(sequence: &mut Sequence, hit: CacheHit, is_recurrent: bool) {
    sequence.start(hit);
    if is_recurrent {
        sequence.plan_snapshots(hit);
    }
}
