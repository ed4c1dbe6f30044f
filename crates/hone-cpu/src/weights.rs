//! The model's weights as the kernels read them.
//!
//! Matrices that every row passes through are packed into panels, and their file pages dropped.
//! Routed experts and embedding tables stay in the file's layout, where the system can page them.
//! So do the matrices that are held for a card to read, which would else be resident twice.

#![allow(unsafe_code)]

use std::ops::{Deref, Range};

use hone_graph::{DeviceError, Graph, Op, Weight};
use hone_weights::Tensor;
use memmap2::MmapMut;

use crate::expert_pager::ExpertPager;
use crate::matmul::{Panel, pack};
use crate::memory::{Rows, Shared, map};
use crate::simd::math::scale;
use crate::simd::{LANES, LINE, Level};
use crate::thread_pool::ThreadPool;

/// How much is packed before its source is dropped, which bounds the memory that is held twice.
const PACKING_BYTES: usize = 16 << 20;
/// More would not stay in the caches, and would take longer to read than a card's turn lasts.
const WARMED_BYTES: usize = 8 << 20;

pub struct Weights {
    tensors: Vec<Tensor>,
    /// Where each packed matrix starts in `panels`.
    offsets: Vec<Option<usize>>,
    panels: MmapMut,
    /// Norms and other small tensors, decoded. For a matrix, its bias or nothing.
    vectors: Vec<Vec<f32>>,
    /// Only if the routed experts do not all fit in memory.
    pub pager: Option<ExpertPager>,
}

#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    tensor: &'a Tensor,
    /// Its panels, unless it stays in the file's layout.
    packed: Option<&'a [u8]>,
    /// Empty if it has none.
    pub bias: &'a [f32],
}

impl Weights {
    pub fn load(graph: &Graph, pool: &mut ThreadPool, level: Level) -> Result<Self, DeviceError> {
        let tensors = graph.weights().to_vec();
        let mut offsets = vec![None; tensors.len()];
        let mut size = 0;
        for weight in graph.all_ops().iter().flat_map(Op::dense_matrices) {
            let is_shared = graph[weight].is_held() && graph[weight].rows().is_multiple_of(LANES);
            if offsets[weight.0].is_none() && !is_shared {
                offsets[weight.0] = Some(size);
                size += packed_bytes(&graph[weight]).next_multiple_of(LINE);
            }
        }
        let mut panels = map("the weights", size)?;
        for (tensor, offset) in tensors.iter().zip(&offsets) {
            if let Some(offset) = *offset {
                pack_matrix(pool, level, tensor, &mut panels[offset..][..packed_bytes(tensor)]);
            }
        }
        let bias = |matrix| graph.bias(Weight(matrix)).unwrap_or_default().to_vec();
        let mut vectors: Vec<_> = (0..tensors.len()).map(bias).collect();
        for weight in graph.all_ops().iter().flat_map(Op::vectors) {
            vectors[weight.0] = graph[weight].to_f32();
        }
        Ok(Self { tensors, offsets, panels, vectors, pager: None })
    }

    pub fn vector(&self, weight: Weight) -> &[f32] {
        &self.vectors[weight.0]
    }

    pub fn matrix(&self, weight: Weight) -> Matrix<'_> {
        let (tensor, offset) = (&self.tensors[weight.0], self.offsets[weight.0]);
        let packed = offset.map(|at| &self.panels[at..][..packed_bytes(tensor)]);
        Matrix { tensor, packed, bias: self.vector(weight) }
    }

    /// Reads small matrices into the caches, each panel by the thread that will multiply by it.
    pub fn warm(&self, matrices: &[Weight], pool: &mut ThreadPool, threads: usize) {
        if matrices.iter().map(|it| self.tensors[it.0].size()).sum::<usize>() > WARMED_BYTES {
            return;
        }
        pool.run(threads, threads, &|thread, _| {
            for matrix in matrices.iter().map(|&it| self.matrix(it)) {
                let panels = matrix.rows().div_ceil(LANES);
                for panel in panels * thread / threads..panels * (thread + 1) / threads {
                    let lines = matrix.panel(panel).bytes.iter().step_by(LINE);
                    std::hint::black_box(lines.fold(0, |all, byte| all ^ byte));
                }
            }
        });
    }

    /// All packed matrices, in the order of a step that starts at `weight`, as two pieces.
    pub fn panels_from(&self, weight: Option<Weight>) -> [&[u8]; 2] {
        let start = weight.and_then(|weight| self.offsets[weight.0]).unwrap_or(0);
        [&self.panels[start..], &self.panels[..start]]
    }
}

impl<'a> Matrix<'a> {
    pub fn panel(self, index: usize) -> Panel<'a> {
        self.panels(index..index + 1)
    }

    pub fn panels(self, range: Range<usize>) -> Panel<'a> {
        let size = LANES * self.tensor.row_bytes();
        let bytes = match self.packed {
            Some(panels) => &panels[range.start * size..range.end * size],
            None => self.tensor.bytes(range.start * LANES..range.end * LANES),
        };
        Panel { kind: self.kind(), bytes, packed: self.packed.is_some(), upcoming: None }
    }

    /// The system maps much of a file around each row that is read. So rows are read in order, and
    /// each stretch of the table is left to the file cache again before the next.
    pub fn look_up(self, tokens: impl Iterator<Item = u32>, factor: f32, output: &mut Rows) {
        let mut wanted: Vec<_> = tokens.map(|token| token as usize).zip(0..).collect();
        wanted.sort_unstable();
        let stretch_rows = PACKING_BYTES.div_ceil(self.tensor.row_bytes());
        for stretch in wanted.chunk_by(|a, b| a.0 / stretch_rows == b.0 / stretch_rows) {
            for &(token, row) in stretch {
                self.decode_row(token, output.row_mut(row));
                scale(output.row_mut(row), factor);
            }
            if self.packed.is_none() {
                self.tensor.evict(0..self.tensor.adjoining_rows());
            }
        }
    }

    /// A table that is also the output head is read from its panels, so that it is resident once.
    fn decode_row(self, row: usize, values: &mut [f32]) {
        if self.packed.is_some() {
            self.kind().decode(&self.panel(row / LANES).file_row(row % LANES), values);
            self.factor(row).into_iter().for_each(|factor| scale(values, factor));
        } else {
            self.tensor.decode_row(row, values);
        }
    }
}

impl Deref for Matrix<'_> {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        self.tensor
    }
}

fn packed_bytes(tensor: &Tensor) -> usize {
    tensor.rows().next_multiple_of(LANES) * tensor.row_bytes()
}

fn pack_matrix(pool: &mut ThreadPool, level: Level, tensor: &Tensor, target: &mut [u8]) {
    let panel_bytes = LANES * tensor.row_bytes();
    let piece_rows = PACKING_BYTES.div_ceil(panel_bytes) * LANES;
    for (index, target) in target.chunks_mut(piece_rows * tensor.row_bytes()).enumerate() {
        let rows = index * piece_rows..tensor.rows().min((index + 1) * piece_rows);
        let source = tensor.bytes(rows.clone());
        let (panels, target) = (target.len() / panel_bytes, Shared::new(target));
        pool.run(usize::MAX, panels, &|panel, [padded, ..]| {
            let bytes = panel * panel_bytes..(panel + 1) * panel_bytes;
            let rows = source.get(bytes.clone()).unwrap_or_else(|| {
                let (padded, rest) = (padded.take(panel_bytes), &source[bytes.start..]);
                padded.fill(0);
                padded[..rest.len()].copy_from_slice(rest);
                padded
            });
            // SAFETY: the panel is this task's.
            pack(level, tensor.kind(), rows, unsafe { target.part(bytes) });
        });
        tensor.evict(rows);
    }
}
