//! Products with weight matrices: which of the three kernels, and in what blocks.

use hone_graph::{Activation, Ffn, Norm, Op, Value, Weight};
use hone_weights::TensorType;

use super::norms::Tail;
use super::{Choice, Cost, Planner};
use crate::Variant;
use crate::driver::Address;
use crate::launch::{Fields, Launch};
use crate::scratch::{PLANE_FLOATS, Packed};
use crate::weights::{Matrix, TILE_COLUMNS, TILE_ROWS};

/// The size of `Parts` in `product.cuh`.
const MAX_PARTS: usize = 4;
/// Up to this many rows, weights are worth reading only once.
const MAX_BATCH: usize = 32;

/// What `vector.cu` needs besides its weights.
const VECTOR_REGISTERS: usize = 64;

pub const HALF_SUMS: Choice = ("half sums", 0, &[1]);

/// Rows of f32 that a product reads.
#[derive(Clone, Copy)]
pub struct Input {
    pub address: Address,
    pub columns: usize,
    /// The norm's weights, or zero.
    pub norm: Address,
    pub epsilon: f32,
    /// Where the rows go if they have to be packed.
    pub packed: Packed,
}

/// `activation(matrix · input)`, times `up · input` if there is that.
#[derive(Clone, Copy)]
pub struct Product {
    pub matrix: Matrix,
    pub up: Option<Matrix>,
    pub activation: Option<Activation>,
    pub output: Address,
    /// How many of a stack's experts a row uses, or zero for a plain matrix.
    pub used: usize,
}

/// The blocks of `matrix.cu`.
#[derive(Clone, Copy)]
pub struct Blocks {
    pub warps: usize,
    pub rows: usize,
    pub stages: usize,
    pub half_sums: usize,
    /// How many output rows an input row has in a grouped product, or zero.
    pub fan_out: usize,
}

impl Product {
    fn types(&self) -> (TensorType, Option<TensorType>) {
        (self.matrix.kind, self.up.map(|up| up.kind))
    }

    fn matrices(&self) -> impl Iterator<Item = Matrix> {
        [self.matrix].into_iter().chain(self.up)
    }

    /// The registers that a lane needs for one chunk of each matrix.
    pub fn chunk_registers(&self) -> usize {
        self.matrices().map(|it| (it.tile_bytes() / 128 + 8).min(64)).sum()
    }

    fn blocks(&self, tiles: usize) -> usize {
        self.matrix.tiles_down().div_ceil(tiles) * self.used.max(1)
    }

    /// Writes it as a `Part`.
    pub fn write(&self, launch: Launch, tiles: usize, is_other: bool) -> Launch {
        let [up, up_factors] = self.up.map_or([0; 2], |up| [up.address, up.factors]);
        launch.wide([self.matrix.address, up, self.matrix.factors, up_factors, self.output]).ints([
            self.matrix.rows,
            self.blocks(tiles),
            is_other.into(),
            self.used,
        ])
    }
}

/// Names products by their types and sizes, such as `Q4_K 2048x4096 + Q6_K 2048x512`.
pub fn describe(products: &[Product]) -> String {
    let describe = |product: &Product| {
        let Matrix { kind, rows, columns, slices, .. } = product.matrix;
        let up = product.up.map_or(String::new(), |up| format!("*{}", up.kind));
        let used =
            if product.used > 0 { format!(" {}/{slices}", product.used) } else { String::new() };
        format!("{kind}{up} {columns}x{rows}{used}")
    };
    products.iter().map(describe).collect::<Vec<_>>().join(" + ")
}

/// Stacks are taken to be routed evenly.
pub fn cost(products: &[Product], rows: usize) -> Cost {
    let mut cost = Cost::default();
    for product in products {
        for matrix in product.matrices() {
            let (slices, used) = (matrix.slices as f64, product.used.max(1) as f64);
            let touched = slices * (1.0 - (1.0 - used / slices).powi(rows as i32));
            cost.bytes += touched * matrix.slice_bytes() as f64;
            cost.operations += 2.0 * used * (rows * matrix.rows * matrix.columns) as f64;
        }
    }
    cost
}

/// Takes from the front as many products as one launch can: four, of two types, that end alike.
fn next_launch<'a>(products: &mut &'a [Product]) -> Option<&'a [Product]> {
    let first = products.first()?.types();
    let other = products.iter().map(Product::types).find(|&types| types != first);
    let ending = |product: &Product| (product.activation, product.up.is_some());
    let first_ending = ending(&products[0]);
    let fits = |product: &&Product| {
        ending(product) == first_ending
            && (product.types() == first || Some(product.types()) == other)
    };
    products.split_off(..products.iter().take(MAX_PARTS).take_while(fits).count())
}

/// Its number in `Activation` of `common.cuh`.
pub fn activation_code(activation: Option<Activation>) -> usize {
    match activation {
        None => 0,
        Some(Activation::Silu) => 1,
        Some(Activation::Gelu) => 2,
        Some(Activation::ReluSquared) => 3,
        Some(Activation::Sigmoid) => 4,
    }
}

pub fn kernel(file: &'static str, products: &[Product], warps: usize, tiles: usize) -> Variant {
    let name = |up: Option<TensorType>| up.map_or("Absent".into(), |kind| kind.to_string());
    let (kind, up) = products[0].types();
    let variant = Variant::of(file).with("WARPS", warps).with("TILES", tiles);
    let is_scaled = products.iter().flat_map(Product::matrices).any(|it| it.factors != 0);
    let variant = variant.with("SCALED", u8::from(is_scaled));
    let variant = variant.with("ACTIVATION", activation_code(products[0].activation));
    let variant = variant.with("FORMAT", kind).with("UP", name(up));
    match products.iter().map(Product::types).find(|&types| types != (kind, up)) {
        Some((kind, up)) => variant.with("OTHER_FORMAT", kind).with("OTHER_UP", name(up)),
        None => variant,
    }
}

/// Opens the arguments with `Parts`.
fn with_parts(launch: Launch, products: &[Product], tiles: usize) -> Launch {
    let padded = products.iter().chain(std::iter::repeat(&products[0])).take(MAX_PARTS);
    padded.fold(launch, |launch, it| it.write(launch, tiles, it.types() != products[0].types()))
}

/// How many blocks to keep on a processor if a lane is to have this many registers.
pub fn resident(warps: usize, registers: usize) -> usize {
    (4 * (512 / registers.next_multiple_of(8).min(256)) / warps).max(1)
}

/// The most warps up to `limit` that leave few of them idle.
pub fn even_warps(chunks: usize, limit: usize) -> usize {
    chunks.div_ceil(chunks.div_ceil(limit))
}

impl Planner<'_> {
    pub(super) fn input(&self, value: Value, norm: Option<Norm>) -> Input {
        Input {
            address: self.at(value),
            columns: value.width,
            norm: norm.map_or(0, |norm| self.model.weights.vector(norm.weight)),
            epsilon: norm.map_or(0.0, |norm| norm.epsilon),
            packed: self.model.scratch.packed,
        }
    }

    pub(super) fn hidden_input(&self, ffn: Ffn) -> Input {
        let scratch = &self.model.scratch.ffn;
        let columns = self.model.graph[ffn.down].columns();
        Input {
            address: scratch.hidden,
            columns,
            norm: 0,
            epsilon: 0.0,
            packed: scratch.packed_hidden,
        }
    }

    pub(super) fn product(&self, weight: Weight, output: Address) -> Product {
        Product {
            matrix: self.model.weights.matrix(weight),
            up: None,
            activation: None,
            output,
            used: 0,
        }
    }

    pub(super) fn activated(&self, ffn: Ffn, output: Address) -> Product {
        let up = ffn.gate.map(|_| self.model.weights.matrix(ffn.up));
        Product {
            up,
            activation: Some(ffn.activation),
            ..self.product(ffn.gate.unwrap_or(ffn.up), output)
        }
    }

    /// The last product of `op`. With one row, the next ops may ride on it.
    pub(super) fn end_with_product(&mut self, op: &Op, input: Input, mut product: Product) {
        let adds = op.residual().is_some_and(|residual| self.adds_to(residual));
        if self.rows > 1 {
            return self.multiply(input, &[product], adds);
        }
        let tail = self.take_gate(op, &mut product).unwrap_or_else(|| self.take_tail());
        self.launch_vectors(input, &[product], adds, &tail);
    }

    /// With `adds`, results are added to the outputs.
    pub(super) fn multiply(&mut self, input: Input, products: &[Product], adds: bool) {
        if self.rows == 1 {
            return self.multiply_vectors(input, products, adds);
        }
        self.pack_rows(input);
        self.multiply_packed(input.packed, products, adds);
    }

    /// Takes each row by itself.
    pub(super) fn multiply_vectors(&mut self, input: Input, mut products: &[Product], adds: bool) {
        while let Some(products) = next_launch(&mut products) {
            self.launch_vectors(input, products, adds, &Tail::default());
        }
    }

    fn launch_vectors(&mut self, input: Input, products: &[Product], adds: bool, tail: &Tail) {
        let held = products.iter().map(Product::chunk_registers).max().unwrap_or(0);
        let blocks = |tiles| products.iter().map(|it| self.rows * it.blocks(tiles)).sum::<usize>();
        let processors = self.model.chip.processors;
        // It is best if all blocks start at once, with as many warps as that allows.
        let at_once = |&(warps, tiles): &(usize, usize)| {
            blocks(tiles) <= processors * resident(warps, tiles * held + VECTOR_REGISTERS)
        };
        let (warps, tiles) = [(8, 1), (4, 1), (4, 2)].into_iter().find(at_once).unwrap_or((4, 1));
        let choices: [Choice; 4] = [
            ("warps", warps, &[2, 4, 8, 16]),
            ("tiles", tiles, &[1, 2]),
            ("ahead", 0, &[1, 3]),
            ("spare registers", VECTOR_REGISTERS, &[48, 96]),
        ];
        let [warps, tiles, ahead, spare] =
            self.product_stage(&format!("vector{}", tail.describe()), products, choices);
        let warps = even_warps(products[0].matrix.chunks(), warps);
        let kernel = kernel("vector.cu", products, warps, tiles).with("AHEAD", ahead);
        let kernel = kernel.with("RESIDENT", resident(warps, tiles * held + spare));
        let blocks = products.iter().map(|product| product.blocks(tiles)).sum();
        let launch = kernel.launch("vector_product", [blocks, self.rows, 1], 32 * warps);
        let choices = if products[0].used > 0 { self.model.scratch.ffn.choices } else { 0 };
        let launch = with_parts(launch, products, tiles).wide([input.address, input.norm, choices]);
        let launch = launch.floats([input.epsilon]).ints([input.columns, adds.into()]);
        self.push_with_tail(launch, tail);
    }

    pub(super) fn pack_rows(&mut self, input: Input) {
        self.plain_stage(&format!("pack {}", input.columns), self.rows * input.columns * 3 / 2);
        self.pack(input, self.rows);
    }

    pub(super) fn pack(&mut self, input: Input, rows: usize) {
        // A long row should still be in the cache when it is read again.
        let most = if rows <= MAX_BATCH || input.columns > 8192 { 1024 } else { 256 };
        let threads = (input.columns.next_multiple_of(TILE_COLUMNS) / 8).min(most);
        let launch = Variant::of("rows.cu").launch("pack", [rows, 1, 1], threads);
        let launch =
            launch.wide([input.address, input.norm, input.packed.halves, input.packed.scales]);
        self.push(launch.floats([input.epsilon]).ints([input.columns]));
    }

    /// Products that cannot fill the card by themselves share a launch.
    pub(super) fn multiply_packed(&mut self, packed: Packed, products: &[Product], adds: bool) {
        let mut narrow = Vec::new();
        for product in products {
            match self.tiling(product) {
                Some((rows, splits)) => self.multiply_matrix(packed, product, rows, splits, adds),
                None => narrow.push(*product),
            }
        }
        let mut narrow = &narrow[..];
        while let Some(products) = next_launch(&mut narrow) {
            self.multiply_batch(packed, products, adds);
        }
    }

    /// The rows of a block of `matrix.cu` and the splits of the columns, if it suits the product.
    fn tiling(&self, product: &Product) -> Option<(usize, usize)> {
        let (matrix, processors) = (product.matrix, self.model.chip.processors);
        let width = matrix.rows * product.matrices().count();
        let rows = match self.rows {
            ..=16 => return None,
            17..=MAX_BATCH if width < 128 * processors => return None,
            17..=MAX_BATCH => 32,
            rows if rows.next_multiple_of(128) - rows >= 64.max(rows / 8) => 64,
            _ => 128,
        };
        let blocks = width.div_ceil(128) * self.rows.div_ceil(rows);
        let wave = processors
            * match rows {
                128 => 2,
                64 => 3,
                _ => 4,
            };
        let most = (matrix.chunks() / 2).min(PLANE_FLOATS / (self.rows * width));
        let splits = (wave / blocks).min(most).max(1);
        let fills = 4 * blocks * splits >= 3 * processors;
        (fills && matrix.rows >= 64 && matrix.rows.is_multiple_of(4)).then_some((rows, splits))
    }

    fn multiply_matrix(
        &mut self,
        packed: Packed,
        product: &Product,
        rows: usize,
        splits: usize,
        adds: bool,
    ) {
        let choices: [Choice; 3] = [HALF_SUMS, ("warps", 4, &[8]), ("stages", 3, &[2, 4])];
        let [half_sums, warps, stages] =
            self.product_stage(&format!("matrix of {rows}"), &[*product], choices);
        let (planes, is_split) = (self.model.scratch.planes, splits > 1);
        let target = Product { output: if is_split { planes } else { product.output }, ..*product };
        let blocks = Blocks { warps, rows, stages, half_sums, fan_out: 0 };
        let launch =
            matrix_launch(&target, packed, blocks, [self.rows.div_ceil(rows), splits]).wide([0, 0]);
        self.push(launch.ints([self.rows, product.matrix.chunks(), (adds && !is_split).into()]));
        if is_split {
            let len = self.rows * product.matrix.rows;
            let launch =
                Variant::of("rows.cu").launch("add_planes", [len.div_ceil(512), 1, 1], 128);
            self.push(launch.wide([planes, product.output]).ints([
                len,
                splits,
                product.up.is_some().into(),
                activation_code(product.activation),
                adds.into(),
            ]));
        }
    }

    fn multiply_batch(&mut self, packed: Packed, products: &[Product], adds: bool) {
        let octets = self.rows.min(MAX_BATCH).div_ceil(8).next_power_of_two();
        let held = products.iter().map(Product::chunk_registers).max().unwrap_or(0);
        let tiles: usize =
            products.iter().map(|it| it.blocks(1) * self.rows.div_ceil(8 * octets)).sum();
        let [several, plenty] = [2, 4].map(|each| tiles > each * self.model.chip.processors);
        let choices: [Choice; 2] = [
            ("warps", if several { 4 } else { 8 }, &[2, 4, 8]),
            ("tiles", if plenty && held <= 40 { 2 } else { 1 }, &[1, 2]),
        ];
        let [warps, tiles] = self.product_stage("batch", products, choices);
        let (chunks, panels) =
            (products[0].matrix.chunks(), tiles * products[0].matrices().count());
        let warps = even_warps(chunks, warps);
        let kernel = kernel("batch.cu", products, warps, tiles).with("OCTETS", octets);
        let kernel =
            kernel.with("RESIDENT", resident(warps, tiles * held + 4 * panels * octets + 68));
        let blocks = products.iter().map(|product| product.blocks(tiles)).sum();
        let launch =
            kernel.launch("batch_product", [blocks, self.rows.div_ceil(8 * octets), 1], 32 * warps);
        let launch = with_parts(
            launch.shared(warps * 8 * octets * (panels * TILE_ROWS + 8) * 4),
            products,
            tiles,
        );
        self.push(launch.wide([packed.halves, packed.scales]).ints([
            self.rows,
            chunks,
            adds.into(),
        ]));
    }

    pub(super) fn product_stage<const N: usize>(
        &mut self,
        kernel: &str,
        products: &[Product],
        choices: [Choice; N],
    ) -> [usize; N] {
        let first = &products[0];
        let result = (first.output, self.rows * first.used.max(1) * first.matrix.rows);
        let name = format!("{kernel} {} {}", describe(products), self.size_class());
        self.stage(name, choices, cost(products, self.rows), result)
    }
}

/// The arguments go on from `jobs`.
pub fn matrix_launch(
    product: &Product,
    packed: Packed,
    blocks: Blocks,
    [jobs, splits]: [usize; 2],
) -> Launch {
    let Blocks { warps, rows, stages, half_sums, fan_out } = blocks;
    let tiles = 2 / product.matrices().count();
    let registers = rows + tiles * product.chunk_registers() * 2 / 3 + 64;
    let kernel =
        kernel("matrix.cu", &[*product], warps, tiles).with("ROWS", rows).with("STAGES", stages);
    let kernel = kernel.with("RESIDENT", resident(warps, registers)).with("FAN_OUT", fan_out);
    let kernel = kernel.with("HALF_SUMS", half_sums);
    let grid = [product.matrix.tiles_down().div_ceil(warps * tiles), jobs, splits];
    let launch = kernel.launch("matrix_product", grid, 32 * warps).shared(stages * rows * 128);
    product.write(launch, tiles, false).wide([packed.halves, packed.scales])
}
