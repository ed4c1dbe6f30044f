//! Figures for monitoring.

use serde::{Deserialize, Serialize};

/// The first group describes this moment, and the second counts from the engine's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    pub waiting: usize,
    pub running: usize,
    /// Pages that running sequences use.
    pub held_pages: usize,
    /// Pages that are only kept for later prompts.
    pub idle_pages: usize,
    pub snapshots: usize,
    /// The bytes of all pages, recurrent states and snapshots.
    pub context_bytes: usize,
    /// Whether idle context is in memory only because the disk did not take it.
    pub cannot_save: bool,

    /// Passes of the engine's loop. It stands still only when the engine is idle or stuck.
    pub ticks: u64,
    pub steps: u64,
    pub preemptions: u64,
    pub drafted_tokens: usize,
    pub accepted_drafts: usize,
}
