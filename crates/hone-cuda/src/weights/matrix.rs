//! A matrix in the tiles of `weight_tiles.cuh`, and making those from a file's rows.

use std::sync::LazyLock;

use hone_gpu::{Address, Fields};
use hone_weights::{Tensor, TensorType};

use crate::launch::{Launch, Variant};

pub const TILE_ROWS: usize = 16;
pub const TILE_COLUMNS: usize = 256;

/// The numbers in a `TENSOR_TYPE` line of `tensor_types.cuh`.
struct TileFormat {
    row_bytes: usize,
    divisor: usize,
}

static TILE_FORMATS: LazyLock<[TileFormat; TensorType::ALL.len()]> = LazyLock::new(|| {
    TensorType::ALL.map(|kind| {
        let source = include_str!("../../kernels/tensor_types.cuh");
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
