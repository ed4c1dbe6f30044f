//! Memory that context and large steps do not need just now caches the host's streamed matrices:
//! first those that every row needs, and then single experts.

use std::ops::Range;

use hone_gpu::Result;
use hone_graph::DESKTOP_RESERVE_BYTES;

use crate::device::{CudaDevice, STEPS_BEFORE_SHRINKING};
use crate::driver::{Buffer, Reservation};
use crate::memory_needs::LEAST_ROWS;
use crate::shape::Shape;
use crate::weights::streamed_matrices;

/// Some of it is for growth before the next look. Beyond a limit, growth is other programs'.
fn margin_bytes(cap: usize, growth: usize) -> usize {
    (growth + cap / 128).min(cap / 16)
}

impl CudaDevice {
    /// Caches the matrices of as many streamed ops as fit, up to `most`, and says of how many.
    pub(crate) fn fill_weight_cache(
        &mut self,
        shape: Shape,
        most: usize,
        streams: bool,
    ) -> Result<usize> {
        if streams {
            self.reclaiming(Self::take_streaming_memory)?;
        }
        if most > 0 && !self.model.graph.streamed().is_empty() {
            self.reserve_margin()?;
            if !(self.cache_dense_matrices(most)? && self.grow_expert_cache(streams)) {
                let waited = &mut self.scratch.small_steps;
                *waited = if shape.rows <= LEAST_ROWS && !streams { *waited + 1 } else { 0 };
            }
        }
        if !streams && self.scratch.small_steps >= STEPS_BEFORE_SHRINKING {
            self.free_streaming_memory()?;
        }
        let kept =
            self.weight_streamer.cached_end().saturating_sub(self.model.graph.streamed().start);
        self.prepare_experts(shape, streams, kept > 0)?;
        Ok(kept)
    }

    /// Whether there was room for all.
    fn cache_dense_matrices(&mut self, most: usize) -> Result<bool> {
        let first = self.model.graph.streamed().start;
        while let Some(op) =
            self.weight_streamer.first_absent(&self.model).filter(|op| op - first < most)
        {
            let bytes =
                self.model.weights.streamed_bytes(&streamed_matrices(&self.model.graph, op));
            let Some(buffer) = self.spare_buffer(bytes) else { return Ok(false) };
            self.weight_streamer.cache(
                &mut self.model,
                op,
                buffer,
                (&self.stream, &self.kernels),
            )?;
            self.forget_plans(self.model.graph.group(op));
        }
        Ok(true)
    }

    /// Whether there was room for all that it can fill just now.
    fn grow_expert_cache(&mut self, streams: bool) -> bool {
        while let Some((pool, bytes)) =
            self.experts.as_ref().and_then(|it| it.cache.wanted_slab(streams))
        {
            let Some((slab, experts)) = self.spare_buffer(bytes).zip(self.experts.as_mut()) else {
                return false;
            };
            experts.cache.add_slab(pool, slab);
        }
        true
    }

    /// They hold the addresses of these ops' matrices. Beside experts, a plan is a whole step's.
    fn forget_plans(&mut self, ops: Range<usize>) {
        if self.experts.is_some() { self.graphs.clear() } else { self.graphs.remove(ops) }
    }

    /// Within the cap and its margin, and not out of the desktop's reserve.
    fn spare_buffer(&mut self, bytes: usize) -> Option<Buffer> {
        if self.margin.reservation.is_none() || self.is_gpu_full || !self.context.allows(bytes) {
            return None;
        }
        let free = self.context.driver_free_memory().unwrap_or(0);
        let has_room = free >= bytes + DESKTOP_RESERVE_BYTES;
        let buffer = has_room.then(|| Buffer::new(&self.context, "", bytes).ok()).flatten();
        self.is_gpu_full = buffer.is_none();
        buffer
    }

    /// Frees a slab of experts, or else an op's other matrices. Says whether there was any.
    pub(crate) fn evict_cached_weights(&mut self) -> Result<bool> {
        if let Some(experts) = self.experts.as_mut().filter(|it| it.cache.slots() > 0) {
            self.stream.wait()?;
            experts.cache.remove_slab(&self.model.weights.stacks)?;
            return Ok(true);
        }
        if !self.weight_streamer.caches_any() {
            return Ok(false);
        }
        self.stream.wait()?;
        let ops = self.weight_streamer.evict_last(&mut self.model);
        self.forget_plans(ops);
        Ok(true)
    }

    /// Evicts cached matrices until the margin fits. Without any, it can be done without.
    fn reserve_margin(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.margin.is_current, true) {
            self.margin.reservation = None;
            let bytes = margin_bytes(self.context.cap, self.context.unclaimed_growth()?);
            self.margin.bytes = self.margin.bytes.max(bytes);
        }
        if self.margin.reservation.is_none() {
            let reserve = |it: &mut Self| Reservation::new(&it.context, "", it.margin.bytes);
            self.margin.reservation = self.reclaiming(reserve).ok();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::margin_bytes;

    #[test]
    fn the_margin_follows_the_driver_but_not_a_neighbour() {
        const MIB: usize = 1 << 20;
        let margins = [0, 300, 20_000].map(|growth| margin_bytes(16384 * MIB, growth * MIB) / MIB);
        assert_eq!(margins, [128, 428, 1024]);
    }
}
