//! The tensor types' constants, as the kernels' `codebooks.cuh`.

use hone_weights::codebooks::{FP4, IQ4};
use hone_weights::{Field, Grid, TensorType};

pub fn codebooks() -> String {
    let grids = TensorType::ALL.into_iter().filter_map(|kind| Some(block(kind, kind.grid()?)));
    let (iq4, fp4, grids) = (list(IQ4), list(FP4), String::from_iter(grids));
    format!("#define IQ4_ENTRIES {iq4}\n#define FP4_ENTRIES {fp4}\n#define GRID_BLOCKS {grids}\n")
}

/// In the terms of `grids.cuh`.
fn block(kind: TensorType, grid: &Grid) -> String {
    let field =
        |it: Field| format!("Field<{}>", list([it.bits, it.first, it.step, it.run, it.stride]));
    let fields = list([grid.low, grid.high, grid.signs, grid.scales, grid.factor].map(field));
    let largest = grid.largest() as usize;
    let numbers = list([kind.block_bytes(), grid.width, largest, grid.scaled, grid.divisor]);
    let of_point = |point| (0..grid.width / 4).map(move |quad| grid.quad(point, quad));
    let quads = list((0..grid.points.len()).flat_map(of_point));
    format!("struct Block{kind} : GridBlock<{numbers}, {fields}> {{ GRID_QUADS({quads}) }}; ")
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|it| it.to_string())).join(", ")
}
