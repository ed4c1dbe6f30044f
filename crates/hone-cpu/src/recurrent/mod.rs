//! The recurrent layers. One task takes one part of one sequence's state through all its rows, so
//! that the part stays in cache.
//!
//! Drafts run on a copy of the state. Their small inputs are kept, and those that the next step
//! accepts are run again, on the state itself.

#![allow(unsafe_code)]

mod convolution;
mod delta_net;
mod mamba;
mod pass;

use hone_graph::{Recurrent, Span, Step};

use self::pass::{Input, Pass};
use crate::memory::{Buffer, Rows, Scratch, Shared, SharedRows};
use crate::op_context::OpContext;
use crate::setting::Setting;
use crate::simd::{LANES, Simd, at_level};

/// One sequence's state in one layer.
pub struct RecurrentState {
    /// Part by part, each in the order of [`snapshot_offsets`].
    state: Buffer,
    /// The inputs of the pending drafts.
    drafts: Vec<[Vec<f32>; 4]>,
}

impl RecurrentState {
    pub fn new(layer: &Recurrent) -> Self {
        let mut state = Buffer::default();
        state.take::<f32>(layer.state_len());
        Self { state, drafts: Vec::new() }
    }

    pub fn restored(layer: &Recurrent, portable: &[f32]) -> Self {
        let mut state = Self::new(layer);
        let offsets = (0..parts(layer)).flat_map(|part| snapshot_offsets(layer, part));
        for (own, at) in state.state.take(layer.state_len()).chunks_mut(LANES).zip(offsets) {
            own.copy_from_slice(&portable[at..][..LANES]);
        }
        state
    }

    pub fn pending_drafts(&self) -> usize {
        self.drafts.len()
    }
}

/// How many equal parts of the state are independent of each other.
fn parts(layer: &Recurrent) -> usize {
    match layer {
        Recurrent::DeltaNet(net) => net.key_heads,
        Recurrent::Mamba(mamba) => mamba.groups,
        Recurrent::ShortConv(conv) => conv.width / convolution::part_width(conv),
        Recurrent::Delay { .. } => 1,
    }
}

/// Where each vector of a part lies in the portable state.
fn snapshot_offsets(layer: &Recurrent, part: usize) -> Vec<usize> {
    match layer {
        Recurrent::DeltaNet(net) => delta_net::snapshot_offsets(net, part),
        Recurrent::Mamba(layer) => mamba::snapshot_offsets(layer, part),
        Recurrent::ShortConv(conv) => convolution::snapshot_offsets(conv, part),
        Recurrent::Delay { width } => (0..*width).step_by(LANES).collect(),
    }
}

impl Pass<'_> {
    /// Takes the inputs through the state, `chunk` rows at a time.
    #[inline(always)]
    fn run<S: Simd>(
        self,
        s: S,
        layer: &Recurrent,
        chunk: usize,
        state: &mut [f32],
        working: &mut Buffer,
    ) {
        for (index, inputs) in self.inputs.chunks(chunk).enumerate() {
            let results = self.results.map(|(first, output)| (first + index * chunk, output));
            let pass = Self { inputs, results, ..self };
            s.enter(
                #[inline(always)]
                || match layer {
                    Recurrent::DeltaNet(net) => pass.delta_net(s, net, state, working),
                    Recurrent::Mamba(mamba) => pass.mamba(s, mamba, state, working),
                    Recurrent::ShortConv(conv) => pass.short_conv(s, conv, state),
                    Recurrent::Delay { .. } => pass.delay(state),
                },
            );
        }
    }

    fn delay(self, state: &mut [f32]) {
        for (row, [input, ..]) in self.inputs.iter().enumerate() {
            // SAFETY: the whole row is this part's.
            if let Some(output) = unsafe { self.output(row, 0, state.len()) } {
                output.copy_from_slice(state);
            }
            state.copy_from_slice(input);
        }
    }
}

/// What the tasks of one span share.
struct Sequence<'a> {
    span: &'a Span,
    first_row: usize,
    state: Shared<'a, f32>,
    accepted: Vec<Input<'a>>,
    rows: Vec<Input<'a>>,
    snapshots: Vec<Shared<'a, f32>>,
}

/// `states` has one for each span, and `snapshots` this layer's part of each one asked for.
pub fn run(
    cx: &mut OpContext,
    layer: &Recurrent,
    step: &Step,
    inputs: &[&Rows],
    states: &mut [&mut RecurrentState],
    snapshots: Vec<&mut [f32]>,
    output: &mut Rows,
) {
    let inputs_of =
        |row| std::array::from_fn(|at| inputs.get(at).map_or(&[][..], |it| it.row(row)));
    let mut snapshots = snapshots.into_iter().map(Shared::new);
    let mut sequences = Vec::new();
    for ((span, rows), state) in step.spans_with_rows().zip(states.iter_mut()) {
        let accepted = state.drafts[..span.accepted_drafts].iter();
        sequences.push(Sequence {
            span,
            first_row: rows.start,
            state: Shared::new(state.state.take(layer.state_len())),
            accepted: accepted.map(|kept| kept.each_ref().map(Vec::as_slice)).collect(),
            rows: rows.map(inputs_of).collect(),
            snapshots: snapshots.by_ref().take(span.snapshots.len()).collect(),
        });
    }
    let (setting, weights, parts) = (cx.setting, cx.weights, parts(layer));
    let output = output.resize(step.rows(), layer.output_width()).share();
    cx.for_each(sequences.len() * parts, &|task, scratch| {
        let sequence = &sequences[task / parts];
        let replay =
            Pass { weights, part: task % parts, inputs: &sequence.accepted, results: None };
        let Setting { level, rows, .. } = setting;
        at_level!(level, |s| sequence.advance(s, layer, replay, rows, &output, scratch));
    });
    for ((span, rows), state) in step.spans_with_rows().zip(states) {
        let drafts = rows.end - span.drafts..rows.end;
        state.drafts = drafts.map(|row| inputs_of(row).map(<[f32]>::to_vec)).collect();
    }
}

impl Sequence<'_> {
    /// `replay` is the pass of the accepted drafts.
    #[inline(always)]
    fn advance<S: Simd>(
        &self,
        s: S,
        layer: &Recurrent,
        replay: Pass,
        chunk: usize,
        output: &SharedRows,
        [copy, working, ..]: &mut Scratch,
    ) {
        let (span, part, len) = (self.span, replay.part, layer.state_len() / parts(layer));
        let pass = |start: usize, end: usize| {
            let results = Some((self.first_row + start, output));
            Pass { inputs: &self.rows[start..end], results, ..replay }
        };
        // SAFETY: this part of this sequence is this task's.
        let state = unsafe { self.state.part(part * len..(part + 1) * len) };
        if span.position == 0 {
            state.fill(0.0);
        } else {
            replay.run(s, layer, chunk, state, working);
        }
        let kept = self.rows.len() - span.drafts;
        let mut start = 0;
        for (index, end) in span.snapshots.iter().map(|row| row + 1).chain([kept]).enumerate() {
            pass(start, end).run(s, layer, chunk, state, working);
            if let Some(snapshot) = self.snapshots.get(index) {
                for (own, at) in state.chunks(LANES).zip(snapshot_offsets(layer, part)) {
                    // SAFETY: parts share nothing of the state.
                    unsafe { snapshot.part(at..at + LANES) }.copy_from_slice(own);
                }
            }
            start = end;
        }
        if span.drafts > 0 {
            copy.take(len).copy_from_slice(state);
            pass(kept, self.rows.len()).run(s, layer, chunk, copy.take(len), working);
        }
    }
}
