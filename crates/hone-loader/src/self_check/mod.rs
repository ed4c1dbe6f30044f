//! The self-check of a model's first load, which settles its cache format, devices and settings.

mod kv_cache;
pub mod record;
pub mod summary;

use std::time::{Duration, Instant};

use hone_chat::{Chat, Input, Options, Request};
use hone_check::{Audit, Finding, LARGE_WEIGHT, TEXT_TOKENS};
use hone_devices::cpu_probe;
use hone_graph::Part;
use hone_messages::{Error, ProgressLine, Result, note, seconds};
use hone_models::DrafterFile;
use hone_placement::{Backend, DeviceMemory};
use hone_settings::Config;
use hone_tune::Report;
use xxhash_rust::xxh3::xxh3_64;

use self::record::{Fallback, Passed};
use crate::Plan;
use crate::device_parts::Shards;
use crate::tuning::{self, CheckScope};

/// Its second half repeats names from its first, which is what a coarse cache harms most.
const TEXT: &str = include_str!("text.txt");
/// GPUs round weights to f16.
const LARGEST_HALF: f32 = 65504.0;
/// A GPU has its usual prefill kernels only for many rows, for which a CPU has no time.
const GPU_TOKENS: usize = 256;
const CPU_TOKENS: usize = 43;
const REFERENCE_TIME: Duration = Duration::from_secs(3);
/// The tuner's budget ends this long after the check began, which leaves the audit its time.
const TUNING_END: Duration = Duration::from_secs(46);
const LEAST_TUNING: Duration = Duration::from_secs(10);

/// With the description and the tuning report of each device that was tuned.
type Settled = (Shards, Vec<(String, Report)>);

struct SelfCheck<'a> {
    plan: &'a mut Plan,
    scope: CheckScope,
    start: Instant,
    tokens: Option<[u32; TEXT_TOKENS]>,
    has_measured_cache: bool,
    has_news: bool,
}

/// Loads the model, tunes it and checks it, and changes `plan` until the check passes.
pub fn tune_and_check(
    plan: &mut Plan,
    scope: CheckScope,
    watch: tuning::OnProgress,
) -> Result<Settled> {
    if scope == CheckScope::Again {
        plan.record.devices.clear();
        plan.replan()?;
    }
    let start = Instant::now();
    let mut check =
        SelfCheck { plan, scope, start, tokens: None, has_measured_cache: false, has_news: false };
    let settled = loop {
        if let Some(settled) = check.attempt(watch).transpose() {
            break settled;
        }
    };
    if check.has_news {
        // The tuner has warned of a home that cannot be written, and the next load checks again.
        let _ = check.plan.record.write();
    }
    settled
}

impl SelfCheck<'_> {
    /// `None` if it found a fault, and has planned anew.
    fn attempt(&mut self, watch: tuning::OnProgress) -> Result<Option<Settled>> {
        if self.apply_weight_limit() {
            return self.plan.replan().map(|()| None);
        }
        let mut parts = self.open()?;
        if self.apply_weight_limit() {
            return self.plan.replan().map(|()| None);
        }
        let time = match self.scope {
            CheckScope::New => TUNING_END.saturating_sub(self.start.elapsed()).max(LEAST_TUNING),
            CheckScope::Again => TUNING_END,
        };
        let reports = tuning::tune(self.plan, &mut parts.opened, self.scope, time, watch);
        parts.warm_up()?;
        let Some((device, fault)) = self.audit(&mut parts)? else {
            return Ok(Some((parts, reports)));
        };
        drop(parts);
        // What is recorded holds for the model, so the fault must show without the drafter too.
        if self.plan.may_drop_drafter() {
            return Err(Error::new(format!("the self-check fails on {device}: {fault}")));
        }
        let fallback = self.plan.record.fallback(&device).safer();
        if fallback == Fallback::Unused && device.backend == Backend::Cpu {
            self.has_news = false;
            let error =
                Error::new(format!("{} fails its self-check on the CPU: {fault}", self.plan.id));
            return Err(error.hint("use another file of the model; --no-tune runs it unchecked"));
        }
        self.plan.record.require_fallback(&device, fallback, fault);
        // That measurement was made with the kernels that are now given up.
        if fallback > Fallback::Untuned && std::mem::take(&mut self.has_measured_cache) {
            self.plan.record.cache = None;
        }
        self.plan.replan().map(|()| None)
    }

    /// Whether that changes how a GPU is used. A weight counts even in an expert that no text meets.
    fn apply_weight_limit(&mut self) -> bool {
        let (threads, Plan { id, graph, layout, record, .. }) = (self.threads(), &mut *self.plan);
        let mut is_changed = false;
        for gpu in
            layout.active_shares().map(|it| it.device).filter(|it| it.backend != Backend::Cpu)
        {
            let (size, name) = record.largest_weight.get_or_insert_with(|| {
                let mut line = ProgressLine::default();
                line.show(|| format!("Checking {id}: reading its weights"));
                hone_check::largest_weight(graph, DrafterFile::is_source_of, threads)
            });
            let (fallback, what) = match *size {
                ..LARGE_WEIGHT => continue,
                ..=LARGEST_HALF => (Fallback::Untuned, "sums in f16"),
                _ if gpu.backend == Backend::Cuda => (Fallback::Unused, "f16"),
                _ => (Fallback::Plain, "f16"),
            };
            let fault = format!("{name} has a weight of {size:.3e}, which is too large for {what}");
            is_changed |= record.require_fallback(&gpu, fallback, fault);
        }
        self.has_news |= is_changed;
        is_changed
    }

    /// With the cache format that the user named, or else that the measurement chooses.
    fn open(&mut self) -> Result<Shards> {
        let is_due = self.plan.record.cache.is_none()
            || self.scope == CheckScope::Again && !self.has_measured_cache;
        if !self.plan.may_shrink_cache || !is_due {
            return self.plan.open(self.plan.format);
        }
        let key = |plan: &Plan| plan.layout.key() + plan.drafter.stamp();
        let (start, tokens, measured) = (Instant::now(), self.tokens(), key(self.plan));
        let (costs, last) = kv_cache::measure(self.plan, &tokens, self.scope)?;
        let time = seconds(start.elapsed().as_secs_f64());
        note!("Compared cache formats in {time}: {}", summary::of_cache(&costs));
        (self.plan.record.cache, self.has_measured_cache, self.has_news) =
            (Some(costs), true, true);
        self.plan.replan()?;
        match last.filter(|(format, _)| *format == self.plan.format && measured == key(self.plan)) {
            Some((_, parts)) => Ok(parts),
            None => self.plan.open(self.plan.format),
        }
    }

    /// The device at fault, and its fault. Nothing runs if all have passed as they are now.
    fn audit(&mut self, parts: &mut Shards) -> Result<Option<(DeviceMemory, String)>> {
        let (start, fingerprints) = (Instant::now(), self.fingerprints(parts));
        let has_passed = |(_, device, fingerprint): &(usize, DeviceMemory, String)| {
            let passed = self.plan.record.result_for(device).and_then(|it| it.passed.as_ref());
            passed.is_some_and(|passed| passed.fingerprint == *fingerprint)
        };
        if fingerprints.iter().all(has_passed) {
            return Ok(None);
        }
        let (tokens, threads, plan) = (self.tokens(), self.threads(), &mut *self.plan);
        let mut line = ProgressLine::default();
        line.show(|| format!("Checking {}: comparing its ops with the reference", plan.id));
        let mut devices =
            Vec::from_iter(parts.opened.iter_mut().map(|it| &mut *it.device as &mut dyn Part));
        let len = if plan.layout.uses_cpu() { CPU_TOKENS } else { GPU_TOKENS };
        let tokens = &tokens[..devices.iter().map(|it| it.max_rows()).fold(len, usize::min)];
        let (graph, format) = (&plan.graph, plan.format);
        let finding =
            Audit { graph, format, tokens, threads, time: REFERENCE_TIME }.run(&mut devices)?;
        drop(line);
        self.has_news = true;
        let agreements = match finding {
            Finding::Sound(agreements) => agreements,
            Finding::Faulty { part, fault } => {
                return Ok(Some((plan.layout.shares[part].device, fault)));
            }
            Finding::BrokenWeights(op) => {
                self.has_news = false;
                let error =
                    format!("the weights of {} give numbers that are not finite, in {op}", plan.id);
                return Err(
                    Error::new(error).hint("download the model again, or use another file of it")
                );
            }
        };
        for (part, device, fingerprint) in fingerprints {
            let hone_check::Agreement { ops, largest_error } = agreements[part];
            let verdict = plan.record.devices.entry(device.to_string()).or_default();
            verdict.passed = Some(Passed { fingerprint, ops, largest_error });
            if verdict.fault.is_none() {
                let time = seconds(start.elapsed().as_secs_f64());
                note!("Checked in {time}: {}", summary::of_device(&device.to_string(), verdict));
            }
        }
        // That frees what only the audit needed.
        parts.warm_up().map(|()| None)
    }

    /// For each working part. Another model's tuning can change the settings of shared kernels.
    fn fingerprints(&self, parts: &Shards) -> Vec<(usize, DeviceMemory, String)> {
        let Plan { layout, format, record, drafter, .. } = &*self.plan;
        let working = layout.shares.iter().enumerate().filter(|(_, share)| share.is_active());
        let mut described = drafter.stamp().to_owned();
        for (part, share) in working.clone() {
            let device = &*parts.opened[part].device;
            let is_tuned = record.fallback(&share.device) == Fallback::Tuned;
            let settings = is_tuned.then(|| tuning::store().settings(device));
            described += &format!("{} {settings:?} {format} {}", device.identity(), layout.key());
        }
        let fingerprint = format!("{:016x}", xxh3_64(described.as_bytes()));
        working.map(|(part, share)| (part, share.device, fingerprint.clone())).collect()
    }

    /// A model without a tokenizer, which can only be timed, gets the text's bytes.
    fn tokens(&mut self) -> [u32; TEXT_TOKENS] {
        let Plan { model, graph, .. } = &*self.plan;
        *self.tokens.get_or_insert_with(|| {
            let settings = Config::read().unwrap_or_default().chat_settings(model);
            let request = Request { input: Input::Text(TEXT.into()), options: Options::default() };
            let job = Chat::open(&model.path, &settings)
                .ok()
                .and_then(|it| it.prepare(request, usize::MAX).ok());
            let tokens =
                job.map_or_else(|| TEXT.bytes().map(u32::from).collect(), |job| job.prompt);
            std::array::from_fn(|at| tokens[at % tokens.len()] % graph.vocabulary() as u32)
        })
    }

    fn threads(&self) -> usize {
        self.plan.settings.threads.map_or_else(cpu_probe::threads, usize::from)
    }
}
