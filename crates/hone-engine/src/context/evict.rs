//! Moving idle context out of memory, to disk if that is on.

use std::time::Instant;

use hone_graph::{DeviceError, PageId};

use super::disk::Entry;
use super::{Context, Kept, Worth};

impl Context {
    /// Evicts the least recently used context until `bytes` more fit, if they ever will.
    pub(super) fn make_room(&mut self, bytes: usize) -> Result<bool, DeviceError> {
        if !self.could_fit(bytes) {
            return Ok(false);
        }
        while self.used_bytes() + bytes > self.config.memory && self.evict()? {}
        Ok(true)
    }

    /// Running sequences that exceed a lower budget are preempted when they next need a page.
    pub fn set_memory(&mut self, bytes: usize) -> Result<(), DeviceError> {
        self.config.memory = bytes;
        while self.used_bytes() > bytes && self.evict()? {}
        Ok(())
    }

    /// Evicts a page or a snapshot, if any is idle.
    pub fn evict(&mut self) -> Result<bool, DeviceError> {
        let snapshot = self.snapshots.iter().map(Kept::eviction_order).zip(0..).min();
        match (self.tree.oldest_idle_leaf(), snapshot) {
            (Some((used, page)), _) if snapshot.is_none_or(|(age, _)| (true, used) <= age) => {
                self.evict_page(page).map(|()| true)
            }
            (_, Some((_, index))) => self.evict_snapshot(index).map(|()| true),
            (_, None) => Ok(false),
        }
    }

    /// When the next idle page is due to move to disk.
    pub fn next_rest(&self) -> Option<Instant> {
        let (last_used, _) = self.tree.oldest_idle_leaf()?;
        last_used.checked_add(self.disk.as_ref()?.config.rest_after)
    }

    /// Evicts the least recently used idle page, if there is one.
    pub fn evict_oldest_page(&mut self) -> Result<bool, DeviceError> {
        let oldest = self.tree.oldest_idle_leaf();
        oldest.map_or(Ok(false), |(_, page)| self.evict_page(page).map(|()| true))
    }

    pub(super) fn evict_snapshot(&mut self, index: usize) -> Result<(), DeviceError> {
        let kept = self.snapshots.swap_remove(index);
        self.save_snapshot(&kept)
    }

    /// Leaves go first, so on disk a page is newer than those after it, and outlives them.
    fn evict_page(&mut self, page: PageId) -> Result<(), DeviceError> {
        let inside: Vec<Kept> =
            self.snapshots.extract_if(.., |kept| kept.at.page == page).collect();
        inside.iter().try_for_each(|kept| self.save_snapshot(kept))?;
        self.save_page(page, self.tree[page].tokens.len())?;
        self.remove_page(page);
        Ok(())
    }

    pub(super) fn remove_page(&mut self, page: PageId) {
        self.snapshots.retain(|kept| kept.at.page != page);
        self.tree.remove(page);
        self.device.release_pages(&[page]);
    }

    /// Saves the page under the key of its first `tokens` tokens, unless it is there already.
    fn save_page(&mut self, page: PageId, tokens: usize) -> Result<(), DeviceError> {
        let (Some(disk), node) = (&mut self.disk, &self.tree[page]) else { return Ok(()) };
        let entry = Entry::Page(node.prefix.then(&node.tokens[..tokens]));
        if !disk.touch(entry) {
            disk.save(entry, &self.device.read_page(page)?);
        }
        Ok(())
    }

    fn save_snapshot(&mut self, kept: &Kept) -> Result<(), DeviceError> {
        let (Some(disk), node) = (&mut self.disk, &self.tree[kept.at.page]) else { return Ok(()) };
        if kept.mark.worth == Worth::Superseded {
            return Ok(());
        }
        let tokens = kept.at.len - node.start;
        let entry = Entry::Snapshot(node.prefix.then(&node.tokens[..tokens]));
        if !disk.touch(entry) {
            disk.save(entry, bytemuck::cast_slice(&kept.state.0));
        }
        // A prompt that parts ways right after the snapshot could not name the whole page.
        self.save_page(kept.at.page, tokens)
    }
}

impl Kept {
    fn eviction_order(&self) -> (bool, Instant) {
        (self.mark.worth != Worth::Superseded, self.last_used)
    }
}
