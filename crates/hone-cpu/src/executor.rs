//! Runs a step's ops one by one, and owns everything that they work on.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::mem::take;

use hone_graph::{
    CacheFormat, DeviceError, Graph, Op, RowOutput, SAMPLED_TOKEN, Slot, Snapshot, Span, Step,
    StepOutput, Value,
};

use crate::attention::AttentionKernel;
use crate::matmul::MatmulKernel;
use crate::memory::{Rows, Shared};
use crate::pages::Pages;
use crate::recurrent::{self, RecurrentState};
use crate::rowwise::{self, normalise};
use crate::setting::{SearchSpace, Setting};
use crate::thread_pool::ThreadPool;
use crate::weights::Weights;
use crate::windows::Windows;
use crate::workers::Workers;

pub struct Executor {
    pub pool: ThreadPool,
    pub weights: Weights,
    pub pages: Pages,
    pub windows: Option<Windows>,
    pub sequences: HashMap<Slot, Sequence>,
    /// By [`Graph::buffer`].
    pub buffers: Vec<Rows>,
    pub logits: Rows,
    /// The input of the current op after its norm. After the last op, the hidden states.
    normed: Rows,
    /// The same after a router's own norm.
    router_input: Rows,
    matmul: MatmulKernel,
    attention_kernel: AttentionKernel,
    rows: usize,
    snapshots: Vec<Snapshot>,
}

pub struct Sequence {
    /// By state number.
    pub recurrent_states: Vec<RecurrentState>,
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
            pages: Pages::new(graph.cache_offsets(cache).collect(), cache),
            windows: Windows::new(graph),
            sequences: HashMap::new(),
            buffers: graph.buffer_widths().iter().map(|_| Rows::default()).collect(),
            logits: Rows::default(),
            normed: Rows::default(),
            router_input: Rows::default(),
            matmul: MatmulKernel::default(),
            attention_kernel: AttentionKernel::default(),
            rows: 0,
            snapshots: Vec::new(),
        })
    }

    /// Commits the step's memory, so that no op can fail.
    pub fn begin(&mut self, graph: &Graph, step: &Step) -> Result<(), DeviceError> {
        for span in &step.spans {
            span.pages.iter().try_for_each(|&page| self.pages.commit(page).map(drop))?;
            let sequence = self.sequences.entry(span.slot).or_insert_with(|| Sequence {
                recurrent_states: graph.states().map(RecurrentState::new).collect(),
                sampled: 0,
            });
            if sequence.recurrent_states.iter().any(|it| span.accepted_drafts > it.pending_drafts())
            {
                return Err(DeviceError::InvalidStep("more drafts are accepted than were made"));
            }
        }
        self.windows.iter_mut().try_for_each(|windows| windows.begin(step))?;
        self.rows = step.rows();
        self.snapshots = step.snapshots().map(|_| Snapshot(vec![0.0; graph.state_len()])).collect();
        Ok(())
    }

    /// The rows that the next op runs on.
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn run(&mut self, graph: &Graph, op: &Op, step: &Step, setting: Setting) {
        let Self { weights, buffers, normed, matmul, .. } = self;
        let workers = &mut Workers { pool: &mut self.pool, setting };
        let at = |value: &Value| graph.buffer(*value);
        match op {
            Op::Embed { table, scale: factor, output } => {
                let output = buffers[at(output)].resize(step.rows(), output.width);
                let tokens = step.spans.iter().flat_map(|span| {
                    let sampled = || self.sequences[&span.slot].sampled;
                    span.tokens
                        .iter()
                        .map(move |&it| if it == SAMPLED_TOKEN { sampled() } else { it })
                });
                weights.matrix(*table).look_up(tokens, *factor, output);
            }
            Op::Zeros { output } => {
                rowwise::clear(buffers[at(output)].resize(self.rows, output.width))
            }
            Op::Input { output } => {
                let rows = buffers[at(output)].resize(step.rows(), output.width);
                let embeddings =
                    step.spans.iter().flat_map(|span| span.embeddings.chunks(output.width));
                embeddings.enumerate().for_each(|(row, it)| rows.row_mut(row).copy_from_slice(it));
            }
            Op::Project { input, norm, outputs } => {
                let source = take(&mut buffers[at(input)]);
                norm.inspect(|&norm| normalise(workers, weights, &[(&source, norm)], normed));
                let mut targets = Vec::new();
                for (index, rows) in buffers.iter_mut().enumerate() {
                    let output = outputs.iter().find(|(_, output)| at(output) == index);
                    targets.extend(output.map(|&(weight, _)| (weight, rows)));
                }
                matmul.project(workers, weights, norm.map_or(&source, |_| normed), &mut targets);
                buffers[at(input)] = source;
            }
            Op::AddProjection { residual, input, weight } => {
                let [residual, input] = distinct(buffers, [residual, input].map(at));
                matmul.add_projection(workers, weights.matrix(*weight), input, residual);
            }
            Op::AddNormed { residual, input, norm, scale } => {
                let [residual, input] = distinct(buffers, [residual, input].map(at));
                rowwise::add_normed(workers, weights, (input, *norm), *scale, residual);
            }
            Op::AddFfn { residual, input, norm, ffn } => {
                normalise(workers, weights, &[(&buffers[at(input)], *norm)], normed);
                matmul.add_ffn(workers, weights, *ffn, normed, &mut buffers[at(residual)]);
            }
            Op::AddExperts { residual, input, norm, experts } => {
                let (input, apart) = (&buffers[at(input)], &mut self.router_input);
                normalise(workers, weights, &[(input, *norm)], normed);
                experts
                    .router
                    .norm
                    .inspect(|&it| normalise(workers, weights, &[(input, it)], apart));
                let inputs = [&*normed, experts.router.norm.map_or(normed, |_| apart)];
                matmul.add_experts(workers, weights, *experts, inputs, &mut buffers[at(residual)]);
            }
            Op::Gate { input, first, gate, activation, output } => {
                let mut result = take(&mut buffers[at(output)]);
                let (input, gates) = (&buffers[at(input)], &buffers[at(gate)]);
                result.resize(input.count(), output.width);
                rowwise::gate(workers, (input, *first), gates, *activation, &mut result);
                buffers[at(output)] = result;
            }
            Op::Concat { inputs, output } => {
                let mut result = take(&mut buffers[at(output)]);
                let inputs = inputs.map(|(input, norm)| (&buffers[at(&input)], norm));
                normalise(workers, weights, &inputs, &mut result);
                buffers[at(output)] = result;
            }
            Op::StoreKv { kv, attention, cache } => {
                let (cache, kv) = (self.pages.cache(*cache), kv.map(|it| &buffers[at(&it)]));
                self.attention_kernel.store_kv(workers, weights, (attention, cache), step, kv);
            }
            Op::Attend { query, kv, attention, cache, output } => {
                let mut result = take(&mut buffers[at(output)]);
                let (pages, step) = match &mut self.windows {
                    // The tuner's trials run outside any step, and bring all their pages.
                    Some(Windows { pages, step: Some(step), .. }) if attention.window.is_some() => {
                        (pages, &*step)
                    }
                    _ => (&mut self.pages, step),
                };
                if let Some(kv) = kv.map(|all| all.map(|it| &buffers[at(&it)])) {
                    self.attention_kernel.store_kv(
                        workers,
                        weights,
                        (attention, pages.cache(*cache)),
                        step,
                        kv,
                    );
                }
                let (queries, layer) = (&buffers[at(query)], (attention, pages.cache(*cache)));
                let step = if queries.count() == step.rows() { step } else { &step.output_rows() };
                self.attention_kernel.attend(workers, weights, layer, step, queries, &mut result);
                buffers[at(output)] = result;
            }
            Op::Recurrent { inputs, layer, state, output } => {
                let mut result = take(&mut buffers[at(output)]);
                let inputs: Vec<_> = inputs.iter().map(|value| &buffers[at(value)]).collect();
                let span_of = |slot| step.spans.iter().position(|span| span.slot == slot);
                let mut named: Vec<_> = (self.sequences.iter_mut())
                    .filter_map(|(&slot, it)| {
                        Some((span_of(slot)?, &mut it.recurrent_states[*state]))
                    })
                    .collect();
                named.sort_unstable_by_key(|&(span, _)| span);
                let states = &mut named.into_iter().map(|(_, it)| it).collect::<Vec<_>>();
                let start: usize = graph.states().take(*state).map(|it| it.state_len()).sum();
                let snapshots = self.snapshots.iter_mut().map(|it| &mut it.0[start..]).collect();
                recurrent::run(
                    workers,
                    weights,
                    layer,
                    step,
                    &inputs,
                    states,
                    snapshots,
                    &mut result,
                );
                buffers[at(output)] = result;
            }
            Op::KeepOutputRows { values } => {
                let kept: Vec<_> = step.outputs().map(|(.., row)| row).collect();
                values.iter().for_each(|value| buffers[at(value)].keep(&kept));
                self.rows = kept.len();
            }
            Op::Logits { input, head } => {
                normalise(workers, weights, &[(&buffers[at(input)], head.norm)], normed);
                matmul.project(workers, weights, normed, &mut [(head.weight, &mut self.logits)]);
                head.cap.inspect(|&cap| rowwise::cap(workers, cap, &mut self.logits));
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
                result.token = sampling.sample(logits, span.position + output.row, fed(span));
            }
        });
        for ((span, output, _), result) in wanted.iter().zip(&rows) {
            if let (Some(_), Some(sequence)) =
                (&output.sampling, self.sequences.get_mut(&span.slot))
            {
                sequence.sampled = result.token.unwrap_or(0);
            }
        }
        StepOutput { rows, snapshots: take(&mut self.snapshots) }
    }
}

fn distinct(buffers: &mut [Rows], indices: [usize; 2]) -> [&mut Rows; 2] {
    buffers.get_disjoint_mut(indices).expect("values that are alive together share no buffer")
}
