//! A graph as it lies on the GPU. All of this can be known without one.

use std::ops::Deref;

use hone_gpu::{Activations, Address, Arena};

use crate::driver::Chip;
use crate::features::{Features, HOPPER};
use crate::scratch::Scratch;
use crate::weights::Weights;

pub struct Model {
    pub base: hone_gpu::Model,
    pub chip: Chip,
    pub features: Features,
    pub weights: Weights,
    pub scratch: Scratch,
    /// Where the step's tables are.
    pub tables: Address,
}

impl Model {
    /// For steps of up to so many rows.
    pub fn lay_out_scratch(&mut self, rows: usize, start: Address) {
        let mut memory = Arena::of_bytes(start);
        self.base.activations = Activations::lay_out(&self.graph, rows, &mut memory);
        self.scratch = Scratch::lay_out(&self.graph, rows, &mut memory);
    }

    pub fn uses_wgmma(&self) -> bool {
        self.features.wgmma && self.chip.architecture == HOPPER
    }

    pub fn recurrent_bytes(&self) -> usize {
        self.graph.recurrent_len() * size_of::<f32>()
    }

    pub fn snapshot_bytes(&self) -> usize {
        self.graph.state_len() * size_of::<f32>()
    }
}

impl Deref for Model {
    type Target = hone_gpu::Model;

    fn deref(&self) -> &hone_gpu::Model {
        &self.base
    }
}
