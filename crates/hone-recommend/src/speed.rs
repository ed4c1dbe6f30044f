//! A step's time: each stage's traffic and arithmetic, at the rates of the device's kernels.

use hone_placement::{
    AttentionRates, Backend, DeviceProfile, DeviceShare, Footprint, Hardware, Kind, Layout, Rates,
    Stage,
};

/// What is taken to be alike on all devices of a back end. `docs/contributing/estimates.md`
/// says on which models these were fitted.
struct FittedConstants {
    step_rows: usize,
    /// What an op takes whatever its size.
    call_seconds: f64,
    /// Shares of [`Rates::bytes`] and [`Rates::operations`].
    expert_bytes: f64,
    expert_operations: f64,
    cache_bytes: f64,
    other_operations: f64,
    /// A score's softmax costs as much as this many elements of a head.
    softmax_elements: f64,
    /// Prefill from a cache of floats slows by this power of a wider head's size.
    wide_head_exponent: f64,
}

const CPU: FittedConstants = FittedConstants {
    step_rows: 512,
    call_seconds: 10e-6,
    expert_bytes: 0.75,
    expert_operations: 0.9,
    cache_bytes: 1.0,
    other_operations: 0.15,
    softmax_elements: 60.0,
    wide_head_exponent: 0.0,
};

const CUDA: FittedConstants = FittedConstants {
    step_rows: 4096,
    call_seconds: 4.5e-6,
    expert_bytes: 1.0,
    expert_operations: 0.6,
    cache_bytes: 0.95,
    other_operations: 0.13,
    softmax_elements: 0.0,
    wide_head_exponent: 1.0 / 3.0,
};

/// [`FittedConstants::call_seconds`] on a GPU whose kernels cannot overlap.
const UNOVERLAPPED_CALL_SECONDS: f64 = 7.5e-6;

/// Smaller types take as much longer to unpack as they save in reading, so a model's weights are
/// taken to cost at least Q4_K's bits. It is not fitted.
const LEAST_BITS: f64 = 4.5;

/// What PCIe 4 carries a second on 16 lanes. It is not measured.
const BUS_BYTES: f64 = 20e9;
/// For a row to reach the host and come back.
const CROSSING_SECONDS: f64 = 30e-6;
/// The same where a GPU that caches experts leaves it only the misses.
const HANDOVER_SECONDS: f64 = 15e-6;
/// What an SSD reads a second. It is not measured.
const DISK_BYTES: f64 = 2e9;

/// The share of choices that miss a cache of this share of the experts. It follows the flattest
/// published traces, in which the busiest quarter gets half of the choices.
fn miss_rate(cached: f64) -> f64 {
    (1.0 - cached).max(0.0).powf(2.5)
}

/// A model on the devices of a layout.
pub struct SpeedModel<'a> {
    model: &'a Footprint,
    layout: &'a Layout,
    /// One for each share.
    devices: Vec<&'a DeviceProfile>,
}

/// For a device of which only the limits are known.
fn typical_rates(device: &DeviceProfile) -> Rates {
    let (bytes, operations, [byte_attention, float_attention]) = match device.backend {
        Backend::Cpu => (0.9, [0.12, 0.35, 0.45], [(0.25, 0.25), (0.08, 0.1)]),
        Backend::Cuda => (0.95, [0.55; 3], [(0.55, 0.55); 2]),
        // Guesses, until such a device has been timed.
        Backend::Vulkan | Backend::Metal => (0.7, [0.25; 3], [(0.15, 0.2); 2]),
    };
    let of_limit = |share: f64| share * device.operations_per_second;
    let attention =
        |(decode, prefill)| AttentionRates { decode: of_limit(decode), prefill: of_limit(prefill) };
    Rates {
        bytes: bytes * device.bytes_per_second,
        operations: operations.map(of_limit),
        byte_attention: attention(byte_attention),
        float_attention: attention(float_attention),
    }
}

impl<'a> SpeedModel<'a> {
    /// `None` if one of the devices was not measured.
    pub fn new(model: &'a Footprint, layout: &'a Layout, hardware: &'a Hardware) -> Option<Self> {
        let devices = layout.shares.iter().map(|share| hardware.device(&share.device));
        Some(Self { model, layout, devices: devices.collect::<Option<_>>()? })
    }

    /// Tokens a second for a lone sequence, without speculation.
    pub fn decode_rate(&self, depth: usize) -> f64 {
        self.step_seconds(1, 1, depth).recip()
    }

    pub fn prefill_seconds(&self, depth: usize, tokens: usize) -> f64 {
        let (most, end) = (constants(self.main()).step_rows, depth + tokens);
        let step = |start: usize| {
            self.step_seconds(most.min(end - start), usize::from(start + most >= end), start)
        };
        (depth..end).step_by(most).map(step).sum()
    }

    /// How many times faster decoding is while `drafts` tokens are drafted a step, and all are right.
    pub fn drafting_gain(&self, depth: usize, drafts: usize) -> f64 {
        let step = |rows| self.step_seconds(rows, rows, depth);
        (drafts + 1) as f64 * step(1) / step(drafts + 1)
    }

    fn main(&self) -> &DeviceProfile {
        self.devices[self.devices.len() - 1]
    }

    /// The devices are taken to work one after another.
    fn step_seconds(&self, rows: usize, outputs: usize, depth: usize) -> f64 {
        let caches_ffns = rows == outputs && !self.model.has_experts();
        let kept = |share: &DeviceShare| if caches_ffns { share.cached_ffns(depth) } else { 0 };
        let all_kept: usize = self.layout.shares.iter().map(kept).sum();
        let seconds = |stage: &Stage| {
            let on = |device, rows| stage_seconds(self.model, device, stage, rows, depth);
            if stage.outputs_only {
                return if outputs > 0 { on(self.main(), outputs) } else { 0.0 };
            }
            let count: fn(&DeviceShare) -> usize =
                if stage.hostable { |it| it.ffns } else { |it| it.layers };
            let part = |(share, &device): (&DeviceShare, &&'a DeviceProfile)| {
                let all = match stage.hostable && device.backend == Backend::Cpu {
                    true => self.hosted_seconds(stage, rows, depth),
                    false => on(device, rows),
                };
                let own = match (stage.hostable, device.backend) {
                    (false, _) => share.layers,
                    (true, Backend::Cpu) => share.ffns - all_kept,
                    (true, _) => share.ffns + kept(share),
                };
                all * own as f64 / self.layout.sum(count) as f64
            };
            self.layout.shares.iter().zip(&self.devices).map(part).sum()
        };
        self.model.stages.iter().map(seconds).sum()
    }

    /// A stage's time if all of its layers were like those that the CPU holds.
    fn hosted_seconds(&self, stage: &Stage, rows: usize, depth: usize) -> f64 {
        let on = |device| stage_seconds(self.model, device, stage, rows, depth);
        let (host, calls) = (&self.layout.shares[0], stage.calls as f64);
        let [bytes, all_bytes] = [rows, 1 << 12].map(|rows| stage.bytes_by_rows.at(rows) as f64);
        let caches = stage.kind == Kind::Experts && self.layout.caches_weights();
        let cached = |is_large_step| {
            let ffns = self.layout.shares.iter().map(|it| it.cached_in_ffns(depth, is_large_step));
            if caches { ffns.sum::<f64>() / host.ffns as f64 } else { 0.0 }
        };
        // A step of many rows meets the rare experts too.
        let missing = |cached: f64| {
            let breadth = bytes / all_bytes;
            miss_rate(cached) * (1.0 - breadth) + (1.0 - cached).max(0.0) * breadth
        };
        let hosted_bytes = all_bytes * host.ffns as f64 / self.layout.sum(|it| it.ffns) as f64;
        let in_memory = 1.0 - host.paged_bytes as f64 / hosted_bytes.max(1.0) + cached(false);
        let on_host =
            on(self.devices[0]) * missing(cached(false)) + bytes * missing(in_memory) / DISK_BYTES;
        let beside = match self.devices.len() {
            1 => return on_host,
            _ if caches => on_host + on(self.main()) + calls * HANDOVER_SECONDS,
            _ => on_host + calls * CROSSING_SECONDS,
        };
        let streamed = all_bytes * (1.0 - cached(true)) / BUS_BYTES + on(self.main());
        let streams = self.main().backend.streams() && !self.layout.is_paged();
        if streams { beside.min(streamed) } else { beside }
    }
}

fn stage_seconds(
    model: &Footprint,
    device: &DeviceProfile,
    stage: &Stage,
    rows: usize,
    depth: usize,
) -> f64 {
    let (rates, constants) =
        (device.rates.unwrap_or_else(|| typical_rates(device)), constants(device));
    let context = stage.bytes_by_depth.at(depth) - stage.bytes_by_depth.at(0);
    let reading = (stage.bytes_by_rows.at(rows) + context) as f64 / rates.bytes;
    let operations = rows as f64 * stage.operations_by_depth.at(depth + rows / 2) as f64;
    let shares = model.parameters_by_block.map(|it| it as f64 / model.shape.parameters as f64);
    let multiplying =
        operations * shares.iter().zip(rates.operations).map(|(a, b)| a / b).sum::<f64>();
    let bits = 8.0 * model.weight_bytes as f64 / model.shape.parameters as f64;
    let unpacking = reading * (LEAST_BITS / bits).max(1.0);
    // A matmul reads its next weights while it multiplies.
    let work = match stage.kind {
        Kind::Matmul => unpacking.max(multiplying),
        Kind::Experts => {
            let reading = unpacking / constants.expert_bytes;
            if rows == 1 { reading } else { reading + multiplying / constants.expert_operations }
        }
        Kind::Attention => {
            let rates =
                if model.float_cache { rates.float_attention } else { rates.byte_attention };
            let burden = |head_size: usize| 1.0 + constants.softmax_elements / head_size as f64;
            let burden = burden(model.head_size) / burden(AttentionRates::HEAD_SIZE);
            let rate = match (rows, model.float_cache) {
                (1, _) => rates.decode,
                (_, false) => rates.prefill,
                _ => {
                    let width = model.head_size as f64 / AttentionRates::HEAD_SIZE as f64;
                    rates.prefill / width.max(1.0).powf(constants.wide_head_exponent)
                }
            };
            reading / constants.cache_bytes + burden * operations / rate
        }
        Kind::Other => reading + operations / (constants.other_operations * rates.operations[2]),
    };
    let waits = device.backend != Backend::Cpu && !device.overlaps_kernels;
    let call = if waits { UNOVERLAPPED_CALL_SECONDS } else { constants.call_seconds };
    work + stage.calls as f64 * call
}

fn constants(device: &DeviceProfile) -> &'static FittedConstants {
    match device.backend {
        Backend::Cpu => &CPU,
        Backend::Cuda | Backend::Vulkan | Backend::Metal => &CUDA,
    }
}
