//! Sending the weights that stay on the GPU, when a model is loaded.

use std::ops::Range;
use std::sync::Arc;

use hone_gpu::Result;
use hone_graph::{Graph, parallel};
use hone_weights::Tensor;

use super::Weights;
use super::matrix::{Matrix, TILE_ROWS, factor, repack};
use crate::driver::{Buffer, Context, PinnedBuffer, Stream};
use crate::kernel_cache::KernelCache;
use crate::launch::Launch;

/// Large enough to fill the bus, and small enough to pin in no time.
const PIECE_BYTES: usize = 16 << 20;
/// Each reads the file, and then waits for the GPU while others read.
const UPLOADERS: usize = 8;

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
