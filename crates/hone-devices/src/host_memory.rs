//! How much memory there is, and how a model shares it out.

use std::fs;
use std::path::Path;

use hone_catalog::Layout;
use hone_graph::{Device, DeviceError, PAGE_TOKENS, PageId, Slot, Snapshot, Step, StepOutput};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// All the memory that hone may use.
    pub limit: usize,
    /// The weights and working memory.
    pub fixed: usize,
    /// With a sequence that fills the window.
    pub least: usize,
    pub window: usize,
}

impl Budget {
    pub fn of(layout: &Layout) -> Self {
        let (fixed, least) = (layout.sum(|it| it.fixed_bytes), layout.sum(|it| it.memory_bytes));
        Self { limit: fixed + layout.context_bytes, fixed, least, window: layout.window }
    }

    /// What is left for context when the model has `share` of the limit.
    pub fn context_bytes(&self, share: usize) -> usize {
        share.min(self.limit).max(self.least) - self.fixed
    }
}

/// The machine's memory, or its container's where that is less.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostMemory {
    pub total: usize,
    /// File cache that the system can drop counts as available.
    pub available: usize,
}

impl HostMemory {
    pub fn now() -> Self {
        let wanted = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
        let system = System::new_with_specifics(wanted);
        let [total, available] =
            [system.total_memory(), system.available_memory()].map(|it| it as usize);
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self { total, available }.within_groups(Path::new("/sys/fs/cgroup"), &groups)
    }

    /// What is left to the system and the user's other programs, whatever hone wants.
    pub fn reserve(self) -> usize {
        hone_catalog::host_reserve(self.total)
    }

    /// Applies the limits of the control groups that `groups` lists, and of their ancestors.
    fn within_groups(mut self, root: &Path, groups: &str) -> Self {
        for line in groups.lines() {
            let (root, [limit, used, prefix]) = match line.split(':').nth(1) {
                Some("") => (root.to_owned(), ["memory.max", "memory.current", ""]),
                Some("memory") => (
                    root.join("memory"),
                    ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_"],
                ),
                _ => continue,
            };
            let group = line.splitn(3, ':').nth(2).unwrap_or_default().trim_start_matches('/');
            for folder in Path::new(group).ancestors().map(|group| root.join(group)) {
                let number = |file: &str, label: &str| -> Option<usize> {
                    let text = fs::read_to_string(folder.join(file)).ok()?;
                    text.lines().find_map(|line| line.strip_prefix(label))?.parse().ok()
                };
                if let Some(limit) = number(limit, "") {
                    let cache = |kind| number("memory.stat", &format!("{prefix}{kind}_file "));
                    let cache = cache("active").unwrap_or(0) + cache("inactive").unwrap_or(0);
                    let used = number(used, "").unwrap_or(0).saturating_sub(cache);
                    self.total = self.total.min(limit);
                    self.available = self.available.min(limit.saturating_sub(used));
                }
            }
        }
        self
    }
}

/// Makes a host device run out of memory before the system does. A system promises any amount,
/// and then swaps or kills, where the engine could have evicted, preempted or refused.
pub struct Guard {
    device: Box<dyn Device>,
    page_bytes: usize,
    state_bytes: usize,
    memory: fn() -> HostMemory,
}

impl Guard {
    pub fn new(
        device: Box<dyn Device>,
        config: &hone_engine::Config,
        memory: fn() -> HostMemory,
    ) -> Self {
        Self { device, page_bytes: config.page_bytes, state_bytes: config.state_bytes, memory }
    }
}

impl Device for Guard {
    fn submit(&mut self, step: Step) -> Result<(), DeviceError> {
        let spans = step.spans.iter().map(|span| {
            let pages = span.end().div_ceil(PAGE_TOKENS) - span.position.div_ceil(PAGE_TOKENS);
            pages * self.page_bytes + span.snapshots.len() * self.state_bytes
        });
        let needed = spans.sum();
        if needed > 0 {
            let memory = (self.memory)();
            let free = memory.available.saturating_sub(memory.reserve() / 2);
            if needed > free {
                return Err(DeviceError::OutOfMemory { what: "more context", needed, free });
            }
        }
        self.device.submit(step)
    }

    fn max_rows(&self) -> usize {
        self.device.max_rows()
    }

    fn is_asynchronous(&self) -> bool {
        self.device.is_asynchronous()
    }

    fn collect(&mut self) -> Result<StepOutput, DeviceError> {
        self.device.collect()
    }

    fn restore(&mut self, slot: Slot, len: usize, snapshot: &Snapshot) -> Result<(), DeviceError> {
        self.device.restore(slot, len, snapshot)
    }

    fn read_page(&mut self, page: PageId) -> Result<Vec<u8>, DeviceError> {
        self.device.read_page(page)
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
}

#[cfg(test)]
mod tests {
    use hone_engine::{Config, Engine, Event, Failure, Request};
    use hone_graph::CacheFormat;
    use hone_graph::reference::Reference;
    use hone_testkit::preset_graph;

    use super::*;

    const GIB: usize = 1 << 30;

    #[test]
    fn m3_a_container_counts_its_file_cache_as_available() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("pod/memory.max", format!("{}\n", 8 * GIB)),
            ("pod/memory.current", format!("{}\n", 7 * GIB)),
            ("pod/memory.stat", format!("active_file {GIB}\ninactive_file {}\n", 5 * GIB)),
            ("pod/app/memory.max", "max\n".into()),
            ("memory/memory.limit_in_bytes", format!("{}\n", 4 * GIB)),
        ];
        for (name, text) in files {
            fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            fs::write(root.path().join(name), text).unwrap();
        }
        let within = |available, groups| {
            let memory =
                HostMemory { total: 64 * GIB, available }.within_groups(root.path(), groups);
            [memory.total / GIB, memory.available / GIB]
        };
        assert_eq!(within(50 * GIB, "0::/pod/app\n"), [8, 7]);
        assert_eq!(within(2 * GIB, "0::/pod/app\n"), [8, 2]);
        assert_eq!(within(50 * GIB, "3:cpu:/\n2:memory:/docker/abc\n"), [4, 4]);
        assert_eq!(within(50 * GIB, "0::/\n"), [64, 50]);
    }

    #[test]
    fn the_window_is_what_the_limit_holds() {
        let graph = preset_graph("tiny-llama", "q4_k_m");
        let needs = hone_catalog::Needs::of(&graph, CacheFormat::F16);
        let budget = |limit| {
            let limits = hone_catalog::Limits { memory: Some(limit), ..Default::default() };
            Budget::of(&limits.rooms(GIB, &[]).unwrap().lay_out(&needs, 1 << 20, 1 << 20))
        };
        assert_eq!(budget(64 * GIB).window, 1 << 20);
        let tight = budget(GIB / 4);
        assert!(tight.window < 1 << 20 && tight.least <= GIB / 4);
        assert_eq!(budget(tight.fixed).window, 0);
    }

    #[test]
    fn m4_a_request_is_refused_before_the_system_runs_out() {
        let graph = preset_graph("tiny-llama", "q4_k_m");
        let config = Config::new(&graph, CacheFormat::F16, 4096);
        let device = Box::new(Reference::new(graph, CacheFormat::F16));
        let memory = || HostMemory { total: 0, available: 1000 };
        let engine = Engine::start(Box::new(Guard::new(device, &config, memory)), config);
        let events = engine.generate(Request { prompt: vec![1; 9], ..Request::default() });
        assert!(matches!(events.unwrap().last(), Some(Event::Failed(Failure::OutOfMemory(_)))));
        assert!(engine.is_running());
    }
}
