//! Where each matrix lies among buffers of limited size, and getting it there.

use std::collections::HashMap;
use std::ops::Range;

use hone_gpu::Result;
use hone_graph::{Graph, Weight, parallel};

use crate::context::{Buffer, Context};
use crate::grid_tiles::POINTS;
use crate::recorder::Recorder;
use crate::tensor_types::{Format, HEADER_WORDS};
use crate::tile_size::TILE_ROWS;

/// One thread repacks this much at a time, and this many such pieces are on their way at most.
const PIECE_WORDS: usize = 1 << 19;
const PIECES_IN_FLIGHT: usize = 48;

pub struct Weights {
    matrices: HashMap<Weight, Matrix>,
    pub shard_words: Vec<usize>,
    /// What each shard opens with: the grids' points, if the model needs them.
    preamble: &'static [u32],
}

/// A dense matrix, or a stack with one for each expert.
pub struct Matrix {
    /// The rows of one.
    pub height: usize,
    /// More than one only if it exceeds a shard: a stack is divided by experts, and others by rows.
    pub parts: Vec<Part>,
}

pub struct Part {
    pub shard: usize,
    /// In quads, which are four words.
    pub address: usize,
    pub rows: Range<usize>,
    pub experts: Range<usize>,
}

/// Rows of a tensor that lie in one matrix, with that matrix's header if they are its first.
struct Piece {
    weight: Weight,
    rows: Range<usize>,
    has_header: bool,
    shard: usize,
    word: usize,
}

impl Weights {
    /// In the order of the ops, so that what one dispatch reads is nearly always in one shard.
    pub fn lay_out(graph: &Graph, shard_bytes: usize) -> Self {
        let has_grids = graph.weights().iter().any(|it| it.kind().grid().is_some());
        let preamble = if has_grids { &POINTS[..] } else { &[] };
        let mut weights =
            Self { matrices: HashMap::new(), shard_words: vec![preamble.len()], preamble };
        for op in graph.all_ops() {
            for (weight, count) in graph.stacks(op) {
                if !weights.matrices.contains_key(&weight) {
                    weights.add(graph, weight, count, shard_bytes / 4);
                }
            }
        }
        weights
    }

    fn add(&mut self, graph: &Graph, weight: Weight, count: usize, most_words: usize) {
        let tensor = &graph[weight];
        let (format, columns, height) =
            (Format::of(tensor.kind()), tensor.columns(), tensor.rows() / count);
        let cut = |len: usize, most: usize| {
            (0..len).step_by(most).map(move |first| first..len.min(first + most))
        };
        let (empty, room) = (self.preamble.len(), most_words - self.preamble.len());
        let tiles = ((room - HEADER_WORDS) / format.tile_words(columns)).max(1);
        let rows_each = if count == 1 { tiles * TILE_ROWS } else { height };
        let experts_each = (room / format.matrix_words(columns, height)).max(1);
        let mut parts = Vec::new();
        for rows in cut(height, rows_each) {
            for experts in cut(count, experts_each) {
                let words = experts.len() * format.matrix_words(columns, rows.len());
                if self
                    .shard_words
                    .last()
                    .is_some_and(|&used| used > empty && used + words > most_words)
                {
                    self.shard_words.push(empty);
                }
                let shard = self.shard_words.len() - 1;
                let address = self.shard_words[shard] / 4;
                self.shard_words[shard] += words;
                parts.push(Part { shard, address, rows: rows.clone(), experts });
            }
        }
        self.matrices.insert(weight, Matrix { height, parts });
    }

    pub fn bytes(&self) -> usize {
        4 * self.shard_words.iter().sum::<usize>()
    }

    /// The host's copy goes as the device's grows, so unified memory never holds both.
    pub fn upload(&self, graph: &Graph, context: &Context) -> Result<Vec<Buffer>> {
        let shards = self.shard_words.iter().map(|&words| context.buffer("the model", words));
        let shards = shards.collect::<Result<Vec<_>>>()?;
        for shard in shards.iter().filter(|_| !self.preamble.is_empty()) {
            context.write(shard, 0, self.preamble);
        }
        for pieces in self.pieces(graph).chunks(PIECES_IN_FLIGHT) {
            parallel::map(
                pieces,
                parallel::cores(),
                |Piece { weight, rows, has_header, shard, word }| {
                    let (tensor, format) = (&graph[*weight], Format::of(graph[*weight].kind()));
                    let mut words = vec![0; format.matrix_words(tensor.columns(), rows.len())];
                    words[0] = tensor.factor(rows.start).unwrap_or(1.0).to_bits();
                    format.repack(tensor, rows.clone(), &mut words[HEADER_WORDS..]);
                    tensor.evict(rows.clone());
                    let skipped = if *has_header { 0 } else { HEADER_WORDS };
                    context.write(&shards[*shard], word + skipped, &words[skipped..]);
                },
            );
            Recorder::for_copies(context).run()?;
        }
        Ok(shards)
    }

    fn pieces(&self, graph: &Graph) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for (&weight, Matrix { height, parts }) in &self.matrices {
            let (format, columns) = (Format::of(graph[weight].kind()), graph[weight].columns());
            let tile_words = format.tile_words(columns);
            let most_rows = PIECE_WORDS.div_ceil(tile_words) * TILE_ROWS;
            for Part { shard, address, rows, experts } in parts {
                for (index, expert) in experts.clone().enumerate() {
                    let start = 4 * address + index * format.matrix_words(columns, rows.len());
                    for skipped in (0..rows.len()).step_by(most_rows) {
                        let first = expert * height + rows.start + skipped;
                        pieces.push(Piece {
                            weight,
                            rows: first..first + most_rows.min(rows.len() - skipped),
                            has_header: skipped == 0,
                            shard: *shard,
                            word: start + skipped / TILE_ROWS * tile_words,
                        });
                    }
                }
            }
        }
        pieces.sort_by_key(|piece| (piece.shard, piece.word));
        pieces
    }
}

impl std::ops::Index<Weight> for Weights {
    type Output = Matrix;

    fn index(&self, weight: Weight) -> &Matrix {
        &self.matrices[&weight]
    }
}
