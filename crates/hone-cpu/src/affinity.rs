//! Keeping a worker off the core of the thread that woke it.
//!
//! In a virtual machine, Linux takes a halted core for a busy one and wakes a thread on its waker's
//! core. Two threads that keep waking each other can then share one core for seconds.

#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
pub fn current_core() -> Option<usize> {
    // SAFETY: it takes no arguments.
    usize::try_from(unsafe { libc::sched_getcpu() }).ok()
}

/// Moves this thread off `core` if it is there and each of `threads` can have a core. The thread is
/// not pinned, so the system can still move it away from other programs.
#[cfg(target_os = "linux")]
pub fn leave_core(core: Option<usize>, threads: usize) {
    let size = size_of::<libc::cpu_set_t>();
    let Some(core) = core.filter(|&it| it < 8 * size && current_core() == Some(it)) else { return };
    // SAFETY: the sets are plain bits of the size that is passed, and `core` lies within them.
    unsafe {
        let mut allowed = std::mem::zeroed();
        if libc::sched_getaffinity(0, size, &mut allowed) == 0
            && libc::CPU_COUNT(&allowed) as usize >= threads
        {
            let mut others = allowed;
            libc::CPU_CLR(core, &mut others);
            libc::sched_setaffinity(0, size, &others);
            libc::sched_setaffinity(0, size, &allowed);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn current_core() -> Option<usize> {
    None
}

#[cfg(not(target_os = "linux"))]
pub fn leave_core(_: Option<usize>, _: usize) {}
