//! Slots for the most used experts, in slabs that come and go with spare memory.
//!
//! Changes go out in batches on a stream of their own, beside a running step. A batch fills free
//! slots, and ends with a new table, which adds those experts and drops the ones to be displaced.
//! Their slots are filled by the next batch, once no step that saw the old table is left.

use std::sync::Arc;

use hone_gpu::{Address, Result};
use hone_residency::Residency;

use super::balance::Work;
use super::layout::{HANDOVER_WORDS, Layer, StackLayout, TOTALS_WORD};
use crate::driver::{Buffer, Context, Event, PinnedBuffer, Stream};
use crate::kernel_cache::KernelCache;
use crate::weights::{Matrix, repack};

/// In tokens.
const HALF_LIFE: f32 = 96.0;
/// What the bus carries in about the time of a step.
const BATCH_BYTES: usize = 96 << 20;
/// The driver copies from memory that is not pinned while its caller waits.
const UNPINNED_BATCH_BYTES: usize = 16 << 20;
/// A slab is this share of the cap, or else of the largest size.
const SLABS: usize = 64;
const LARGEST_SLAB_BYTES: usize = 128 << 20;

pub struct ExpertCache {
    copies: Stream,
    /// After the steps that may still read free slots.
    quiet: Event,
    /// After the last batch.
    updated: Event,
    /// Whether a batch may follow the step that is being launched.
    is_ready: bool,
    pools: Vec<Pool>,
    per_layer: usize,
    /// As the GPU has it once the last batch has ended.
    table: PinnedBuffer,
    /// The GPU's counters, as they have last arrived and as they were last recorded.
    uses: PinnedBuffer,
    recorded: Vec<u32>,
    totals: [u32; 3],
    slab_bytes: usize,
    batch_bytes: usize,
    /// In each pool. A test may want fewer than would fit.
    most_slots: usize,
    pub choices: usize,
    pub uploads: usize,
}

/// The layers whose experts have one size.
struct Pool {
    layers: Vec<usize>,
    slot_bytes: usize,
    experts: usize,
    residency: Residency,
    slabs: Vec<Buffer>,
    free: Vec<Address>,
}

impl Pool {
    fn slots(&self) -> usize {
        self.slabs.iter().map(|it| it.len / self.slot_bytes).sum()
    }

    /// What it holds of its experts, in 65,536ths.
    fn coverage(&self) -> usize {
        (self.slots() << 16) / self.experts
    }

    /// Where one of its experts is in the table.
    fn entry(&self, expert: usize, per_layer: usize) -> usize {
        self.layers[expert / per_layer] * per_layer + expert % per_layer
    }
}

impl ExpertCache {
    pub fn new(context: &Arc<Context>, layout: &StackLayout, most_slots: usize) -> Result<Self> {
        let (mut sizes, per_layer) =
            (Vec::from_iter(layout.layers.iter().map(|it| it.slot_bytes)), layout.per_layer);
        sizes.sort_unstable();
        sizes.dedup();
        let pool = |slot_bytes| {
            let has_size = |&at: &usize| layout.layers[at].slot_bytes == slot_bytes;
            let layers = Vec::from_iter((0..layout.layers.len()).filter(has_size));
            let residency = Residency::new(layers.len(), per_layer, HALF_LIFE);
            let experts = layers.iter().map(|&at| layout.layers[at].count).sum();
            Pool { layers, slot_bytes, experts, residency, slabs: Vec::new(), free: Vec::new() }
        };
        let zeroed = |len| -> Result<PinnedBuffer> {
            let mut buffer = PinnedBuffer::new(context, len)?;
            buffer.bytes().fill(0);
            Ok(buffer)
        };
        let mut stacks = layout.layers.iter().flat_map(|it| &it.stacks);
        let is_pinned = stacks.all(|it| it.tensor.is_held());
        let batch_bytes = if is_pinned { BATCH_BYTES } else { UNPINNED_BATCH_BYTES };
        Ok(Self {
            copies: Stream::new(context)?,
            quiet: Event::new(context)?,
            updated: Event::new(context)?,
            is_ready: false,
            pools: sizes.into_iter().map(pool).collect(),
            per_layer,
            table: zeroed(layout.experts() * size_of::<u64>())?,
            uses: zeroed((layout.experts() + HANDOVER_WORDS) * size_of::<u32>())?,
            recorded: vec![0; layout.experts()],
            totals: [0; 3],
            slab_bytes: (context.cap / SLABS).min(LARGEST_SLAB_BYTES),
            batch_bytes,
            most_slots,
            choices: 0,
            uploads: 0,
        })
    }

    pub fn slots(&self) -> usize {
        self.pools.iter().map(Pool::slots).sum()
    }

    /// For each expert of a layer, its slot or zero.
    pub fn slots_of(&mut self, layer: usize) -> &[u64] {
        &bytemuck::cast_slice(self.table.bytes())[layer * self.per_layer..][..self.per_layer]
    }

    /// Since the last call: the nanoseconds that kernels waited for the CPU, and what they fetched.
    pub fn take_totals(&mut self) -> (usize, Work) {
        let words: &[u32] = bytemuck::cast_slice(self.uses.bytes());
        let totals = &words[self.recorded.len() + TOTALS_WORD..];
        let [waited, experts, nanoseconds] = std::array::from_fn(|at| {
            let now = totals[at];
            now.wrapping_sub(std::mem::replace(&mut self.totals[at], now)) as usize
        });
        (waited, Work { experts, nanoseconds })
    }

    /// The pool that should grow next, and by how many bytes. Unless it is for streaming, memory is
    /// taken only as fast as batches fill it.
    pub fn wanted_slab(&self, streams: bool) -> Option<(usize, usize)> {
        let free: usize = self.pools.iter().map(|it| it.free.len() * it.slot_bytes).sum();
        let (number, pool) = self.pools.iter().enumerate().min_by_key(|it| it.1.coverage())?;
        let lacking = pool.experts.min(self.most_slots) - pool.slots();
        let slots = (self.slab_bytes / pool.slot_bytes).max(1).min(lacking);
        let is_due = slots > 0 && (streams || free < self.batch_bytes);
        is_due.then_some((number, slots * pool.slot_bytes))
    }

    pub fn add_slab(&mut self, pool: usize, slab: Buffer) {
        let pool = &mut self.pools[pool];
        pool.free.extend((slab.address..slab.address + slab.len).step_by(pool.slot_bytes));
        pool.slabs.push(slab);
    }

    /// Frees the slab that came last to the fullest pool. No step may be running.
    pub fn remove_slab(&mut self, layout: &StackLayout) -> Result<()> {
        self.copies.wait()?;
        let with_slabs = self.pools.iter_mut().filter(|it| !it.slabs.is_empty());
        let Some(pool) = with_slabs.max_by_key(|it| it.coverage()) else { return Ok(()) };
        let slab = pool.slabs.pop().expect("it has one");
        let (addresses, table) =
            (slab.address..slab.address + slab.len, bytemuck::cast_slice_mut(self.table.bytes()));
        pool.free.retain(|slot| !addresses.contains(slot));
        for expert in 0..pool.layers.len() * self.per_layer {
            let entry: &mut u64 = &mut table[pool.entry(expert, self.per_layer)];
            if addresses.contains(&(*entry as Address)) {
                *entry = 0;
                pool.residency.set_resident(expert, false);
            }
        }
        self.send_table(layout)?;
        self.copies.wait()
    }

    /// Before a small step is launched.
    pub fn prepare_batch(&mut self, stream: &Stream) -> Result<()> {
        self.is_ready = self.updated.has_happened()?;
        if self.is_ready { stream.record(&self.quiet) } else { Ok(()) }
    }

    /// After it has been launched.
    pub fn send_batch(&mut self, layout: &StackLayout, kernels: &KernelCache) -> Result<()> {
        if !std::mem::take(&mut self.is_ready) {
            return Ok(());
        }
        self.record_uses(layout);
        self.copies.wait_for(&self.quiet)?;
        let (all, mut changes): (usize, _) = (self.pools.iter().map(|it| it.experts).sum(), 0);
        for at in 0..self.pools.len() {
            let pool = &self.pools[at];
            let most = (self.batch_bytes / pool.slot_bytes * pool.experts / all).max(1);
            changes += self.fill(at, most, layout, kernels)?;
            changes += self.displace(at, most.saturating_sub(self.pools[at].free.len()));
        }
        if changes > 0 { self.send_table(layout) } else { Ok(()) }
    }

    /// Before a large step, which waits for it. Absent experts would have to cross the bus anyway.
    pub fn update_now(
        &mut self,
        layout: &StackLayout,
        (stream, kernels): (&Stream, &KernelCache),
    ) -> Result<()> {
        self.is_ready = false;
        self.copies.wait()?;
        self.record_uses(layout);
        stream.record(&self.quiet)?;
        self.copies.wait_for(&self.quiet)?;
        for at in 0..self.pools.len() {
            self.displace(at, usize::MAX);
            self.fill(at, usize::MAX, layout, kernels)?;
        }
        self.send_table(layout)?;
        stream.wait_for(&self.updated)
    }

    /// The counters only grow, so it does no harm to read them while they arrive.
    pub fn fetch_uses(&mut self, layout: &StackLayout, stream: &Stream) -> Result<()> {
        let len = self.uses.len;
        stream.download_async(&mut self.uses, 0..len, layout.uses)
    }

    fn record_uses(&mut self, layout: &StackLayout) {
        let (uses, mut new): (&[u32], _) = (bytemuck::cast_slice(self.uses.bytes()), Vec::new());
        for pool in &mut self.pools {
            for (own, &layer) in pool.layers.iter().enumerate() {
                let range = layer * self.per_layer..(layer + 1) * self.per_layer;
                let pairs = uses[range.clone()].iter().zip(&mut self.recorded[range]);
                new.clear();
                new.extend(pairs.map(|(&now, it)| now.wrapping_sub(std::mem::replace(it, now))));
                let choices = new.iter().map(|&it| it as usize).sum::<usize>();
                pool.residency.record(
                    own,
                    choices / layout.layers[layer].used,
                    new.iter().copied(),
                );
                self.choices += choices;
            }
        }
    }

    /// Gives free slots to the most used of the absent experts, and says to how many.
    fn fill(
        &mut self,
        pool: usize,
        most: usize,
        layout: &StackLayout,
        kernels: &KernelCache,
    ) -> Result<usize> {
        let (pool, before) = (&mut self.pools[pool], self.uploads);
        for expert in pool.residency.hottest_absent(most.min(pool.free.len())) {
            let entry = pool.entry(expert, self.per_layer);
            let (layer, own) = (&layout.layers[entry / self.per_layer], entry % self.per_layer);
            // A layer may have fewer experts than others.
            let Some(slot) = pool.free.pop_if(|_| own < layer.count) else { continue };
            upload(layer, own, [layout.staging, slot], (&self.copies, kernels))?;
            bytemuck::cast_slice_mut(self.table.bytes())[entry] = slot as u64;
            pool.residency.set_resident(expert, true);
            self.uploads += 1;
        }
        Ok(self.uploads - before)
    }

    /// Frees the slots that absent experts deserve more, and says how many.
    fn displace(&mut self, pool: usize, most: usize) -> usize {
        let pool = &mut self.pools[pool];
        let table: &mut [u64] = bytemuck::cast_slice_mut(self.table.bytes());
        let displaced = pool.residency.displaced(pool.free.len(), most);
        for &expert in &displaced {
            let slot = std::mem::take(&mut table[pool.entry(expert, self.per_layer)]);
            pool.free.push(slot as Address);
            pool.residency.set_resident(expert, false);
        }
        displaced.len()
    }

    fn send_table(&mut self, layout: &StackLayout) -> Result<()> {
        let len = self.table.len;
        self.copies.upload_async(layout.slots, &mut self.table, len)?;
        self.copies.record(&self.updated)
    }
}

fn upload(
    layer: &Layer,
    expert: usize,
    [staging, slot]: [Address; 2],
    (stream, kernels): (&Stream, &KernelCache),
) -> Result<()> {
    let mut repacks = Vec::new();
    for stack in &layer.stacks {
        let (rows, address) = (staging + stack.slice.address, slot + stack.slice.address);
        stack.upload(stream, expert..expert + 1, rows)?;
        repacks.push(repack(&Matrix { address, ..stack.slice }, rows));
    }
    kernels.run(stream, &repacks)
}

impl Drop for ExpertCache {
    fn drop(&mut self) {
        let _ = self.copies.wait();
    }
}
