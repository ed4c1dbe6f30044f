//! What plans need to know of a GPU.

use crate::shaders::Variant;

/// Its PCI vendor id.
pub const NVIDIA: u32 = 0x10de;
/// Apple's limit, and the least that a desktop GPU has.
pub const LEAST_WORKGROUP_BYTES: usize = 32 << 10;
/// Eight subgroups of AMD's width, for cooperative matrices. Other kernels default to half of it.
pub const MOST_THREADS: usize = 512;

/// Whether kernels keep the operands of matrix products in registers, as `fragments.wgsl` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fragments {
    Absent,
    /// On NVIDIA's tensor cores, whose layout is known.
    Native,
    /// Slowly, through workgroup memory, so that any device can test those kernels.
    Emulated,
}

/// Anything here may be lowered, which is how tests reach the kernels of other hardware.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Chip {
    /// The largest subgroup, or zero if kernels must do without. None may be smaller than eight.
    pub subgroup: usize,
    pub smallest_subgroup: usize,
    /// The side of a cooperative matrix, or zero.
    pub matrix: usize,
    pub fragments: Fragments,
    /// Whether matrices load only from arrays of scalars.
    pub scalar_tiles: bool,
    /// Whether kernels are few and keep their loops, since compiling takes longer than running.
    pub is_frugal: bool,
    /// Whether turning integers into floats is taken to be slow, until the tuner knows better.
    pub converts_slowly: bool,
    pub workgroup_bytes: usize,
    /// About this many workgroups keep all of it busy.
    pub workgroups: usize,
    pub binding_bytes: usize,
    /// Weights and pools are divided into buffers of at most this size.
    pub shard_bytes: usize,
    /// In a step.
    pub most_rows: usize,
    /// The work after which other programs get their turn.
    pub submission_operations: f64,
}

impl Chip {
    /// A discrete GPU with NVIDIA's limits.
    pub const DISCRETE: Self = Self {
        subgroup: 32,
        smallest_subgroup: 32,
        matrix: 16,
        fragments: Fragments::Native,
        scalar_tiles: false,
        is_frugal: false,
        converts_slowly: true,
        workgroup_bytes: 48 << 10,
        workgroups: 512,
        binding_bytes: (2 << 30) - 256,
        shard_bytes: (2 << 30) - 256,
        most_rows: 4096,
        submission_operations: 1e12,
    };

    pub const APPLE: Self = Self {
        matrix: 8,
        fragments: Fragments::Absent,
        scalar_tiles: true,
        converts_slowly: false,
        workgroup_bytes: LEAST_WORKGROUP_BYTES,
        workgroups: 128,
        most_rows: 1024,
        submission_operations: 1e11,
        ..Self::DISCRETE
    };

    /// Without the optional features.
    pub fn plain(self) -> Self {
        Self { subgroup: 0, matrix: 0, fragments: Fragments::Absent, ..self }
    }

    /// Itself, then without fragments, then without matrices, and at last without subgroups.
    pub fn fallbacks(self) -> Vec<Self> {
        let whole = Self { fragments: Fragments::Absent, ..self };
        let mut chips = vec![self, whole, Self { matrix: 0, ..whole }, self.plain()];
        chips.dedup();
        chips
    }

    pub(crate) fn has_fragments(self) -> bool {
        self.fragments != Fragments::Absent
    }

    /// What a kernel on fragments with so many warps may use of workgroup memory.
    pub(crate) fn fragment_bytes(self, warps: usize) -> usize {
        self.workgroup_bytes - usize::from(self.fragments == Fragments::Emulated) * 768 * warps
    }

    /// In a workgroup that multiplies tiles.
    pub(crate) fn tile_threads(self) -> usize {
        if self.matrix > 0 { 8 * self.subgroup } else { 256 }
    }

    pub(crate) fn peak_kernel(self) -> Variant {
        self.for_tiles(Variant::of("peak_flops")).with("SUBGROUPS", self.matrix > 0)
    }

    pub(crate) fn for_tiles(self, kernel: Variant) -> Variant {
        let kernel = kernel.with("THREADS", self.tile_threads()).with("MATRIX", self.matrix);
        kernel.with("SCALAR_TILES", self.scalar_tiles)
    }
}
