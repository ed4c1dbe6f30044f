//! The memory of a server on this machine, with its children's, on the host and on NVIDIA GPUs.

use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use hone_messages::{Error, Result};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// Asking takes a little of the CPU that the server may be using.
const INTERVAL: Duration = Duration::from_millis(500);

pub struct Process(Pid);

#[derive(Clone, Copy)]
pub struct Usage {
    pub before: usize,
    pub peak: usize,
}

impl Process {
    pub fn new(pid: u32) -> Result<Self> {
        let process = Self(Pid::from_u32(pid));
        if process.bytes() == 0 {
            return Err(Error::new(format!("there is no process {pid}")).hint("check --pid"));
        }
        Ok(process)
    }

    fn bytes(&self) -> usize {
        let (mut system, wanted) = (System::new(), ProcessRefreshKind::nothing().without_tasks());
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted.with_memory());
        let is_ours = |pid: Pid| {
            let ancestors = std::iter::successors(Some(pid), |&pid| system.process(pid)?.parent());
            ancestors.take(system.processes().len()).any(|ancestor| ancestor == self.0)
        };
        let resident = system.processes().iter().map(|(&pid, it)| (pid, it.memory() as usize));
        resident.chain(on_cards()).filter(|it| is_ours(it.0)).map(|it| it.1).sum()
    }
}

pub fn watch<T>(process: Option<&Process>, work: impl FnOnce() -> T) -> (T, Option<Usage>) {
    let Some(process) = process else { return (work(), None) };
    let (before, (working, finished)) = (process.bytes(), mpsc::channel::<()>());
    thread::scope(|scope| {
        let sampler = scope.spawn(move || {
            let mut peak = before;
            while finished.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(process.bytes());
            }
            peak.max(process.bytes())
        });
        let result = work();
        drop(working);
        (result, sampler.join().ok().map(|peak| Usage { before, peak }))
    })
}

/// Empty without NVIDIA's tool.
fn on_cards() -> Vec<(Pid, usize)> {
    let query = ["--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"];
    let output = Command::new("nvidia-smi").args(query).output().map(|it| it.stdout);
    let entry = |line: &str| {
        let (pid, mebibytes) = line.split_once(',')?;
        Some((pid.trim().parse().ok()?, (mebibytes.trim().parse::<u32>().ok()? as usize) << 20))
    };
    String::from_utf8_lossy(&output.unwrap_or_default()).lines().filter_map(entry).collect()
}
