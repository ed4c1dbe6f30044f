// Takes the place of the kernels' `bulk_copy.cuh`. A copy lands at once, and its round ends with
// the last of the expected bytes.
#pragma once
#include "ptx.cuh"

// Lets the other warps run.
void yield_warp();

struct Barrier {
    u16 arrivals, missing, round, vectors;
};

inline void init_barrier(u64* barrier, int arrivals) {
    *(Barrier*)barrier = {(u16)arrivals, (u16)arrivals, 0};
}

inline void arrive(u64* barrier) {
    Barrier& it = *(Barrier*)barrier;
    if (--it.missing == 0) it.missing = it.arrivals, it.round++;
}

inline void wait_for_round(u64* barrier, u32 parity) {
    // All lanes look before any of them arrives anywhere.
    for (__syncwarp(); ((Barrier*)barrier)->round % 2 == parity;) yield_warp();
    __syncwarp();
}

inline void publish_shared() {}

inline void expect_bytes(u64* barrier, u32 bytes) { ((Barrier*)barrier)->vectors = bytes / 16; }

inline void copy_bulk(void* to, const void* from, u32 bytes, u64* barrier) {
    if (bytes % 16) __builtin_trap();
    for (u32 i = 0; i < bytes / 16; i++) ((uint4*)to)[i] = ((const uint4*)from)[i];
    if ((((Barrier*)barrier)->vectors -= bytes / 16) == 0) arrive(barrier);
}
