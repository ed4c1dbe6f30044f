//! Timing the CPU: its limits, and what hone's own kernels reach on it. Shares of a limit
//! differ too much between instruction sets to be assumed.

use std::num::NonZero;
use std::time::{Duration, Instant};

use hone_cpu::{Cpu, Level, Options};
use hone_graph::{CacheFormat, Cost, Device, Graph, Output, PAGE_TOKENS, Span, Step, Workload};
use hone_messages::Result;
use hone_placement::{AttentionRates, Backend, DeviceProfile, Rates};
use hone_tune::Tunable;
use hone_weights::TensorType;
use sysinfo::{CpuRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

use crate::HostMemory;
use crate::zero_model::ZeroModel;

/// For each rate, unless one step takes longer.
const TIME: Duration = Duration::from_millis(120);
const LAYER_BYTES: usize = 34 << 20;
/// Of its threads' time, what the process must have had for its timings to be trusted.
const UNDISTURBED_SHARE: f64 = 0.6;
const PREFILL_ROWS: usize = 128;

pub fn name() -> String {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    system.cpus().first().map_or("unknown processor", |cpu| cpu.brand().trim()).into()
}

pub fn level() -> Level {
    Level::available().pop().unwrap_or(Level::Portable)
}

pub fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// Also tells whether other programs took the CPU meanwhile.
pub fn measure() -> Result<(DeviceProfile, bool)> {
    let memory = HostMemory::now();
    // Far more than the caches hold, where there is room for that.
    let layers = (2 * threads()).clamp(8, 16).min(memory.available / 4 / LAYER_BYTES).max(1);
    let mut large = Benchmark::new(
        ZeroModel { layers, width: 2048, ffn: 8192, ..ZeroModel::SMALL },
        CacheFormat::K8V4,
    )?;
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
    let device = DeviceProfile {
        backend: Backend::Cpu,
        number: 0,
        name: name(),
        memory_bytes: memory.total,
        unified: false,
        bytes_per_second: limits.bytes_per_second.max(bytes),
        operations_per_second: limits.operations_per_second,
        overlaps_kernels: false,
        rates: Some(Rates { bytes, operations, byte_attention, float_attention }),
    };
    Ok((device, used < UNDISTURBED_SHARE * offered))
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
    graph: Graph,
    format: CacheFormat,
}

impl Benchmark {
    fn new(model: ZeroModel, format: CacheFormat) -> Result<Self> {
        let graph = model.graph()?;
        let cpu = Cpu::load(graph.clone(), Options { cache: format, threads: None, level: None })?;
        Ok(Self { cpu, graph, format })
    }

    /// What the fastest of some steps got done in a second. Other programs only ever slow one.
    /// The context repeats one page, so reading it costs nothing.
    fn rates(&mut self, rows: usize, depth: usize) -> Result<Cost> {
        let context = std::iter::repeat_n(0, depth / PAGE_TOKENS);
        let span = Span {
            position: depth,
            tokens: vec![0; rows],
            pages: context.chain((1..).take(rows.div_ceil(PAGE_TOKENS))).collect(),
            outputs: vec![Output { row: rows - 1, ..Output::default() }],
            ..Span::default()
        };
        let (start, mut fastest) = (Instant::now(), f64::INFINITY);
        while start.elapsed() < TIME || fastest.is_infinite() {
            let (step, start) = (Step::decode(vec![span.clone()]), Instant::now());
            self.cpu.run(step)?;
            fastest = fastest.min(start.elapsed().as_secs_f64());
        }
        let mut work = Workload { sequences: 1, rows_each: rows, depth };
        let mut rates = Cost::default();
        for op in self.graph.ops() {
            if self.graph.signature(op, self.format) == "keep" {
                work.rows_each = 1;
            }
            let cost = self.graph.cost(op, work, self.format);
            rates.bytes += cost.bytes / fastest;
            rates.operations += cost.operations / fastest;
        }
        Ok(rates)
    }
}
