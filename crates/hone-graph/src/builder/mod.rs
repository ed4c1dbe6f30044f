//! Records a model's ops and checks their shapes, so that devices need not.

mod checks;
mod depths;
mod encoder;
mod error;
mod heads;
mod streams;

use std::collections::HashMap;

use hone_weights::Tensor;

pub use self::checks::HEAD_SIZES;
pub use self::error::GraphError;
use crate::{
    Activation, Attention, Drafting, Entry, Experts, Ffn, Graph, LmHead, Mask, NgramTable, Norm,
    Op, Recurrent, Router, Routes, SpanFilter, Value, Weight,
};

/// Kernels read heads and groups in vectors of this many floats.
const VECTOR: usize = 16;

/// Problems are collected and reported by [`Builder::finish`], which keeps `?` out of layers.
/// [`Op`] says what each method computes.
#[derive(Default)]
pub struct Builder {
    ops: Vec<Op>,
    /// The entries after [`Entry::DECODE`], each with its first op.
    later_entries: Vec<(Entry, usize)>,
    weights: Vec<Tensor>,
    biases: HashMap<Weight, Vec<f32>>,
    value_count: usize,
    /// The most in a step, if this is an encoder.
    encoder_rows: Option<usize>,
    drafting: Option<Drafting>,
    problems: Vec<String>,
}

impl Builder {
    /// Registers a tensor, once for each name. An empty one stands for one that is missing: its
    /// sizes of zero, and those that follow from them, are not reported again.
    pub fn weight(&mut self, tensor: &Tensor) -> Weight {
        if tensor.size() == 0 {
            self.problem(format!("tensor {} is missing", tensor.name()));
        }
        let known = self.weights.iter().position(|known| known.name() == tensor.name());
        Weight(known.unwrap_or_else(|| {
            self.weights.push(tensor.clone());
            self.weights.len() - 1
        }))
    }

    /// Makes every matmul by `matrix` add `bias`. A stack has one for each of its matrices.
    pub fn bias(&mut self, matrix: Weight, bias: Weight) {
        let (shape, rows) = (self.weights[matrix.0].shape()[1..].to_vec(), self.rows(matrix));
        self.expect_shape(bias, &shape);
        let values = Some(&self.weights[bias.0]).filter(|it| it.rows() * it.columns() == rows);
        self.biases.extend(values.map(|it| (matrix, it.to_f32())));
    }

    pub fn embed(&mut self, table: Weight, scale: f32) -> Value {
        let output = self.value(self.weights[table.0].columns());
        self.expect_matrix(table, &[output.width, self.vocabulary().unwrap_or(self.rows(table))]);
        let takes_embeddings = self.ops.first().is_none_or(|first| first.weights() == [table]);
        self.ops.push(Op::Embed { table, scale, takes_embeddings, output });
        output
    }

    /// Comes before any recurrent layer.
    pub fn embed_ngrams(&mut self, table: NgramTable) -> Value {
        assert!(self.later_entries.is_empty() && self.state_count() == 0, "the first state");
        self.expect_ngram_table(&table);
        let output = self.value(table.width());
        self.ops.push(Op::EmbedNgrams { table: table.into(), output });
        output
    }

    pub fn input(&mut self, width: usize) -> Value {
        let output = self.value(width);
        self.expect_run(width, VECTOR);
        self.ops.push(Op::Input { output });
        output
    }

    pub fn zeros(&mut self, width: usize) -> Value {
        let output = self.value(width);
        self.expect_run(width, VECTOR);
        self.ops.push(Op::Zeros { output });
        output
    }

    pub fn project<const N: usize>(
        &mut self,
        input: Value,
        norm: impl Into<Option<Norm>>,
        weights: [Weight; N],
    ) -> [Value; N] {
        let norm = norm.into().inspect(|norm| self.expect_shape(norm.weight, &[input.width]));
        let outputs = weights.map(|weight| {
            let width = self.matrix_rows(weight, input.width);
            (weight, self.value(width))
        });
        self.ops.push(Op::Project { input, norm, outputs: outputs.to_vec() });
        outputs.map(|(_, output)| output)
    }

    pub fn add_projection(&mut self, residual: Value, input: Value, weight: Weight) {
        self.expect_matrix(weight, &[input.width, residual.width]);
        self.ops.push(Op::AddProjection { residual, input, weight });
    }

    pub fn add_normed(&mut self, residual: Value, input: Value, norm: Norm, scale: f32) {
        self.add_normed_groups(residual, input, input.width, norm, scale);
    }

    /// The same, with each `group` of values normalised apart.
    pub fn add_normed_groups(
        &mut self,
        residual: Value,
        input: Value,
        group: usize,
        norm: Norm,
        scale: f32,
    ) {
        self.expect_width(input, residual.width);
        self.expect_shape(norm.weight, &[group]);
        self.expect_run(input.width, group);
        self.ops.push(Op::AddNormed { residual, input, norm, scale });
    }

    pub fn add_ffn(
        &mut self,
        residual: Value,
        input: Value,
        norm: impl Into<Option<Norm>>,
        ffn: Ffn,
    ) {
        if self.encoder_rows.is_some() {
            self.pad_ffn(ffn);
        }
        let norm = norm.into().inspect(|norm| self.expect_shape(norm.weight, &[input.width]));
        self.expect_ffn(ffn, [input.width, residual.width], 1);
        self.ops.push(Op::AddFfn { residual, input, norm, ffn });
    }

    /// Devices fuse it with the experts, if those are the next op.
    pub fn route(&mut self, input: Value, norm: impl Into<Option<Norm>>, router: Router) -> Routes {
        let norm = norm.into().inspect(|norm| self.expect_shape(norm.weight, &[input.width]));
        let (count, used) = (self.expect_router(router, input.width), router.used);
        let (choices, shared_gate) =
            (self.value(2 * used), router.shared_gate.map(|_| self.value(1)));
        let routes = Routes { count, used, choices, shared_gate };
        self.ops.push(Op::Route { input, norm, router, routes });
        routes
    }

    pub fn add_experts(
        &mut self,
        residual: Value,
        input: Value,
        norm: impl Into<Option<Norm>>,
        experts: Experts,
    ) {
        self.expect_width(input, residual.width);
        let norm = norm.into().inspect(|norm| self.expect_shape(norm.weight, &[input.width]));
        self.expect_ffn(experts.routed, [input.width; 2], experts.routes.count);
        experts.shared.into_iter().for_each(|ffn| self.expect_ffn(ffn, [input.width; 2], 1));
        self.ops.push(Op::AddExperts { residual, input, norm, experts });
    }

    /// Gates part number `part` of `parts` equal ones of `input`.
    pub fn gate(
        &mut self,
        input: Value,
        [part, parts]: [usize; 2],
        gate: Value,
        activation: Activation,
    ) -> Value {
        assert!(part < parts && !activation.needs_gate());
        let output = self.value(input.width / parts);
        self.expect_run(input.width, output.width);
        if let Some(head_size) = output.width.checked_div(gate.width) {
            self.expect_width(gate, output.width / head_size.max(1));
            self.expect_run(output.width, if head_size == 1 { VECTOR } else { head_size });
        }
        self.ops.push(Op::Gate { input, first: part * output.width, gate, activation, output });
        output
    }

    pub fn concat(&mut self, inputs: [(Value, Norm); 2]) -> Value {
        for (input, norm) in inputs {
            self.expect_shape(norm.weight, &[input.width]);
            self.expect_run(input.width, VECTOR);
        }
        let output = self.value(inputs[0].0.width + inputs[1].0.width);
        self.ops.push(Op::Concat { inputs, output });
        output
    }

    /// Attends to a new cache; or, in a later entry, to the last that [`Self::store_kv`] made.
    pub fn attend(&mut self, [query, key, value]: [Value; 3], attention: Attention) -> Value {
        self.expect_attention([query, key, value].map(Some), &attention);
        let cache = match self.later_entries.is_empty() {
            _ if self.encoder_rows.is_some() => self.scratch_cache(&attention),
            true => self.new_cache(&attention),
            false => self.latest_cache(&attention),
        };
        self.push_attend(query, Some([key, value]), attention, cache)
    }

    /// Attends to the cache of the latest layer of the same kind, sliding or not.
    pub fn attend_shared(&mut self, query: Value, attention: Attention) -> Value {
        self.expect_attention([Some(query), None, None], &attention);
        let cache = self.latest_cache(&attention);
        self.push_attend(query, None, attention, cache)
    }

    /// Returns the new cache's number.
    pub fn store_kv(&mut self, kv: [Value; 2], attention: Attention) -> usize {
        self.expect_attention([None, Some(kv[0]), Some(kv[1])], &attention);
        let cache = self.new_cache(&attention);
        self.ops.push(Op::StoreKv { kv, cache, attention });
        cache
    }

    /// Attends to the cache that [`Self::store_kv`] made with the same `attention`.
    pub fn attend_stored(&mut self, qkv: [Value; 3], attention: Attention, cache: usize) -> Value {
        self.expect_attention(qkv.map(Some), &attention);
        self.push_attend(qkv[0], Some([qkv[1], qkv[2]]), attention, cache)
    }

    pub fn add_convolution(&mut self, residual: Value, input: Value, filter: SpanFilter) {
        assert!(!self.later_entries.is_empty(), "decoding cuts sequences into spans at will");
        self.expect_width(input, residual.width);
        self.expect_shape(filter.base, &[input.width, filter.taps]);
        let groups = filter.groups();
        if groups * filter.taps != filter.changes.width || !input.width.is_multiple_of(groups) {
            self.problem(format!("{} channels cannot share {groups} filters", input.width));
        }
        self.ops.push(Op::AddConvolution { residual, input, filter });
    }

    pub fn recurrent(&mut self, inputs: &[Value], layer: Recurrent) -> Value {
        assert!(self.later_entries.is_empty(), "only decoding has a state");
        self.expect_recurrent(inputs, layer);
        let output = self.value(layer.output_width());
        let state = self.state_count();
        self.ops.push(Op::Recurrent { inputs: inputs.to_vec(), layer, state, output });
        output
    }

    /// Ends an entry.
    pub fn logits(&mut self, input: Value, head: LmHead) {
        head.norm.inspect(|norm| self.expect_shape(norm.weight, &[input.width]));
        self.expect_matrix(head.weight, &[input.width, self.vocabulary().unwrap_or(0)]);
        self.ops.push(Op::Logits { input, head });
        self.drop_unread_rows();
    }

    /// Opens another entry, after the last one has ended.
    pub fn entry(&mut self, entry: Entry) {
        self.assert_entry_has_ended();
        self.later_entries.push((entry, self.ops.len()));
    }

    /// Says how the later entries are to be used.
    pub fn set_drafting(&mut self, drafting: Drafting) {
        self.drafting = Some(drafting);
    }

    pub fn finish(self) -> Result<Graph, GraphError> {
        self.assert_entry_has_ended();
        if !self.problems.is_empty() {
            return Err(GraphError { problems: self.problems });
        }
        let Self { ops, later_entries, weights, biases, value_count, encoder_rows, .. } = self;
        let mut graph = Graph::new(ops, &later_entries, weights, biases, value_count, encoder_rows);
        graph.drafting = self.drafting;
        Ok(graph)
    }

    fn state_count(&self) -> usize {
        let has_state = |op: &&Op| matches!(op, Op::Recurrent { .. } | Op::EmbedNgrams { .. });
        self.ops.iter().filter(has_state).count()
    }

    fn assert_entry_has_ended(&self) {
        let ending = (self.ops.last(), self.encoder_rows);
        assert!(
            matches!(ending, (Some(Op::Logits { .. }), None) | (Some(Op::Output { .. }), Some(_))),
            "an open entry"
        );
    }

    /// After the last op that reads tokens or writes state, only the rows that someone reads are
    /// worth computing.
    fn drop_unread_rows(&mut self) {
        let needs_all_rows = |op: &Op| match op {
            Op::Attend { kv, attention, .. } => kv.is_some() || attention.mask != Mask::Causal,
            Op::AddConvolution { .. } | Op::EmbedNgrams { .. } | Op::ClipHeads { .. } => true,
            _ => matches!(
                op,
                Op::Embed { .. } | Op::Input { .. } | Op::StoreKv { .. } | Op::Recurrent { .. }
            ),
        };
        let cut = self.ops.iter().rposition(needs_all_rows).map_or(0, |last| last + 1);
        let earlier: Vec<Value> = self.ops[..cut].iter().flat_map(Op::values).collect();
        let mut values = Vec::new();
        for value in self.ops[cut..].iter().flat_map(Op::values) {
            if earlier.contains(&value) && !values.contains(&value) {
                values.push(value);
            }
        }
        self.ops.insert(cut, Op::KeepOutputRows { values });
    }

    fn push_attend(
        &mut self,
        query: Value,
        kv: Option<[Value; 2]>,
        attention: Attention,
        cache: usize,
    ) -> Value {
        let output = self.value(attention.heads.saturating_mul(attention.value_size));
        self.ops.push(Op::Attend { query, kv, attention, cache, output });
        output
    }

    /// The number and settings of the latest cache that slides if this layer does.
    fn cache_like(&self, layer: &Attention) -> Option<(usize, &Attention)> {
        let mut caches = self.ops.iter().rev().filter_map(|op| match op {
            Op::StoreKv { cache, attention, .. } | Op::Attend { cache, attention, .. } => {
                Some((*cache, attention))
            }
            _ => None,
        });
        caches.find(|(_, it)| it.window.is_some() == layer.window.is_some())
    }

    fn new_cache(&self, layer: &Attention) -> usize {
        self.cache_like(layer).map_or(0, |(cache, _)| cache + 1)
    }

    fn latest_cache(&mut self, layer: &Attention) -> usize {
        match self.cache_like(layer) {
            Some((cache, earlier)) if earlier.cache_shape() == layer.cache_shape() => return cache,
            _ => self.problem("a layer shares a cache, but no earlier one has its shape".into()),
        }
        0
    }

    /// The rows of the first embedding table.
    fn vocabulary(&self) -> Option<usize> {
        let Some(&Op::Embed { table, .. }) = self.ops.first() else { return None };
        Some(self.rows(table))
    }

    pub fn rows(&self, weight: Weight) -> usize {
        self.weights[weight.0].rows()
    }

    fn value(&mut self, width: usize) -> Value {
        self.value_count += 1;
        Value { id: self.value_count - 1, width }
    }
}
