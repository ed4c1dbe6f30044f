//! What plans need to know of a GPU.

use crate::shaders::Variant;

/// Its PCI vendor id.
pub const NVIDIA: u32 = 0x10de;
/// Apple's limit, and the least that a desktop GPU has.
pub const LEAST_WORKGROUP_BYTES: usize = 32 << 10;
/// Eight subgroups of AMD's width, for cooperative matrices. Other kernels default to half of it.
pub const MOST_THREADS: usize = 512;

/// Whether kernels keep the operands of matrix products in registers, as `mma.wgsl` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fragments {
    Absent,
    /// On NVIDIA's tensor cores, whose layout is known.
    Native,
    /// Slowly, through workgroup memory, so that any device can test those kernels.
    Emulated,
}

/// What a GPU may offer, and hone can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Chaining,
    Fragments,
    /// The only kernels that need f16 are these and the fragments'.
    Matrices,
    IntegerDots,
    Subgroups,
    NativeDispatch,
}

impl Feature {
    pub const ALL: [Self; 6] = [
        Self::Chaining,
        Self::Fragments,
        Self::Matrices,
        Self::IntegerDots,
        Self::Subgroups,
        Self::NativeDispatch,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Chaining => "overlapping dispatches",
            Self::Fragments => "matrix products in registers",
            Self::Matrices => "cooperative matrices",
            Self::IntegerDots => "integer dot products",
            Self::Subgroups => "subgroups",
            Self::NativeDispatch => "direct Vulkan dispatch",
        }
    }
}

/// Anything here may be lowered, which is how tests reach the kernels of other hardware.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Chip {
    /// The largest subgroup, or zero if kernels must do without. None may be smaller than eight.
    pub subgroup: usize,
    pub smallest_subgroup: usize,
    /// Whether a kernel can ask for any size between those two.
    pub chooses_subgroups: bool,
    /// The side of a cooperative matrix, or zero.
    pub matrix: usize,
    /// Where none is square, as on Intel's GPUs: the `N` of a product of 8 × `N` × 16. Or zero.
    pub narrow_matrix: usize,
    pub fragments: Fragments,
    pub has_integer_dots: bool,
    /// Whether hone compiles and records kernels itself, and not through wgpu.
    pub is_native: bool,
    /// Whether it starts workgroups in order, so that short dispatches can be [chained](crate::chain).
    pub chains: bool,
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
        chooses_subgroups: false,
        matrix: 16,
        narrow_matrix: 0,
        fragments: Fragments::Native,
        has_integer_dots: true,
        is_native: true,
        chains: true,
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
        is_native: false,
        chains: false,
        scalar_tiles: true,
        converts_slowly: false,
        workgroup_bytes: LEAST_WORKGROUP_BYTES,
        workgroups: 128,
        most_rows: 1024,
        submission_operations: 1e11,
        ..Self::DISCRETE
    };

    /// Also without what depends on it.
    pub fn without(self, feature: Feature) -> Self {
        let whole = Self { fragments: Fragments::Absent, ..self };
        match feature {
            Feature::Chaining => Self { chains: false, ..self },
            Feature::Fragments => whole,
            Feature::Matrices => Self { matrix: 0, narrow_matrix: 0, ..whole },
            Feature::IntegerDots => Self { has_integer_dots: false, ..self },
            Feature::Subgroups => {
                Self { subgroup: 0, chooses_subgroups: false, ..self.without(Feature::Matrices) }
            }
            Feature::NativeDispatch => {
                let whole = whole.without(Feature::Chaining);
                Self { is_native: false, chooses_subgroups: false, narrow_matrix: 0, ..whole }
            }
        }
    }

    pub fn has(self, feature: Feature) -> bool {
        match feature {
            Feature::Chaining => self.chains,
            Feature::Fragments => self.has_fragments(),
            Feature::Matrices => self.matrix + self.narrow_matrix > 0,
            Feature::IntegerDots => self.has_integer_dots,
            Feature::Subgroups => self.subgroup > 0,
            Feature::NativeDispatch => self.is_native,
        }
    }

    /// Without the optional features of kernels.
    pub fn plain(self) -> Self {
        self.without(Feature::Subgroups).without(Feature::IntegerDots).without(Feature::Chaining)
    }

    /// Itself, then without each feature of kernels, the least needed first, and at last plain.
    pub fn fallbacks(self) -> Vec<Self> {
        let features = Feature::ALL.into_iter().filter(|&it| it != Feature::NativeDispatch);
        let fewer = features.filter(|&it| self.has(it)).map(|it| self.without(it));
        let mut chips = Vec::from_iter([self].into_iter().chain(fewer).chain([self.plain()]));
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
