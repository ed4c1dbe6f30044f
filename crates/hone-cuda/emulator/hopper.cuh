// Takes the place of the kernels' `hopper.cuh`. A `wgmma` is over when it returns, so a missing
// wait for one does not show.
#pragma once
#include "bulk_copy.cuh"

// Allows the block an H100's shared memory.
void use_hopper();
void mma_bfloats(float (&c)[4], uint4 a, u32 b0, u32 b1);

template <int>
void give_up_registers() {}
template <int>
void take_registers() {
    use_hopper();
}
inline void begin_products() {}
inline void commit_products() {}
inline void wait_for_products() {}
template <class T>
void pin(T&) {}

struct SharedRows {
    u64 start;

    SharedRows(const void* rows) : start((u64)rows) {}

    // The GPU swizzles by the bits of the address, so the rows must be aligned.
    template <class T>
    u32 at(int byte) const {
        u64 address = start + byte;
        return *(const T*)(address ^ (address >> 3 & 0x70));
    }
};

template <bool ADDS>
void wgmma(int (&c)[32], uint4 a, SharedRows b, int byte) {
    for (int i = 0; i < 32 * !ADDS; i++) c[i] = 0;
    byte += threadIdx.x % 32 / 4 * 128 + threadIdx.x % 4 * 4;
    for (int n = 0; n < 8; n++, byte += 1024)
        mma(((int (*)[4])c)[n], a, b.at<u32>(byte), b.at<u32>(byte + 16));
}

inline void wgmma(float (&c)[32], uint4 a, SharedRows b, int byte) {
    byte += threadIdx.x % 4 * 256 + threadIdx.x % 32 / 4 * 2;
    auto pair = [&](int at) { return b.at<u16>(at) | b.at<u16>(at + 128) << 16; };
    for (int n = 0; n < 8; n++, byte += 16)
        mma_bfloats(((float (*)[4])c)[n], a, pair(byte), pair(byte + 1024));
}

inline u32 bfloat_sub_mul(u32 a, u32 b, u32 c) {
    auto of = [&](int shift) {
        auto at = [&](u32 pair) { return __uint_as_float(pair >> shift << 16); };
        return (at(a) - at(b)) * at(c);
    };
    return bfloat_pair(of(0), of(16));
}
