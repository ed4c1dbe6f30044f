//! Reading a model's weights onto the devices of its plan, and joining those into one.

use hone_devices::{OpenDevice, open_device};
use hone_graph::{CacheFormat, Device, Graph, Part};
use hone_messages::Result;
use hone_split::{HOST, Partition, Split};

use crate::Plan;

/// A model on the devices of its layout, before those work as one.
pub struct Shards {
    pub partition: Option<Partition>,
    pub opened: Vec<OpenDevice>,
}

impl Shards {
    pub fn warm_up(&mut self) -> Result<()> {
        self.opened.iter_mut().try_for_each(|part| part.device.warm_up())
    }
}

impl Plan {
    /// What each of the layout's devices runs.
    pub(crate) fn graphs(&self) -> Vec<Graph> {
        self.partition().map_or_else(|| vec![self.graph.clone()], |it| it.parts)
    }

    fn partition(&self) -> Option<Partition> {
        let streams = |part: usize| self.layout.shares[part].device.backend.streams();
        Some(Partition::new(&self.graph, self.layout.placement.as_ref()?, streams))
    }

    /// Reads the weights. Each device has its default settings.
    pub(crate) fn open(&self, format: CacheFormat) -> Result<Shards> {
        let mut partition = self.partition();
        let mut held = partition.iter_mut().filter(|_| !self.layout.is_paged());
        held.try_for_each(Partition::hold_streamed_weights)?;
        let graphs = partition.as_ref().map_or_else(|| self.graphs(), |it| it.parts.clone());
        let places = self.layout.shares.iter().map(|share| &share.device).zip(graphs);
        let open = |(device, graph)| {
            // With all the capacity that is free, of which the layout may have planned for less.
            let device =
                self.devices.gpus.iter().find(|it| it.is_same_device(device)).unwrap_or(device);
            open_device(
                device,
                graph,
                format,
                &self.settings,
                self.record.fallback(device).kernels(),
            )
        };
        let mut opened = places.map(open).collect::<Result<Vec<_>>>()?;
        opened[HOST].device.leave_in_file(self.layout.shares[HOST].paged_bytes);
        Ok(Shards { partition, opened })
    }

    pub(crate) fn join(&self, mut parts: Shards, format: CacheFormat) -> Result<Box<dyn Device>> {
        let Some(partition) = parts.partition else { return Ok(parts.opened.remove(0).device) };
        let parts = parts.opened.into_iter().map(|it| it.device as Box<dyn Part>).collect();
        let mut split = Split::new(partition, parts, format);
        // Streaming would read every expert from the disk, and push the most used out of memory.
        if !self.layout.is_paged() {
            split.measure_streaming()?;
        }
        if self.layout.caches_weights() {
            split.keep_up_to(usize::MAX);
        }
        Ok(Box::new(split))
    }
}
