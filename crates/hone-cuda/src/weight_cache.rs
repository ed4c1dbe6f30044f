//! Memory that context and large steps do not need just now caches the host's streamed matrices.

use hone_gpu::Result;
use hone_graph::DESKTOP_RESERVE_BYTES;

use crate::device::CudaDevice;
use crate::driver::{Buffer, Reservation};
use crate::memory_needs::LEAST_ROWS;

/// Some of it is for growth before the next look. Beyond a limit, growth is other programs'.
fn margin_bytes(cap: usize, growth: usize) -> usize {
    (growth + cap / 128).min(cap / 16)
}

impl CudaDevice {
    /// Caches the matrices of as many streamed ops as fit, up to `most`, and says of how many.
    pub(crate) fn fill_weight_cache(&mut self, most: usize, step_rows: usize) -> Result<usize> {
        let first = self.model.graph.streamed().start;
        if most > 0 && !self.model.graph.streamed().is_empty() {
            self.reserve_margin()?;
        }
        while let Some(op) = self.uploader.first_absent(&self.model).filter(|op| op - first < most)
        {
            let bytes = self.model.weights.streamed_bytes(&self.model.graph.group_matrices(op));
            let Some(buffer) = self.spare_buffer(bytes) else {
                let waited = &mut self.scratch.small_steps;
                *waited = if step_rows <= LEAST_ROWS { *waited + 1 } else { 0 };
                break;
            };
            self.uploader.cache(&mut self.model, op, buffer, (&self.stream, &self.kernels))?;
            self.graphs.remove(self.model.graph.group(op));
        }
        Ok(self.uploader.cached_end().saturating_sub(first))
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

    /// Whether there was one.
    pub(crate) fn evict_cached_op(&mut self) -> Result<bool> {
        if !self.uploader.caches_any() {
            return Ok(false);
        }
        self.stream.wait()?;
        let ops = self.uploader.evict_last(&mut self.model);
        // They hold the addresses of its matrices.
        self.graphs.remove(ops);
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
