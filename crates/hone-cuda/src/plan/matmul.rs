//! Matrix multiplications: what they are, and the kernels for up to a batch of rows.

use hone_gpu::{Address, Fields, ParameterSpec, activation_code, parameter};
use hone_graph::{Activation, Cost, Ffn, Norm, Op, Value, Weight};
use hone_weights::TensorType;

use super::input::{Input, MAX_BATCH, Packing};
use super::lookahead::{Lookahead, Share};
use super::norms::Epilogue;
use super::planner::Planner;
use crate::features::{HOPPER, RTX_50};
use crate::launch::{Launch, Variant};
use crate::scratch::Packed;
use crate::weights::{Matrix, TILE_ROWS};

/// The size of `Matmuls` in `matmul.cuh`.
const MAX_MATMULS: usize = 4;

/// What `gemv.cu` needs besides its weights.
const VECTOR_REGISTERS: usize = 64;

/// `activation(matrix · input)`, times `up · input` if there is that.
#[derive(Clone, Copy)]
pub struct Matmul {
    pub matrix: Matrix,
    pub up: Option<Matrix>,
    pub activation: Option<Activation>,
    pub output: Address,
    /// How many of a stack's experts a row uses, or zero for a plain matrix.
    pub used: usize,
    /// Which ones, or zero.
    pub choices: Address,
}

impl Matmul {
    fn types(&self) -> (TensorType, Option<TensorType>) {
        (self.matrix.kind, self.up.map(|up| up.kind))
    }

    pub fn matrices(&self) -> impl Iterator<Item = Matrix> {
        [self.matrix].into_iter().chain(self.up)
    }

    /// The registers that a lane needs for one chunk of each matrix.
    pub fn chunk_registers(&self) -> usize {
        // Lanes share a grid's codes and wait for its points, which takes what four bits do.
        let least = |kind: TensorType| if kind.grid().is_some() { 26 } else { 0 };
        self.matrices().map(|it| (it.tile_bytes() / 128 + 8).clamp(least(it.kind), 64)).sum()
    }

    fn blocks(&self, tiles: usize) -> usize {
        self.matrix.tiles_down().div_ceil(tiles) * self.used.max(1)
    }

    /// Writes it as a `Matmul`.
    pub fn write(&self, launch: Launch, tiles: usize, is_other: bool) -> Launch {
        let [up, up_factors] = self.up.map_or([0; 2], |up| [up.address, up.factors]);
        let launch =
            launch.wide([self.matrix.address, up, self.matrix.factors, up_factors, self.output]);
        let launch =
            launch.ints([self.matrix.rows, self.blocks(tiles), is_other.into(), self.used]);
        launch.wide([self.matrix.biases, self.up.map_or(0, |up| up.biases)])
    }
}

/// Names matmuls by their types and sizes, such as `Q4_K 2048x4096 + Q6_K 2048x512`.
pub fn describe(matmuls: &[Matmul]) -> String {
    let describe = |matmul: &Matmul| {
        let Matrix { kind, rows, columns, slices, .. } = matmul.matrix;
        let up = matmul.up.map_or(String::new(), |up| format!("*{}", up.kind));
        let used =
            if matmul.used > 0 { format!(" {}/{slices}", matmul.used) } else { String::new() };
        format!("{kind}{up} {columns}x{rows}{used}")
    };
    matmuls.iter().map(describe).collect::<Vec<_>>().join(" + ")
}

/// Stacks are taken to be routed evenly.
pub fn cost(matmuls: &[Matmul], rows: usize) -> Cost {
    let mut cost = Cost::default();
    for matmul in matmuls {
        for matrix in matmul.matrices() {
            let (slices, used) = (matrix.slices as f64, matmul.used.max(1) as f64);
            let touched = slices * (1.0 - (1.0 - used / slices).powi(rows as i32));
            cost.bytes += touched * matrix.slice_bytes() as f64;
            cost.operations += 2.0 * used * (rows * matrix.rows * matrix.columns) as f64;
        }
    }
    cost
}

/// Takes from the front as many matmuls as one launch can: four, of two types, that end alike.
fn next_launch<'a>(matmuls: &mut &'a [Matmul]) -> Option<&'a [Matmul]> {
    let first = matmuls.first()?.types();
    let other = matmuls.iter().map(Matmul::types).find(|&types| types != first);
    let ending = |matmul: &Matmul| (matmul.activation, matmul.up.is_some());
    let first_ending = ending(&matmuls[0]);
    let fits = |matmul: &&Matmul| {
        ending(matmul) == first_ending && (matmul.types() == first || Some(matmul.types()) == other)
    };
    matmuls.split_off(..matmuls.iter().take(MAX_MATMULS).take_while(fits).count())
}

pub fn kernel(file: &'static str, matmuls: &[Matmul], warps: usize, tiles: usize) -> Variant {
    let name = |up: Option<TensorType>| up.map_or("Absent".into(), |kind| kind.to_string());
    let (kind, up) = matmuls[0].types();
    let variant = Variant::of(file).with("WARPS", warps).with("TILES", tiles);
    let any =
        |has: fn(Matrix) -> bool| u8::from(matmuls.iter().flat_map(Matmul::matrices).any(has));
    let variant = variant.with("SCALED", any(|it| it.factors != 0));
    let variant = variant.with("BIASED", any(|it| it.biases != 0));
    let variant =
        if any(|it| it.is_scattered) > 0 { variant.with("SCATTERED", 1) } else { variant };
    let variant = variant.with("ACTIVATION", activation_code(matmuls[0].activation));
    let variant = variant.with("FORMAT", kind).with("UP", name(up));
    match matmuls.iter().map(Matmul::types).find(|&types| types != (kind, up)) {
        Some((kind, up)) => variant.with("OTHER_FORMAT", kind).with("OTHER_UP", name(up)),
        None => variant,
    }
}

/// Opens the arguments with `Matmuls`.
fn with_matmuls(launch: Launch, matmuls: &[Matmul], tiles: usize) -> Launch {
    let padded = matmuls.iter().chain(std::iter::repeat(&matmuls[0])).take(MAX_MATMULS);
    padded.fold(launch, |launch, it| it.write(launch, tiles, it.types() != matmuls[0].types()))
}

/// How many blocks to keep on an SM if a lane is to have this many registers.
pub fn resident(warps: usize, registers: usize) -> usize {
    (4 * (512 / registers.next_multiple_of(8).min(256)) / warps).max(1)
}

/// The most warps up to `limit` that leave few of them idle.
pub fn even_warps(chunks: usize, limit: usize) -> usize {
    chunks.div_ceil(chunks.div_ceil(limit))
}

impl Planner<'_> {
    pub fn input(&self, value: Value, norm: Option<Norm>) -> Input {
        Input {
            address: self.at(value),
            columns: value.width,
            norm: norm.map_or(0, |norm| self.model.weights.vector(norm.weight)),
            epsilon: norm.map_or(0.0, |norm| norm.epsilon),
            packed: self.model.scratch.packed,
        }
    }

    pub fn hidden_input(&self, ffn: Ffn) -> Input {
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

    pub fn matmul(&self, weight: Weight, output: Address) -> Matmul {
        Matmul {
            matrix: self.model.weights.matrix(weight),
            up: None,
            activation: None,
            output,
            used: 0,
            choices: 0,
        }
    }

    pub fn activated(&self, ffn: Ffn, output: Address) -> Matmul {
        let up = ffn.gate.map(|_| self.model.weights.matrix(ffn.up));
        Matmul {
            up,
            activation: Some(ffn.activation),
            ..self.matmul(ffn.gate.unwrap_or(ffn.up), output)
        }
    }

    /// The last matmul of `op`. With one row, the next ops may be its epilogue.
    pub fn end_with_matmul(&mut self, op: &Op, input: Input, mut matmul: Matmul) {
        let adds = op.residual().is_some_and(|residual| self.walk.adds_to(residual));
        if self.rows > 1 {
            return self.multiply(input, &[matmul], adds);
        }
        let epilogue = match self.walk.take_gate() {
            Some(gate) => {
                (matmul.output, matmul.activation) = (self.at(gate.output), Some(gate.activation));
                Epilogue::times(self.at(gate.input) + 4 * gate.first)
            }
            None => self.take_epilogue(),
        };
        self.launch_gemv(input, &[matmul], adds, &epilogue);
    }

    /// With `adds`, results are added to the outputs.
    pub fn multiply(&mut self, input: Input, matmuls: &[Matmul], adds: bool) {
        if self.rows == 1 || !self.model.features.small_gemm {
            return self.gemv(input, matmuls, adds);
        }
        // Matmuls that cannot fill the GPU by themselves share a launch.
        let mut narrow = Vec::new();
        for matmul in matmuls {
            match self.tiling(matmul) {
                Some(tiling) => self.gemm(input, matmul, tiling, adds),
                None => narrow.push(*matmul),
            }
        }
        let mut narrow = &narrow[..];
        while let Some(matmuls) = next_launch(&mut narrow) {
            self.pack_once(input, Packing::Halves);
            self.small_gemm(input.packed, matmuls, adds);
        }
    }

    /// Takes each row by itself.
    pub fn gemv(&mut self, input: Input, mut matmuls: &[Matmul], adds: bool) {
        while let Some(matmuls) = next_launch(&mut matmuls) {
            self.launch_gemv(input, matmuls, adds, &Epilogue::default());
        }
    }

    fn launch_gemv(&mut self, input: Input, matmuls: &[Matmul], adds: bool, epilogue: &Epilogue) {
        let held = matmuls.iter().map(Matmul::chunk_registers).max().unwrap_or(0);
        let blocks = |tiles| matmuls.iter().map(|it| self.rows * it.blocks(tiles)).sum::<usize>();
        let multiprocessors = self.model.chip.multiprocessors;
        // Two tiles each of two matrices spill, which only the H100 has been timed with.
        let may_spill = self.model.chip.architecture == HOPPER;
        // It is best if all blocks start at once, with as many warps as that allows.
        let at_once = |&(warps, tiles): &(usize, usize)| {
            let registers = tiles * held + VECTOR_REGISTERS;
            let fits = registers <= 256 && (tiles == 1 || may_spill || matmuls[0].up.is_none());
            fits && blocks(tiles) <= multiprocessors * resident(warps, registers)
        };
        let (warps, tiles) = [(8, 1), (4, 1), (4, 2)].into_iter().find(at_once).unwrap_or((4, 1));
        // A ring pays where few blocks have long rows, where the experts were not known before, and
        // where looking points up leaves no registers for the next weights.
        let (Matmul { matrix, up, used, .. }, chunks) = (matmuls[0], matmuls[0].matrix.chunks());
        let is_long = (matmuls.len(), up.is_some()) == (1, false)
            && chunks >= 32
            && (multiprocessors..3 * multiprocessors).contains(&matrix.tiles_down());
        let has_grid = matrix.kind.grid().is_some();
        let is_one_wave = (blocks(2)..blocks(1)).contains(&multiprocessors);
        let has_ring = self.prefers_ring() && self.rows == 1 && (is_long || used > 0 || has_grid);
        let (warps, tiles) = match has_ring {
            // Each block copies the grid.
            true if has_grid && up.is_none() && blocks(1) > 16 * multiprocessors => (4, 2),
            true if has_grid && up.is_none() && is_one_wave => (16, 2),
            true => (if chunks >= 32 { 16 } else { 8 }, 1),
            false => (warps, tiles),
        };
        let choices = [
            parameter("warps", warps, &[2, 4, 8, 16]),
            parameter("tiles", tiles, &[1, 2]),
            self.slots_parameter(has_ring),
            parameter("ahead", 0, &[1, 3]),
            parameter("spare registers", VECTOR_REGISTERS, &[48, 96]),
        ];
        let [warps, tiles, slots, ahead, spare] =
            self.begin_matmul(&format!("vector{}", epilogue.describe()), matmuls, choices);
        let warps = even_warps(chunks, warps);
        let share = Share { warps, tiles, items: chunks.div_ceil(warps) };
        let lookahead = Lookahead::new(matmuls, share, slots, ahead);
        let held = if lookahead.slot_bytes > 0 { 8 * matmuls[0].matrices().count() } else { held };
        let kernel = kernel("gemv.cu", matmuls, warps, tiles);
        let kernel = kernel.with("RESIDENT", resident(warps, tiles * held + spare));
        let blocks = matmuls.iter().map(|matmul| matmul.blocks(tiles)).sum();
        let launch = kernel.launch("gemv", [self.rows, blocks, 1], 32 * warps);
        let choices = matmuls[0].choices;
        let launch =
            with_matmuls(launch, matmuls, tiles).wide([input.address, input.norm, choices]);
        let chooser = if choices == 0 { Default::default() } else { self.chooser };
        let launch = chooser.write(launch, matmuls[0].used);
        let launch = launch.floats([input.epsilon]).ints([input.columns, adds.into()]);
        self.push_with_epilogue(lookahead.write(launch), epilogue);
    }

    fn small_gemm(&mut self, packed: Packed, matmuls: &[Matmul], adds: bool) {
        // These leave too few registers for the sums of a whole batch.
        let spills = |it: &Matmul| match it.matrix.kind {
            TensorType::Affine8 | TensorType::F32 => it.up.is_some(),
            kind => kind.grid().is_some() && self.model.chip.architecture >= RTX_50,
        };
        let batch = if matmuls.iter().any(spills) { MAX_BATCH / 2 } else { MAX_BATCH };
        let octets = self.rows.min(batch).div_ceil(8).next_power_of_two();
        let held = matmuls.iter().map(Matmul::chunk_registers).max().unwrap_or(0);
        let tiles: usize =
            matmuls.iter().map(|it| it.blocks(1) * self.rows.div_ceil(8 * octets)).sum();
        let [several, plenty] = [2, 4].map(|each| tiles > each * self.model.chip.multiprocessors);
        let has_ring = self.prefers_ring();
        let choices = [
            parameter("warps", if plenty || several && !has_ring { 4 } else { 8 }, &[2, 4, 8, 16]),
            parameter("tiles", if plenty && held <= 40 && !has_ring { 2 } else { 1 }, &[1, 2]),
            self.slots_parameter(has_ring),
        ];
        let [warps, tiles, slots] = self.begin_matmul("batch", matmuls, choices);
        let (chunks, panels) = (matmuls[0].matrix.chunks(), tiles * matmuls[0].matrices().count());
        let warps = even_warps(chunks, warps);
        let share = Share { warps, tiles, items: chunks.div_ceil(warps) };
        let lookahead = Lookahead::new(matmuls, share, slots, 0);
        let held = if lookahead.slot_bytes > 0 { 8 * matmuls[0].matrices().count() } else { held };
        let kernel = kernel("small_gemm.cu", matmuls, warps, tiles).with("OCTETS", octets);
        let kernel =
            kernel.with("RESIDENT", resident(warps, tiles * held + 4 * panels * octets + 68));
        let blocks = matmuls.iter().map(|matmul| matmul.blocks(tiles)).sum();
        let launch =
            kernel.launch("small_gemm", [blocks, self.rows.div_ceil(8 * octets), 1], 32 * warps);
        let launch = with_matmuls(
            launch.shared(warps * 8 * octets * (panels * TILE_ROWS + 8) * 4),
            matmuls,
            tiles,
        );
        let launch = launch.wide([packed.halves, packed.scales]);
        self.push(lookahead.write(launch.ints([self.rows, chunks, adds.into()])));
    }

    pub fn begin_matmul<const N: usize>(
        &mut self,
        kernel: &str,
        matmuls: &[Matmul],
        choices: [ParameterSpec; N],
    ) -> [usize; N] {
        let first = &matmuls[0];
        let result = (first.output, self.rows * first.used.max(1) * first.matrix.rows);
        let name = format!("{kernel} {} {}", describe(matmuls), self.size_class());
        self.begin(name, choices, cost(matmuls, self.rows), result)
    }
}
