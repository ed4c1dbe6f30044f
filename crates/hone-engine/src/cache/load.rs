//! Putting context into pages without computing it.

use hone_graph::{DeviceError, PAGE_TOKENS, Snapshot};

use super::disk::{BATCH_PAGES, Entry, Reading};
use super::key::PrefixKey;
use super::{Allocation, CacheManager, SnapshotKind, SnapshotPriority};

/// The disk reads the next batch of pages while the device takes this one.
#[derive(Default)]
pub struct ReadAhead {
    buffer: Vec<u8>,
    reading: Option<Reading>,
}

impl CacheManager {
    /// The greatest length beyond `cached` at which `tokens` can resume with the help of the disk,
    /// when memory has pages for the first `shared`.
    pub(super) fn find_on_disk(
        &self,
        tokens: &[u32],
        shared: usize,
        cached: usize,
    ) -> Option<usize> {
        let disk = self.disk.as_ref()?;
        let has_page = |len: usize, key: PrefixKey| {
            len.is_multiple_of(PAGE_TOKENS) && len <= shared || disk.has(Entry::Page(key))
        };
        // For each page that can be reached, the key of the tokens before it.
        let mut prefixes = vec![PrefixKey::ROOT];
        for page in tokens.chunks_exact(PAGE_TOKENS) {
            let key = prefixes[prefixes.len() - 1].then(page);
            if !has_page(prefixes.len() * PAGE_TOKENS, key) {
                break;
            }
            prefixes.push(key);
        }
        (cached + 1..=tokens.len().min(prefixes.len() * PAGE_TOKENS)).rev().find(|&len| {
            let page = (len - 1) / PAGE_TOKENS;
            let key = prefixes[page].then(&tokens[page * PAGE_TOKENS..len]);
            has_page(len, key) && (!self.is_recurrent() || disk.has(Entry::Snapshot(key)))
        })
    }

    /// Reads the next pages of `tokens` into `allocation`, and after the last one its recurrent state.
    /// Returns false if an entry was damaged or there was no room.
    pub fn load_pages_from_disk(
        &mut self,
        allocation: &mut Allocation,
        tokens: &[u32],
        ahead: &mut ReadAhead,
    ) -> Result<bool, DeviceError> {
        let (len, mut key) = (self.config.page_bytes, self.key(allocation));
        let Some(disk) = &mut self.disk else { return Ok(false) };
        let mut entries = tokens[allocation.len..].chunks(PAGE_TOKENS).map(|page| {
            key = key.then(page);
            Entry::Page(key)
        });
        let [batch, next] = [(); 2].map(|()| Vec::from_iter(entries.by_ref().take(BATCH_PAGES)));
        let reading = ahead.reading.take().filter(|it| disk.is_reading(it, &batch));
        let reading = reading.unwrap_or_else(|| disk.start_reading(&batch, len, Vec::new()));
        let (buffer, whole) = disk.finish_reading(reading);
        let spare = std::mem::replace(&mut ahead.buffer, buffer);
        ahead.reading = (whole == BATCH_PAGES).then(|| disk.start_reading(&next, len, spare));
        for page in 0..whole {
            let end = tokens.len().min(allocation.len + PAGE_TOKENS);
            if !self.append_page(allocation, &tokens[..end], &ahead.buffer[page * len..][..len])? {
                return Ok(false);
            }
        }
        if whole < batch.len() {
            return Ok(false);
        }
        if allocation.len == tokens.len() && self.is_recurrent() {
            let mut state = self.empty_state();
            let entry = Entry::Snapshot(self.key(allocation));
            let payload = bytemuck::cast_slice_mut(&mut state.0);
            if !self.disk.as_mut().is_some_and(|disk| disk.load(entry, payload)) {
                return Ok(false);
            }
            self.device.restore(allocation.slot, allocation.len, &state)?;
            self.offer_snapshot(allocation, state)?;
        }
        Ok(true)
    }

    /// Caches `tokens` with every new page set to `page` and an empty recurrent state.
    pub fn fill(&mut self, tokens: &[u32], page: &[u8]) -> Result<(), DeviceError> {
        let mut allocation = Allocation::default();
        let found = self.find(tokens);
        let filled = self.allocate(&mut allocation, &found, tokens).and_then(|()| {
            let mut fits = true;
            while fits && allocation.len < tokens.len() {
                let end = tokens.len().min((allocation.len + 1).next_multiple_of(PAGE_TOKENS));
                fits = self.append_page(&mut allocation, &tokens[..end], page)?;
            }
            if self.is_recurrent() && allocation.len > 0 {
                self.offer_snapshot(&allocation, self.empty_state())?;
            }
            Ok(())
        });
        self.free(allocation, usize::MAX);
        filled
    }

    fn append_page(
        &mut self,
        allocation: &mut Allocation,
        tokens: &[u32],
        bytes: &[u8],
    ) -> Result<bool, DeviceError> {
        let fits = self.grow(allocation, tokens.len())?;
        if fits {
            self.device.write_page(allocation.pages[allocation.pages.len() - 1], bytes)?;
            self.commit(allocation, tokens);
        }
        Ok(fits)
    }

    fn offer_snapshot(
        &mut self,
        allocation: &Allocation,
        state: Snapshot,
    ) -> Result<(), DeviceError> {
        let priority = SnapshotPriority {
            kind: SnapshotKind::NextTurn,
            saved_tokens: allocation.len,
            source: None,
        };
        if self.reserve_snapshot(priority)? {
            self.release_reservations(1);
            self.keep_snapshot(allocation, allocation.len, state.into(), priority);
        }
        Ok(())
    }

    fn empty_state(&self) -> Snapshot {
        Snapshot(vec![0.0; self.config.state_bytes / size_of::<f32>()])
    }

    /// The key of all that `allocation` holds.
    fn key(&self, allocation: &Allocation) -> PrefixKey {
        let last = allocation.pages.last().map(|&page| &self.tree[page]);
        last.map_or(PrefixKey::ROOT, |node| node.prefix.then(&node.tokens))
    }
}
