//! Pages or states, of which every layer has a part.
//!
//! wgpu has no virtual memory, so a layer's parts lie in one buffer that is replaced to grow or
//! shrink. Layers take turns at that, so only one of them is ever held twice.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use hone_gpu::Result;
use hone_graph::{PageId, PageMemory};

use crate::adapter::Adapter;
use crate::context::Buffer;
use crate::dispatcher::{Group, Handle};
use crate::recorder::{Place, Recorder};

/// A pool grows by at least this many bytes or items, whichever is less.
const SLAB: (usize, usize) = (32 << 20, 32);
/// A place names its shard above this many bits.
const INDEX_BITS: usize = 24;
/// With the common ones, these are as many buffers as any desktop GPU lets a kernel bind.
const MOST_SHARDS: usize = 12;

pub struct Pool<Key> {
    adapter: Adapter,
    what: &'static str,
    layers: Vec<Layer>,
    /// The items in a whole shard.
    shard_len: usize,
    capacity: usize,
    indices: HashMap<Key, usize>,
    free: BTreeSet<usize>,
}

struct Layer {
    item_words: usize,
    shards: Vec<Buffer>,
    group: Option<Handle>,
}

impl<Key: Copy + Eq + Hash> Pool<Key> {
    pub fn new(
        adapter: &Adapter,
        what: &'static str,
        item_words: impl Iterator<Item = usize>,
    ) -> Self {
        let layer = |item_words| Layer { item_words, shards: Vec::new(), group: None };
        let layers: Vec<_> = item_words.map(layer).collect();
        let largest = layers.iter().map(|it| 4 * it.item_words).max().unwrap_or(1);
        let shard_len = (adapter.chip.shard_bytes / largest).clamp(1, 1 << INDEX_BITS);
        let (capacity, indices, free) = Default::default();
        Self { adapter: adapter.clone(), what, layers, shard_len, capacity, indices, free }
    }

    pub fn shards(&self) -> usize {
        self.capacity.div_ceil(self.shard_len).max(1)
    }

    pub fn group(&self, layer: usize) -> &Handle {
        self.layers[layer].group.as_ref().expect("a step commits what it names")
    }

    /// As kernels name a committed item. It holds until the pool next shrinks.
    pub fn place(&self, key: Key) -> u32 {
        let index = self.indices.get(&key).copied().unwrap_or(0);
        (((index / self.shard_len) << INDEX_BITS) | (index % self.shard_len)) as u32
    }

    /// A layer's part of a committed item.
    pub fn part(&self, layer: usize, key: Key) -> Place<'_> {
        let (layer, index) = (&self.layers[layer], self.indices[&key]);
        (&layer.shards[index / self.shard_len], index % self.shard_len * layer.item_words)
    }

    /// Finds room for all of these, or for none. What a new item holds is anything.
    pub fn commit(&mut self, keys: impl Iterator<Item = Key>) -> Result<()> {
        if self.layers.is_empty() {
            return Ok(());
        }
        let new: Vec<Key> = keys.filter(|key| !self.indices.contains_key(key)).collect();
        if new.len() > self.free.len() {
            let needed = self.indices.len() + new.len();
            self.grow(self.roomy(needed)).or_else(|_| self.grow(needed))?;
        }
        for key in new {
            self.indices
                .entry(key)
                .or_insert_with(|| self.free.pop_first().expect("there is room"));
        }
        Ok(())
    }

    /// Steps that have been submitted still find their items.
    pub fn release(&mut self, keys: impl IntoIterator<Item = Key>) {
        self.free.extend(keys.into_iter().filter_map(|key| self.indices.remove(&key)));
    }

    /// Gives memory back if much of it is free, and moves items down to do so.
    pub fn trim(&mut self) {
        let capacity = self.roomy(self.indices.len());
        if self.capacity <= self.roomy(capacity) {
            return;
        }
        let mut high: Vec<usize> =
            self.indices.values().copied().filter(|&it| it >= capacity).collect();
        high.sort_unstable();
        let moves: Vec<_> = high.into_iter().zip(self.free.iter().copied()).collect();
        for layer in 0..self.layers.len() {
            match self.resize(layer, capacity, &moves) {
                Ok(()) => {}
                Err(_) if layer == 0 => return,
                // The layers now disagree on where items are.
                Err(error) => return drop(self.adapter.context.fail(error)),
            }
        }
        let moved: HashMap<usize, usize> = moves.into_iter().collect();
        self.indices.values_mut().for_each(|index| *index = *moved.get(index).unwrap_or(index));
        self.free.retain(|&index| index < capacity);
        moved.values().for_each(|index| _ = self.free.remove(index));
        self.capacity = capacity;
    }

    fn item_bytes(&self) -> usize {
        self.layers.iter().map(|layer| 4 * layer.item_words).sum()
    }

    /// A capacity that lasts a while.
    fn roomy(&self, items: usize) -> usize {
        items + (items / 8).max((SLAB.0 / self.item_bytes().max(1)).clamp(1, SLAB.1))
    }

    fn grow(&mut self, capacity: usize) -> Result<()> {
        let (context, added) = (&self.adapter.context, capacity - self.capacity);
        let largest = self.layers.iter().map(|it| 4 * it.item_words).max().unwrap_or(0);
        let needed = added * self.item_bytes() + self.capacity % self.shard_len * largest;
        if capacity > MOST_SHARDS * self.shard_len {
            return Err(hone_graph::DeviceError::OutOfMemory { what: self.what, needed, free: 0 });
        }
        context.ensure_free(self.what, needed)?;
        for layer in 0..self.layers.len() {
            if let Err(error) = self.resize(layer, capacity, &[]) {
                // Kernels are compiled for one number of shards, so all layers must have it.
                let undone = (0..layer).try_for_each(|it| self.resize(it, self.capacity, &[]));
                return Err(undone.map_or_else(|it| self.adapter.context.fail(it), |()| error));
            }
        }
        self.free.extend(self.capacity..capacity);
        self.capacity = capacity;
        Ok(())
    }

    /// Keeps the items below `capacity`, and those that `moves` brings there. A failure to
    /// allocate changes nothing.
    fn resize(&mut self, layer: usize, capacity: usize, moves: &[(usize, usize)]) -> Result<()> {
        let (context, shard_len) = (&self.adapter.context, self.shard_len);
        let Layer { item_words, shards, group } = &mut self.layers[layer];
        let (mut recorder, mut replacements) = (Recorder::for_copies(context), Vec::new());
        for (shard, first) in (0..capacity).step_by(shard_len).enumerate() {
            let (words, old) = ((capacity - first).min(shard_len) * *item_words, shards.get(shard));
            let old_words = old.map_or(0, |old| old.size() as usize / 4);
            let new = (words != old_words).then(|| context.buffer(self.what, words)).transpose()?;
            if let Some((old, new)) = old.zip(new.as_ref()) {
                recorder.copy((old, 0), (new, 0), words.min(old_words));
            }
            replacements.push(new);
        }
        let follows = |a: &(usize, usize), b: &(usize, usize)| {
            (a.0 + 1, a.1 + 1) == *b
                && !b.0.is_multiple_of(shard_len)
                && !b.1.is_multiple_of(shard_len)
        };
        for run in moves.chunk_by(follows) {
            let ((from, to), word) = (run[0], |index: usize| index % shard_len * *item_words);
            let target = replacements[to / shard_len].as_ref().unwrap_or(&shards[to / shard_len]);
            recorder.copy(
                (&shards[from / shard_len], word(from)),
                (target, word(to)),
                run.len() * *item_words,
            );
        }
        let submission = recorder.submit()?;
        let mut old = std::mem::take(shards).into_iter();
        shards.extend(replacements.into_iter().filter_map(|new| new.or(old.next())));
        let buffers: Vec<&wgpu::Buffer> = shards.iter().map(|shard| &**shard).collect();
        let bind = || context.bind(Group::Pool { shards: buffers.len() }, &buffers);
        *group = (capacity > 0).then(bind).transpose()?;
        context.wait_for(submission)
    }
}

impl PageMemory for Pool<PageId> {
    fn commit_pages(&mut self, pages: &[PageId]) -> Result<()> {
        self.commit(pages.iter().copied())
    }

    fn release_pages(&mut self, pages: &[PageId]) {
        self.release(pages.iter().copied());
    }
}
