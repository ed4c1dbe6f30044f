// Barriers in shared memory, and the copy engine that reports to them. From the H100 and RTX 50 on.
#pragma once
#include "ptx.cuh"

DEVICE void init_barrier(u64* barrier, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals)
                 : "memory");
}

DEVICE void arrive(u64* barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

// Until the barrier's last round of this parity is over. Round -1 is over from the start.
DEVICE void wait_for_round(u64* barrier, u32 parity) {
    asm volatile(
        "{.reg .pred over; again: mbarrier.try_wait.parity.shared.b64 over, [%0], %1;"
        "@!over bra again;}" ::"r"(shared_address(barrier)),
        "r"(parity)
        : "memory");
}

// Makes this thread's writes to shared memory visible to `wgmma` and the copy engine.
DEVICE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Arrives, and holds the round open until so many bytes have been copied.
DEVICE void expect_bytes(u64* barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
                 "r"(bytes)
                 : "memory");
}

// For bytes that are read once, and so should leave L2 first.
DEVICE void copy_bulk(void* to, const void* from, u32 bytes, u64* barrier) {
    asm volatile(
        "{.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
        "[%0], [%1], %2, [%3], policy;}" ::"r"(shared_address(to)),
        "l"(from), "r"(bytes), "r"(shared_address(barrier))
        : "memory");
}
