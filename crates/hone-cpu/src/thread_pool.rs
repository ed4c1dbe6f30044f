//! Threads that share out small tasks.
//!
//! A job waits only for the threads that joined it, so a thread whose core is busy with other work
//! just takes fewer tasks. Threads spin between the jobs of a step, and sleep soon after it.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use crate::affinity::{current_core, leave_core};
use crate::memory::Scratch;

/// Longer than the serial work between two jobs, so that a step pays for no wake-up.
const WORKER_SPIN: Duration = Duration::from_micros(400);
/// Past this, the awaited thread has probably lost its core, and can have the caller's.
const CALLER_SPIN: Duration = Duration::from_micros(150);

// The state word holds the number of threads inside, then the number invited, then the job's number.
const INVITED: u64 = 1 << 16;
const JOB: u64 = 1 << 32;

type Task<'a> = dyn Fn(usize, &mut Scratch) + Sync + 'a;

pub struct ThreadPool {
    shared: Arc<JobState>,
    workers: Vec<JoinHandle<()>>,
    scratch: Scratch,
}

struct JobState {
    state: AtomicU64,
    job: UnsafeCell<Option<Job>>,
    shares: Vec<TaskRange>,
    panicked: AtomicBool,
    closing: AtomicBool,
}

struct Job {
    task: *const Task<'static>,
    caller: Thread,
    callers_core: Option<usize>,
}

/// The consecutive tasks that one thread starts with, which keeps its memory reads sequential.
#[derive(Default)]
#[repr(align(128))]
struct TaskRange {
    next: AtomicUsize,
    end: AtomicUsize,
}

// SAFETY: `job` is written only while no thread is inside or invited, and its task is `Sync`.
unsafe impl Sync for JobState {}
// SAFETY: the task pointer is only followed while `ThreadPool::run` holds its borrow.
unsafe impl Send for JobState {}

impl ThreadPool {
    /// The caller counts as one of the `threads`.
    pub fn new(threads: usize) -> std::io::Result<Self> {
        let shared = Arc::new(JobState {
            state: AtomicU64::new(0),
            job: UnsafeCell::new(None),
            shares: (0..threads).map(|_| TaskRange::default()).collect(),
            panicked: AtomicBool::new(false),
            closing: AtomicBool::new(false),
        });
        let mut pool = Self { shared, workers: Vec::new(), scratch: Scratch::default() };
        for index in 1..threads {
            let shared = Arc::clone(&pool.shared);
            let worker = thread::Builder::new().name(format!("hone-cpu-{index}"));
            pool.workers.push(worker.spawn(move || shared.serve(index))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.shares.len()
    }

    /// Runs `task` once for each number below `tasks`, on at most `threads` threads.
    pub fn run(&mut self, threads: usize, tasks: usize, task: &Task<'_>) {
        let threads = threads.min(self.threads()).min(tasks);
        if threads <= 1 {
            return (0..tasks).for_each(|index| task(index, &mut self.scratch));
        }
        let shared = &*self.shared;
        for (index, share) in shared.shares[..threads].iter().enumerate() {
            share.next.store(tasks * index / threads, Relaxed);
            share.end.store(tasks * (index + 1) / threads, Relaxed);
        }
        // SAFETY: nobody is invited or inside, and this call does not return, even by a panic,
        // until that holds again. So the job is ours to write, and the task outlives its use.
        unsafe {
            let task = std::mem::transmute::<&Task<'_>, &Task<'static>>(task);
            *shared.job.get() =
                Some(Job { task, caller: thread::current(), callers_core: current_core() });
        }
        let invitation = threads as u64 * INVITED;
        shared.state.fetch_add(JOB + invitation, SeqCst);
        self.workers[..threads - 1].iter().for_each(|worker| worker.thread().unpark());
        shared.work(0, threads, task, &mut self.scratch);
        shared.state.fetch_sub(invitation, SeqCst);
        wait(CALLER_SPIN, || shared.state.load(SeqCst).is_multiple_of(INVITED));
        assert!(!shared.panicked.swap(false, Relaxed), "a kernel panicked");
    }

    /// Has so many threads spin for another while, though no job has come.
    pub fn keep_awake(&self, threads: usize) {
        self.workers.iter().take(threads - 1).for_each(|worker| worker.thread().unpark());
    }

    /// Whether every thread can have a core to itself right now.
    pub fn is_undisturbed(&mut self) -> bool {
        const PROBE: Duration = Duration::from_micros(300);
        const LIMIT: Duration = Duration::from_micros(1200);
        let (threads, arrived, start) = (self.threads(), AtomicUsize::new(0), Instant::now());
        self.run(threads, threads, &|_, _| {
            arrived.fetch_add(1, Relaxed);
            // Yielding hands a rival on this core a whole time slice, which shows on the clock.
            while start.elapsed() < if arrived.load(Relaxed) == threads { PROBE } else { LIMIT } {
                thread::yield_now();
            }
        });
        start.elapsed() < LIMIT
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.shared.closing.store(true, SeqCst);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            let _ = worker.join();
        }
    }
}

impl JobState {
    fn serve(&self, index: usize) {
        let invited = |state: u64| (state % JOB / INVITED) as usize;
        let (mut scratch, mut last_job) = (Scratch::default(), 0);
        loop {
            let mut entered = None;
            wait(WORKER_SPIN, || {
                let enter = |state| {
                    (invited(state) > index && state / JOB != last_job).then_some(state + 1)
                };
                entered = self.state.fetch_update(SeqCst, SeqCst, enter).ok();
                entered.is_some() || self.closing.load(SeqCst)
            });
            let Some(state) = entered else { return };
            last_job = state / JOB;
            // SAFETY: while this thread is inside, the job stays as it is and its task lives.
            let (task, caller, callers_core) = unsafe {
                let job = (*self.job.get()).as_ref().expect("an invitation follows its job");
                (&*job.task, job.caller.clone(), job.callers_core)
            };
            leave_core(callers_core, self.shares.len());
            self.work(index, invited(state), task, &mut scratch);
            if self.state.fetch_sub(1, SeqCst) % JOB == 1 {
                caller.unpark();
            }
        }
    }

    /// Takes this thread's own share, then what is left of the others.
    fn work(&self, index: usize, threads: usize, task: &Task<'_>, scratch: &mut Scratch) {
        let drain = || {
            for share in self.shares[index..threads].iter().chain(&self.shares[..index]) {
                let end = share.end.load(Relaxed);
                let take = |next| (next < end).then_some(next + 1);
                while let Ok(next) = share.next.fetch_update(Relaxed, Relaxed, take) {
                    task(next, scratch);
                }
            }
        };
        if catch_unwind(AssertUnwindSafe(drain)).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }
}

/// Spins for `spin`, and then sleeps. A thread that wakes too late for one job spins for the next.
fn wait(spin: Duration, mut done: impl FnMut() -> bool) {
    let mut start = Instant::now();
    while !done() {
        if start.elapsed() > spin {
            thread::park();
            start = Instant::now();
        } else {
            (0..8).for_each(|_| std::hint::spin_loop());
        }
    }
}
