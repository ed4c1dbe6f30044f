//! What planning any op needs.

use std::collections::HashMap;
use std::ops::Deref;

use hone_gpu::{Address, ParameterSpec, Walk};
use hone_graph::Cost;

use super::input::Input;
use super::routing::Chooser;
use crate::launch::Launch;
use crate::model::Model;
use crate::shape::Shape;

pub type Stage = hone_gpu::Stage<Launch>;

pub struct Planner<'a> {
    pub walk: Walk<'a, Launch>,
    pub model: &'a Model,
    pub shape: Shape,
    /// What this op and its router have packed, by where they have put it.
    pub packed: HashMap<[Address; 2], Input>,
    /// What the current experts' router has left to them.
    pub chooser: Chooser,
}

impl Planner<'_> {
    pub fn begin<const N: usize>(
        &mut self,
        name: String,
        parameters: [ParameterSpec; N],
        cost: Cost,
        result: (Address, usize),
    ) -> [usize; N] {
        self.walk.begin(name, parameters, Some(cost), result)
    }

    /// Opens a stage that has nothing to tune, and moves this many floats.
    pub fn begin_plain(&mut self, name: &str, floats: usize) {
        let cost = Cost { bytes: 4.0 * floats as f64, operations: 0.0 };
        self.begin(format!("{name} {}", self.size_class()), [], cost, (0, 0));
    }

    pub fn push(&mut self, launch: Launch) {
        self.walk.push(launch);
    }

    /// Ends a stage's name, since the best setting depends on the number of rows.
    pub fn size_class(&self) -> &'static str {
        match self.rows {
            1 => "decode",
            2..=8 => "batch",
            9..=16 => "batch of 16",
            17..=32 => "batch of 32",
            _ => "prefill",
        }
    }
}

impl<'a> Deref for Planner<'a> {
    type Target = Walk<'a, Launch>;

    fn deref(&self) -> &Self::Target {
        &self.walk
    }
}
