//! All that a step's launches depend on. The rest of it travels in the tables.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::{Deref, Range};

use hone_graph::{Entry, Step};

const MAX_CACHED_SHAPES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape<Geometry> {
    pub entry: Entry,
    pub rows: usize,
    pub spans: usize,
    pub outputs: usize,
    pub samples: bool,
    pub wants_hidden: bool,
    /// What else the back end's grids depend on.
    pub geometry: Geometry,
}

impl<Geometry> Shape<Geometry> {
    pub fn of(step: &Step, geometry: Geometry) -> Self {
        Self {
            entry: step.entry,
            rows: step.rows(),
            spans: step.spans.len(),
            outputs: step.outputs().count(),
            samples: step.outputs().any(|(_, output, _)| output.sampling.is_some()),
            wants_hidden: step.outputs().any(|(_, output, _)| output.hidden),
            geometry,
        }
    }
}

impl<Geometry> Deref for Shape<Geometry> {
    type Target = Geometry;

    fn deref(&self) -> &Geometry {
        &self.geometry
    }
}

/// Plans that are ready to launch, by shape and range of ops. It starts again when it is full.
pub struct PlanCache<Geometry, Plan>(HashMap<Shape<Geometry>, HashMap<Range<usize>, Plan>>);

impl<Geometry, Plan> Default for PlanCache<Geometry, Plan> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<Geometry: Eq + Hash, Plan> PlanCache<Geometry, Plan> {
    pub fn get(&self, shape: &Shape<Geometry>, ops: &Range<usize>) -> Option<&Plan> {
        self.0.get(shape)?.get(ops)
    }

    pub fn insert(&mut self, shape: Shape<Geometry>, ops: Range<usize>, plan: Plan) -> &Plan {
        if self.0.len() == MAX_CACHED_SHAPES && !self.0.contains_key(&shape) {
            self.clear();
        }
        self.0.entry(shape).or_default().entry(ops).or_insert(plan)
    }

    /// For every shape.
    pub fn remove(&mut self, ops: Range<usize>) {
        self.0.values_mut().for_each(|plans| drop(plans.remove(&ops)));
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
