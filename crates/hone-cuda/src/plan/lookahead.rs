//! How a matmul of a few rows fetches its weights before it needs them.

use hone_gpu::{Fields, ParameterSpec, parameter};

use super::matmul::Matmul;
use super::planner::Planner;
use crate::features::HOPPER;
use crate::launch::{Launch, MAX_SHARED_BYTES};

/// The shared memory that a kernel declares: without copies of grids, and at most.
const USUAL_FIXED_BYTES: usize = 8 << 10;
const MOST_FIXED_BYTES: usize = 48 << 10;

/// How a launch's warps share its tiles.
#[derive(Clone, Copy)]
pub struct Share {
    pub warps: usize,
    /// The rows of tiles that a warp takes at once.
    pub tiles: usize,
    /// The most times that a warp does so.
    pub items: usize,
}

#[derive(Clone, Copy)]
pub struct Lookahead {
    /// Of `tile_ring.cuh`, or zero without a ring.
    pub slot_bytes: usize,
    ring_bytes: usize,
    /// The ring's slots, or the items that are sent to L2 besides the one in registers.
    ahead: usize,
}

impl Planner<'_> {
    /// Whether defaults may use the ring. Elsewhere it is untimed, and left to the tuner.
    pub fn prefers_ring(&self) -> bool {
        self.model.features.overlap && self.model.chip.architecture == HOPPER
    }

    /// The ring's slots, or zero for none.
    pub fn slots_parameter(&self, has_ring: bool) -> ParameterSpec {
        let can_copy = self.model.features.overlap && self.model.chip.architecture >= HOPPER;
        parameter("slots", if has_ring { 2 } else { 0 }, if can_copy { &[0, 2] } else { &[] })
    }
}

impl Lookahead {
    /// Without `slots`, so many items are sent `ahead` to L2.
    pub fn new(matmuls: &[Matmul], share: Share, slots: usize, ahead: usize) -> Self {
        let bytes = matmuls.iter().map(|it| it.matrices().map(|it| it.tile_bytes()).sum::<usize>());
        let slot_bytes = share.tiles * bytes.max().unwrap_or(0);
        let has_grid = matmuls.iter().flat_map(Matmul::matrices).any(|it| it.kind.grid().is_some());
        let fixed = if has_grid { MOST_FIXED_BYTES } else { USUAL_FIXED_BYTES };
        let room = (MAX_SHARED_BYTES - fixed) / (share.warps * slot_bytes);
        let slots = slots.min(share.items).min(room);
        Self {
            slot_bytes: if slots > 0 { slot_bytes } else { 0 },
            ring_bytes: share.warps * slots * slot_bytes,
            ahead: if slots > 0 { slots } else { ahead },
        }
    }

    pub fn write(self, mut launch: Launch) -> Launch {
        launch.variant = launch.variant.with("SLOT_BYTES", self.slot_bytes);
        launch.shared_bytes = launch.shared_bytes.max(self.ring_bytes);
        launch.ints([self.ahead])
    }
}
