//! A finished model description, and what can be read off it.

use std::collections::{HashMap, HashSet};
use std::ops::{Index, Range};
use std::sync::Arc;

use hone_weights::{Tensor, TensorType};

use crate::buffers::Buffers;
use crate::{
    CacheFormat, Drafting, Entry, Indexer, MAX_ENCODER_ROWS, NgramTable, Op, Pooling, Step, Value,
    Weight,
};

/// A model as every device runs it. Made by [`crate::Builder`], which has checked its shapes.
#[derive(Clone, Debug)]
pub struct Graph {
    ops: Vec<Op>,
    /// Where each entry's ops end.
    ends: Vec<usize>,
    /// For a part of a divided graph, where it may have to wait for another part.
    pauses: Vec<usize>,
    /// For such a part, what the others send it.
    inputs: Vec<Value>,
    weights: Vec<Tensor>,
    encoder_rows: Option<usize>,
    pub(crate) drafting: Option<Drafting>,
    whole: Arc<Whole>,
}

/// What all parts of a divided graph share.
#[derive(Debug)]
struct Whole {
    entries: Vec<EntryShape>,
    biases: HashMap<Weight, Vec<f32>>,
    buffers: Buffers,
    vocabulary: usize,
    embedding_width: usize,
}

#[derive(Debug)]
struct EntryShape {
    name: Entry,
    /// That of its [`Op::Input`].
    input_width: Option<usize>,
    hidden_width: usize,
}

impl Graph {
    /// `later_entries` has the first op of each.
    pub(crate) fn new(
        ops: Vec<Op>,
        later_entries: &[(Entry, usize)],
        weights: Vec<Tensor>,
        biases: HashMap<Weight, Vec<f32>>,
        value_count: usize,
        encoder_rows: Option<usize>,
    ) -> Self {
        let (names, starts): (Vec<_>, Vec<_>) =
            [(Entry::DECODE, 0)].iter().chain(later_entries).copied().unzip();
        let ends = [&starts[1..], &[ops.len()]].concat();
        let shape = |(name, (&start, &end)): (Entry, (&usize, &usize))| {
            let input = ops[start..end].iter().find(|op| matches!(op, Op::Input { .. }));
            let hidden_width = match ops[end - 1] {
                Op::Logits { input, head } if head.norm.is_some() => input.width,
                _ => 0,
            };
            EntryShape { name, input_width: input.map(|op| op.outputs()[0].width), hidden_width }
        };
        let vocabulary = match ops[..] {
            [.., Op::Logits { head, .. }] => weights[head.weight.0].rows(),
            [Op::Embed { table, .. }, ..] => weights[table.0].rows(),
            _ => 1,
        };
        let whole = Whole {
            entries: names.into_iter().zip(starts.iter().zip(&ends)).map(shape).collect(),
            biases,
            buffers: Buffers::assign(&ops, value_count),
            vocabulary,
            embedding_width: ops[0].values()[0].width,
        };
        let (pauses, inputs, drafting) = Default::default();
        Self { ops, ends, pauses, inputs, weights, encoder_rows, drafting, whole: whole.into() }
    }

    /// The same encoder, for steps of up to so many rows.
    pub fn with_max_rows(self, max_rows: usize) -> Self {
        assert!(self.is_encoder() && (1..=MAX_ENCODER_ROWS).contains(&max_rows));
        Self { encoder_rows: Some(max_rows), ..self }
    }

    pub fn is_encoder(&self) -> bool {
        self.encoder_rows.is_some()
    }

    /// The most rows in an encoder's step, on any device.
    pub fn encoder_rows(&self) -> Option<usize> {
        self.encoder_rows
    }

    /// What an encoder's entry returns.
    pub fn output(&self, entry: Entry) -> Option<(Value, Pooling)> {
        let &Op::Output { input, pooling } = self.ops[self.entry(entry)].last()? else {
            return None;
        };
        Some((input, pooling))
    }

    /// The width of a row of [`crate::StepOutput::values`].
    pub fn output_width(&self, entry: Entry) -> usize {
        self.output(entry).map_or(0, |(value, _)| value.width)
    }

    /// An encoder's cache does not grow, so it keeps 16 bits whatever is wanted.
    pub fn cache_format(&self, wanted: CacheFormat) -> CacheFormat {
        if self.is_encoder() { CacheFormat::F16 } else { wanted }
    }

    /// The graph of some ops of each entry, and then of some streamed ones. Its caches and states
    /// count from zero.
    pub fn part(&self, sections: &[Vec<usize>], mut pauses: Vec<usize>) -> Self {
        let mut ops: Vec<Op> = sections.iter().flatten().map(|&at| self.ops[at].clone()).collect();
        let mut firsts = [None; 3];
        for op in &mut ops {
            let (kind, number) = match op {
                Op::StoreKv { attention, cache, .. } | Op::Attend { attention, cache, .. } => {
                    (usize::from(attention.window.is_some()), cache)
                }
                Op::Recurrent { state, .. } => (2, state),
                Op::EmbedNgrams { .. } => (2, &mut 0),
                _ => continue,
            };
            *number -= *firsts[kind].get_or_insert(*number);
        }
        let end = |entry: usize| sections.iter().take(entry + 1).map(Vec::len).sum();
        let ends: Vec<usize> = (0..self.ends.len()).map(end).collect();
        let mut known = HashSet::new();
        let inputs = ops[..ends[0]].iter().flat_map(|op| {
            known.extend(op.outputs().iter().map(|made| made.id));
            Vec::from_iter(op.values().into_iter().filter(|value| known.insert(value.id)))
        });
        let inputs = inputs.collect();
        let used: HashSet<Weight> = ops.iter().flat_map(Op::weights).collect();
        let absent = Tensor::new("", TensorType::F32, &[0], Vec::new());
        let weight = |(at, tensor)| if used.contains(&Weight(at)) { tensor } else { &absent };
        let weights = self.weights.iter().enumerate().map(weight).cloned().collect();
        pauses.sort_unstable();
        let (drafting, whole) = (self.drafting.clone(), self.whole.clone());
        Self { ops, ends, pauses, inputs, weights, encoder_rows: None, drafting, whole }
    }

    /// If the graph has this weight.
    pub fn replace_weight(&mut self, weight: Weight, tensor: &Tensor) {
        if self[weight].size() > 0 {
            self.weights[weight.0] = tensor.clone();
        }
    }

    /// The ops of [`Entry::DECODE`].
    pub fn ops(&self) -> &[Op] {
        &self.ops[..self.ends[0]]
    }

    /// Those of every entry, and then the [streamed](Self::streamed) ones.
    pub fn all_ops(&self) -> &[Op] {
        &self.ops
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.whole.entries.iter().map(|it| it.name)
    }

    pub fn drafting(&self) -> Option<&Drafting> {
        self.drafting.as_ref()
    }

    /// It is not among the [weights](Self::weights), since no device holds it.
    pub fn ngram_table(&self) -> Option<&NgramTable> {
        self.ops().iter().find_map(|op| match op {
            Op::EmbedNgrams { table, .. } => Some(&**table),
            _ => None,
        })
    }

    /// That of the entry's first sparse layer. The others choose as many blocks.
    pub fn indexer(&self, entry: Entry) -> Option<Indexer> {
        self.ops[self.entry(entry)].iter().find_map(|op| op.attention()?.indexer)
    }

    /// Which of [`Self::all_ops`] are an entry's.
    pub fn entry(&self, entry: Entry) -> Range<usize> {
        match self.entries().position(|it| it == entry) {
            None => 0..0,
            Some(0) => 0..self.ends[0],
            Some(index) => self.ends[index - 1]..self.ends[index],
        }
    }

    /// The host's ops that this part can also run, though it does not hold their matrices.
    pub fn streamed(&self) -> Range<usize> {
        self.ends[self.ends.len() - 1]..self.ops.len()
    }

    /// The ops from `first` on that move between devices together: a router with the experts that
    /// follow it, or any other op alone. No group starts at those experts.
    pub fn group(&self, first: usize) -> Range<usize> {
        let is_pair =
            |at: usize| matches!(self.ops[at..], [Op::Route { .. }, Op::AddExperts { .. }, ..]);
        match first.checked_sub(1).is_some_and(is_pair) {
            true => first..first,
            false => first..first + 1 + usize::from(is_pair(first)),
        }
    }

    pub fn is_part(&self) -> bool {
        !self.pauses.is_empty()
    }

    /// These ops in runs that other parts do not interrupt. Only within one may kernels be fused.
    pub fn runs(&self, ops: Range<usize>) -> impl Iterator<Item = &[Op]> {
        let inner = self.pauses.iter().copied().filter(|at| ops.contains(at));
        let mut borders: Vec<_> = [ops.start].into_iter().chain(inner).chain([ops.end]).collect();
        borders.dedup();
        (1..borders.len()).map(move |end| &self.ops[borders[end - 1]..borders[end]])
    }

    pub(crate) fn inputs(&self) -> &[Value] {
        &self.inputs
    }

    /// The step as this graph takes it: a part without the head has no outputs.
    pub fn own_share(&self, mut step: Step) -> Step {
        if self.logit_count() == 0 && !self.is_encoder() {
            step.spans.iter_mut().for_each(|span| span.outputs.clear());
        }
        step
    }

    /// The width of the entry's [`Op::Input`], if it has one.
    pub fn input_width(&self, entry: Entry) -> Option<usize> {
        self.whole.entries.iter().find(|it| it.name == entry)?.input_width
    }

    /// The width of what an [`crate::EMBEDDED_TOKEN`] stands for.
    pub fn embedding_width(&self) -> usize {
        self.whole.embedding_width
    }

    /// What a matmul by this matrix adds, for each of its rows.
    pub fn bias(&self, matrix: Weight) -> Option<&[f32]> {
        self.whole.biases.get(&matrix).map(Vec::as_slice)
    }

    /// That of the entry's [hidden states](crate::Output::hidden). Zero if it gives none.
    pub fn hidden_width(&self, entry: Entry) -> usize {
        self.whole.entries.iter().find(|it| it.name == entry).map_or(0, |it| it.hidden_width)
    }

    /// In a part, those of the other parts are empty.
    pub fn weights(&self) -> &[Tensor] {
        &self.weights
    }

    /// The width of each activation buffer.
    pub fn buffer_widths(&self) -> &[usize] {
        &self.whole.buffers.widths
    }

    pub fn buffer(&self, value: Value) -> usize {
        self.whole.buffers.of_value[value.id]
    }

    /// How often the ops of all parts name a value, the one that makes it included.
    pub fn uses(&self, value: Value) -> usize {
        self.whole.buffers.uses[value.id]
    }

    pub fn vocabulary(&self) -> usize {
        self.whole.vocabulary
    }

    /// The logits in a row: the vocabulary, or none for a part without the head.
    pub fn logit_count(&self) -> usize {
        if let Some(Op::Logits { .. }) = self.ops().last() { self.vocabulary() } else { 0 }
    }

    /// The table or the matrices of an op, each with the number of slices that it stacks.
    pub fn stacks(&self, op: &Op) -> Vec<(Weight, usize)> {
        let mut stacks: Vec<_> = op.dense_matrices().into_iter().map(|it| (it, 1)).collect();
        match op {
            Op::Embed { table, .. } => stacks.push((*table, 1)),
            Op::AddExperts { experts, .. } => {
                stacks.extend(experts.routed.matrices().map(|it| (it, experts.routes.count)));
            }
            _ => {}
        }
        stacks
    }

    pub fn weight_bytes(&self) -> usize {
        self.weights.iter().map(Tensor::size).sum()
    }
}

impl Index<Weight> for Graph {
    type Output = Tensor;

    fn index(&self, weight: Weight) -> &Tensor {
        &self.weights[weight.0]
    }
}
