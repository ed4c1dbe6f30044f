//! A step's part in caching the host's experts: which way it runs them, and launching it whole.

use std::ops::Range;
use std::sync::Arc;

use hone_gpu::Result;
use hone_graph::{DeviceError, Entry, SharedPart};

use crate::device::CudaDevice;
use crate::driver::{Buffer, Context};
use crate::experts::{
    Balance, ExpertCache, ExpertLimits, ExpertLog, ExpertStreamer, MissServer, StackLayout, Ticket,
};
use crate::memory_needs::LEAST_ROWS;
use crate::shape::Shape;

pub struct HostedExperts {
    pub cache: ExpertCache,
    pub streamer: ExpertStreamer,
    pub host: Option<SharedPart>,
    server: Option<MissServer>,
    /// A step that leaves misses to the CPU, and its ops so far. No other part comes between them,
    /// so they go out together.
    deferred: Option<(Shape, Vec<Range<usize>>)>,
    ticket: Option<Ticket>,
    log: Option<ExpertLog>,
    balance: Balance,
    fixed_bus_share: Option<f32>,
}

impl HostedExperts {
    pub fn new(
        context: &Arc<Context>,
        layout: &StackLayout,
        limits: ExpertLimits,
    ) -> Result<Option<Self>> {
        if layout.layers.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self {
            cache: ExpertCache::new(context, layout, limits.most_cached.unwrap_or(usize::MAX))?,
            streamer: ExpertStreamer::new(context)?,
            host: None,
            server: None,
            deferred: None,
            ticket: None,
            log: ExpertLog::if_wanted(),
            balance: Balance::default(),
            fixed_bus_share: limits.bus_share,
        }))
    }

    /// Whether the ops will be launched later.
    pub fn defer(&mut self, ops: &Range<usize>) -> bool {
        self.deferred.as_mut().map(|(_, deferred)| deferred.push(ops.clone())).is_some()
    }

    /// For a step that has ended.
    pub fn check(&self) -> Result<()> {
        self.server.iter().try_for_each(MissServer::check)
    }
}

impl CudaDevice {
    /// Forgets a step that was begun and not finished. None of its ops may be running.
    pub(crate) fn reset_experts(&mut self) {
        self.model.weights.stacks.mailbox = None;
        if let Some(experts) = &mut self.experts {
            (experts.deferred, experts.ticket) = (None, None);
        }
    }

    pub(crate) fn find_pinned_experts(&mut self) {
        let fetches = self.experts.as_ref().is_some_and(|it| it.fixed_bus_share != Some(0.0));
        for stack in self.model.weights.stacks.layers.iter_mut().flat_map(|it| &mut it.stacks) {
            stack.pinned = self.weight_streamer.pinned_address(stack.weight).filter(|_| fetches);
        }
    }

    pub(crate) fn take_streaming_memory(&mut self) -> Result<()> {
        self.resize_passage(self.model.weights.stacks.per_layer)
    }

    /// Keeps what small steps fetch into. Without even that, the CPU takes all of their misses.
    pub(crate) fn free_streaming_memory(&mut self) -> Result<()> {
        match self.resize_passage(self.model.weights.stacks.fetching_room()) {
            Err(DeviceError::OutOfMemory { .. }) => Ok(()),
            outcome => outcome,
        }
    }

    fn resize_passage(&mut self, room: usize) -> Result<()> {
        let layout = &mut self.model.weights.stacks;
        let Some(experts) = self.experts.as_mut().filter(|_| layout.room != room) else {
            return Ok(());
        };
        if layout.room > 0 {
            self.stream.wait()?;
            experts.streamer.set_memory(None)?;
            (layout.room, self.is_gpu_full) = (0, false);
        }
        // They hold its address.
        self.graphs.clear();
        let memory = Buffer::new(&self.context, "a step", layout.passage_bytes(room))?;
        (layout.passage, layout.room) = (memory.address, room);
        experts.streamer.set_memory(Some(memory))
    }

    /// Readies a begun step, which runs some of the host's ops if it `streams` or `keeps` any.
    pub(crate) fn prepare_experts(
        &mut self,
        shape: Shape,
        streams: bool,
        keeps: bool,
    ) -> Result<()> {
        let Some(experts) = self.experts.as_mut().filter(|_| shape.entry == Entry::DECODE) else {
            return Ok(());
        };
        let layout = &mut self.model.weights.stacks;
        if streams {
            experts.log.iter_mut().for_each(ExpertLog::interrupt);
            experts.streamer.start_again(&self.stream)?;
            return experts.cache.update_now(layout, (&self.stream, &self.kernels));
        }
        let Some(host) = experts.host.as_ref().filter(|_| keeps) else { return Ok(()) };
        let server = match &mut experts.server {
            Some(server) if server.rows >= shape.rows => server,
            outgrown => {
                self.stream.wait()?;
                outgrown.iter().try_for_each(MissServer::check)?;
                self.graphs.clear();
                // A new mailbox counts its requests from zero.
                self.stream.clear(layout.handover(), size_of::<u32>())?;
                let rows = shape.rows.next_power_of_two().max(LEAST_ROWS);
                outgrown.insert(MissServer::start(
                    &self.context,
                    host.clone(),
                    layout.layers.clone(),
                    rows,
                )?)
            }
        };
        let ((waited, bus), cpu) = (experts.cache.take_totals(), server.take_work());
        let measured = experts.balance.bus_share_after(bus, cpu);
        server.set_bus_share(experts.fixed_bus_share.unwrap_or(measured));
        experts.log.iter_mut().for_each(|it| it.note_step([bus, cpu], waited, &mut experts.cache));
        layout.mailbox = Some(server.addresses());
        (experts.ticket, experts.deferred) = (Some(server.ticket()), Some((shape, Vec::new())));
        experts.cache.prepare_batch(&self.stream)
    }

    /// Queues the experts that a streamed group of ops lacks.
    pub(crate) fn stream_experts(&mut self, ops: Range<usize>) -> Result<()> {
        self.experts.iter_mut().try_for_each(|HostedExperts { streamer, cache, .. }| {
            streamer.fetch(
                (&self.model.weights.stacks, cache),
                ops.clone(),
                (&self.stream, &self.kernels),
            )
        })
    }

    pub(crate) fn launch_deferred(&mut self) -> Result<()> {
        let deferred = self.experts.as_mut().and_then(|it| it.deferred.as_mut());
        let Some((shape, runs)) = deferred.map(|(shape, runs)| (*shape, std::mem::take(runs)))
        else {
            return Ok(());
        };
        let runs = Vec::from_iter(runs.into_iter().filter(|it| !it.is_empty()));
        let (Some(first), Some(last)) = (runs.first(), runs.last()) else { return Ok(()) };
        // Beyond all ops, so that it names no plan of a single run.
        let beyond = self.model.graph.all_ops().len();
        self.launch_runs(shape, beyond + first.start..beyond + last.end, &runs)
    }

    /// After a step's last launch. The ticket is to be held until the step has ended.
    pub(crate) fn finish_experts(&mut self, shape: Shape) -> Result<Option<Ticket>> {
        let Some(experts) = self.experts.as_mut().filter(|_| shape.entry == Entry::DECODE) else {
            return Ok(None);
        };
        let layout = &self.model.weights.stacks;
        if experts.deferred.take().is_some() {
            experts.cache.send_batch(layout, &self.kernels)?;
        }
        experts.cache.fetch_uses(layout, &self.stream)?;
        Ok(experts.ticket.take())
    }
}
