//! Which later ops may share the current op's launch. Those that are taken leave the walk.

use hone_graph::{Activation, Norm, Op, Routes, Value};

use crate::walk::Walk;

/// An [`Op::Gate`] whose gate is the current op's result.
pub struct FusedGate {
    pub input: Value,
    pub first: usize,
    pub activation: Activation,
    pub output: Value,
}

/// An [`Op::AddNormed`]. Unless it `adds`, the residual is written as if it were zero.
pub struct ChainedNorm {
    pub residual: Value,
    pub input: Value,
    pub norm: Norm,
    pub scale: f32,
    pub adds: bool,
}

impl<'a, Launch> Walk<'a, Launch> {
    /// Takes the next op, if it is a gate and nothing else reads the current op's only result.
    pub fn take_gate(&mut self) -> Option<FusedGate> {
        let &Op::Gate { input, first, gate, activation, output } = self.peek()? else {
            return None;
        };
        let op = &self.model.graph.all_ops()[self.op];
        let suits = op.outputs() == [gate]
            && gate.width == output.width
            && input != gate
            && !self.unwritten_zeros.contains(&input)
            && op.values().iter().all(|&value| self.at(value) != self.at(output))
            && self.model.graph.uses(gate) == 2;
        self.run.start += usize::from(suits);
        suits.then_some(FusedGate { input, first, activation, output })
    }

    /// Takes the next op, if it is the experts that these routes are for.
    pub fn take_experts(&mut self, routes: Routes) -> Option<&'a Op> {
        let is_theirs = |op: &&Op| matches!(op, Op::AddExperts { experts, .. } if experts.routes.choices == routes.choices);
        self.peek().filter(is_theirs).inspect(|_| self.run.start += 1)
    }

    /// Takes up to `most` of the next ops, while they are norms of one size or the zeros between.
    pub fn take_norms(&mut self, most: usize) -> Vec<ChainedNorm> {
        let (graph, mut chain) = (&self.model.graph, Vec::<ChainedNorm>::new());
        let size = |input: Value, norm: Norm| {
            (input.width, graph[norm.weight].rows() * graph[norm.weight].columns())
        };
        while let Some(op) = self.peek() {
            match *op {
                Op::Zeros { output } if self.defers_zeros => self.unwritten_zeros.push(output),
                Op::AddNormed { residual, input, norm, scale }
                    if chain.len() < most
                        && chain.iter().all(|it| size(it.input, it.norm) == size(input, norm))
                        && !self.unwritten_zeros.contains(&input) =>
                {
                    let adds = self.adds_to(residual);
                    chain.push(ChainedNorm { residual, input, norm, scale, adds });
                }
                _ => break,
            }
            self.run.start += 1;
        }
        chain
    }

    /// The same, starting with the current op.
    pub fn take_norms_from_here(&mut self, most: usize) -> Vec<ChainedNorm> {
        self.run.start = self.op;
        self.take_norms(most)
    }
}
