//! Which snapshots are taken and kept. There is room for few, and agents that run side by side ask
//! for many.

use std::time::Instant;

use hone_graph::{DeviceError, PAGE_TOKENS, Snapshot};

use super::tree::Point;
use super::{Context, Place};

/// A conversation keeps this many snapshots that it has moved past, for a user who goes back.
const MOST_SUPERSEDED: usize = 3;
/// The chance that a snapshot is needed halves in this many seconds without use.
const HALF_LIFE: f64 = 120.0;

pub(super) struct Kept {
    pub at: Point,
    pub state: Snapshot,
    pub mark: Mark,
    pub last_used: Instant,
}

/// Why a snapshot is taken.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub worth: Worth,
    /// The tokens that would be computed again without it.
    pub gain: usize,
    /// The sequence that takes it.
    pub source: Option<u64>,
}

/// Who may resume from a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Worth {
    /// Several conversations.
    Lasting,
    /// Its conversation's next turn.
    Recent,
    /// The next turn, if it brings the reply back token for token.
    ReplyEnd,
    /// The next turn, if it changes the last messages.
    Fallback,
    /// A turn that changes something deep in a long prompt.
    Waypoint,
    /// Its conversation has moved on. It is the first to go, and is not saved.
    Superseded,
}

impl Worth {
    /// Whether it stays when its conversation moves on.
    pub(super) fn lasts(self) -> bool {
        matches!(self, Self::Lasting | Self::Waypoint)
    }

    pub fn is_likely(self) -> bool {
        matches!(self, Self::Lasting | Self::Recent | Self::ReplyEnd)
    }
}

impl Mark {
    /// The tokens that it is expected to save, by a guess at its chance.
    fn value(self) -> f64 {
        match self.worth {
            Worth::Superseded => 0.0,
            worth if worth.is_likely() => self.gain as f64,
            _ => self.gain as f64 / 32.0,
        }
    }
}

impl Context {
    /// Makes room for a snapshot that a step is to return. An unlikely one is refused where it
    /// would take the place of a better one.
    pub fn promise_snapshot(&mut self, mark: Mark) -> Result<bool, DeviceError> {
        let most = self.config.max_snapshots;
        let is_full = |it: &Self| it.snapshots.len() + it.promised_snapshots >= most;
        let displaces_a_better = |(_, value)| value > mark.value();
        let is_refused = match mark.worth.is_likely() {
            true => self.promised_snapshots >= most,
            // What is promised cannot make way for the step's likelier ones.
            false if 2 * self.promised_snapshots >= most => true,
            false => is_full(self) && self.least_valuable().is_some_and(displaces_a_better),
        };
        if is_refused || !self.make_room(self.config.state_bytes)? {
            return Ok(false);
        }
        while is_full(self)
            && let Some((index, _)) = self.least_valuable()
        {
            self.evict_snapshot(index)?;
        }
        self.promised_snapshots += 1;
        Ok(true)
    }

    pub fn forget_promises(&mut self, snapshots: usize) {
        self.promised_snapshots -= snapshots;
    }

    /// Keeps the state after `len` committed tokens of `place`, for which room was made.
    pub fn keep_snapshot(&mut self, place: &Place, len: usize, state: Snapshot, mark: Mark) {
        let at = Point { len, page: place.pages[(len - 1) / PAGE_TOKENS] };
        self.snapshots.push(Kept { at, state, mark, last_used: (self.clock)() });
    }

    /// A conversation resumes from `kept`, so it has passed over the end of the reply after that.
    pub(super) fn note_resumption(&mut self, kept: &mut Kept) {
        kept.last_used = (self.clock)();
        if kept.mark.worth.lasts() {
            kept.mark.worth = Worth::Lasting;
            return;
        }
        kept.mark.worth = Worth::Recent;
        for Kept { mark, .. } in &mut self.snapshots {
            if (mark.worth, mark.source) == (Worth::ReplyEnd, kept.mark.source) {
                mark.worth = Worth::Superseded;
            }
        }
    }

    /// Tells what a conversation's snapshot at each length is now worth to it.
    pub fn review_snapshots(&mut self, place: &Place, worth_at: impl Fn(usize) -> Worth) {
        let (now, mut passed) = ((self.clock)(), Vec::new());
        for kept in &mut self.snapshots {
            if place.pages.get((kept.at.len - 1) / PAGE_TOKENS) != Some(&kept.at.page) {
                continue;
            }
            let worth = worth_at(kept.at.len);
            if worth != Worth::Superseded {
                kept.last_used = now;
            }
            if !kept.mark.worth.lasts() {
                kept.mark.worth = worth;
                passed.extend((worth == Worth::Superseded).then_some(kept.at));
            }
        }
        passed.sort_by_key(|at| at.len);
        passed.truncate(passed.len().saturating_sub(MOST_SUPERSEDED));
        self.snapshots.retain(|kept| !passed.contains(&kept.at));
    }

    /// The snapshot whose loss is expected to cost the fewest tokens, and that number.
    fn least_valuable(&self) -> Option<(usize, f64)> {
        let now = (self.clock)();
        let value = |kept: &Kept| {
            let idle = now.saturating_duration_since(kept.last_used).as_secs_f64();
            (kept.mark.value() * (-idle / HALF_LIFE).exp2(), kept.last_used)
        };
        let values = self.snapshots.iter().map(value).enumerate();
        let least = values.min_by(|(_, a), (_, b)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        least.map(|(index, (value, _))| (index, value))
    }
}
