//! A step between being submitted and being collected.

use hone_graph::{MAX_OUTPUTS, RowOutput, Snapshot, Step, StepOutput};

use crate::Result;
use crate::context::{Context, Mailbox};
use crate::launch::NONE;
use crate::model::Model;
use crate::sequences::fill_snapshot;

pub struct Flight {
    pub step: Step,
    /// A token for each output, and then the [`wanted_rows`].
    pub results: Mailbox,
    pub snapshots: Vec<Mailbox>,
    pub submission: wgpu::SubmissionIndex,
}

/// The address and length of each output's logits and hidden state. Those not wanted are empty.
pub fn wanted_rows<'a>(
    model: &'a Model,
    step: &'a Step,
) -> impl Iterator<Item = (usize, usize)> + 'a {
    let Model { graph, scratch, .. } = model;
    let arrays = [(scratch.logits, graph.vocabulary()), (scratch.hidden, graph.hidden_width())];
    step.outputs().enumerate().flat_map(move |(index, (_, output, _))| {
        let row =
            move |((array, len), is_wanted)| (array + index * len, len * usize::from(is_wanted));
        arrays.into_iter().zip([output.logits, output.hidden]).map(row)
    })
}

impl Flight {
    pub fn land(&self, context: &Context, model: &Model) -> Result<StepOutput> {
        // While the step still runs, since a first write to so much memory is slow.
        let blank = |_| Snapshot(resident_zeros(model.graph.state_len()));
        let mut snapshots: Vec<_> = self.snapshots.iter().map(blank).collect();
        context.wait_for(self.submission.clone())?;
        let rows = context.read(&self.results, |words| {
            let (tokens, mut rest) = words.split_at(MAX_OUTPUTS);
            let mut lengths = wanted_rows(model, &self.step).map(|(_, len)| len);
            let mut floats = || {
                let words = lengths.next().and_then(|len| rest.split_off(..len));
                bytemuck::cast_slice(words.expect("it was counted")).to_vec()
            };
            let rows = self.step.outputs().zip(tokens).map(|((_, wanted, _), &token)| {
                let token = Some(token).filter(|&it| wanted.sampling.is_some() && it != NONE);
                RowOutput { token, logits: floats(), hidden: floats() }
            });
            rows.collect()
        })?;
        let raw = self.step.snapshots().zip(&self.snapshots);
        for (((_, len), mailbox), snapshot) in raw.zip(&mut snapshots) {
            context.read(mailbox, |raw| fill_snapshot(&model.graph, len, raw, snapshot))?;
        }
        Ok(StepOutput { rows, snapshots })
    }
}

fn resident_zeros(len: usize) -> Vec<f32> {
    const PAGE_FLOATS: usize = 1024;
    let mut zeros = vec![0.0; len];
    zeros.iter_mut().step_by(PAGE_FLOATS).for_each(|first| *first = std::hint::black_box(0.0));
    zeros
}
