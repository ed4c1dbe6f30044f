//! Where the kernels' temporaries lie on the GPU, sized for the largest step.

use hone_gpu::{Activations, Address, Arena};
use hone_graph::{Graph, Indexer, MAX_OUTPUTS, Op, Recurrent};

use crate::recurrent_layout::{ROWS_PER_CHUNK, SOLUTION_BYTES};
use crate::weights::TILE_COLUMNS;

/// Partial results of attention beyond one a row, which let it split the context.
pub const SPARE_PARTIALS: usize = 2048;
/// The tokens that a block scores for sampling.
pub const SLICE_TOKENS: usize = 1024;
/// Room for the partial sums of a matmul whose columns are split.
pub const SPLIT_K_FLOATS: usize = 6 << 20;
/// The fewest rows in a job of the grouped matmul.
pub const SMALLEST_JOB: usize = 16;

/// Rows as halves, each with a scale, and as bytes, as `byte_rows.cuh` has them.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Packed {
    pub halves: Address,
    pub scales: Address,
    pub bytes: Address,
    pub chunk_scales: Address,
    pub centre: Address,
}

#[derive(Default)]
pub struct Scratch {
    pub packed: Packed,
    pub split_k_sums: Address,
    /// For blocks to find out which of them comes last. All are zero between launches.
    pub counters: Address,
    pub counter_bytes: usize,
    pub ffn: FfnScratch,
    pub attention: AttentionScratch,
    pub indexer: IndexerScratch,
    pub recurrent: RecurrentScratch,
    pub sampling: SamplingScratch,
}

#[derive(Default)]
pub struct FfnScratch {
    /// Of a dense layer or the shared expert.
    pub hidden: Address,
    pub packed_hidden: Packed,
    pub routed_hidden: Address,
    pub packed_routed_hidden: Packed,
    pub scores: Address,

    pub order: Address,
    pub jobs: Address,
    pub results: Address,
    pub shared_results: Address,
}

#[derive(Default)]
pub struct AttentionScratch {
    pub query_codes: Address,
    pub query_scales: Address,
    pub partials: Address,
    pub weights: Address,
}

#[derive(Default)]
pub struct IndexerScratch {
    pub queries: Address,
    pub scores: Address,
    pub lists: Address,
}

#[derive(Default)]
pub struct RecurrentScratch {
    pub mixed: Address,
    pub gates: Address,
    pub solutions: Address,
    pub results: Address,
}

#[derive(Default)]
pub struct SamplingScratch {
    pub scores: Address,
    pub slices: Address,
    pub lists: Address,
}

impl Scratch {
    /// With the activations before it.
    pub fn bytes(graph: &Graph, rows: usize) -> usize {
        let mut memory = Arena::of_bytes(0);
        Activations::lay_out(graph, rows, &mut memory);
        Self::lay_out(graph, rows, &mut memory);
        memory.end
    }

    pub fn lay_out(graph: &Graph, rows: usize, memory: &mut Arena) -> Self {
        let logits = MAX_OUTPUTS * graph.logit_count();
        let key_heads = graph.states().map(|layer| match layer {
            Recurrent::DeltaNet(net) => net.key_heads,
            _ => 0,
        });
        let counter_bytes = 4 * (1 + rows * key_heads.max().unwrap_or(0));
        Self {
            counter_bytes,
            packed: packed(memory, graph.buffer_widths().iter().map(|&width| (rows, width))),
            split_k_sums: memory.floats(SPLIT_K_FLOATS),
            counters: memory.take(counter_bytes),
            ffn: FfnScratch::lay_out(graph, rows, memory),
            attention: AttentionScratch::lay_out(graph, rows, memory),
            indexer: IndexerScratch::lay_out(graph, rows, memory),
            recurrent: RecurrentScratch::lay_out(graph, rows, memory),
            sampling: SamplingScratch {
                scores: memory.floats(logits),
                slices: memory.take(MAX_OUTPUTS * graph.vocabulary().div_ceil(SLICE_TOKENS) * 16),
                lists: memory.floats(logits),
            },
        }
    }
}

impl FfnScratch {
    fn lay_out(graph: &Graph, rows: usize, memory: &mut Arena) -> Self {
        let layers = || {
            graph.all_ops().iter().filter_map(|op| match op {
                Op::AddExperts { residual, experts, .. } => Some((residual.width, experts)),
                _ => None,
            })
        };
        let dense = || {
            let dense = graph.all_ops().iter().filter_map(|op| match op {
                Op::AddFfn { ffn, .. } => Some(*ffn),
                Op::AddExperts { experts, .. } => experts.shared,
                _ => None,
            });
            dense.map(|ffn| (rows, graph[ffn.down].columns()))
        };
        let routed =
            || layers().map(|(_, it)| (rows * it.routes.used, graph[it.routed.down].columns()));
        let choices = layers().map(|(_, it)| rows * it.routes.used).max().unwrap_or(0);
        let experts = layers().map(|(_, it)| it.routes.count).max().unwrap_or(0);
        Self {
            hidden: memory.largest(dense().map(|(rows, width)| rows * width)),
            packed_hidden: packed(memory, dense()),
            routed_hidden: memory.largest(routed().map(|(rows, width)| rows * width)),
            packed_routed_hidden: packed(memory, routed()),
            scores: memory.floats(rows * experts),

            order: memory.floats(choices),
            jobs: memory.floats(4 * (choices / (SMALLEST_JOB - 1) + experts)),
            results: memory.largest(layers().map(|(width, it)| rows * it.routes.used * width)),
            shared_results: memory.largest(layers().map(|(width, _)| rows * width)),
        }
    }
}

impl AttentionScratch {
    fn lay_out(graph: &Graph, rows: usize, memory: &mut Arena) -> Self {
        let layers = || graph.all_ops().iter().filter_map(Op::attention);
        let partials = rows + SPARE_PARTIALS;
        Self {
            query_codes: memory.largest(layers().map(|it| rows * it.heads * it.head_size / 2)),
            query_scales: memory.largest(layers().map(|it| rows * it.heads)),
            partials: memory.largest(layers().map(|it| partials * it.heads * it.value_size)),
            weights: memory.largest(layers().map(|it| partials * it.heads * 2)),
        }
    }
}

impl IndexerScratch {
    fn lay_out(graph: &Graph, rows: usize, memory: &mut Arena) -> Self {
        let indexers = || graph.all_ops().iter().filter_map(|op| op.attention()?.indexer);
        Self {
            queries: memory.largest(indexers().map(|it| rows * it.queries.width / 2)),
            scores: memory.largest(indexers().map(|_| Indexer::MAX_SCORES)),
            lists: memory.largest(indexers().map(|it| rows * 2 * (it.chosen + 1))),
        }
    }
}

impl RecurrentScratch {
    fn lay_out(graph: &Graph, rows: usize, memory: &mut Arena) -> Self {
        // For each row: the convolved channels, the heads' gates, the solutions and the results.
        let floats = |layer: &Recurrent| match layer {
            Recurrent::DeltaNet(net) => {
                let solutions = net.value_heads * SOLUTION_BYTES / 4 / ROWS_PER_CHUNK;
                [net.channels(), 0, solutions, layer.output_width()]
            }
            Recurrent::Mamba(mamba) => [mamba.channels(), 2 * mamba.heads, 0, mamba.width()],
            _ => [0; 4],
        };
        let [mixed, gates, solutions, results] = std::array::from_fn(|at| {
            memory.largest(graph.states().map(|it| rows * floats(it)[at]))
        });
        Self { mixed, gates, solutions, results }
    }
}

fn packed(memory: &mut Arena, shapes: impl Iterator<Item = (usize, usize)>) -> Packed {
    let (rows, chunks): (Vec<_>, Vec<_>) =
        shapes.map(|(rows, width)| (rows, width.div_ceil(TILE_COLUMNS))).unzip();
    // Halves come in octets, and bytes may have a centre.
    let all = rows.iter().zip(&chunks).map(|(rows, each)| (rows + 1).next_multiple_of(8) * each);
    let all = all.max().unwrap_or(0);
    Packed {
        halves: memory.take(2 * all * TILE_COLUMNS),
        scales: memory.largest(rows.into_iter()),
        bytes: memory.take(all * TILE_COLUMNS),
        chunk_scales: memory.floats(3 * all),
        centre: memory.largest(chunks.into_iter().map(|it| it * TILE_COLUMNS)),
    }
}
