//! Keeping a model's context within the memory that the machine has free.

use std::sync::Arc;

use hone_devices::HostMemory;
use hone_graph::{
    Device, DeviceError, PAGE_TOKENS, PageId, PendingSnapshot, Slot, Snapshot, Step, StepOutput,
};

/// Makes a host device run out of memory before the system does. A system promises any amount,
/// and then swaps or kills, where the engine could have evicted, preempted or refused.
pub struct MemoryGuard {
    device: Box<dyn Device>,
    page_bytes: usize,
    state_bytes: usize,
    memory: fn() -> HostMemory,
}

impl MemoryGuard {
    pub fn new(
        device: Box<dyn Device>,
        config: &hone_engine::Config,
        memory: fn() -> HostMemory,
    ) -> Self {
        Self { device, page_bytes: config.page_bytes, state_bytes: config.state_bytes, memory }
    }

    fn ensure_room(&self, step: &Step) -> Result<(), DeviceError> {
        let spans = step.spans.iter().map(|span| {
            let pages = span.end().div_ceil(PAGE_TOKENS) - span.position.div_ceil(PAGE_TOKENS);
            pages * self.page_bytes + span.snapshots.len() * self.state_bytes
        });
        let needed = spans.sum();
        if needed > 0 {
            let free = (self.memory)().room();
            if needed > free {
                return Err(DeviceError::OutOfMemory { what: "more context", needed, free });
            }
        }
        Ok(())
    }
}

impl Device for MemoryGuard {
    fn submit(&mut self, step: Step) -> Result<(), DeviceError> {
        self.ensure_room(&step)?;
        self.device.submit(step)
    }

    fn takes_late_masks(&self) -> bool {
        self.device.takes_late_masks()
    }

    fn submit_before_masks(&mut self, step: Step) -> Result<(), DeviceError> {
        self.ensure_room(&step)?;
        self.device.submit_before_masks(step)
    }

    fn send_masks(&mut self, masks: &[Option<Arc<[u32]>>]) -> Result<(), DeviceError> {
        self.device.send_masks(masks)
    }

    fn max_rows(&self) -> usize {
        self.device.max_rows()
    }

    fn efficient_rows(&self) -> usize {
        self.device.efficient_rows()
    }

    fn precise_rows(&self) -> usize {
        self.device.precise_rows()
    }

    fn is_asynchronous(&self) -> bool {
        self.device.is_asynchronous()
    }

    fn collect(&mut self) -> Result<StepOutput, DeviceError> {
        self.device.collect()
    }

    fn collect_promptly(&mut self) -> Result<StepOutput<PendingSnapshot>, DeviceError> {
        self.device.collect_promptly()
    }

    fn restore(&mut self, slot: Slot, len: usize, snapshot: &Snapshot) -> Result<(), DeviceError> {
        self.device.restore(slot, len, snapshot)
    }

    fn read_page(&mut self, page: PageId, to: &mut Vec<u8>) -> Result<(), DeviceError> {
        self.device.read_page(page, to)
    }

    fn write_page(&mut self, page: PageId, bytes: &[u8]) -> Result<(), DeviceError> {
        self.device.write_page(page, bytes)
    }

    fn copy_page(&mut self, from: PageId, to: PageId) -> Result<(), DeviceError> {
        self.device.copy_page(from, to)
    }

    fn release_pages(&mut self, pages: &[PageId]) {
        self.device.release_pages(pages);
    }

    fn release_slot(&mut self, slot: Slot) {
        self.device.release_slot(slot);
    }

    fn is_short_of_memory(&mut self) -> bool {
        self.device.is_short_of_memory()
    }

    fn drop_cached_weights(&mut self) -> Result<bool, DeviceError> {
        self.device.drop_cached_weights()
    }
}

#[cfg(test)]
mod tests {
    use hone_engine::{Config, Engine, Event, Failure, Request};
    use hone_graph::CacheFormat;
    use hone_graph::reference::Reference;
    use hone_testkit::preset_graph;

    use super::*;

    #[test]
    fn a_request_is_refused_before_the_system_runs_out() {
        let graph = preset_graph("tiny-llama", "q4_k_m");
        let config = Config::new(&graph, CacheFormat::F16, 4096);
        let device = Box::new(Reference::new(graph, CacheFormat::F16));
        let memory = || HostMemory { total: 0, available: 1000 };
        let engine = Engine::start(Box::new(MemoryGuard::new(device, &config, memory)), config);
        let events = engine.generate(Request { prompt: vec![1; 9], ..Request::default() });
        assert!(matches!(events.unwrap().last(), Some(Event::Failed(Failure::OutOfMemory(_)))));
        assert!(engine.is_running());
    }
}
