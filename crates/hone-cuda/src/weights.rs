//! Where each weight lies on the GPU, and streaming it there. `weight_tiles.cuh` has the layout.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use hone_gpu::{Address, Arena, Fields, Result};
use hone_graph::{Graph, Op, Rope, Weight, parallel};
use hone_weights::{Tensor, TensorType};

use crate::driver::{Buffer, Context, PinnedBuffer, Stream};
use crate::experts::StackLayout;
use crate::kernel_cache::KernelCache;
use crate::launch::{Launch, Variant};

pub const TILE_ROWS: usize = 16;
pub const TILE_COLUMNS: usize = 256;
/// Large enough to fill the bus, and small enough to pin in no time.
const PIECE_BYTES: usize = 16 << 20;
/// Each reads the file, and then waits for the GPU while others read.
const UPLOADERS: usize = 8;

/// The numbers in a `TENSOR_TYPE` line of `tensor_types.cuh`.
struct TileFormat {
    row_bytes: usize,
    divisor: usize,
}

static TILE_FORMATS: LazyLock<[TileFormat; TensorType::ALL.len()]> = LazyLock::new(|| {
    TensorType::ALL.map(|kind| {
        let source = include_str!("../kernels/tensor_types.cuh");
        let (_, line) = source.split_once(&format!("TENSOR_TYPE({kind}, ")).expect("a listed type");
        let mut numbers = line.split(", ").map(|it| it.parse().expect("two numbers"));
        let [row_bytes, divisor] = std::array::from_fn(|_| numbers.next().unwrap_or_default());
        TileFormat { row_bytes, divisor }
    })
});

/// A matrix in tiles, or a stack of them.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    pub address: Address,
    /// Where each slice's [`factor`] is, or zero.
    pub factors: Address,
    /// Of all slices, or zero.
    pub biases: Address,
    pub kind: TensorType,
    /// In one slice.
    pub rows: usize,
    pub columns: usize,
    pub slices: usize,
    /// Whether `address` is that of a list, which has each slice's own.
    pub is_scattered: bool,
}

impl Matrix {
    /// Without a place yet.
    pub fn of(tensor: &Tensor, slices: usize) -> Self {
        let (kind, rows, columns) = (tensor.kind(), tensor.rows() / slices, tensor.columns());
        Self { address: 0, factors: 0, biases: 0, kind, rows, columns, slices, is_scattered: false }
    }

    pub fn chunks(&self) -> usize {
        self.columns.div_ceil(TILE_COLUMNS)
    }

    pub fn tiles_down(&self) -> usize {
        self.rows.div_ceil(TILE_ROWS)
    }

    pub fn tile_bytes(&self) -> usize {
        TILE_ROWS * TILE_FORMATS[self.kind as usize].row_bytes
    }

    pub fn slice_bytes(&self) -> usize {
        self.tiles_down() * self.chunks() * self.tile_bytes()
    }
}

/// What the results of a row in tiles are to be multiplied by, if anything.
pub fn factor(tensor: &Tensor, row: usize) -> Option<f32> {
    match TILE_FORMATS[tensor.kind() as usize].divisor {
        1 => tensor.factor(row),
        divisor => Some(divisor as f32 * tensor.factor(row).unwrap_or(1.0)),
    }
}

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

/// Rows that go to the GPU together: whole slices, or whole tiles of one slice.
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

    /// A launch of each kernel that `upload` needs.
    pub fn repackers(&self) -> Vec<Launch> {
        self.matrices.values().map(|matrix| repack(matrix, 0)).collect()
    }

    pub fn upload(
        &self,
        graph: &Graph,
        context: &Arc<Context>,
        kernels: &KernelCache,
    ) -> Result<()> {
        let stream = Stream::new(context)?;
        if !self.stacks.layers.is_empty() {
            stream.clear(self.stacks.memory.start, self.stacks.memory.len())?;
        }
        for (&weight, &address) in &self.vectors {
            stream.upload(address, bytemuck::cast_slice(&graph[weight].to_f32()))?;
        }
        for (rope, address) in &self.ropes {
            let axes = rope.axes[..rope.frequencies.len()].iter().map(|&axis| axis as f32);
            let floats: Vec<f32> = rope.frequencies.iter().copied().chain(axes).collect();
            stream.upload(*address, bytemuck::cast_slice(&floats))?;
        }
        for (&weight, matrix) in &self.matrices {
            graph
                .bias(weight)
                .map_or(Ok(()), |it| stream.upload(matrix.biases, bytemuck::cast_slice(it)))?;
        }
        for (&weight, matrix) in self.matrices.iter().filter(|(_, matrix)| matrix.factors != 0) {
            let factors =
                (0..matrix.slices).filter_map(|it| factor(&graph[weight], it * matrix.rows));
            stream.upload(matrix.factors, bytemuck::cast_slice(&factors.collect::<Vec<_>>()))?;
        }
        stream.wait()?;

        let resident = self
            .matrices
            .iter()
            .filter(|(it, matrix)| !self.streamed.contains_key(it) && !matrix.is_scattered);
        let mut pieces: Vec<_> =
            resident.flat_map(|(&it, &matrix)| cut(&graph[it], matrix)).collect();
        // In the order of the file, which is the order in which a disk is fastest.
        pieces.sort_by_key(|piece| piece.bytes().as_ptr());
        let largest = pieces.iter().map(|piece| piece.bytes().len()).max().unwrap_or(0);
        let lanes: Vec<usize> = (0..UPLOADERS.min(parallel::cores()).min(pieces.len())).collect();
        let outcomes = parallel::map(&lanes, lanes.len(), |&lane| {
            let mut pinned = PinnedBuffer::new(context, largest)?;
            let staged = Buffer::new(context, "loading the model", largest)?;
            let stream = Stream::new(context)?;
            pieces.iter().skip(lane).step_by(lanes.len()).try_for_each(|piece| {
                let bytes = piece.bytes();
                pinned.bytes()[..bytes.len()].copy_from_slice(bytes);
                stream.upload_async(staged.address, &mut pinned, bytes.len())?;
                kernels.run(&stream, [&repack(&piece.target, staged.address)])?;
                piece.tensor.evict(piece.rows.clone());
                stream.wait()
            })
        });
        outcomes.into_iter().collect()
    }
}

/// Those of the group at `op`, apart from its routed experts.
pub fn streamed_matrices(graph: &Graph, op: usize) -> Vec<Weight> {
    graph.all_ops()[graph.group(op)].iter().flat_map(Op::dense_matrices).collect()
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
            let address = matrix.address + (tile * matrix.tile_bytes());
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

pub fn repack(target: &Matrix, file_rows: Address) -> Launch {
    repack_some(target, file_rows, 0)
}

/// Only as many slices as the word at `count` says.
pub fn repack_some(target: &Matrix, file_rows: Address, count: Address) -> Launch {
    let tiles = target.slices * target.tiles_down() * target.chunks();
    let launch =
        Variant::of("repack.cu").with("FORMAT", target.kind).launch("repack", [tiles, 1, 1], 128);
    let row_bytes = target.kind.bytes_for(target.columns);
    launch.wide([file_rows, target.address, count]).ints([target.rows, target.columns, row_bytes])
}
