//! Putting context into pages without computing it.

use hone_graph::{DeviceError, PAGE_TOKENS, Snapshot};

use super::disk::Entry;
use super::key::Key;
use super::{Context, Mark, Place, Worth};

impl Context {
    /// The greatest length beyond `cached` at which `tokens` can resume with the help of the disk,
    /// when memory has pages for the first `shared`.
    pub(super) fn find_on_disk(
        &self,
        tokens: &[u32],
        shared: usize,
        cached: usize,
    ) -> Option<usize> {
        let disk = self.disk.as_ref()?;
        let has_page = |len: usize, key: Key| {
            len.is_multiple_of(PAGE_TOKENS) && len <= shared || disk.has(Entry::Page(key))
        };
        // For each page that can be reached, the key of the tokens before it.
        let mut prefixes = vec![Key::ROOT];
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

    /// Reads the next page of `tokens` into `place`, and after the last one its recurrent state.
    /// Returns false if the entry was damaged or there was no room.
    pub fn recall_page(&mut self, place: &mut Place, tokens: &[u32]) -> Result<bool, DeviceError> {
        if place.len < tokens.len() {
            let end = tokens.len().min(place.len + PAGE_TOKENS);
            let entry = Entry::Page(self.key(place).then(&tokens[place.len..end]));
            let mut bytes = vec![0; self.config.page_bytes];
            if !(self.load(entry, &mut bytes) && self.append_page(place, &tokens[..end], &bytes)?) {
                return Ok(false);
            }
        }
        if place.len == tokens.len() && self.is_recurrent() {
            let mut state = self.empty_state();
            let entry = Entry::Snapshot(self.key(place));
            if !self.load(entry, bytemuck::cast_slice_mut(&mut state.0)) {
                return Ok(false);
            }
            self.device.restore(place.slot, place.len, &state)?;
            self.offer_snapshot(place, state)?;
        }
        Ok(true)
    }

    /// Caches `tokens` with every new page set to `page` and an empty recurrent state.
    pub fn fabricate(&mut self, tokens: &[u32], page: &[u8]) -> Result<(), DeviceError> {
        let mut place = Place::default();
        let found = self.find(tokens);
        let filled = self.enter(&mut place, &found, tokens).and_then(|()| {
            let mut has_room = true;
            while has_room && place.len < tokens.len() {
                let end = tokens.len().min((place.len + 1).next_multiple_of(PAGE_TOKENS));
                has_room = self.append_page(&mut place, &tokens[..end], page)?;
            }
            if self.is_recurrent() && place.len > 0 {
                self.offer_snapshot(&place, self.empty_state())?;
            }
            Ok(())
        });
        self.leave(place, usize::MAX);
        filled
    }

    fn append_page(
        &mut self,
        place: &mut Place,
        tokens: &[u32],
        bytes: &[u8],
    ) -> Result<bool, DeviceError> {
        let has_room = self.grow(place, tokens.len())?;
        if has_room {
            self.device.write_page(place.pages[place.pages.len() - 1], bytes)?;
            self.commit(place, tokens);
        }
        Ok(has_room)
    }

    fn offer_snapshot(&mut self, place: &Place, state: Snapshot) -> Result<(), DeviceError> {
        let mark = Mark { worth: Worth::Recent, gain: place.len, source: None };
        if self.promise_snapshot(mark)? {
            self.forget_promises(1);
            self.keep_snapshot(place, place.len, state, mark);
        }
        Ok(())
    }

    fn empty_state(&self) -> Snapshot {
        Snapshot(vec![0.0; self.config.state_bytes / size_of::<f32>()])
    }

    fn load(&mut self, entry: Entry, payload: &mut [u8]) -> bool {
        self.disk.as_mut().is_some_and(|disk| disk.load(entry, payload))
    }

    /// The key of all that `place` holds.
    fn key(&self, place: &Place) -> Key {
        let last = place.pages.last().map(|&page| &self.tree[page]);
        last.map_or(Key::ROOT, |node| node.prefix.then(&node.tokens))
    }
}
