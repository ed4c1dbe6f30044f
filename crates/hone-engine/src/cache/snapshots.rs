//! Which snapshots are taken and kept. There is room for few, and agents that run side by side ask
//! for many.

use hone_graph::{DeviceError, PAGE_TOKENS, PendingSnapshot};

use super::prefix_tree::PrefixEnd;
use super::{Allocation, CacheManager, CachedSnapshot, SnapshotKind, SnapshotPriority};

/// A conversation keeps this many snapshots that it has moved past, for a user who goes back.
const MOST_SUPERSEDED: usize = 3;
/// The chance that a snapshot is needed halves in this many seconds without use.
const HALF_LIFE: f64 = 120.0;

impl CacheManager {
    /// Makes room for a snapshot that a step is to return. An unlikely one is refused where it
    /// would take the place of a better one.
    pub fn reserve_snapshot(&mut self, priority: SnapshotPriority) -> Result<bool, DeviceError> {
        let most = self.config.max_snapshots;
        let is_full = |it: &Self| it.snapshots.len() + it.reserved_snapshots >= most;
        let displaces_a_better = |(_, value)| value > priority.value();
        let is_refused = match priority.kind.is_likely() {
            true => self.reserved_snapshots >= most,
            // What is reserved cannot make way for the step's likelier ones.
            false if 2 * self.reserved_snapshots >= most => true,
            false => is_full(self) && self.least_valuable().is_some_and(displaces_a_better),
        };
        if is_refused || !self.evict_for(self.config.state_bytes)? {
            return Ok(false);
        }
        while is_full(self)
            && let Some((index, _)) = self.least_valuable()
        {
            self.evict_snapshot(index)?;
        }
        self.reserved_snapshots += 1;
        Ok(true)
    }

    pub fn release_reservations(&mut self, snapshots: usize) {
        self.reserved_snapshots -= snapshots;
    }

    /// Keeps the state after `len` committed tokens of `allocation`, for which room was made.
    pub fn keep_snapshot(
        &mut self,
        allocation: &Allocation,
        len: usize,
        state: PendingSnapshot,
        priority: SnapshotPriority,
    ) {
        let at = PrefixEnd { len, page: allocation.pages[(len - 1) / PAGE_TOKENS] };
        self.snapshots.push(CachedSnapshot { at, state, priority, last_used: (self.clock)() });
    }

    /// A conversation resumes from `cached`, so it has passed over the end of the reply after that.
    pub(super) fn note_resumption(&mut self, cached: &mut CachedSnapshot) {
        cached.last_used = (self.clock)();
        if cached.priority.kind.lasts() {
            cached.priority.kind = SnapshotKind::SharedPrefix;
            return;
        }
        cached.priority.kind = SnapshotKind::NextTurn;
        for CachedSnapshot { priority, .. } in &mut self.snapshots {
            if (priority.kind, priority.source) == (SnapshotKind::ReplyEnd, cached.priority.source)
            {
                priority.kind = SnapshotKind::Superseded;
            }
        }
    }

    /// Tells what a conversation's snapshot at each length is now worth to it.
    pub fn review_snapshots(
        &mut self,
        allocation: &Allocation,
        kind_at: impl Fn(usize) -> SnapshotKind,
    ) {
        let (now, mut passed) = ((self.clock)(), Vec::new());
        for cached in &mut self.snapshots {
            if allocation.pages.get((cached.at.len - 1) / PAGE_TOKENS) != Some(&cached.at.page) {
                continue;
            }
            let kind = kind_at(cached.at.len);
            if kind != SnapshotKind::Superseded {
                cached.last_used = now;
            }
            if !cached.priority.kind.lasts() {
                cached.priority.kind = kind;
                passed.extend((kind == SnapshotKind::Superseded).then_some(cached.at));
            }
        }
        passed.sort_by_key(|at| at.len);
        passed.truncate(passed.len().saturating_sub(MOST_SUPERSEDED));
        self.snapshots.retain(|cached| !passed.contains(&cached.at));
    }

    /// The snapshot whose loss is expected to cost the fewest tokens, and that number.
    fn least_valuable(&self) -> Option<(usize, f64)> {
        let now = (self.clock)();
        let value = |cached: &CachedSnapshot| {
            let idle = now.saturating_duration_since(cached.last_used).as_secs_f64();
            (cached.priority.value() * (-idle / HALF_LIFE).exp2(), cached.last_used)
        };
        let values = self.snapshots.iter().map(value).enumerate();
        let least = values.min_by(|(_, a), (_, b)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        least.map(|(index, (value, _))| (index, value))
    }
}
