//! Makes glibc return freed memory. Left alone, it keeps tens of megabytes in each thread's arena
//! once it has seen a tokenizer or a snapshot freed. Other allocators need no help.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
// SAFETY: these are glibc's signatures, and both functions take any value from any thread.
unsafe extern "C" {
    safe fn mallopt(parameter: std::ffi::c_int, value: std::ffi::c_int) -> std::ffi::c_int;
    safe fn malloc_trim(keep: usize) -> std::ffi::c_int;
}

/// From now on, blocks larger than a row of logits go back to the system when they are freed.
pub fn return_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        const M_TRIM_THRESHOLD: i32 = -1;
        const M_MMAP_THRESHOLD: i32 = -3;
        mallopt(M_TRIM_THRESHOLD, 2 << 20);
        mallopt(M_MMAP_THRESHOLD, 3 << 19);
    }
}

pub fn return_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    malloc_trim(0);
}
