//! Timing the CPU: its limits, and what hone's own kernels reach on it. Shares of a limit
//! differ too much between instruction sets to be assumed.

use std::time::{Duration, Instant};

use hone_cpu::{Cpu, Level, Options, chip_name};
pub use hone_graph::parallel::cores as threads;
use hone_graph::{CacheFormat, Cost, Op, PAGE_TOKENS, Part, Workload};
use hone_messages::Result;
use hone_placement::{AttentionRates, Backend, DeviceMemory, DeviceProfile, Rates};
use hone_tune::Tunable;
use hone_weights::TensorType;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::HostMemory;
use crate::zero_model::{ZeroModel, fastest_step};

/// For each rate, unless one step takes longer.
const TIME: Duration = Duration::from_millis(120);
const LAYER_BYTES: usize = 34 << 20;
/// Of its threads' time, what the process must have had for its timings to be trusted.
const UNDISTURBED_SHARE: f64 = 0.6;
const PREFILL_ROWS: usize = 128;

pub fn level() -> Level {
    Level::best()
}

/// Also tells whether other programs took the CPU meanwhile.
pub fn measure() -> Result<(DeviceProfile, bool)> {
    let memory = HostMemory::now();
    // Far more than the caches hold, where there is room for that.
    let layers = (2 * threads()).clamp(8, 16).min(memory.available / 4 / LAYER_BYTES).max(1);
    let model = ZeroModel { layers, width: 2048, ffn: 8192, ..ZeroModel::SMALL };
    let mut large = Benchmark::new(model, CacheFormat::K8V4)?;
    let limits = large.cpu.measure_limits();
    let bytes = large.rates(1, 0)?.bytes;
    drop(large);

    // Work is sized to the machine, so that a slow one finishes and a large one is kept busy.
    let scale = (limits.operations_per_second / 1e11).max(1.0);
    let width = ((512.0 * scale.sqrt()) as usize).next_multiple_of(256).min(3072);
    let (mut offered, mut used) = (0.0, 0.0);
    let mut multiply = |kind| -> Result<f64> {
        let heads = (width / 512).max(1) * 4;
        let model = ZeroModel { kind, layers: 2, width, ffn: 2 * width, heads };
        let mut benchmark = Benchmark::new(model, CacheFormat::K8V4)?;
        let (before, start) = (used_seconds(), Instant::now());
        let operations = benchmark.rates(PREFILL_ROWS, 0)?.operations;
        offered += start.elapsed().as_secs_f64() * threads() as f64;
        used += used_seconds() - before;
        Ok(operations)
    };
    let attend = |format| -> Result<AttentionRates> {
        let depth = ((4096.0 * scale) as usize).next_multiple_of(8 * PAGE_TOKENS).min(1 << 18);
        let mut benchmark = Benchmark::new(ZeroModel::SMALL, format)?;
        let decode = benchmark.rates(1, depth)?.operations;
        Ok(AttentionRates { decode, prefill: benchmark.rates(PREFILL_ROWS, depth / 8)?.operations })
    };
    let operations =
        [multiply(TensorType::F16)?, multiply(TensorType::Q4_0)?, multiply(TensorType::Q4K)?];
    let (byte_attention, float_attention) = (attend(CacheFormat::K8V4)?, attend(CacheFormat::F16)?);
    let rates = Some(Rates { bytes, operations, byte_attention, float_attention });
    let device = DeviceMemory::gpu(Backend::Cpu, 0, memory.total, false);
    let limits = [limits.bytes_per_second.max(bytes), limits.operations_per_second];
    let profile = DeviceProfile { rates, ..DeviceProfile::new(&chip_name(), device, limits) };
    Ok((profile, used < UNDISTURBED_SHARE * offered))
}

/// The CPU time that this process has had.
fn used_seconds() -> f64 {
    let (mut system, pid) = (System::new(), Pid::from_u32(std::process::id()));
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_cpu();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    system.process(pid).map_or(0, sysinfo::Process::accumulated_cpu_time) as f64 / 1e3
}

struct Benchmark {
    cpu: Cpu,
    format: CacheFormat,
}

impl Benchmark {
    fn new(model: ZeroModel, format: CacheFormat) -> Result<Self> {
        let options = Options { cache: format, threads: None, level: None };
        Ok(Self { cpu: Cpu::load(model.graph(), options)?, format })
    }

    /// What the fastest of some steps got done in a second.
    fn rates(&mut self, rows: usize, depth: usize) -> Result<Cost> {
        let mut work = Workload { sequences: 1, rows_each: rows, depth };
        let (seconds, mut rates) = (fastest_step(&mut self.cpu, work, 1, TIME)?, Cost::default());
        for op in self.cpu.graph().ops() {
            if let Op::KeepOutputRows { .. } = op {
                work.rows_each = 1;
            }
            let cost = self.cpu.graph().cost(op, work, self.format);
            rates.bytes += cost.bytes / seconds;
            rates.operations += cost.operations / seconds;
        }
        Ok(rates)
    }
}
