//! A step between being submitted and being collected.

use std::sync::Arc;

use hone_graph::{MAX_OUTPUTS, RowOutput, Snapshot, Step, StepOutput};

use crate::driver::{Address, Buffer, Context, Event, Pinned, Result, Stream, zeros_in_huge_pages};
use crate::plan::Model;
use crate::porters::Porters;

pub const FIRST_TABLE_BYTES: usize = 1 << 20;
const TOKEN_BYTES: usize = MAX_OUTPUTS * size_of::<u32>();
const NO_TOKEN: u32 = u32::MAX;

/// Its memory serves one step after another.
pub struct Flight {
    pub step: Step,
    pub snapshots: Vec<Buffer>,
    tables: Pinned,
    /// The tokens, then each output's logits and hidden state where it asked for them.
    results: Pinned,
    done: Event,
}

impl Flight {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Ok(Self {
            step: Step { spans: Vec::new() },
            snapshots: Vec::new(),
            tables: Pinned::new(context, FIRST_TABLE_BYTES)?,
            results: Pinned::new(context, TOKEN_BYTES)?,
            done: Event::new(context)?,
        })
    }

    /// For a step's results and snapshots.
    pub fn make_room(&mut self, step: &Step, context: &Arc<Context>, model: &Model) -> Result<()> {
        while self.snapshots.len() < step.snapshots().count() {
            self.snapshots.push(Buffer::new(context, "a snapshot", snapshot_bytes(model))?);
        }
        grow(&mut self.results, downloads(model, step).map(|(_, len)| len).sum(), context)
    }

    pub fn send_tables(
        &mut self,
        tables: &[u8],
        to: Address,
        context: &Arc<Context>,
        stream: &Stream,
    ) -> Result<()> {
        grow(&mut self.tables, tables.len(), context)?;
        self.tables.bytes()[..tables.len()].copy_from_slice(tables);
        stream.start_upload(to, &mut self.tables, tables.len())
    }

    /// Follows the step's last kernel.
    pub fn start_downloads(&mut self, model: &Model, stream: &Stream) -> Result<()> {
        let mut at = 0;
        for (address, len) in downloads(model, &self.step).filter(|&(_, len)| len > 0) {
            stream.start_download(&mut self.results, at..at + len, address)?;
            at += len;
        }
        stream.mark(&self.done)
    }

    /// Snapshots come by `porters`, so that they need not wait for later steps.
    pub fn land(&mut self, model: &Model, porters: &mut Porters) -> Result<StepOutput> {
        let blank = |_| Snapshot(zeros_in_huge_pages(model.graph.state_len()));
        let mut snapshots: Vec<_> = self.step.snapshots().map(blank).collect();
        self.done.wait()?;
        let mut rest = &*self.results.bytes();
        let mut lengths = downloads(model, &self.step).map(|(_, len)| len);
        let mut next =
            || lengths.next().and_then(|len| rest.split_off(..len)).expect("it was counted");
        let tokens: &[u32] = bytemuck::cast_slice(next());
        let rows = self.step.outputs().zip(tokens).map(|((_, wanted, _), &token)| {
            let token = Some(token).filter(|&token| wanted.sampling.is_some() && token != NO_TOKEN);
            let mut floats = || bytemuck::cast_slice(next()).to_vec();
            RowOutput { token, logits: floats(), hidden: floats() }
        });
        let rows = rows.collect();
        for (Snapshot(state), buffer) in snapshots.iter_mut().zip(&self.snapshots) {
            porters.download(bytemuck::cast_slice_mut(state), buffer.address)?;
        }
        Ok(StepOutput { rows, snapshots })
    }
}

pub fn snapshot_bytes(model: &Model) -> usize {
    model.graph.state_len() * size_of::<f32>()
}

fn grow(buffer: &mut Pinned, len: usize, context: &Arc<Context>) -> Result<()> {
    if buffer.len < len {
        *buffer = Pinned::new(context, len.next_power_of_two())?;
    }
    Ok(())
}

/// The address and length of everything in a flight's results, in order.
fn downloads(model: &Model, step: &Step) -> impl Iterator<Item = (Address, usize)> {
    let Model { graph, scratch, .. } = model;
    let arrays = [
        (scratch.logits, graph.vocabulary() * 4),
        (scratch.hidden_states, graph.hidden_width() * 4),
    ];
    let rows = step.outputs().enumerate().flat_map(move |(index, (_, output, _))| {
        let row = move |((array, len), wanted)| {
            (array + (index * len) as Address, if wanted { len } else { 0 })
        };
        arrays.into_iter().zip([output.logits, output.hidden]).map(row)
    });
    [(scratch.chosen, TOKEN_BYTES)].into_iter().chain(rows)
}
