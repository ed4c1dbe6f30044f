//! Where each weight lies on the card, and streaming it there. `formats.cuh` has the layout.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use hone_graph::{Graph, Op, Rope, Weight};
use hone_weights::{Tensor, TensorType};

use crate::driver::{Address, Buffer, Context, Pinned, Result, Stream};
use crate::launch::{Fields, Launch};
use crate::library::Library;
use crate::scratch::Allotter;
use crate::{Variant, cores, side_by_side};

pub const TILE_ROWS: usize = 16;
pub const TILE_COLUMNS: usize = 256;
/// Large enough to fill the bus, and small enough to pin in no time.
const PIECE_BYTES: usize = 16 << 20;
/// Each reads the file, and then waits for the card while others read.
const UPLOADERS: usize = 8;

/// A matrix in tiles, or a stack of them.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    pub address: Address,
    /// Where each slice's [`factor`] is, or zero.
    pub factors: Address,
    pub kind: TensorType,
    /// In one slice.
    pub rows: usize,
    pub columns: usize,
    pub slices: usize,
}

impl Matrix {
    pub fn chunks(&self) -> usize {
        self.columns.div_ceil(TILE_COLUMNS)
    }

    pub fn tiles_down(&self) -> usize {
        self.rows.div_ceil(TILE_ROWS)
    }

    /// Scales are kept as whole bytes, and a factor twice; MXFP4's scales as halves.
    pub fn tile_bytes(&self) -> usize {
        let unpacked = match self.kind {
            TensorType::Q6K => 2,
            TensorType::Q4K | TensorType::Q5K | TensorType::Iq4Xs => 4,
            TensorType::Q3K | TensorType::Iq3S => 6,
            TensorType::Mxfp4 => 8,
            _ => 0,
        };
        TILE_ROWS * (self.kind.bytes_for(TILE_COLUMNS) + unpacked)
    }

    pub fn slice_bytes(&self) -> usize {
        self.tiles_down() * self.chunks() * self.tile_bytes()
    }
}

/// What the products of a row in tiles are to be multiplied by, if anything.
pub fn factor(tensor: &Tensor, row: usize) -> Option<f32> {
    // Its tiles hold weights this much smaller, which also keeps them in the range of half sums.
    const NVFP4_UNIT: f32 = 128.0;
    match tensor.kind() {
        TensorType::Nvfp4 => Some(NVFP4_UNIT * tensor.factor(row).unwrap_or(1.0)),
        _ => tensor.factor(row),
    }
}

#[derive(Default)]
pub struct Weights {
    matrices: HashMap<Weight, Matrix>,
    /// The matrices that come from the host, each with its range among those of its op.
    streamed: HashMap<Weight, Range<Address>>,
    /// Where streamed ops take turns: the rows that arrive, and their tiles.
    arriving_rows: Address,
    passing_tiles: Address,
    /// Everything else, as f32.
    vectors: HashMap<Weight, Address>,
    /// Each rotation, and where its frequencies are.
    ropes: Vec<(Rope, Address)>,
}

/// Rows that go to the card together: whole slices, or whole tiles of one slice.
struct Piece<'a> {
    tensor: &'a Tensor,
    rows: Range<usize>,
    target: Matrix,
}

impl Piece<'_> {
    fn bytes(&self) -> &[u8] {
        self.tensor.bytes(self.rows.clone())
    }
}

impl Weights {
    pub fn lay_out(graph: &Graph, memory: &mut Allotter) -> Self {
        let mut weights = Self::default();
        for (index, op) in graph.all_ops().iter().enumerate() {
            if let Some(rope) = op.attention().map(|layer| &layer.rope)
                && weights.ropes.iter().all(|(known, _)| known != rope)
            {
                weights.ropes.push((rope.clone(), memory.floats(rope.frequencies.len())));
            }
            let mut turn = Allotter(0);
            for (weight, slices) in graph.stacks(op) {
                weights.matrices.entry(weight).or_insert_with(|| {
                    let tensor = &graph[weight];
                    let (kind, rows, columns) =
                        (tensor.kind(), tensor.rows() / slices, tensor.columns());
                    let factors = factor(tensor, 0).map_or(0, |_| memory.floats(slices));
                    let matrix = Matrix { address: 0, factors, kind, rows, columns, slices };
                    let len = slices * matrix.slice_bytes();
                    if !graph.streamed().contains(&index) {
                        return Matrix { address: memory.bytes(len), ..matrix };
                    }
                    weights.streamed.insert(weight, turn.bytes(len)..turn.0);
                    matrix
                });
            }
            for weight in op.vectors() {
                let len = graph[weight].rows() * graph[weight].columns();
                weights.vectors.entry(weight).or_insert_with(|| memory.floats(len));
            }
        }
        // Rows take no more room than their tiles.
        let streamed = &graph.all_ops()[graph.streamed()];
        let len = streamed.iter().map(|op| weights.streamed_bytes(op)).max().unwrap_or(0);
        [weights.passing_tiles, weights.arriving_rows] = [(); 2].map(|()| memory.bytes(len));
        streamed.iter().for_each(|op| weights.settle(op, None));
        weights
    }

    /// What a streamed op's tiles take.
    pub fn streamed_bytes(&self, op: &Op) -> usize {
        op.matrices().iter().map(|it| self.streamed[it].end as usize).max().unwrap_or(0)
    }

    /// Gives those tiles a place of their own, or else the one that streamed ops share.
    pub fn settle(&mut self, op: &Op, place: Option<Address>) {
        for weight in op.matrices() {
            let address = place.unwrap_or(self.passing_tiles) + self.streamed[&weight].start;
            self.matrices.entry(weight).and_modify(|matrix| matrix.address = address);
        }
    }

    /// Where a streamed matrix's rows arrive.
    pub fn staged(&self, weight: Weight) -> Address {
        self.arriving_rows + self.streamed[&weight].start
    }

    /// Turns those rows into its tiles.
    pub fn unstaging(&self, weight: Weight) -> Launch {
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

    /// A launch of each kernel that `upload` needs.
    pub fn repackers(&self) -> Vec<Launch> {
        self.matrices.values().map(|matrix| repack(matrix, 0)).collect()
    }

    pub fn upload(&self, graph: &Graph, context: &Arc<Context>, library: &Library) -> Result<()> {
        let stream = Stream::new(context)?;
        for (&weight, &address) in &self.vectors {
            stream.upload(address, bytemuck::cast_slice(&graph[weight].to_f32()))?;
        }
        for (rope, address) in &self.ropes {
            stream.upload(*address, bytemuck::cast_slice(&rope.frequencies))?;
        }
        for (&weight, matrix) in self.matrices.iter().filter(|(_, matrix)| matrix.factors != 0) {
            let factors =
                (0..matrix.slices).filter_map(|it| factor(&graph[weight], it * matrix.rows));
            stream.upload(matrix.factors, bytemuck::cast_slice(&factors.collect::<Vec<_>>()))?;
        }
        stream.wait()?;

        let resident = self.matrices.iter().filter(|(it, _)| !self.streamed.contains_key(it));
        let mut pieces: Vec<_> =
            resident.flat_map(|(&it, &matrix)| cut(&graph[it], matrix)).collect();
        // In the order of the file, which is the order in which a disk is fastest.
        pieces.sort_by_key(|piece| piece.bytes().as_ptr());
        let largest = pieces.iter().map(|piece| piece.bytes().len()).max().unwrap_or(0);
        let lanes: Vec<usize> = (0..UPLOADERS.min(cores()).min(pieces.len())).collect();
        let outcomes = side_by_side(&lanes, lanes.len(), |&lane| {
            let mut pinned = Pinned::new(context, largest)?;
            let staged = Buffer::new(context, "loading the model", largest)?;
            let stream = Stream::new(context)?;
            pieces.iter().skip(lane).step_by(lanes.len()).try_for_each(|piece| {
                let bytes = piece.bytes();
                pinned.bytes()[..bytes.len()].copy_from_slice(bytes);
                stream.start_upload(staged.address, &mut pinned, bytes.len())?;
                library.run(&stream, [&repack(&piece.target, staged.address)].into_iter())?;
                piece.tensor.evict(piece.rows.clone());
                stream.wait()
            })
        });
        outcomes.into_iter().collect()
    }
}

fn cut(tensor: &Tensor, matrix: Matrix) -> Vec<Piece<'_>> {
    let fitting_rows = (PIECE_BYTES / tensor.row_bytes() / TILE_ROWS).max(1) * TILE_ROWS;
    let fitting_slices = (fitting_rows.min(tensor.adjoining_rows()) / matrix.rows).max(1);
    let mut pieces = Vec::new();
    for slice in (0..matrix.slices).step_by(fitting_slices) {
        for row in (0..matrix.rows).step_by(fitting_rows) {
            let rows = fitting_rows.min(matrix.rows - row);
            let slices = fitting_slices.min(matrix.slices - slice);
            let tile = (slice * matrix.tiles_down() + row / TILE_ROWS) * matrix.chunks();
            let address = matrix.address + (tile * matrix.tile_bytes()) as Address;
            let first = slice * matrix.rows + row;
            pieces.push(Piece {
                tensor,
                rows: first..first + slices * rows,
                target: Matrix { address, rows, slices, ..matrix },
            });
        }
    }
    pieces
}

fn repack(target: &Matrix, file_rows: Address) -> Launch {
    let tiles = target.slices * target.tiles_down() * target.chunks();
    let launch =
        Variant::of("tiles.cu").with("FORMAT", target.kind).launch("repack", [tiles, 1, 1], 128);
    let row_bytes = target.kind.bytes_for(target.columns);
    launch.wide([file_rows, target.address]).ints([target.rows, target.columns, row_bytes])
}
