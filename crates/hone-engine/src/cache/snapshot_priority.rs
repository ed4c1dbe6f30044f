//! A snapshot of recurrent state, and how much keeping it is expected to save.

use std::time::Instant;

use hone_graph::PendingSnapshot;

use super::prefix_tree::PrefixEnd;

pub(super) struct CachedSnapshot {
    pub at: PrefixEnd,
    pub state: PendingSnapshot,
    pub priority: SnapshotPriority,
    pub last_used: Instant,
}

/// Why a snapshot is taken.
#[derive(Clone, Copy, Debug)]
pub struct SnapshotPriority {
    pub kind: SnapshotKind,
    /// The tokens that would be computed again without it.
    pub saved_tokens: usize,
    /// The sequence that takes it.
    pub source: Option<u64>,
}

/// Who may resume from a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotKind {
    /// Several conversations.
    SharedPrefix,
    /// Its conversation's next turn.
    NextTurn,
    /// The next turn, if it brings the reply back token for token.
    ReplyEnd,
    /// The next turn, if it changes the last messages.
    EarlierMessage,
    /// A turn that changes something deep in a long prompt.
    Interval,
    /// Its conversation has moved on. It is the first to go, and is not saved.
    Superseded,
}

impl SnapshotKind {
    /// Whether it stays when its conversation moves on.
    pub(super) fn lasts(self) -> bool {
        matches!(self, Self::SharedPrefix | Self::Interval)
    }

    pub fn is_likely(self) -> bool {
        matches!(self, Self::SharedPrefix | Self::NextTurn | Self::ReplyEnd)
    }
}

impl SnapshotPriority {
    /// The tokens that it is expected to save, by a guess at its chance.
    pub(super) fn value(self) -> f64 {
        match self.kind {
            SnapshotKind::Superseded => 0.0,
            kind if kind.is_likely() => self.saved_tokens as f64,
            _ => self.saved_tokens as f64 / 32.0,
        }
    }
}
