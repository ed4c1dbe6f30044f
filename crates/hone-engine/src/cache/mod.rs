//! The device's pages, slots and snapshots, within one memory budget.

mod disk;
mod evict;
mod key;
mod load;
mod prefix_tree;
mod snapshot_priority;
mod snapshots;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use hone_graph::{Device, DeviceError, PAGE_TOKENS, PageId, Slot};

use self::disk::Disk;
pub use self::load::ReadAhead;
pub use self::prefix_tree::common_prefix;
use self::prefix_tree::{PrefixEnd, PrefixTree};
use self::snapshot_priority::CachedSnapshot;
pub use self::snapshot_priority::{SnapshotKind, SnapshotPriority};
use crate::media::cut_short;
use crate::{CacheHit, Config, Stats};

/// Tests put simulated time here.
pub type Clock = Arc<dyn Fn() -> Instant + Send + Sync>;

pub struct CacheManager {
    pub device: Box<dyn Device>,
    pub config: Config,
    pub clock: Clock,
    tree: PrefixTree,
    snapshots: Vec<CachedSnapshot>,
    /// Snapshots that running steps will return.
    reserved_snapshots: usize,
    slots: BTreeSet<Slot>,
    disk: Option<Disk>,
    /// When to try again, while the disk takes no idle context.
    save_retry: Option<Instant>,
}

/// What a running sequence holds.
#[derive(Debug, Default)]
pub struct Allocation {
    pub slot: Slot,
    pub pages: Vec<PageId>,
    /// The tokens that the pages and the slot's state are known to hold.
    pub len: usize,
}

/// Where a prompt could resume.
pub struct PrefixMatch {
    pub hit: CacheHit,
    /// The part of it that is in memory. The rest must be loaded from disk.
    start: Option<PrefixEnd>,
    pub on_disk: bool,
}

impl CacheManager {
    pub fn new(device: Box<dyn Device>, config: Config, clock: Clock) -> Self {
        let disk = config.disk.clone().map(Disk::open);
        let (tree, snapshots, reserved_snapshots, slots) = Default::default();
        Self {
            device,
            config,
            clock,
            tree,
            snapshots,
            reserved_snapshots,
            slots,
            disk,
            save_retry: None,
        }
    }

    pub fn is_recurrent(&self) -> bool {
        self.config.state_bytes > 0
    }

    /// Finds the longest start of `tokens` that need not be computed. Media counts only whole.
    pub fn find(&self, tokens: &[u32]) -> PrefixMatch {
        let found = self.longest_match(tokens);
        cut_short(tokens, found.hit.cached).map_or(found, |start| self.find(&tokens[..start]))
    }

    fn longest_match(&self, tokens: &[u32]) -> PrefixMatch {
        let overlap = self.tree.overlap(tokens);
        let start = if self.is_recurrent() {
            let on_the_way =
                |at: &PrefixEnd| overlap.pages.get(&at.page).is_some_and(|&n| at.len <= n);
            self.snapshots.iter().map(|cached| cached.at).filter(on_the_way).max_by_key(|at| at.len)
        } else {
            overlap.deepest
        };
        let [cached, shared] = [start, overlap.deepest].map(|at| at.map_or(0, |at| at.len));
        let Some(stored) = self.find_on_disk(tokens, shared, cached) else {
            let hit = CacheHit { cached, shared, diverged: overlap.diverged };
            return PrefixMatch { hit, start, on_disk: false };
        };
        let whole_pages = shared.min(stored) / PAGE_TOKENS;
        let start = overlap.deepest.filter(|_| whole_pages > 0).map(|deepest| PrefixEnd {
            len: whole_pages * PAGE_TOKENS,
            page: self.tree.path(deepest.page)[whole_pages - 1],
        });
        let diverged = overlap.diverged && shared >= stored;
        let hit = CacheHit { cached: stored, shared: shared.max(stored), diverged };
        PrefixMatch { hit, start, on_disk: true }
    }

    /// Whether a sequence of `len` tokens fits beside the running ones and `more_pages` of theirs.
    pub fn fits(&self, found: &PrefixMatch, len: usize, more_pages: usize) -> bool {
        let path = found.start.map_or_else(Vec::new, |start| self.tree.path(start.page));
        let held = path.iter().filter(|&&page| self.tree.is_held(page)).count();
        let pages = len.div_ceil(PAGE_TOKENS) + 1 - held + more_pages;
        self.could_fit(pages * self.config.page_bytes + self.config.state_bytes)
    }

    /// Starts a sequence from what [`Self::find`] has just found, for which there is room.
    /// `allocation` is to be given to [`Self::free`] even after an error.
    pub fn allocate(
        &mut self,
        allocation: &mut Allocation,
        found: &PrefixMatch,
        tokens: &[u32],
    ) -> Result<(), DeviceError> {
        let slot = (0..).find(|slot| !self.slots.contains(slot)).unwrap_or_default();
        self.slots.insert(slot);
        *allocation = Allocation { slot, ..Allocation::default() };
        let Some(start) = found.start else { return self.evict_for(0).map(drop) };
        let last = &self.tree[start.page];
        let can_go_on = start.len.is_multiple_of(PAGE_TOKENS)
            || self.tree.is_idle_leaf(start.page) && last.start + last.tokens.len() == start.len;
        allocation.pages = self.tree.path(start.page);
        allocation.pages.iter().for_each(|&page| self.tree.hold(page));
        // Making room may evict the snapshot, so it is set aside until the slot has it.
        let resumed = self.snapshots.iter().position(|cached| cached.at == start && !found.on_disk);
        let resumed = resumed.map(|index| self.snapshots.swap_remove(index));
        self.evict_for(if can_go_on { 0 } else { self.config.page_bytes })?;
        if !can_go_on {
            self.copy_last_page(allocation, start)?;
            self.tree.commit(&allocation.pages, &tokens[..start.len], start.len - 1);
        }
        allocation.len = start.len;
        if let Some(mut cached) = resumed {
            self.note_resumption(&mut cached);
            self.device.restore(slot, start.len, cached.state.wait()?)?;
            if self.evict_for(self.config.state_bytes)? {
                let at = PrefixEnd { page: allocation.pages[allocation.pages.len() - 1], ..start };
                self.snapshots.push(CachedSnapshot { at, ..cached });
            }
        }
        Ok(())
    }

    fn copy_last_page(
        &mut self,
        allocation: &mut Allocation,
        start: PrefixEnd,
    ) -> Result<(), DeviceError> {
        let now = (self.clock)();
        allocation.pages.pop();
        self.tree.release(start.page, now);
        let copy = self.tree.allocate(allocation.pages.last().copied(), now);
        allocation.pages.push(copy);
        self.device.copy_page(start.page, copy)
    }

    /// Gives `allocation` pages for `len` tokens, if the budget allows.
    pub fn grow(&mut self, allocation: &mut Allocation, len: usize) -> Result<bool, DeviceError> {
        let missing = len.div_ceil(PAGE_TOKENS).saturating_sub(allocation.pages.len());
        if missing > 0 && !self.evict_for(missing * self.config.page_bytes)? {
            return Ok(false);
        }
        for _ in 0..missing {
            allocation
                .pages
                .push(self.tree.allocate(allocation.pages.last().copied(), (self.clock)()));
        }
        Ok(true)
    }

    /// Records that `allocation` now holds `tokens`, which lets others share them.
    pub fn commit(&mut self, allocation: &mut Allocation, tokens: &[u32]) {
        self.tree.commit(&allocation.pages, tokens, allocation.len);
        allocation.len = tokens.len();
    }

    /// Ends a sequence. Its first `keep` tokens stay cached, and so do pages that others need.
    pub fn free(&mut self, allocation: Allocation, keep: usize) {
        let now = (self.clock)();
        for &page in allocation.pages.iter().rev() {
            self.tree.release(page, now);
            let node = &self.tree[page];
            let is_unwanted = node.tokens.is_empty() || node.start + node.tokens.len() > keep;
            if is_unwanted && self.tree.is_idle_leaf(page) {
                self.remove_page(page);
            }
        }
        self.slots.remove(&allocation.slot);
        self.device.release_slot(allocation.slot);
    }

    pub fn describe(&self, stats: &mut Stats) {
        stats.held_pages = self.tree.held();
        stats.idle_pages = self.tree.len() - self.tree.held();
        stats.snapshots = self.snapshots.len();
        stats.context_bytes = self.used_bytes();
        stats.cannot_save = self.save_retry.is_some();
    }

    fn used_bytes(&self) -> usize {
        let states = self.slots.len() + self.reserved_snapshots + self.snapshots.len();
        self.tree.len() * self.config.page_bytes + states * self.config.state_bytes
    }

    /// Whether `bytes` more would fit if everything idle were evicted.
    fn could_fit(&self, bytes: usize) -> bool {
        let states = self.slots.len() + self.reserved_snapshots;
        let pinned = self.tree.held() * self.config.page_bytes + states * self.config.state_bytes;
        pinned + bytes <= self.config.memory
    }
}
