// Every tensor type. A block reads the file's layout, which only repacking does. It gives each
// value's code, each group's scales and its factors, as `codes.cuh` and `scales.cuh` want them.
#pragma once
#include "grids.cuh"

DEVICE u32 u16_at(const u8* bytes) { return *(const u16*)bytes; }

// The low nibbles of `count` bytes hold the first codes, and the high nibbles the rest.
DEVICE u32 nibble(const u8* bytes, int count, int index) {
    return bytes[index % count] >> (index / count * 4) & 15;
}

DEVICE u32 bit(const u8* bytes, int index) { return bytes[index / 8] >> index % 8 & 1; }

template <int BLOCK_BYTES>
struct SmallBlock {
    static constexpr int VALUES = 32, BYTES = BLOCK_BYTES;
    static DEVICE u32 scales(const u8* block, int) { return u16_at(block); }
};

struct BlockQ8_0 : SmallBlock<34> {
    static DEVICE u32 code(const u8* block, int i) { return block[2 + i] ^ 128; }
};

struct BlockQ4_0 : SmallBlock<18> {
    static DEVICE u32 code(const u8* block, int i) { return nibble(block + 2, 16, i); }
};

struct BlockQ5_0 : SmallBlock<22> {
    static DEVICE u32 code(const u8* block, int i) {
        return nibble(block + 6, 16, i) | bit(block + 2, i) << 4;
    }
};

template <int BLOCK_BYTES>
struct BlockWithMinima {
    static constexpr int VALUES = 256, BYTES = BLOCK_BYTES;
    static DEVICE u32 factors(const u8* block) { return *(const u32*)block ^ 0x80000000; }
    static DEVICE u32 scales(const u8* block, int group) {
        const u8* p = block + 4 + group;
        if (group < 4) return (p[0] & 63) | (p[4] & 63) << 8;
        return ((p[4] & 15) | p[-4] >> 6 << 4) | (p[4] >> 4 | p[0] >> 6 << 4) << 8;
    }
};

struct BlockQ4_K : BlockWithMinima<144> {
    static DEVICE u32 code(const u8* block, int i) {
        return nibble(block + 16 + i / 64 * 32, 32, i % 64);
    }
};

struct BlockQ5_K : BlockWithMinima<176> {
    static DEVICE u32 code(const u8* block, int i) {
        return nibble(block + 48 + i / 64 * 32, 32, i % 64) | (block[16 + i % 32] >> i / 32 & 1)
                                                                  << 4;
    }
};

struct BlockQ6_K {
    static constexpr int VALUES = 256, BYTES = 210;
    static DEVICE u32 factors(const u8* block) { return u16_at(block + 208) * 0x10001; }
    static DEVICE u32 scales(const u8* block, int group) {
        return u16_at(block + 192 + 2 * group) ^ 0x8080;
    }
    static DEVICE u32 code(const u8* block, int i) {
        int half = i / 128, at = i % 128;
        u32 top = block[128 + half * 32 + at % 32] >> (at / 32 * 2) & 3;
        return nibble(block + half * 64, 64, at) | top << 4;
    }
};

template <int BLOCK_BYTES>
struct BlockWithOffset : SmallBlock<BLOCK_BYTES> {
    static DEVICE u32 factors(const u8* block) { return u16_at(block + 2); }
};

struct BlockQ4_1 : BlockWithOffset<20> {
    static DEVICE u32 code(const u8* block, int i) { return nibble(block + 4, 16, i); }
};

struct BlockQ5_1 : BlockWithOffset<24> {
    static DEVICE u32 code(const u8* block, int i) {
        return nibble(block + 8, 16, i) | bit(block + 4, i) << 4;
    }
};

struct BlockAFFINE6 : BlockWithOffset<28> {
    static DEVICE u32 code(const u8* block, int i) {
        return nibble(block + 4, 16, i) | (block[20 + i % 8] >> i / 8 * 2 & 3) << 4;
    }
};

struct BlockAFFINE8 : BlockWithOffset<36> {
    static DEVICE u32 code(const u8* block, int i) { return block[4 + i] ^ 128; }
};

struct BlockQ2_K {
    static constexpr int VALUES = 256, BYTES = 84;
    static DEVICE u32 factors(const u8* block) { return *(const u32*)(block + 80) ^ 0x80000000; }
    static DEVICE u32 scales(const u8* block, int group) { return u16_at(block + 2 * group); }
    static DEVICE u32 code(const u8* block, int i) {
        return block[16 + i / 128 * 32 + i % 32] >> i / 32 % 4 * 2 & 3;
    }
};

struct BlockQ3_K {
    static constexpr int VALUES = 256, BYTES = 110;
    static DEVICE u32 factors(const u8* block) { return u16_at(block + 108) * 0x10001; }
    static DEVICE u32 scales(const u8* block, int group) {
        auto scale = [&](int half) {
            u32 top = block[104 + half % 4] >> half / 4 * 2 & 3;
            return (nibble(block + 96, 8, half) | top << 4) + 96;
        };
        return scale(2 * group) | scale(2 * group + 1) << 8;
    }
    static DEVICE u32 code(const u8* block, int i) {
        u32 low = block[32 + i / 128 * 32 + i % 32] >> i / 32 % 4 * 2 & 3;
        return low | (block[i % 32] >> i / 32 & 1) << 2;
    }
};

struct BlockIQ4_XS {
    static constexpr int VALUES = 256, BYTES = 136;
    static DEVICE u32 factors(const u8* block) { return u16_at(block) * 0x10001; }
    static DEVICE u32 scales(const u8* block, int group) {
        u32 top = u16_at(block + 2) >> 2 * group & 3;
        return (nibble(block + 4 + group / 2, 1, group % 2) | top << 4) + 96;
    }
    static DEVICE u32 code(const u8* block, int i) {
        return nibble(block + 8 + i / 32 * 16, 16, i % 32);
    }
};

struct BlockMXFP4 {
    static constexpr int VALUES = 32, BYTES = 17;
    static DEVICE u32 scales(const u8* block, int) {
        return pair_of(0.5f * __uint_as_float(block[0] << 23), 0.0f);
    }
    static DEVICE u32 code(const u8* block, int i) { return nibble(block + 1, 16, i); }
};

struct BlockNVFP4 {
    static constexpr int VALUES = 64, BYTES = 36;
    static DEVICE u32 scales(const u8* block, int group) {
        auto scale = [&](int half) { return block[half] == 0x7f ? 0 : block[half] & 0x7f; };
        return scale(2 * group) | scale(2 * group + 1) << 8;
    }
    static DEVICE u32 code(const u8* block, int i) {
        return nibble(block + 4 + i / 16 * 8, 8, i % 16);
    }
};

// `matrix.rs` reads these lines for the bytes in a row of a tile, and for how many times smaller
// than in the file the tile's weights are. NVFP4's then stay in the range of f16 sums.
#define TENSOR_TYPE(NAME, ROW_BYTES, DIVISOR, ...) \
    typedef __VA_ARGS__ NAME;                      \
    static_assert(NAME::TILE_BYTES == TILE_ROWS * ROW_BYTES)

TENSOR_TYPE(F32, 1024, 1, Floating<4, Float32>);
TENSOR_TYPE(F16, 512, 1, Floating<2, Half>);
TENSOR_TYPE(BF16, 512, 1, Floating<2, Bfloat16>);
TENSOR_TYPE(Q8_0, 272, 1, Quantised<Linear<8, 128>, HalfScales, BlockQ8_0>);
TENSOR_TYPE(Q4_0, 144, 1, Quantised<Linear<4, 8>, HalfScales, BlockQ4_0>);
TENSOR_TYPE(Q5_0, 176, 1, Quantised<Linear<5, 16>, HalfScales, BlockQ5_0>);
TENSOR_TYPE(Q4_1, 160, 1, Quantised<Linear<4, 0>, HalvesAndOffsets, BlockQ4_1>);
TENSOR_TYPE(Q5_1, 192, 1, Quantised<Linear<5, 0>, HalvesAndOffsets, BlockQ5_1>);
TENSOR_TYPE(AFFINE6, 224, 1, Quantised<Linear<6, 0>, HalvesAndOffsets, BlockAFFINE6>);
TENSOR_TYPE(AFFINE8, 288, 1, Quantised<Linear<8, 0>, HalvesAndOffsets, BlockAFFINE8>);
TENSOR_TYPE(Q2_K, 84, 1, Quantised<Linear<2, 0>, NibblesAndMinima, BlockQ2_K>);
TENSOR_TYPE(Q3_K, 116, 1, Quantised<Linear<3, 4>, ByteScales<2>, BlockQ3_K>);
TENSOR_TYPE(Q4_K, 148, 1, Quantised<Linear<4, 0>, ScalesAndMinima, BlockQ4_K>);
TENSOR_TYPE(Q5_K, 180, 1, Quantised<Linear<5, 0>, ScalesAndMinima, BlockQ5_K>);
TENSOR_TYPE(Q6_K, 212, 1, Quantised<Linear<6, 32>, ByteScales<2>, BlockQ6_K>);
TENSOR_TYPE(IQ4_NL, 144, 1, Quantised<CodebookCodes<128, IQ4_ENTRIES>, HalfScales, BlockQ4_0>);
TENSOR_TYPE(IQ4_XS, 140, 1, Quantised<CodebookCodes<128, IQ4_ENTRIES>, ByteScales<1>, BlockIQ4_XS>);
TENSOR_TYPE(MXFP4, 144, 1, Quantised<CodebookCodes<12, FP4_ENTRIES>, HalfScales, BlockMXFP4>);
TENSOR_TYPE(NVFP4, 144, 128, Quantised<CodebookCodes<12, FP4_ENTRIES>, Fp8Scales, BlockNVFP4>);
TENSOR_TYPE(IQ3_S, 110, 1, OnGrid<BlockIQ3_S>);
TENSOR_TYPE(IQ3_XXS, 102, 1, OnGrid<BlockIQ3_XXS>);
TENSOR_TYPE(IQ2_S, 82, 1, OnGrid<BlockIQ2_S>);
TENSOR_TYPE(IQ2_XS, 78, 1, OnGrid<BlockIQ2_XS>);
TENSOR_TYPE(IQ2_XXS, 70, 1, OnGrid<BlockIQ2_XXS>);
TENSOR_TYPE(IQ1_M, 58, 1, OnGrid<BlockIQ1_M>);
TENSOR_TYPE(IQ1_S, 54, 1, OnGrid<BlockIQ1_S>);
