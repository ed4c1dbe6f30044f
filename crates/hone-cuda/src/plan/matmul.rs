//! What a matmul is to every kernel, and which kernel takes it.

use hone_gpu::{Address, Fields, ParameterSpec, activation_code};
use hone_graph::{Activation, Cost, Ffn, Norm, Op, Value, Weight};
use hone_weights::TensorType;

use super::input::{Input, Packing};
use super::norms::Epilogue;
use super::planner::Planner;
use crate::launch::{Launch, Variant};
use crate::weights::Matrix;

/// The size of `Matmuls` in `matmul.cuh`.
const MAX_MATMULS: usize = 4;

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
    /// Whether it gives logits, into which any rounding goes undiminished.
    pub is_head: bool,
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

    pub fn blocks(&self, tiles: usize) -> usize {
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
pub fn next_launch<'a>(matmuls: &mut &'a [Matmul]) -> Option<&'a [Matmul]> {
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
pub fn with_matmuls(launch: Launch, matmuls: &[Matmul], tiles: usize) -> Launch {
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
            is_hidden: false,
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
            is_hidden: true,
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
            is_head: false,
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
        let narrow = Vec::from_iter(matmuls.iter().copied().filter(|it| self.tiling(it).is_none()));
        let mut narrow = &narrow[..];
        while let Some(matmuls) = next_launch(&mut narrow) {
            self.pack_once(input, Packing::Halves);
            self.small_gemm(input.packed, matmuls, adds);
        }
        // These come last, since they would push the input out of the cache between its packings.
        for matmul in matmuls {
            if let Some(tiling) = self.tiling(matmul) {
                self.gemm(input, matmul, tiling, adds);
            }
        }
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
