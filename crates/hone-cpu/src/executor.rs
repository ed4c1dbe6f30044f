//! Runs a step's ops one by one, and owns everything that they work on.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::mem::take;

use hone_graph::{
    CacheFormat, DeviceError, EMBEDDED_TOKEN, Graph, NgramHistories, Norm, Op, RowOutput,
    SAMPLED_TOKEN, Slot, Snapshot, Span, Step, StepOutput, Value,
};

use crate::attention::{AttentionKernel, Inputs};
use crate::encoder;
use crate::matmul::MatmulKernel;
use crate::memory::{Rows, Shared};
use crate::op_context::OpContext;
use crate::pages::Pages;
use crate::recurrent::{self, RecurrentState};
use crate::rowwise::{self, normalise, normalise_or_copy};
use crate::setting::{SearchSpace, Setting};
use crate::sliding_window::Windows;
use crate::thread_pool::ThreadPool;
use crate::weights::Weights;
use crate::{depths, heads, span_convolution, streams};

pub struct Executor {
    pub pool: ThreadPool,
    pub weights: Weights,
    pub pages: Pages,
    pub windows: Option<Windows>,
    pub sequences: HashMap<Slot, Sequence>,
    pub ngrams: NgramHistories,
    /// By [`Graph::buffer`].
    pub buffers: Vec<Rows>,
    pub logits: Rows,
    /// The input of the current op after its norm. After the last op, the hidden states.
    normed: Rows,
    /// What `normed` holds, if the last op was a router. Its experts mostly read the same.
    pub routed: Option<(Value, Option<Norm>)>,
    matmul: MatmulKernel,
    attention: AttentionKernel,
    rows: usize,
    snapshots: Vec<Snapshot>,
    /// What an encoder has returned since the last step was finished.
    values: Vec<f32>,
}

pub struct Sequence {
    /// By state number.
    pub states: Vec<RecurrentState>,
    pub sampled: u32,
}

impl Executor {
    pub fn new(graph: &Graph, cache: CacheFormat, space: SearchSpace) -> Result<Self, DeviceError> {
        let mut pool = ThreadPool::new(space.threads).map_err(|cause| {
            DeviceError::Failed(format!("could not start {} threads: {cause}", space.threads))
        })?;
        Ok(Self {
            weights: Weights::load(graph, &mut pool, space.level)?,
            pool,
            pages: Pages::new(graph.caches(), cache),
            windows: Windows::new(graph),
            sequences: HashMap::new(),
            ngrams: NgramHistories::default(),
            buffers: graph.buffer_widths().iter().map(|_| Rows::default()).collect(),
            logits: Rows::default(),
            normed: Rows::default(),
            routed: None,
            matmul: MatmulKernel::default(),
            attention: AttentionKernel::default(),
            rows: 0,
            snapshots: Vec::new(),
            values: Vec::new(),
        })
    }

    /// Commits the step's memory, so that no op can fail.
    pub fn begin(&mut self, graph: &Graph, step: &Step) -> Result<(), DeviceError> {
        for span in step.spans.iter().filter(|_| !graph.is_encoder()) {
            span.pages.iter().try_for_each(|&page| self.pages.commit(page).map(drop))?;
            let sequence = self.sequences.entry(span.slot).or_insert_with(|| Sequence {
                states: graph.states().map(RecurrentState::new).collect(),
                sampled: 0,
            });
            let layers = &sequence.states[usize::from(graph.ngram_table().is_some())..];
            if layers.iter().any(|it| span.accepted_drafts > it.pending_drafts()) {
                return Err(DeviceError::InvalidStep("more drafts are accepted than were made"));
            }
        }
        self.windows.iter_mut().try_for_each(|windows| windows.begin(step))?;
        (self.rows, self.routed) = (step.rows(), None);
        self.snapshots = step.snapshots().map(|_| Snapshot(vec![0.0; graph.state_len()])).collect();
        Ok(())
    }

    /// The rows that the next op runs on.
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn run(&mut self, graph: &Graph, op: &Op, step: &Step, setting: Setting) {
        let Self { buffers, normed, matmul, weights, .. } = self;
        let cx = &mut OpContext { pool: &mut self.pool, weights, setting };
        let at = |value: &Value| graph.buffer(*value);
        let routed = self.routed.take();
        match op {
            Op::Embed { table, scale: factor, takes_embeddings, output } => {
                let output = buffers[at(output)].resize(step.rows(), output.width);
                let tokens = step.spans.iter().flat_map(|span| {
                    span.tokens.iter().map(|&token| match token {
                        SAMPLED_TOKEN => self.sequences[&span.slot].sampled,
                        EMBEDDED_TOKEN => 0,
                        _ => token,
                    })
                });
                weights.matrix(*table).look_up(tokens, *factor, output);
                for (span, rows) in step.spans_with_rows().filter(|_| *takes_embeddings) {
                    let embedded = span.embedded_rows().map(|row| rows.start + row);
                    output.write(embedded, &span.embeddings);
                }
            }
            Op::EmbedNgrams { table, output } => {
                let tokens = Vec::from_iter(step.spans.iter().flat_map(|span| {
                    let sampled = self.sequences[&span.slot].sampled;
                    span.tokens
                        .iter()
                        .map(move |&it| if it == SAMPLED_TOKEN { sampled } else { it })
                }));
                let floats = self.ngrams.embed(table, (step, &tokens), &mut self.snapshots);
                buffers[at(output)].resize(step.rows(), output.width).write(0.., &floats);
            }
            Op::Zeros { output } => {
                rowwise::clear(buffers[at(output)].resize(self.rows, output.width))
            }
            Op::Input { output } => {
                let output = buffers[at(output)].resize(step.rows(), output.width);
                step.spans_with_rows()
                    .for_each(|(span, rows)| output.write(rows, &span.embeddings));
            }
            Op::Project { input, norm, outputs } => {
                let source = take(&mut buffers[at(input)]);
                norm.inspect(|&norm| normalise(cx, &[(&source, norm)], normed));
                let mut targets = Vec::new();
                for (index, rows) in buffers.iter_mut().enumerate() {
                    let output = outputs.iter().find(|(_, output)| at(output) == index);
                    targets.extend(output.map(|&(weight, _)| (weight, rows)));
                }
                matmul.project(cx, norm.map_or(&source, |_| normed), &mut targets);
                buffers[at(input)] = source;
            }
            Op::AddProjection { residual, input, weight } => {
                let [residual, input] = distinct(buffers, [residual, input].map(at));
                matmul.add_projection(cx, weights.matrix(*weight), input, residual);
            }
            Op::AddNormed { residual, input, norm, scale } => {
                let [residual, input] = distinct(buffers, [residual, input].map(at));
                rowwise::add_normed(cx, (input, *norm), *scale, residual);
            }
            Op::AddFfn { residual, input, norm, ffn } => {
                // The input may be the residual itself.
                normalise_or_copy(cx, &buffers[at(input)], *norm, normed);
                matmul.add_ffn(cx, *ffn, normed, &mut buffers[at(residual)]);
            }
            Op::Route { input, norm, router, routes } => {
                normalise_or_copy(cx, &buffers[at(input)], *norm, normed);
                self.routed = Some((*input, *norm));
                let mut chosen = take(&mut buffers[at(&routes.choices)]);
                let shared_gate = routes.shared_gate.map(|it| &mut buffers[at(&it)]);
                matmul.route(cx, *router, normed, (&mut chosen, shared_gate));
                buffers[at(&routes.choices)] = chosen;
            }
            Op::AddExperts { residual, input, norm, experts } => {
                if routed != Some((*input, *norm)) {
                    normalise_or_copy(cx, &buffers[at(input)], *norm, normed);
                }
                let (mut sum, routes) = (take(&mut buffers[at(residual)]), experts.routes);
                let shared_gate = routes.shared_gate.map(|it| &buffers[at(&it)]);
                let inputs = (&*normed, &buffers[at(&routes.choices)], shared_gate);
                matmul.add_experts(cx, *experts, inputs, &mut sum);
                buffers[at(residual)] = sum;
            }
            Op::Gate { input, first, gate, activation, output } => {
                let mut result = take(&mut buffers[at(output)]);
                let (input, gates) = (&buffers[at(input)], &buffers[at(gate)]);
                result.resize(input.count(), output.width);
                rowwise::gate(cx, (input, *first), gates, *activation, &mut result);
                buffers[at(output)] = result;
            }
            Op::AddToStreams(update) => {
                let mut sums = take(&mut buffers[at(&update.streams)]);
                let mut normed = update.normed.map(|(_, it)| (take(&mut buffers[at(&it)]), it));
                let logits = update.shares.map(|it| &buffers[at(&it.logits)]);
                let outputs = (&mut sums, normed.as_mut().map(|it| &mut it.0));
                streams::add(cx, update, (&buffers[at(&update.input)], logits), outputs);
                buffers[at(&update.streams)] = sums;
                normed.into_iter().for_each(|(rows, value)| buffers[at(&value)] = rows);
            }
            Op::MixStreams { input, gates, output } => {
                let mut result = take(&mut buffers[at(output)]);
                let (input, gates) = (&buffers[at(input)], &buffers[at(gates)]);
                streams::mix(cx, input, gates, result.resize(input.count(), output.width));
                buffers[at(output)] = result;
            }
            Op::CompareStreams { inputs, output } => {
                let mut result = take(&mut buffers[at(output)]);
                let inputs = inputs.map(|it| &buffers[at(&it)]);
                streams::compare(cx, inputs, result.resize(inputs[0].count(), output.width));
                buffers[at(output)] = result;
            }
            Op::MixDepths(mix) => {
                for (query, output) in mix.outputs.iter().enumerate() {
                    let mut result = take(&mut buffers[at(output)]);
                    let sources = Vec::from_iter(mix.sources.iter().map(|it| &buffers[at(it)]));
                    result.resize(sources[0].count(), output.width);
                    depths::mix(cx, mix, query, &sources, &mut result);
                    buffers[at(output)] = result;
                }
            }
            Op::Blend { inputs, gates, output } => {
                let mut result = take(&mut buffers[at(output)]);
                let [inputs, gates] = [inputs, gates].map(|it| it.map(|it| &buffers[at(&it)]));
                depths::blend(cx, inputs, gates, result.resize(inputs[0].count(), output.width));
                buffers[at(output)] = result;
            }
            Op::ClipHeads { input, clip, output } => {
                let [input, result] = distinct(buffers, [input, output].map(at));
                heads::clip(cx, clip, step, input, result.resize(input.count(), output.width));
            }
            Op::MixProfiles { input, profiles, output } => {
                let [input, result] = distinct(buffers, [input, output].map(at));
                let profiles = (weights.vector(*profiles), graph[*profiles].rows());
                heads::mix_profiles(
                    cx,
                    profiles,
                    input,
                    result.resize(input.count(), output.width),
                );
            }
            Op::Concat { inputs, output } => {
                let mut result = take(&mut buffers[at(output)]);
                let inputs = inputs.map(|(input, norm)| (&buffers[at(&input)], norm));
                normalise(cx, &inputs, &mut result);
                buffers[at(output)] = result;
            }
            Op::Attend { query, kv: Some([key, value]), attention, output, .. }
                if graph.is_encoder() =>
            {
                let mut result = take(&mut buffers[at(output)]);
                let inputs = [query, key, value].map(|it| &buffers[at(it)]);
                self.attention.run_encoder(cx, attention, step, inputs, &mut result);
                buffers[at(output)] = result;
            }
            Op::StoreKv { attention, cache, .. } | Op::Attend { attention, cache, .. } => {
                let (pages, step) = match &mut self.windows {
                    // The tuner's trials run outside any step, and bring all their pages.
                    Some(Windows { held, step: Some(step) }) if attention.window.is_some() => {
                        (&mut held.memory, &*step)
                    }
                    _ => (&mut self.pages, step),
                };
                let layer = (attention, pages.cache(*cache));
                let Op::Attend { query, kv, output, .. } = op else {
                    let kv = [0, 1].map(|index| &buffers[at(&op.values()[index])]);
                    return self.attention.run(
                        cx,
                        layer,
                        step,
                        Inputs { kv: Some(kv), ..Inputs::default() },
                        None,
                    );
                };
                let (mut result, queries) = (take(&mut buffers[at(output)]), &buffers[at(query)]);
                let rows = |value: Value| &buffers[at(&value)];
                let inputs = Inputs {
                    kv: kv.map(|kv| kv.map(rows)),
                    index: attention.indexer.map(|it| [it.queries, it.key].map(rows)),
                    sinks: attention.row_sinks.map(rows),
                    distance_bias: attention.distance_bias.map(rows),
                };
                let step = if queries.count() == step.rows() { step } else { &step.output_rows() };
                self.attention.run(cx, layer, step, inputs, Some((queries, &mut result)));
                buffers[at(output)] = result;
            }
            Op::Recurrent { inputs, layer, state, output } => {
                let mut result = take(&mut buffers[at(output)]);
                let inputs: Vec<_> = inputs.iter().map(|value| &buffers[at(value)]).collect();
                let span_of = |slot| step.spans.iter().position(|span| span.slot == slot);
                let mut named: Vec<_> = (self.sequences.iter_mut())
                    .filter_map(|(&slot, it)| Some((span_of(slot)?, &mut it.states[*state])))
                    .collect();
                named.sort_unstable_by_key(|&(span, _)| span);
                let states = &mut named.into_iter().map(|(_, it)| it).collect::<Vec<_>>();
                let start: usize = graph.states().take(*state).map(|it| it.state_len()).sum();
                let snapshots = self.snapshots.iter_mut().map(|it| &mut it.0[start..]).collect();
                recurrent::run(cx, layer, step, &inputs, states, snapshots, &mut result);
                buffers[at(output)] = result;
            }
            Op::AddConvolution { residual, input, filter } => {
                let mut sum = take(&mut buffers[at(residual)]);
                let inputs = [input, &filter.changes].map(|it| &buffers[at(it)]);
                span_convolution::add(cx, *filter, inputs, step.spans[0].tokens.len(), &mut sum);
                buffers[at(residual)] = sum;
            }
            Op::KeepOutputRows { values } => {
                let kept: Vec<_> = step.outputs().map(|(.., row)| row).collect();
                values.iter().for_each(|value| buffers[at(value)].keep(&kept));
                self.rows = kept.len();
            }
            Op::Logits { input, head } => {
                normalise_or_copy(cx, &buffers[at(input)], head.norm, normed);
                matmul.project(cx, normed, &mut [(head.weight, &mut self.logits)]);
                head.cap.inspect(|&cap| rowwise::cap(cx, cap, &mut self.logits));
            }
            Op::AddPositions { residual, table, axis } => {
                let positions: Vec<_> = step.rope_positions().map(|it| it[*axis]).collect();
                let table = weights.vector(*table);
                encoder::add_positions(cx, table, &positions, &mut buffers[at(residual)]);
            }
            Op::LayerNorm { input, norm, output } => {
                let [input, output] = distinct(buffers, [input, output].map(at));
                encoder::layer_norm(cx, input, *norm, output);
            }
            Op::Clamp { input, bounds, output } => {
                let [input, output] = distinct(buffers, [input, output].map(at));
                encoder::clamp(cx, input, *bounds, output);
            }
            Op::Slice { input, groups, first, output } => {
                let [input, result] = distinct(buffers, [input, output].map(at));
                encoder::slice(
                    cx,
                    input,
                    [*groups, *first],
                    result.resize(self.rows, output.width),
                );
            }
            Op::Output { input, pooling } => {
                encoder::pool(step, &buffers[at(input)], *pooling, &mut self.values);
            }
        }
    }

    /// Samples, and hands over what the step asked for.
    pub fn finish(&mut self, graph: &Graph, step: &Step) -> StepOutput {
        if let Some(windows) = &mut self.windows {
            for ((slot, len), snapshot) in step.snapshots().zip(&mut self.snapshots) {
                windows.save(slot, len, &mut snapshot.0[graph.recurrent_len()..]);
            }
            windows.finish();
        }
        let wanted: Vec<_> = step.outputs().collect();
        let fed = |span: &Span| {
            (span.tokens[0] == SAMPLED_TOKEN).then(|| self.sequences[&span.slot].sampled)
        };
        let mut rows = vec![RowOutput::default(); wanted.len()];
        let (results, vocabulary) = (Shared::new(&mut rows), self.logits.width());
        let logits = self.logits.share();
        self.pool.run(usize::MAX, wanted.len(), &|index, _| {
            let (span, output, _) = wanted[index];
            // SAFETY: each output is one task's.
            let (result, logits) = unsafe {
                (&mut results.part(index..index + 1)[0], logits.part(index, 0, vocabulary))
            };
            if output.logits {
                result.logits = logits.to_vec();
            }
            if output.hidden {
                result.hidden = self.normed.row(index).to_vec();
            }
            if let Some(sampling) = &output.sampling {
                result.token = sampling.sample(logits, span.noise_position(output.row), fed(span));
            }
        });
        for ((span, output, _), result) in wanted.iter().zip(&rows) {
            if let (Some(_), Some(sequence)) =
                (&output.sampling, self.sequences.get_mut(&span.slot))
            {
                sequence.sampled = result.token.unwrap_or(0);
            }
        }
        StepOutput { rows, snapshots: take(&mut self.snapshots), values: take(&mut self.values) }
    }
}

fn distinct(buffers: &mut [Rows], indices: [usize; 2]) -> [&mut Rows; 2] {
    buffers.get_disjoint_mut(indices).expect("values that are alive together share no buffer")
}
