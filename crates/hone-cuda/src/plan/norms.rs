//! Norms after a block, and the epilogue of the matmul before them.

use hone_gpu::{Address, ChainedNorm, Fields, parameter};
use hone_graph::{Norm, Value};

use super::planner::Planner;
use crate::launch::{Launch, Variant};

/// The size of `Norms` in `norms.cuh`.
const MAX_CHAINED: usize = 3;
/// A matmul's lanes have registers for this many times four columns of a norm.
const MAX_FUSED_QUADS: usize = 6;

/// `output = (output + norm(input)) * scale`, or the same from zero.
#[derive(Clone, Copy, Default)]
pub struct Normed {
    output: Address,
    input: Address,
    weights: Address,
    epsilon: f32,
    scale: f32,
    adds: bool,
    output_pitch: usize,
    /// The width of a group, and how many a row has.
    shape: [usize; 2],
}

/// The later ops that a matmul of one row takes on.
#[derive(Default)]
pub struct Epilogue {
    norms: Vec<Normed>,
    /// What each result is multiplied by, or zero.
    times: Address,
}

impl Epilogue {
    pub fn times(times: Address) -> Self {
        Self { times, norms: Vec::new() }
    }

    /// For a stage's name.
    pub fn describe(&self) -> &'static str {
        if self.norms.is_empty() { "" } else { " with norms" }
    }
}

impl Planner<'_> {
    /// Plans the current op and those that follow it, while they are norms.
    pub fn norms(&mut self) {
        let chain = self.walk.take_norms_from_here(MAX_CHAINED);
        self.push_norms(&self.place_norms(chain));
    }

    pub fn concat(&mut self, inputs: [(Value, Norm); 2], output: Value) {
        let starts = [0, inputs[0].0.width].map(|column| self.at(output) + 4 * column);
        let normed = |((input, norm), start)| Normed {
            output: start,
            output_pitch: output.width,
            ..self.normed(input, norm)
        };
        let halves: Vec<_> = inputs.into_iter().zip(starts).map(normed).collect();
        halves.chunk_by(|a, b| a.shape == b.shape).for_each(|chain| self.push_norms(chain));
    }

    /// Takes the next ops, if they are norms and there is one row.
    pub fn take_epilogue(&mut self) -> Epilogue {
        let chain = if self.rows == 1 { self.walk.take_norms(MAX_CHAINED) } else { Vec::new() };
        Epilogue { norms: self.place_norms(chain), times: 0 }
    }

    /// Ends a launch of `gemv.cu` with its epilogue, and adds it to the open stage.
    pub fn push_with_epilogue(&mut self, mut launch: Launch, epilogue: &Epilogue) {
        let fused = epilogue.norms.first().and_then(|Normed { shape: [width, groups], .. }| {
            let quads = width.div_ceil(4 * launch.threads);
            let is_wanted = self.walk.add_parameter(parameter("fused norms", 1, &[0])) == 1;
            (is_wanted && *groups == 1 && quads <= MAX_FUSED_QUADS).then_some(quads)
        });
        let kernel = launch.variant.with("NORM_QUADS", fused.unwrap_or(0));
        launch.variant = kernel.with("TIMES", u8::from(epilogue.times != 0));
        let (inside, after) = epilogue.norms.split_at(fused.map_or(0, |_| epilogue.norms.len()));
        self.push(write(launch, inside).wide([self.model.scratch.counters, epilogue.times]));
        if !after.is_empty() {
            self.push(norms_launch(after, self.rows));
        }
    }

    fn place_norms(&self, chain: Vec<ChainedNorm>) -> Vec<Normed> {
        let place = |ChainedNorm { residual, input, norm, scale, adds }| Normed {
            output: self.at(residual),
            scale,
            adds,
            ..self.normed(input, norm)
        };
        chain.into_iter().map(place).collect()
    }

    fn normed(&self, input: Value, norm: Norm) -> Normed {
        let tensor = &self.model.graph[norm.weight];
        let group = tensor.rows() * tensor.columns();
        Normed {
            input: self.at(input),
            weights: self.model.weights.vector(norm.weight),
            epsilon: norm.epsilon,
            scale: 1.0,
            output_pitch: input.width,
            shape: [group, input.width / group],
            ..Normed::default()
        }
    }

    fn push_norms(&mut self, chain: &[Normed]) {
        let [width, groups] = chain[0].shape;
        let floats = 3 * chain.len() * self.rows * groups * width;
        self.begin_plain(&format!("norms {}x{groups}x{width}", chain.len()), floats);
        self.push(norms_launch(chain, self.rows));
    }
}

fn norms_launch(chain: &[Normed], rows: usize) -> Launch {
    let [width, groups] = chain[0].shape;
    let quads = width.div_ceil(4 * 1024).max(2);
    let threads = width.div_ceil(4 * quads).next_multiple_of(32);
    let kernel = Variant::of("norms.cu").with("NORM_QUADS", quads);
    write(kernel.launch("add_normed", [rows, groups, 1], threads), chain)
}

/// Writes them as `Norms`.
fn write(launch: Launch, chain: &[Normed]) -> Launch {
    let padded =
        chain.iter().copied().chain(std::iter::repeat(Normed::default())).take(MAX_CHAINED);
    let launch = padded.fold(launch, |launch, it| {
        let launch = launch.wide([it.output, it.input, it.weights]).floats([it.epsilon, it.scale]);
        launch.ints([it.adds.into(), it.output_pitch])
    });
    launch.ints([chain.len(), chain.first().map_or(0, |it| it.shape[0])])
}
