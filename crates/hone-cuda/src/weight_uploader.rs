//! Brings the host's matrices to the card for a large step, one op's at a time. While one op runs
//! from its tiles, the next one's rows are already crossing the bus. The first ops' tiles stay,
//! where they have been lent memory.

use std::sync::Arc;

use crate::driver::{Buffer, Context, Event, Registration, Result, Stream};
use crate::library::Library;
use crate::plan::Model;

pub struct Streamer {
    bus: Stream,
    arrived: Event,
    repacked: Event,
    /// The op whose rows were sent last.
    sent: Option<usize>,
    /// The ops whose tiles stay, in order.
    kept: Vec<(usize, Buffer)>,
    _pinned: Vec<Registration>,
}

impl Streamer {
    pub fn new(context: &Arc<Context>, Model { graph, .. }: &Model) -> Result<Self> {
        let matrices = graph.all_ops()[graph.streamed()].iter().flat_map(|op| op.matrices());
        Ok(Self {
            bus: Stream::new(context)?,
            arrived: Event::new(context)?,
            repacked: Event::new(context)?,
            sent: None,
            kept: Vec::new(),
            // What the system will not pin is copied more slowly.
            _pinned: matrices.filter_map(|it| Registration::new(context, &graph[it])).collect(),
        })
    }

    /// Queues all that must happen before `op` can run on `stream`.
    pub fn fetch(
        &mut self,
        model: &Model,
        op: usize,
        (stream, library): (&Stream, &Library),
    ) -> Result<()> {
        if op < self.kept_end() || !has_matrices(model, op) {
            return Ok(());
        }
        if self.sent != Some(op) {
            self.send(model, op)?;
        }
        stream.follow(&self.arrived)?;
        for weight in model.graph.all_ops()[op].matrices() {
            library.run(stream, [&model.weights.unstaging(weight)].into_iter())?;
        }
        stream.mark(&self.repacked)?;
        let next = (op + 1..model.graph.streamed().end).find(|&op| has_matrices(model, op));
        self.send(model, next.or(self.first_absent(model)).unwrap_or(op))
    }

    /// The streamed ops before this one need nothing fetched.
    pub fn kept_end(&self) -> usize {
        self.kept.last().map_or(0, |(op, _)| op + 1)
    }

    pub fn keeps_any(&self) -> bool {
        !self.kept.is_empty()
    }

    pub fn first_absent(&self, model: &Model) -> Option<usize> {
        model.graph.streamed().find(|&op| op >= self.kept_end() && has_matrices(model, op))
    }

    /// Fetches the [first absent](Self::first_absent) op's tiles into `buffer`.
    pub fn keep(
        &mut self,
        model: &mut Model,
        op: usize,
        buffer: Buffer,
        queue: (&Stream, &Library),
    ) -> Result<()> {
        model.weights.settle(&model.graph.all_ops()[op], Some(buffer.address));
        let fetched = self.fetch(model, op, queue);
        self.kept.push((op, buffer));
        fetched
    }

    /// Frees the last op that is kept, which must not be running, and says which that was.
    pub fn give_up_one(&mut self, model: &mut Model) -> usize {
        let (op, _) = self.kept.pop().expect("one is kept");
        model.weights.settle(&model.graph.all_ops()[op], None);
        op
    }

    fn send(&mut self, Model { graph, weights, .. }: &Model, op: usize) -> Result<()> {
        self.bus.follow(&self.repacked)?;
        for weight in graph.all_ops()[op].matrices() {
            let (tensor, mut address) = (&graph[weight], weights.staged(weight));
            for first in (0..tensor.rows()).step_by(tensor.adjoining_rows()) {
                let bytes = tensor.bytes(first..first + tensor.adjoining_rows());
                self.bus.upload(address, bytes)?;
                address += bytes.len() as u64;
            }
        }
        self.sent = Some(op);
        self.bus.mark(&self.arrived)
    }
}

fn has_matrices(model: &Model, op: usize) -> bool {
    !model.graph.all_ops()[op].matrices().is_empty()
}

impl Drop for Streamer {
    fn drop(&mut self) {
        let _ = self.bus.wait();
    }
}
