//! Moving idle context out of memory, to disk if that is on.

use std::thread;
use std::time::{Duration, Instant};

use hone_graph::{DeviceError, PageId};

use super::disk::{BATCH_PAGES, Entry, Urgency};
use super::{CacheManager, CachedSnapshot, SnapshotKind};
use crate::media::last_media_end;

/// The wait after the disk has refused idle context.
const SAVE_RETRY: Duration = Duration::from_secs(5);

impl CacheManager {
    /// Evicts the least recently used context until `bytes` more fit, if they ever will.
    pub(super) fn evict_for(&mut self, bytes: usize) -> Result<bool, DeviceError> {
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
        let snapshot = self.snapshots.iter().map(CachedSnapshot::eviction_order).zip(0..).min();
        match (self.tree.oldest_idle_leaf(), snapshot) {
            (Some((used, page)), _) if snapshot.is_none_or(|(age, _)| (true, used) <= age) => {
                self.evict_page(page).map(|()| true)
            }
            (_, Some((_, index))) => self.evict_snapshot(index).map(|()| true),
            (_, None) => Ok(false),
        }
    }

    /// When the next idle page is due to move to disk.
    pub fn next_save(&self) -> Option<Instant> {
        let (last_used, _) = self.tree.oldest_idle_leaf()?;
        let due = last_used.checked_add(self.disk.as_ref()?.config.save_after)?;
        Some(due.max(self.save_retry.unwrap_or(due)))
    }

    /// Moves the least recently used idle page to disk. It stays if it cannot be saved.
    pub fn save_to_disk(&mut self) -> Result<(), DeviceError> {
        let Some((_, page)) = self.tree.oldest_idle_leaf() else { return Ok(()) };
        let is_saved = self.save_leaf(page, Urgency::CanWait)?;
        self.save_retry = (!is_saved).then(|| (self.clock)() + SAVE_RETRY);
        if is_saved {
            self.remove_page(page);
        }
        Ok(())
    }

    /// Writes every page in batches, if all fit. Evicting them then only has to date their files.
    pub fn write_all_pages(&mut self) -> Result<(), DeviceError> {
        let Some(disk) = &mut self.disk else { return Ok(()) };
        let all = self.tree.nodes().filter(|(_, node)| !node.tokens.is_empty());
        let all = all.map(|(page, node)| (page, Entry::Page(node.prefix.then(&node.tokens))));
        let (pages, entries): (Vec<_>, Vec<_>) = all.filter(|it| !disk.has_sound(it.1)).unzip();
        if pages.is_empty() || !disk.reserve(pages.len(), self.config.page_bytes) {
            return Ok(());
        }
        // The disk takes one batch while the device gives the next.
        let [mut coming, mut going]: [[Vec<u8>; BATCH_PAGES]; 2] = Default::default();
        let mut unsaved: &[Entry] = &[];
        for (pages, entries) in pages.chunks(BATCH_PAGES).zip(entries.chunks(BATCH_PAGES)) {
            thread::scope(|scope| {
                scope.spawn(|| disk.save_all(unsaved, &going));
                pages.iter().zip(&mut coming).try_for_each(|(&page, buffer)| {
                    buffer.clear();
                    self.device.read_page(page, buffer)
                })
            })?;
            (coming, going, unsaved) = (going, coming, entries);
        }
        disk.save_all(unsaved, &going);
        Ok(())
    }

    /// Evicts the least recently used idle page, if there is one.
    pub fn evict_oldest_page(&mut self) -> Result<bool, DeviceError> {
        let oldest = self.tree.oldest_idle_leaf();
        oldest.map_or(Ok(false), |(_, page)| self.evict_page(page).map(|()| true))
    }

    pub(super) fn evict_snapshot(&mut self, index: usize) -> Result<(), DeviceError> {
        let cached = self.snapshots.swap_remove(index);
        self.save_snapshot(&cached, Urgency::LastChance).map(drop)
    }

    fn evict_page(&mut self, page: PageId) -> Result<(), DeviceError> {
        self.save_leaf(page, Urgency::LastChance)?;
        self.remove_page(page);
        Ok(())
    }

    /// Saves a page with its snapshots, and tells whether all are on disk. Leaves go first, so
    /// there a page is newer than those after it, and outlives them.
    fn save_leaf(&mut self, page: PageId, urgency: Urgency) -> Result<bool, DeviceError> {
        let inside: Vec<CachedSnapshot> =
            self.snapshots.extract_if(.., |cached| cached.at.page == page).collect();
        let mut is_saved = true;
        for cached in &inside {
            is_saved &= self.save_snapshot(cached, urgency)?;
        }
        self.snapshots.extend(inside);
        // The disk matches whole entries, and a match that ends inside media does not count.
        if let Some(end) = last_media_end(&self.tree[page].tokens).filter(|_| !self.is_recurrent())
        {
            is_saved &= self.save_page(page, end, urgency)?;
        }
        Ok(self.save_page(page, self.tree[page].tokens.len(), urgency)? && is_saved)
    }

    pub(super) fn remove_page(&mut self, page: PageId) {
        self.snapshots.retain(|cached| cached.at.page != page);
        self.tree.remove(page);
        self.device.release_pages(&[page]);
    }

    /// Saves the page under the key of its first `tokens` tokens, unless it is there already.
    fn save_page(
        &mut self,
        page: PageId,
        tokens: usize,
        urgency: Urgency,
    ) -> Result<bool, DeviceError> {
        let (Some(disk), node) = (&mut self.disk, &self.tree[page]) else { return Ok(false) };
        let entry = Entry::Page(node.prefix.then(&node.tokens[..tokens]));
        if disk.touch(entry) {
            return Ok(true);
        }
        let mut bytes = Vec::new();
        self.device.read_page(page, &mut bytes)?;
        Ok(disk.save(entry, &bytes, urgency))
    }

    fn save_snapshot(
        &mut self,
        cached: &CachedSnapshot,
        urgency: Urgency,
    ) -> Result<bool, DeviceError> {
        let node = &self.tree[cached.at.page];
        let Some(disk) = &mut self.disk else { return Ok(false) };
        if cached.priority.kind == SnapshotKind::Superseded {
            return Ok(true);
        }
        let tokens = cached.at.len - node.start;
        let entry = Entry::Snapshot(node.prefix.then(&node.tokens[..tokens]));
        let state = bytemuck::cast_slice(&cached.state.wait()?.0);
        let is_saved = disk.touch(entry) || disk.save(entry, state, urgency);
        // A prompt that parts ways right after the snapshot could not name the whole page.
        Ok(self.save_page(cached.at.page, tokens, urgency)? && is_saved)
    }
}

impl CachedSnapshot {
    fn eviction_order(&self) -> (bool, Instant) {
        (self.priority.kind != SnapshotKind::Superseded, self.last_used)
    }
}
