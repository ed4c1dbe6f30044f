//! What context and large steps do not need of the card just now holds streamed matrices.

use hone_graph::DeviceError;

use crate::Cuda;
use crate::device::MAX_ROWS;
use crate::driver::{Buffer, Claim, Result};
use crate::scratch::{Allotter, Scratch};

const LEAST_ROWS: usize = MAX_ROWS[MAX_ROWS.len() - 1];
/// Scratch shrinks after this many small steps in a row, so that a reply of a few tokens does not
/// send matrices to and fro.
const PATIENCE: usize = 4;

#[derive(Default)]
pub struct ScratchMemory {
    buffer: Option<Buffer>,
    /// The most that a step may have just now.
    rows: usize,
    /// Counted only while matrices wait for room.
    small_steps: usize,
}

/// Loans stay at the cap for good, while the driver's own memory grows with kernels and graphs.
#[derive(Default)]
pub struct Margin {
    claim: Option<Claim>,
    /// It never shrinks, or a loan that just fits could come and go with every step.
    bytes: usize,
    /// Cleared by work that the driver may have taken memory for.
    pub is_current: bool,
}

/// Some of it is for growth before the next look. Beyond a limit, growth is other programs'.
fn margin_bytes(cap: usize, growth: usize) -> usize {
    (growth + cap / 128).min(cap / 16)
}

impl Cuda {
    /// Does `work`, and gives up what can be spared for as long as it lacks memory.
    pub(crate) fn with_room<T>(
        &mut self,
        mut work: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        loop {
            match work(self) {
                Err(DeviceError::OutOfMemory { .. }) if !self.retired.is_empty() => {
                    self.free_retired()
                }
                Err(DeviceError::OutOfMemory { .. }) if self.streamer.keeps_any() => {
                    self.end_last_loan()?
                }
                Err(DeviceError::OutOfMemory { .. }) if self.margin.claim.is_some() => {
                    self.margin.claim = None
                }
                outcome => return outcome,
            }
        }
    }

    fn end_last_loan(&mut self) -> Result<()> {
        self.stream.wait()?;
        let op = self.streamer.give_up_one(&mut self.model);
        self.forget_recordings_of(op);
        Ok(())
    }

    /// Ends loans until the margin fits. Without any, it can be done without.
    fn claim_margin(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.margin.is_current, true) {
            self.margin.claim = None;
            let bytes = margin_bytes(self.context.cap, self.context.unclaimed_growth()?);
            self.margin.bytes = self.margin.bytes.max(bytes);
        }
        if self.margin.claim.is_none() {
            let claim = self.with_room(|it| Claim::new(&it.context, "", it.margin.bytes));
            self.margin.claim = claim.ok();
        }
        Ok(())
    }

    /// Keeps the matrices of as many streamed ops as fit, up to `most`, and says of how many.
    pub(crate) fn keep_streamed(&mut self, most: usize, step_rows: usize) -> Result<usize> {
        let first = self.model.graph.streamed().start;
        if most > 0 && !self.model.graph.streamed().is_empty() {
            self.claim_margin()?;
        }
        while let Some(op) = self.streamer.first_absent(&self.model).filter(|op| op - first < most)
        {
            let bytes = self.model.weights.streamed_bytes(&self.model.graph.all_ops()[op]);
            let buffer =
                self.margin.claim.as_ref().and_then(|_| Buffer::spare(&self.context, bytes));
            let Some(buffer) = buffer else {
                let waited = &mut self.scratch.small_steps;
                *waited = if step_rows <= LEAST_ROWS { *waited + 1 } else { 0 };
                break;
            };
            self.streamer.keep(&mut self.model, op, buffer, (&self.stream, &self.library))?;
            self.forget_recordings_of(op);
        }
        Ok(self.streamer.kept_end().saturating_sub(first))
    }

    /// Makes the scratch large enough for a step, and small once only small steps come.
    pub(crate) fn fit_scratch(&mut self, rows: usize) -> Result<()> {
        let held = &mut self.scratch;
        let is_oversized = held.rows > LEAST_ROWS && held.small_steps >= PATIENCE;
        if rows <= held.rows && !(is_oversized && rows <= LEAST_ROWS) {
            return Ok(());
        }
        self.stream.wait()?;
        self.recordings.clear();
        *held = ScratchMemory::default();
        let rows = rows.next_power_of_two().max(LEAST_ROWS);
        let mut size = Allotter(0);
        Scratch::lay_out(&self.model.graph, rows, &mut size);
        let buffer = Buffer::new(&self.context, "a step", size.0 as usize)?;
        self.model.scratch =
            Scratch::lay_out(&self.model.graph, rows, &mut Allotter(buffer.address));
        (held.buffer, held.rows) = (Some(buffer), rows);
        self.stream.clear(self.model.scratch.finished_blocks, size_of::<u32>())
    }

    /// They hold the addresses of its matrices.
    fn forget_recordings_of(&mut self, op: usize) {
        self.recordings.values_mut().for_each(|all| drop(all.remove(&(op..op + 1))));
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
