//! Where each weight lies on the GPU.

mod matrix;
mod upload;

use std::collections::HashMap;
use std::ops::Range;

use hone_gpu::{Address, Arena};
use hone_graph::{Graph, Op, Rope, Weight};

pub use self::matrix::{Matrix, TILE_COLUMNS, TILE_ROWS, factor, repack, repack_some};
use crate::experts::StackLayout;
use crate::launch::Launch;

#[derive(Default)]
pub struct Weights {
    matrices: HashMap<Weight, Matrix>,
    /// The routed experts that come from the host.
    pub stacks: StackLayout,
    /// The other matrices that do, each with its range among those of its group.
    streamed: HashMap<Weight, Range<Address>>,
    /// Where streamed ops take turns: the rows that arrive, and their tiles.
    arriving_rows: Address,
    passing_tiles: Address,
    /// Everything else, as f32.
    vectors: HashMap<Weight, Address>,
    /// Each rotation, and where its frequencies are, followed by their axes.
    ropes: Vec<(Rope, Address)>,
}

impl Weights {
    pub fn lay_out(graph: &Graph, memory: &mut Arena) -> Self {
        let mut weights = Self { stacks: StackLayout::new(graph, memory), ..Self::default() };
        let mut turn = Arena::of_bytes(0);
        for (index, op) in graph.all_ops().iter().enumerate() {
            if let Some(rope) = op.attention().map(|layer| &layer.rope)
                && weights.ropes.iter().all(|(known, _)| known != rope)
            {
                weights.ropes.push((rope.clone(), memory.floats(2 * rope.frequencies.len())));
            }
            if !graph.group(index).is_empty() {
                turn = Arena::of_bytes(0);
            }
            for (weight, slices) in graph.stacks(op) {
                weights.matrices.entry(weight).or_insert_with(|| {
                    let tensor = &graph[weight];
                    let factors = factor(tensor, 0).map_or(0, |_| memory.floats(slices));
                    let biases = graph.bias(weight).map_or(0, |it| memory.floats(it.len()));
                    let matrix = Matrix { factors, biases, ..Matrix::of(tensor, slices) };
                    if let Some(address) = weights.stacks.places_of(weight) {
                        return Matrix { address, is_scattered: true, ..matrix };
                    }
                    let len = slices * matrix.slice_bytes();
                    if !graph.streamed().contains(&index) {
                        return Matrix { address: memory.take(len), ..matrix };
                    }
                    weights.streamed.insert(weight, turn.take(len)..turn.end);
                    matrix
                });
            }
            for weight in op.vectors() {
                let len = graph[weight].rows() * graph[weight].columns();
                weights.vectors.entry(weight).or_insert_with(|| memory.floats(len));
            }
        }
        // Rows take no more room than their tiles.
        let streamed = || graph.streamed().map(|op| streamed_matrices(graph, op));
        let len = streamed().map(|it| weights.streamed_bytes(&it)).max().unwrap_or(0);
        [weights.passing_tiles, weights.arriving_rows] = [(); 2].map(|()| memory.take(len));
        streamed().for_each(|it| weights.place_streamed(&it, None));
        weights
    }

    /// What the tiles of a streamed group take.
    pub fn streamed_bytes(&self, matrices: &[Weight]) -> usize {
        matrices.iter().map(|it| self.streamed[it].end).max().unwrap_or(0)
    }

    /// Gives those tiles a place of their own, or else the one that streamed ops share.
    pub fn place_streamed(&mut self, matrices: &[Weight], place: Option<Address>) {
        for &weight in matrices {
            let address = place.unwrap_or(self.passing_tiles) + self.streamed[&weight].start;
            self.matrices.entry(weight).and_modify(|matrix| matrix.address = address);
        }
    }

    /// Where a streamed matrix's rows arrive.
    pub fn staged(&self, weight: Weight) -> Address {
        self.arriving_rows + self.streamed[&weight].start
    }

    /// Turns those rows into its tiles.
    pub fn repack_streamed(&self, weight: Weight) -> Launch {
        repack(&self.matrix(weight), self.staged(weight))
    }

    pub fn matrix(&self, weight: Weight) -> Matrix {
        self.matrices[&weight]
    }

    pub fn vector(&self, weight: Weight) -> Address {
        self.vectors[&weight]
    }

    pub fn frequencies(&self, rope: &Rope) -> Address {
        self.ropes.iter().find(|(known, _)| known == rope).expect("a rotation of the graph").1
    }
}

/// Those of the group at `op`, apart from its routed experts.
pub fn streamed_matrices(graph: &Graph, op: usize) -> Vec<Weight> {
    graph.all_ops()[graph.group(op)].iter().flat_map(Op::dense_matrices).collect()
}
