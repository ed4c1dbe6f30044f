//! Giving GPU memory to other programs: cached weights first, then idle context, and last a part
//! of the model, which is loaded again with less on the GPU.

use std::time::{Duration, Instant};

use hone_graph::DeviceError;

use super::{Scheduler, insert};
use crate::Failure;
use crate::cache::CacheManager;
use crate::reloader::{MemoryWatch, Reloader};

/// How often the device is asked, while requests run and while none does.
const BUSY_INTERVAL: Duration = Duration::from_millis(250);
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// A shorter lack of memory is not worth a load.
const RELOAD_DELAY: Duration = Duration::from_secs(1);
/// The wait after no smaller plan was found, since looking for one stalls the replies.
const RETRY_DELAY: Duration = Duration::from_secs(60);

const SHORT_OF_MEMORY: &str = "other programs need the GPU's memory";

impl Scheduler {
    pub fn watch_memory(&mut self, reloader: Box<dyn Reloader>) {
        let next_check = self.now();
        self.watch =
            Some(MemoryWatch { reloader, next_check, reload_at: None, is_prepared: false });
    }

    pub(super) fn next_memory_check(&self) -> Option<Instant> {
        self.watch.as_ref().map(|watch| watch.next_check)
    }

    pub(super) fn relieve_memory_pressure(&mut self) -> Result<(), DeviceError> {
        let now = self.now();
        let interval = if self.is_busy() { BUSY_INTERVAL } else { IDLE_INTERVAL };
        let Some(watch) = self.watch.as_mut().filter(|it| it.next_check <= now) else {
            return Ok(());
        };
        watch.next_check = now + interval;
        while self.cache.device.is_short_of_memory() {
            if self.cache.device.drop_cached_weights()? || self.cache.evict_oldest_page()? {
                continue;
            }
            if *watch.reload_at.get_or_insert(now + RELOAD_DELAY) <= now {
                watch.reload_at = Some(now + RETRY_DELAY);
                self.request_reload(SHORT_OF_MEMORY);
            }
            return Ok(());
        }
        watch.reload_at = None;
        Ok(())
    }

    /// Whether one is now due.
    pub(super) fn request_reload(&mut self, cause: &str) -> bool {
        self.watch.as_mut().is_some_and(|watch| {
            watch.is_prepared = watch.is_prepared || watch.reloader.prepare(cause);
            watch.is_prepared
        })
    }

    pub fn is_reload_due(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.is_prepared)
    }

    /// Whether a reload can mend an error. A driver that finds no memory for its own needs fails
    /// in the middle of a step, so the device's context is given up.
    pub fn recovers_from(&mut self, error: &DeviceError) -> bool {
        self.is_reload_due()
            || self.cache.device.is_short_of_memory() && self.request_reload(&error.to_string())
    }

    /// Stops the running sequences between steps, and moves all context to disk if that is on.
    pub fn save_for_reload(&mut self) -> Result<(), DeviceError> {
        while !self.pending_steps.is_empty() {
            self.collect()?;
        }
        self.remove_finished();
        while !self.running.is_empty() {
            self.requeue(0);
        }
        self.save_all()
    }

    /// Goes on with every request on a new device, from the tokens that each has been given.
    /// `None` if the load fails, and with it the requests.
    pub fn reload(self) -> Option<Self> {
        let Self { cache, mut waiting, running, watch, stats, arrivals, .. } = self;
        let CacheManager { device, mut config, clock, .. } = cache;
        drop(device);
        for mut sequence in running {
            sequence.forget_device();
            insert(&mut waiting, sequence);
        }
        let mut reloader = watch.expect("a reload was prepared").reloader;
        let device;
        (device, config.memory) = reloader
            .reload()
            .inspect_err(|cause| {
                waiting.iter_mut().for_each(|it| it.reply.fail(Failure::Device(cause.clone())));
            })
            .ok()?;
        config.limit_running(device.max_rows());
        let mut next = Self { waiting, stats, arrivals, ..Self::new(device, config, clock) };
        next.watch_memory(reloader);
        Some(next)
    }
}
