//! What describes a matmul, to GEMV and GEMM alike.

use hone_gpu::{ParameterSpec, parameter};
use hone_graph::{Activation, Norm, Weight};

use super::planner::{MOST_GEMV_ROWS, Planner, Sorting};
use crate::shaders::Variant;

/// What one codebook takes of workgroup memory.
pub const CODEBOOK_BYTES: usize = 1024;

/// The tokens of a matmul.
#[derive(Clone, Copy)]
pub struct Batch {
    pub rows: usize,
    pub is_tiled: bool,
    pub routing: Option<Routing>,
}

/// Makes each choice of an expert a token.
#[derive(Clone, Copy)]
pub struct Routing {
    pub routes: usize,
    pub used: usize,
    pub experts: usize,
    /// This many consecutive choices share a row of input.
    pub spread: usize,
    pub sorting: Sorting,
    pub fusion: Option<Fusion>,
}

/// What `gemv.wgsl` does besides the matmul, with the parameters that it takes for that.
#[derive(Clone, Copy)]
pub enum Fusion {
    Route([u32; 4]),
    Combine([u32; 3]),
}

#[derive(Clone, Copy)]
pub struct Input {
    pub at: usize,
    pub norm: Option<Norm>,
    /// Still to be applied, with the gate if there is one. Only tiles can do that.
    pub activation: Option<(Activation, Option<usize>)>,
}

#[derive(Clone, Copy)]
pub struct Target {
    pub weight: Weight,
    pub output: usize,
    /// Applied to the result, or to that of the gate. Of tiles, only fragments can do that.
    pub activation: Option<(Activation, Option<Weight>)>,
}

impl Batch {
    pub fn dense(rows: usize) -> Self {
        Self { rows, is_tiled: rows > MOST_GEMV_ROWS, routing: None }
    }

    pub fn fusion(self) -> Option<Fusion> {
        self.routing.and_then(|it| it.fusion)
    }

    /// How many tokens are added up to one row of results.
    pub fn mixed(self) -> usize {
        let mixing = self.routing.filter(|it| matches!(it.fusion, Some(Fusion::Combine(_))));
        mixing.map_or(1, |it| it.used)
    }

    pub fn tokens(self) -> usize {
        self.rows * self.routing.map_or(1, |it| it.used)
    }

    pub fn spread(self) -> usize {
        self.routing.map_or(1, |it| it.spread)
    }
}

impl Input {
    pub fn new(at: usize, norm: Option<Norm>) -> Self {
        Self { at, norm, activation: None }
    }
}

impl Target {
    pub fn new(weight: Weight, output: usize) -> Self {
        Self { weight, output, activation: None }
    }

    pub fn gate(self) -> Option<Weight> {
        self.activation.and_then(|(_, gate)| gate)
    }
}

/// What the open stage computes.
#[derive(Clone, Copy)]
pub struct Matmul<'a> {
    pub batch: Batch,
    pub input: Input,
    pub columns: usize,
    pub targets: &'a [Target],
    pub adds: bool,
}

impl Planner<'_> {
    /// How bytes are multiplied: 0 as floats, 1 as floats made by way of halves, 2 as integers.
    /// `guess` is the default for a chip that converts slowly.
    pub fn arithmetic(&self, has_bytes: bool, guess: usize) -> ParameterSpec {
        let ways: &[usize] = if self.chip.has_integer_dots { &[0, 1, 2] } else { &[0, 1] };
        let default = if has_bytes && self.chip.converts_slowly { guess } else { 0 };
        parameter("arithmetic", default.min(ways.len() - 1), if has_bytes { ways } else { &[] })
    }

    pub fn with_arithmetic(&self, kernel: Variant, arithmetic: usize) -> Variant {
        let prefers_halves = arithmetic == 1 || arithmetic == 2 && self.chip.converts_slowly;
        kernel.with("VIA_HALVES", prefers_halves).with("INTEGERS", arithmetic == 2)
    }
}
