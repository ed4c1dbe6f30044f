// The instructions that only the H100 and H200 have. Four warps, a warpgroup, multiply together,
// and go on while the tensor cores work.
#pragma once
#include "bulk_copy.cuh"

template <int REGISTERS>
DEVICE void give_up_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
DEVICE void take_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
DEVICE void wait_for_products() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }

// Keeps the compiler from using a result before the wait for it.
DEVICE void pin(int& x) { asm volatile("" : "+r"(x)::"memory"); }
DEVICE void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }

// Names rows of 128 bytes in shared memory, in which vector `v` of row `r` lies at `v ^ r % 8`.
struct SharedRows {
    u32 start;

    DEVICE SharedRows(const void* rows) : start(shared_address(rows) >> 4) {}

    DEVICE u64 from(int byte) const {
        constexpr u64 EIGHT_ROWS = 1024 >> 4, SWIZZLED = 1;
        return (start + (byte >> 4) + (u32)(EIGHT_ROWS << 16)) | EIGHT_ROWS << 32 | SWIZZLED << 62;
    }
};

#define FOUR(KIND, c, i) KIND(c[i]), KIND(c[i + 1]), KIND(c[i + 2]), KIND(c[i + 3])
#define SIXTEEN(KIND, c, i) \
    FOUR(KIND, c, i), FOUR(KIND, c, i + 4), FOUR(KIND, c, i + 8), FOUR(KIND, c, i + 12)
#define OPERANDS                                                                                  \
    "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24," \
    "%25,%26,%27,%28,%29,%30,%31}, {%32,%33,%34,%35}, %36"

// A warp's 16 x 32 signed bytes times 32 bytes of each of 64 rows. `a` and each four sums are as
// `mma` has them.
template <bool ADDS>
DEVICE void wgmma(int (&c)[32], uint4 a, SharedRows b, int byte) {
    if constexpr (ADDS)
        asm volatile("wgmma.mma_async.sync.aligned.m64n64k32.s32.s8.s8 " OPERANDS ", 1;"
                     : SIXTEEN("+r", c, 0), SIXTEEN("+r", c, 16)
                     : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b.from(byte)));
    else
        asm volatile("wgmma.mma_async.sync.aligned.m64n64k32.s32.s8.s8 " OPERANDS ", 0;"
                     : SIXTEEN("=r", c, 0), SIXTEEN("=r", c, 16)
                     : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b.from(byte)));
}

// 16 x 16 bfloats times 16 whole rows.
DEVICE void wgmma(float (&c)[32], uint4 a, SharedRows b, int byte) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 " OPERANDS ", 1, 1, 1, 1;"
                 : SIXTEEN("+f", c, 0), SIXTEEN("+f", c, 16)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b.from(byte)));
}

// `(a - b) * c`
DEVICE u32 bfloat_sub_mul(u32 a, u32 b, u32 c) {
    u32 v;
    asm("{.reg .b32 d; sub.rn.bf16x2 d, %1, %2; mul.rn.bf16x2 %0, d, %3;}"
        : "=r"(v)
        : "r"(a), "r"(b), "r"(c));
    return v;
}
