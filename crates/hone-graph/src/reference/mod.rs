//! A slow, obvious device in f32. It defines what the ops mean, and tests hold the others to it.

mod attention;
mod depths;
mod heads;
mod indexer;
pub mod math;
mod recurrent;
mod streams;

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

pub use self::indexer::best_blocks;
pub use self::math::{Rounding, Rows};
use self::math::{WHOLE, activate, add, experts, ffn, normalise, rms_norm, route, scale};

use crate::{
    CacheFormat, Device, DeviceError, EMBEDDED_TOKEN, Graph, NgramHistories, Norm, Op, PageId,
    Part, RowOutput, SAMPLED_TOKEN, Slot, Snapshot, Step, StepOutput, Value,
};

const MAX_ROWS: usize = 4096;

/// A step that has been begun.
#[derive(Default)]
struct Running {
    step: Step,
    /// Those that the next op runs on.
    rows: usize,
    buffers: Vec<Rows>,
    result: StepOutput,
}

#[derive(Default)]
struct Sequence {
    /// By state number: the committed state, then the state after each pending draft.
    recurrent_states: HashMap<usize, Vec<Vec<f32>>>,
    /// By sliding cache and KV head, the records of all tokens.
    windows: HashMap<(usize, usize), Vec<u8>>,
    sampled: u32,
}

pub struct Reference {
    graph: Arc<Graph>,
    format: CacheFormat,
    pages: HashMap<PageId, Vec<u8>>,
    sequences: HashMap<Slot, Sequence>,
    ngrams: NgramHistories,
    round: Rounding,
    running: Running,
    finished: VecDeque<StepOutput>,
}

impl Reference {
    pub fn new(graph: Graph, format: CacheFormat) -> Self {
        let (pages, sequences, ngrams, running, finished) = Default::default();
        let format = graph.cache_format(format);
        Self {
            graph: graph.into(),
            format,
            pages,
            sequences,
            ngrams,
            round: |_| {},
            running,
            finished,
        }
    }

    /// The same device, with the input of every matmul and each query passed through `round`.
    /// Its distance from the exact one tells what that rounding explains.
    pub fn rounding(self, round: Rounding) -> Self {
        Self { round, ..self }
    }

    /// Runs one op on `rows` rows of `buffers`, which are numbered by [`Graph::buffer`].
    pub fn apply(
        &mut self,
        op: &Op,
        step: &Step,
        rows: usize,
        buffers: &mut [Rows],
        result: &mut StepOutput,
    ) {
        let (graph, round) = (&*Arc::clone(&self.graph), self.round);
        let at = |value: &Value| graph.buffer(*value);
        let multiply = |matrix, input: &Rows| math::multiply(graph, matrix, WHOLE, input, round);
        let embeddings = |width| {
            step.spans.iter().flat_map(move |it| it.embeddings.chunks(width)).map(<[f32]>::to_vec)
        };
        let normed = |norm: Option<Norm>, input: &Rows| {
            norm.map_or_else(|| input.clone(), |norm| normalise(graph, norm, input))
        };
        match op {
            Op::Embed { table, scale: factor, takes_embeddings, output } => {
                let mut brought = embeddings(output.width).filter(|_| *takes_embeddings);
                let look_up =
                    |token| math::row(&graph[*table], token).iter().map(|x| x * factor).collect();
                let embed = |token: usize| match token as u32 {
                    EMBEDDED_TOKEN => brought.next().unwrap_or_else(|| look_up(0)),
                    _ => look_up(token),
                };
                buffers[at(output)] = self.tokens(step).into_iter().map(embed).collect();
            }
            Op::EmbedNgrams { table, output } => {
                let tokens = Vec::from_iter(self.tokens(step).into_iter().map(|it| it as u32));
                let floats = self.ngrams.embed(table, (step, &tokens), &mut result.snapshots);
                buffers[at(output)] = floats.chunks(output.width).map(<[f32]>::to_vec).collect();
            }
            Op::Zeros { output } => buffers[at(output)] = vec![vec![0.0; output.width]; rows],
            Op::Input { output } => buffers[at(output)] = embeddings(output.width).collect(),
            Op::Project { input, norm, outputs } => {
                let input = normed(*norm, &buffers[at(input)]);
                for (weight, output) in outputs {
                    buffers[at(output)] = multiply(*weight, &input);
                }
            }
            Op::AddProjection { residual, input, weight } => {
                let change = multiply(*weight, &buffers[at(input)]);
                add(&mut buffers[at(residual)], &change);
            }
            Op::AddNormed { residual, input, norm, scale: factor } => {
                let change = normalise(graph, *norm, &buffers[at(input)]);
                add(&mut buffers[at(residual)], &change);
                scale(&mut buffers[at(residual)], *factor);
            }
            Op::AddFfn { residual, input, norm, ffn: layer } => {
                let input = normed(*norm, &buffers[at(input)]);
                add(&mut buffers[at(residual)], &ffn(graph, *layer, WHOLE, &input, round));
            }
            Op::Route { input, norm, router, routes } => {
                let input = normed(*norm, &buffers[at(input)]);
                let bias = router.bias.map_or_else(Vec::new, |bias| graph[bias].to_f32());
                let logits = multiply(router.weight, &input);
                buffers[at(&routes.choices)] =
                    logits.iter().map(|it| route(*router, it, &bias)).collect();
                if let Some((gate, output)) = router.shared_gate.zip(routes.shared_gate) {
                    buffers[at(&output)] = multiply(gate, &input);
                }
            }
            Op::AddExperts { residual, input, norm, experts: layer } => {
                let (input, rows) = (normed(*norm, &buffers[at(input)]), |it| &buffers[at(&it)]);
                let routes = (rows(layer.routes.choices), layer.routes.shared_gate.map(rows));
                let change = experts(graph, *layer, &input, routes, round);
                add(&mut buffers[at(residual)], &change);
            }
            Op::Gate { input, first, gate, activation, output } => {
                let run = output.width / gate.width;
                let gated = buffers[at(input)].iter().zip(&buffers[at(gate)]).map(|(x, gates)| {
                    let element = |i: usize| x[first + i] * activate(*activation, gates[i / run]);
                    (0..output.width).map(element).collect()
                });
                buffers[at(output)] = gated.collect();
            }
            Op::AddToStreams(update) => {
                let mut sums = std::mem::take(&mut buffers[at(&update.streams)]);
                for (row, sums) in sums.iter_mut().enumerate() {
                    let logits = update.shares.map_or(&[][..], |it| &buffers[at(&it.logits)][row]);
                    streams::add(update, sums, &buffers[at(&update.input)][row], logits);
                }
                if let Some((norm, output)) = update.normed {
                    let normed =
                        |it: &Vec<f32>| streams::normalise(graph, norm, it, update.width());
                    buffers[at(&output)] = sums.iter().map(normed).collect();
                }
                buffers[at(&update.streams)] = sums;
            }
            Op::MixStreams { input, gates, output } => {
                let rows = buffers[at(input)].iter().zip(&buffers[at(gates)]);
                buffers[at(output)] = rows.map(|(x, y)| streams::mix(x, y, output.width)).collect();
            }
            Op::CompareStreams { inputs: [first, second], output } => {
                let rows = buffers[at(first)].iter().zip(&buffers[at(second)]);
                buffers[at(output)] =
                    rows.map(|(x, y)| streams::compare(x, y, output.width)).collect();
            }
            Op::MixDepths(mix) => {
                let queries = graph[mix.queries].to_f32();
                for (output, query) in mix.outputs.iter().zip(queries.chunks(mix.width())) {
                    let mixed = |row: usize| {
                        let sources = mix.sources.iter().map(|it| &buffers[at(it)][row][..]);
                        depths::mix(&Vec::from_iter(sources), query, mix.epsilon)
                    };
                    buffers[at(output)] = (0..rows).map(mixed).collect();
                }
            }
            Op::Blend { inputs, gates, output } => {
                let blended = |row: usize| {
                    let of_row = |value: Value| &buffers[at(&value)][row][..];
                    depths::blend(inputs.map(of_row), gates.map(of_row))
                };
                buffers[at(output)] = (0..rows).map(blended).collect();
            }
            Op::ClipHeads { input, clip, output } => {
                let scales = clip.scales.map_or_else(Vec::new, |it| graph[it].to_f32());
                let rows = buffers[at(input)].iter().zip(step.positions());
                buffers[at(output)] =
                    rows.map(|(row, position)| heads::clip(clip, &scales, row, position)).collect();
            }
            Op::MixProfiles { input, profiles, output } => {
                let all = graph[*profiles].to_f32();
                let each = Vec::from_iter(all.chunks(graph[*profiles].columns()));
                buffers[at(output)] =
                    buffers[at(input)].iter().map(|row| heads::mix_profiles(&each, row)).collect();
            }
            Op::Concat { inputs, output } => {
                let normed = |row: usize| {
                    inputs.map(|(it, norm)| rms_norm(graph, norm, &buffers[at(&it)][row])).concat()
                };
                buffers[at(output)] = (0..rows).map(normed).collect();
            }
            Op::StoreKv { kv, attention, cache } => {
                self.store_kv(step, kv.map(|it| &buffers[at(&it)]), attention, *cache);
            }
            Op::Attend { query, kv, attention, cache, output } => {
                if let Some(kv) = kv {
                    self.store_kv(step, kv.map(|it| &buffers[at(&it)]), attention, *cache);
                }
                let step = if rows == step.rows() { step } else { &step.output_rows() };
                let selected = attention.indexer.map(|it| {
                    let inputs = [it.queries, it.key].map(|it| &buffers[at(&it)]);
                    self.select(step, inputs, (attention, it), *cache)
                });
                let scores = [attention.row_sinks, attention.distance_bias];
                let inputs = (&buffers[at(query)], scores.map(|it| it.map(|it| &buffers[at(&it)])));
                buffers[at(output)] = self.attend(step, inputs, selected, attention, *cache);
            }
            Op::Recurrent { inputs, layer, state, output } => {
                let inputs: Vec<&Rows> = inputs.iter().map(|value| &buffers[at(value)]).collect();
                let snapshots = &mut result.snapshots;
                buffers[at(output)] = self.recurrent(step, &inputs, layer, *state, snapshots);
            }
            Op::AddConvolution { residual, input, filter } => {
                let (input, changes) = (&buffers[at(input)], &buffers[at(&filter.changes)]);
                let filtered = step.spans_with_rows().flat_map(|(_, rows)| {
                    math::convolve(graph, *filter, &input[rows.clone()], &changes[rows])
                });
                let change = filtered.collect();
                add(&mut buffers[at(residual)], &change);
            }
            Op::KeepOutputRows { values } => {
                for value in values {
                    let rows = &mut buffers[at(value)];
                    *rows = step.outputs().map(|(.., row)| rows[row].clone()).collect();
                }
            }
            Op::Logits { input, head } => {
                let hidden = normed(head.norm, &buffers[at(input)]);
                let mut logits = multiply(head.weight, &hidden);
                if let Some(cap) = head.cap {
                    logits.iter_mut().flatten().for_each(|x| *x = cap * (*x / cap).tanh());
                }
                result.rows = self.output_rows(step, logits, hidden);
            }
            Op::AddPositions { residual, table, axis } => {
                let look_up = |it: [u32; 3]| math::row(&graph[*table], it[*axis] as usize);
                add(&mut buffers[at(residual)], &step.rope_positions().map(look_up).collect());
            }
            Op::LayerNorm { input, norm, output } => {
                let normed = buffers[at(input)].iter().map(|x| math::layer_norm(graph, *norm, x));
                buffers[at(output)] = normed.collect();
            }
            Op::Clamp { input, bounds: [least, most], output } => {
                let clamp = |row: &Vec<f32>| row.iter().map(|x| x.clamp(*least, *most)).collect();
                buffers[at(output)] = buffers[at(input)].iter().map(clamp).collect();
            }
            Op::Slice { input, groups, first, output } => {
                let (from, to) = (input.width / groups, output.width / groups);
                let slice = |row: &Vec<f32>| {
                    let element = |at: usize| row[at / to * from..][..from].get(first + at % to);
                    (0..output.width).map(|at| element(at).copied().unwrap_or(0.0)).collect()
                };
                buffers[at(output)] = buffers[at(input)].iter().map(slice).collect();
            }
            Op::Output { input, pooling } => {
                let mean = |rows: Range<usize>| math::mean(&buffers[at(input)][rows]);
                result.values = step.pooled_rows(*pooling).into_iter().flat_map(mean).collect();
            }
        }
    }

    fn tokens(&mut self, step: &Step) -> Vec<usize> {
        let mut tokens = Vec::new();
        for span in &step.spans {
            let sampled = self.sequences.entry(span.slot).or_default().sampled;
            let resolve = |&token: &u32| if token == SAMPLED_TOKEN { sampled } else { token };
            tokens.extend(span.tokens.iter().map(|token| resolve(token) as usize));
        }
        tokens
    }

    fn output_rows(&mut self, step: &Step, logits: Rows, hidden: Rows) -> Vec<RowOutput> {
        let tokens = self.tokens(step);
        let mut rows = Vec::new();
        for (((span, wanted, row), logits), hidden) in step.outputs().zip(logits).zip(hidden) {
            let first_token = tokens[row - wanted.row] as u32;
            let uncounted = (span.tokens[0] == SAMPLED_TOKEN).then_some(first_token);
            let token = wanted.sampling.as_ref().and_then(|sampling| {
                let position = span.noise_position(wanted.row);
                let token = sampling.sample(&mut logits.clone(), position, uncounted);
                self.sequences.entry(span.slot).or_default().sampled = token.unwrap_or(0);
                token
            });
            let logits = if wanted.logits { logits } else { Vec::new() };
            let hidden = if wanted.hidden { hidden } else { Vec::new() };
            rows.push(RowOutput { token, logits, hidden });
        }
        rows
    }

    fn page(&mut self, page: PageId) -> &mut Vec<u8> {
        self.pages.entry(page).or_insert_with(|| vec![0; self.graph.page_bytes(self.format)])
    }
}

impl Part for Reference {
    fn graph(&self) -> &Graph {
        &self.graph
    }

    fn begin(&mut self, step: Step) -> Result<(), DeviceError> {
        step.check(&self.graph, self.max_rows()).map_err(DeviceError::InvalidStep)?;
        let buffers = vec![Rows::new(); self.graph.buffer_widths().len()];
        let snapshots = vec![Snapshot::default(); step.snapshots().count()];
        let result = StepOutput { snapshots, ..StepOutput::default() };
        self.running = Running { rows: step.rows(), step, buffers, result };
        Ok(())
    }

    fn advance(&mut self, ops: Range<usize>) -> Result<(), DeviceError> {
        let mut it = std::mem::take(&mut self.running);
        for op in &Arc::clone(&self.graph).all_ops()[ops] {
            self.apply(op, &it.step, it.rows, &mut it.buffers, &mut it.result);
            if let Op::KeepOutputRows { .. } = op {
                it.rows = it.step.outputs().count();
            }
        }
        self.running = it;
        Ok(())
    }

    fn read(&mut self, value: Value, rows: usize) -> Result<Vec<f32>, DeviceError> {
        Ok(self.running.buffers[self.graph.buffer(value)][..rows].concat())
    }

    fn write(&mut self, value: Value, floats: &[f32]) -> Result<(), DeviceError> {
        let rows = floats.chunks(value.width).map(<[f32]>::to_vec);
        self.running.buffers[self.graph.buffer(value)] = rows.collect();
        Ok(())
    }

    fn finish(&mut self, ops: Range<usize>) -> Result<(), DeviceError> {
        self.advance(ops)?;
        let Running { step, mut result, .. } = std::mem::take(&mut self.running);
        for ((slot, len), snapshot) in step.snapshots().zip(&mut result.snapshots) {
            self.for_each_in_window(slot, len, |records| {
                snapshot.0.extend(records.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it)));
            });
        }
        self.finished.push_back(result);
        Ok(())
    }
}

impl Device for Reference {
    fn max_rows(&self) -> usize {
        self.graph.encoder_rows().unwrap_or(MAX_ROWS)
    }

    fn is_asynchronous(&self) -> bool {
        false
    }

    fn submit(&mut self, step: Step) -> Result<(), DeviceError> {
        self.submit_alone(step)
    }

    fn collect(&mut self) -> Result<StepOutput, DeviceError> {
        self.finished.pop_front().ok_or(DeviceError::InvalidStep("none was submitted"))
    }

    fn restore(&mut self, slot: Slot, len: usize, snapshot: &Snapshot) -> Result<(), DeviceError> {
        let mut rest = &snapshot.0[..];
        let mut take = |len: usize| rest.split_off(..len).expect("a whole snapshot").to_vec();
        let recurrent_states = self.graph.states().map(|it| vec![take(it.state_len())]);
        let recurrent_states = recurrent_states.enumerate().collect();
        self.sequences.insert(slot, Sequence { recurrent_states, ..Sequence::default() });
        if self.graph.ngram_table().is_some() {
            self.ngrams.restore(slot, snapshot);
        }
        self.for_each_in_window(slot, len, |records| {
            let floats = take(records.len() / 4);
            records
                .iter_mut()
                .zip(floats.iter().flat_map(|it| it.to_le_bytes()))
                .for_each(|(a, b)| *a = b);
        });
        Ok(())
    }

    fn read_page(&mut self, page: PageId, to: &mut Vec<u8>) -> Result<(), DeviceError> {
        to.extend_from_slice(self.page(page));
        Ok(())
    }

    fn write_page(&mut self, page: PageId, bytes: &[u8]) -> Result<(), DeviceError> {
        self.page(page).copy_from_slice(bytes);
        Ok(())
    }

    fn release_pages(&mut self, pages: &[PageId]) {
        self.pages.retain(|page, _| !pages.contains(page));
    }

    fn release_slot(&mut self, slot: Slot) {
        self.sequences.remove(&slot);
        self.ngrams.release(slot);
    }
}
