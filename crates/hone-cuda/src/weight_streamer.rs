//! Brings the host's matrices to the GPU for a large step, one op's at a time. While one op runs
//! from its tiles, the next one's rows are already crossing the bus. The first ops' tiles stay,
//! where the weight cache has memory for them. A router counts as one op with its experts, whose
//! routed stacks are left to [`crate::experts`].

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use hone_gpu::{Address, Result};
use hone_graph::{Graph, Weight};

use crate::driver::{Buffer, Context, Event, HostRegistration, Stream};
use crate::kernel_cache::KernelCache;
use crate::model::Model;
use crate::weights::streamed_matrices;

pub struct WeightStreamer {
    copies: Stream,
    arrived: Event,
    repacked: Event,
    /// The op whose rows were sent last.
    sent: Option<usize>,
    /// The ops whose tiles stay, in order.
    cached: Vec<(Range<usize>, Buffer)>,
    pinned: HashMap<Weight, HostRegistration>,
}

impl WeightStreamer {
    pub fn new(context: &Arc<Context>, graph: &Graph) -> Result<Self> {
        let matrices = graph.all_ops()[graph.streamed()].iter().flat_map(|op| op.matrices());
        let pin = |weight| Some((weight, HostRegistration::new(context, &graph[weight])?));
        Ok(Self {
            copies: Stream::new(context)?,
            arrived: Event::new(context)?,
            repacked: Event::new(context)?,
            sent: None,
            cached: Vec::new(),
            // What the system will not pin is copied more slowly.
            pinned: HashSet::<Weight>::from_iter(matrices).into_iter().filter_map(pin).collect(),
        })
    }

    /// Where kernels can read a matrix's rows in the host's memory.
    pub fn pinned_address(&self, weight: Weight) -> Option<Address> {
        self.pinned.get(&weight)?.address
    }

    /// Queues all that must happen before `op` can run on `stream`.
    pub fn fetch(
        &mut self,
        model: &Model,
        op: usize,
        (stream, kernels): (&Stream, &KernelCache),
    ) -> Result<()> {
        if op < self.cached_end() || !has_matrices(model, op) {
            return Ok(());
        }
        if self.sent != Some(op) {
            self.send(model, op)?;
        }
        stream.wait_for(&self.arrived)?;
        for weight in streamed_matrices(&model.graph, op) {
            kernels.run(stream, [&model.weights.repack_streamed(weight)])?;
        }
        stream.record(&self.repacked)?;
        let next = (op + 1..model.graph.streamed().end).find(|&op| has_matrices(model, op));
        self.send(model, next.or(self.first_absent(model)).unwrap_or(op))
    }

    /// The streamed ops before this one need nothing fetched.
    pub fn cached_end(&self) -> usize {
        self.cached.last().map_or(0, |(ops, _)| ops.end)
    }

    pub fn caches_any(&self) -> bool {
        !self.cached.is_empty()
    }

    pub fn first_absent(&self, model: &Model) -> Option<usize> {
        model.graph.streamed().find(|&op| op >= self.cached_end() && has_matrices(model, op))
    }

    /// Fetches the [first absent](Self::first_absent) op's tiles into `buffer`.
    pub fn cache(
        &mut self,
        model: &mut Model,
        op: usize,
        buffer: Buffer,
        queue: (&Stream, &KernelCache),
    ) -> Result<()> {
        model
            .weights
            .place_streamed(&streamed_matrices(&model.base.graph, op), Some(buffer.address));
        let fetched = self.fetch(model, op, queue);
        self.cached.push((model.graph.group(op), buffer));
        fetched
    }

    /// Frees the last op that is cached, which must not be running, and says which that was.
    pub fn evict_last(&mut self, model: &mut Model) -> Range<usize> {
        let (ops, _) = self.cached.pop().expect("one is cached");
        model.weights.place_streamed(&streamed_matrices(&model.base.graph, ops.start), None);
        // An earlier pass of a loop has the same matrices.
        for (ops, buffer) in &self.cached {
            let matrices = streamed_matrices(&model.base.graph, ops.start);
            model.weights.place_streamed(&matrices, Some(buffer.address));
        }
        ops
    }

    fn send(&mut self, model: &Model, op: usize) -> Result<()> {
        let (graph, weights) = (&model.graph, &model.weights);
        self.copies.wait_for(&self.repacked)?;
        for weight in streamed_matrices(graph, op) {
            let (tensor, mut address) = (&graph[weight], weights.staged(weight));
            for first in (0..tensor.rows()).step_by(tensor.adjoining_rows()) {
                let bytes = tensor.bytes(first..first + tensor.adjoining_rows());
                self.copies.upload(address, bytes)?;
                address += bytes.len();
            }
        }
        self.sent = Some(op);
        self.copies.record(&self.arrived)
    }
}

fn has_matrices(model: &Model, op: usize) -> bool {
    !streamed_matrices(&model.graph, op).is_empty()
}

impl Drop for WeightStreamer {
    fn drop(&mut self) {
        let _ = self.copies.wait();
    }
}
