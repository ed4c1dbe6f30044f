//! What an engine must know of its model, and its limits.

use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hone_graph::{CacheFormat, Drafting, Graph, MAX_OUTPUTS, Mask, Op, PAGE_TOKENS};

use crate::MAX_BOUNDARIES;

/// Long prompts get a snapshot this often, for edits that no boundary foresees.
pub const SNAPSHOT_INTERVAL: usize = 8192;
/// A longer prompt spreads them further, since each takes as much memory as thousands of tokens.
pub const MOST_INTERVAL_SNAPSHOTS: usize = 3;

#[derive(Clone, Debug)]
pub struct Config {
    pub vocabulary: usize,
    pub embedding_width: usize,
    pub page_bytes: usize,
    /// The size of a recurrent state or snapshot. Zero for a model that has only attention.
    pub state_bytes: usize,
    /// The most tokens in a sequence. It is lowered to what `memory` holds.
    pub window: usize,
    /// The budget for pages, recurrent states and snapshots together.
    pub memory: usize,
    pub max_snapshots: usize,
    /// The most sequences that share steps.
    pub max_running: usize,
    /// The most requests that wait beside them.
    pub max_waiting: usize,
    pub speculation: bool,
    /// How the graph's own entries draft, if they do.
    pub drafting: Option<Drafting>,
    /// Whether the rows of an image see each other, and so must lie in one step.
    pub has_bidirectional_media: bool,
    pub disk: Option<DiskConfig>,
    /// Asked after each step, before anything that it computed counts.
    pub files: Option<Arc<dyn ModelFiles>>,
}

/// The files that the weights are mapped from.
pub trait ModelFiles: Debug + Send + Sync {
    /// Once true it stays so, even if the old bytes come back.
    fn were_written(&self) -> bool;
}

/// Where idle context goes.
#[derive(Clone, Debug)]
pub struct DiskConfig {
    /// Models may share it, and then share `max_bytes` too.
    pub folder: PathBuf,
    /// The name of this model's own folder in it.
    pub model: String,
    /// Stands for the model's content, the cache format, and what computes with them.
    pub identity: String,
    pub max_bytes: u64,
    /// Context that was not used for this long leaves memory.
    pub save_after: Duration,
}

impl Config {
    /// With speculation, no memory limit and nothing on disk.
    pub fn new(graph: &Graph, format: CacheFormat, window: usize) -> Self {
        let state_bytes = graph.state_len() * size_of::<f32>();
        // Snapshots should stay small beside the model, but one conversation needs those at its
        // boundaries, where it resumed and where it ends.
        let snapshot_bytes = graph.weight_bytes() / 16 + (96 << 20);
        Self {
            vocabulary: graph.vocabulary(),
            embedding_width: graph.embedding_width(),
            page_bytes: graph.page_bytes(format),
            state_bytes,
            window,
            memory: usize::MAX,
            max_snapshots: (snapshot_bytes / state_bytes.max(1)).clamp(MAX_BOUNDARIES + 2, 256),
            max_running: 32,
            max_waiting: 96,
            speculation: true,
            drafting: graph.drafting().cloned(),
            has_bidirectional_media: (graph.ops().iter().filter_map(Op::attention))
                .any(|it| it.mask == Mask::BidirectionalInRanges),
            disk: None,
            files: None,
        }
    }

    /// To what a device with steps of `max_rows` can serve.
    pub(crate) fn limit_running(&mut self, max_rows: usize) {
        self.max_running = self.max_running.min(MAX_OUTPUTS).min(max_rows / 2).max(1);
    }

    /// The least memory in which a lone sequence can reach `window` tokens.
    pub fn memory_for(&self, window: usize) -> usize {
        // Resuming inside a page holds both the page and its copy for a moment.
        (window.div_ceil(PAGE_TOKENS) + 1) * self.page_bytes + self.state_bytes
    }

    /// The snapshots that a prompt of `window` tokens and its reply leave, where there is room.
    pub fn snapshots_for(&self, window: usize) -> usize {
        let inside = (window / SNAPSHOT_INTERVAL).min(MOST_INTERVAL_SNAPSHOTS);
        self.max_snapshots.min(inside + MAX_BOUNDARIES + 2)
    }

    /// As much of `window` as a lone sequence can fill within `memory`.
    pub fn fitting_window(&self) -> usize {
        let pages = self.memory.saturating_sub(self.memory_for(0)) / self.page_bytes.max(1);
        self.window.min(pages.saturating_mul(PAGE_TOKENS))
    }
}
