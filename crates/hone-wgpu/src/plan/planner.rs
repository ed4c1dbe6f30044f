//! What planning any op needs.

use std::ops::Deref;

use hone_gpu::{Address, Arena, ParameterSpec, Walk, parameter};
use hone_graph::{Cost, Norm, Value, Weight};

use crate::chip::{Chip, Fragments};
use crate::launch::Launch;
use crate::model::Model;
use crate::shaders::Variant;
use crate::shape::Shape;
use crate::tables::Sections;

/// With more rows than this, GEMM is faster.
pub const MOST_GEMV_ROWS: usize = 16;

static SUBGROUP_SIZES: [usize; 4] = [8, 16, 32, 64];

pub type Stage = hone_gpu::Stage<Launch>;

pub struct Planner<'a> {
    pub walk: Walk<'a, Launch>,
    pub model: &'a Model,
    /// The model's, or for an op whose kernels do not compile one with fewer features.
    pub chip: Chip,
    /// The size that the open stage's kernels ask for, or zero if the driver chooses.
    pub subgroup: usize,
    /// How this op's choices of experts have been sorted, and into batches of what size.
    pub sorted: Option<(Sorting, usize)>,
    pub shape: Shape,
    pub sections: Sections,
    pub temporaries: Arena,
}

/// Rows in the scratch buffer.
#[derive(Clone, Copy)]
pub struct Rows {
    pub at: usize,
    pub width: usize,
}

/// Where `sort_experts.wgsl` may write.
#[derive(Clone, Copy)]
pub struct Sorting {
    pub order: usize,
    pub batches: usize,
}

/// Ends a stage's name, since the best setting depends on the number of rows.
pub fn phase(rows: usize, is_tiled: bool) -> &'static str {
    match rows {
        _ if is_tiled => "prefill",
        1 => "decode",
        _ => "batch",
    }
}

impl Planner<'_> {
    pub fn begin(&mut self, name: String, cost: Option<Cost>, result: (Address, usize)) {
        self.walk.begin(name, [], cost, result);
        self.subgroup = 0;
    }

    /// Opens a stage that bears the whole op's cost, and writes its `output`.
    pub fn begin_op(&mut self, name: String, output: Value) {
        self.begin(name, None, (self.at(output), self.rows * output.width));
    }

    /// Gives the open stage its parameters, and returns their values.
    pub fn tune<const N: usize>(&mut self, parameters: [ParameterSpec; N]) -> [usize; N] {
        let values = parameters.map(|it| self.walk.add_parameter(it));
        if self.chip.chooses_subgroups {
            let sizes = [self.chip.smallest_subgroup, self.chip.subgroup];
            let [first, last] = sizes.map(|size| size.ilog2() as usize - 3);
            let sizes = &SUBGROUP_SIZES[first..=last];
            self.subgroup = self.walk.add_parameter(parameter("subgroup", 0, sizes));
        }
        values
    }

    /// Opens a stage that has nothing to tune, and whose cost is mostly that of being launched.
    pub fn begin_plain(&mut self, name: &str) {
        let name = format!("{name} {}", phase(self.rows, self.rows > MOST_GEMV_ROWS));
        self.begin(name, Some(Cost::default()), (0, 0));
    }

    pub fn push(&mut self, launch: Launch) {
        // More rows have more workgroups, whose counting then costs more than barriers do.
        self.walk.push(if self.rows == 1 { launch.chained(self.chip) } else { launch });
    }

    pub fn kernel(&self, name: &'static str) -> Variant {
        let chip = self.chip;
        let kernel = Variant::of(name).in_subgroups_of(self.subgroup);
        kernel.with("SUBGROUPS", chip.subgroup > 0).with("ROLLED", chip.is_frugal)
    }

    /// As the open stage's kernels find it.
    pub fn stage_chip(&self) -> Chip {
        if self.subgroup > 0 { Chip { subgroup: self.subgroup, ..self.chip } } else { self.chip }
    }

    /// One that multiplies tiles, on cooperative matrices if the chip has them.
    pub fn tile_kernel(&self, name: &'static str) -> Variant {
        self.stage_chip().for_tiles(self.kernel(name))
    }

    /// One that multiplies in the registers of so many warps.
    pub fn fragment_kernel(&self, name: &'static str, warps: usize) -> Variant {
        let is_emulated = self.chip.fragments == Fragments::Emulated;
        self.kernel(name).with("WARPS", warps).with("EMULATED", is_emulated)
    }

    pub fn rows_of(&self, value: Value) -> Rows {
        Rows { at: self.at(value), width: value.width }
    }

    pub fn vector(&self, weight: Weight) -> usize {
        self.model.vectors[&weight]
    }

    /// Where a norm's gains are, and its epsilon.
    pub fn gains(&self, norm: Option<Norm>) -> (Option<usize>, f32) {
        (norm.map(|it| self.vector(it.weight)), norm.map_or(0.0, |it| it.epsilon))
    }
}

impl<'a> Deref for Planner<'a> {
    type Target = Walk<'a, Launch>;

    fn deref(&self) -> &Self::Target {
        &self.walk
    }
}
