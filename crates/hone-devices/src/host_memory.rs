//! The machine's total and available memory.

use std::fs;
use std::path::Path;

use hone_placement::host_reserve;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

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
        // What macOS calls available includes all that other programs hold uncompressed. Its used
        // memory is Activity Monitor's: programs', wired and compressed pages.
        let available = match cfg!(target_os = "macos") {
            true => system.total_memory().saturating_sub(system.used_memory()),
            false => system.available_memory(),
        };
        let [total, available] = [system.total_memory(), available].map(|it| it as usize);
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self { total, available }.within_groups(Path::new("/sys/fs/cgroup"), &groups)
    }

    /// What is left to the system and the user's other programs, whatever hone wants.
    pub fn reserve(self) -> usize {
        host_reserve(self.total)
    }

    /// What a loaded model may still take, which is half of the reserve too.
    pub fn room(self) -> usize {
        self.available.saturating_sub(self.reserve() / 2)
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

#[cfg(test)]
mod tests {

    use super::*;

    const GIB: usize = 1 << 30;

    #[test]
    fn a_container_counts_its_file_cache_as_available() {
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
}
