// Takes the place of the kernels' `ptx.cuh`. `instructions.cpp` has the definitions.
#pragma once
#include "language.h"

#define DEVICE inline
// `compile.sh` looks for this mark.
#define KERNEL(threads, ...)          \
    static_assert(threads, "kernel"); \
    static void

u8* dynamic_shared();
void wait_for_inputs();
inline void start_next_early() {}
inline uint4 load_once(const uint4* from) { return *from; }
template <class T>
const T* computed_once(const T* address) {
    return address;
}
inline void prefetch(const void*) {}
inline u32 load_from_host(const u32* from) { return __atomic_load_n(from, __ATOMIC_ACQUIRE); }
inline float4 load_from_host(const float4* from) { return *from; }
inline void release_to_host(u32* to, u32 value) { __atomic_store_n(to, value, __ATOMIC_RELEASE); }
extern "C" long time(long*);
inline u64 nanoseconds() { return time(nullptr) * 1000000000ull; }
inline void add_pair(float* to, float2 value) { to[0] += value.x, to[1] += value.y; }

void start_copy(void* to, const void* from, u32 bytes), commit_copies(), finish_copies(u32 left);
inline void copy_16(void* to, const void* from) { start_copy(to, from, 16); }
inline void copy_8(void* to, const void* from) { start_copy(to, from, 8); }
template <int STILL_RUNNING>
void wait_for_copies() {
    finish_copies(STILL_RUNNING);
}

uint4 load_matrices(const void* row), load_transposed(const void* row);
void mma(float (&c)[4], uint4 a, u32 b0, u32 b1);
void mma(uint2& c, uint4 a, u32 b0, u32 b1);
void mma(int (&c)[4], uint4 a, u32 b0, u32 b1);

inline u32 mask_or(u32 bits, u32 mask, u32 others) { return (bits & mask) | others; }
inline u32 permute(u32 low, u32 high, u32 selectors) {
    u32 bytes = __byte_perm(low, high, selectors & 0x7777);
    for (int i = 0; i < 4; i++)
        if (selectors >> 4 * i & 8)
            bytes = bytes >> 8 * i & 128 ? bytes | 255u << 8 * i : bytes & ~(255u << 8 * i);
    return bytes;
}
inline u32 first_twice(u32 pair) { return (pair & 0xffff) * 0x10001; }
inline u32 second_twice(u32 pair) { return (pair >> 16) * 0x10001; }
inline float fast_exp2(float x) { return x < -126 ? 0 : exp2f(x); }
inline float fast_reciprocal(float x) { return 1 / x; }
float2 floats_of(u32 pair);
u32 pair_of(float first, float second), pair_sub(u32 a, u32 b), pair_mul(u32 a, u32 b);
u32 bfloat_pair(float first, float second), pair_fma(u32 a, u32 b, u32 c);
