// How a tile's codes are weighed. Each row has `BYTES` of scales for every slab, and `FACTORS`
// times its factors: never, once for the tile, or for every slab. These types find from them the
// scale and offset of half a group.
#pragma once
#include "codes.cuh"

struct UsualScales {
    static constexpr int FACTOR_BYTES = 4;
    // Two if the halves of a group are weighed differently.
    static constexpr int PARTS = 1;
};

// The two nibbles of one of a word's bytes, each plus 1024.
DEVICE u32 nibble_pair(u32 bytes, int index) {
    return mask_or((bytes >> 8 * index & 255) * 0x1001, 0x000f000f, PAIR_1024);
}

// A half for each group.
struct HalfScales : UsualScales {
    static constexpr int BYTES = 4, FACTORS = 0, HAS_OFFSETS = false;
    u32 scale, offset = 0;

    DEVICE HalfScales(u32 scales, u32, int group, int)
        : scale(group ? second_twice(scales) : first_twice(scales)) {}
};

// The same, and another for its offset.
struct HalvesAndOffsets : HalfScales {
    static constexpr int FACTORS = 4, HAS_OFFSETS = true;

    DEVICE HalvesAndOffsets(u32 scales, u32 offsets, int group, int)
        : HalfScales(scales, 0, group, 0) {
        offset = group ? second_twice(offsets) : first_twice(offsets);
    }
};

// Bytes for each group's scale and minimum, times a factor for each. The second is negated.
struct ScalesAndMinima : UsualScales {
    static constexpr int BYTES = 4, FACTORS = 1, HAS_OFFSETS = true;
    u32 scale, offset;

    DEVICE ScalesAndMinima(u32 scales, u32 factors, int group, int) {
        u32 both = pair_mul(pair_sub(spread(scales, group, PAIR_1024), PAIR_1024), factors);
        scale = first_twice(both), offset = second_twice(both);
    }
};

// The same with nibbles, for each half of a group.
struct NibblesAndMinima : UsualScales {
    static constexpr int BYTES = 4, FACTORS = 1, HAS_OFFSETS = true, PARTS = 2;
    u32 scale, offset;

    DEVICE NibblesAndMinima(u32 scales, u32 factors, int group, int half) {
        u32 both = pair_mul(pair_sub(nibble_pair(scales, 2 * group + half), PAIR_1024), factors);
        scale = first_twice(both), offset = second_twice(both);
    }
};

// A nibble `n` for each group or for each half of one, worth `(2n + 1) / DIVISOR` times a factor.
template <int IN_GROUP, int DIVISOR>
struct OddScales : UsualScales {
    static constexpr int BYTES = IN_GROUP, FACTORS = 1, FACTOR_BYTES = 2, HAS_OFFSETS = false;
    static constexpr int PARTS = IN_GROUP;
    u32 scale, offset = 0;

    DEVICE OddScales(u32 scales, u32 factor, int group, int half) {
        static_assert(DIVISOR == 1 || DIVISOR == 4 || DIVISOR == 8);
        // Dividing a half lowers its exponent.
        constexpr u32 LOWER = (DIVISOR == 8 ? 3 : DIVISOR / 2) * 0x04000400;
        constexpr u32 TWO = 0x40004000, MINUS_2047 = 0xe7ffe7ff;
        u32 nibbles = nibble_pair(scales, IN_GROUP == 2 ? group : 0);
        u32 both = pair_fma(nibbles, TWO - LOWER, MINUS_2047 - LOWER);
        both = pair_mul(both, first_twice(factor));
        scale = (IN_GROUP == 2 ? half : group) ? second_twice(both) : first_twice(both);
    }
};

// A byte, plus 128, for each group or for each half of one, times a factor that is stored twice.
template <int IN_GROUP>
struct ByteScales : UsualScales {
    static constexpr int BYTES = 2 * IN_GROUP, FACTORS = 1, HAS_OFFSETS = false, PARTS = IN_GROUP;
    u32 scale, offset = 0;

    DEVICE ByteScales(u32 scales, u32 factors, int group, int half) {
        u32 bytes = spread(scales, IN_GROUP == 2 ? group : 0, PAIR_1024);
        u32 both = pair_mul(pair_sub(bytes, PAIR_1024 + 0x00800080), factors);
        scale = (IN_GROUP == 2 ? half : group) ? second_twice(both) : first_twice(both);
    }
};

// An E4M3 number for each half of a group. As the top bits of a half it is 256 times too small,
// which the matrix's factor makes up for.
struct Fp8Scales : UsualScales {
    static constexpr int BYTES = 4, FACTORS = 0, HAS_OFFSETS = false, PARTS = 2;
    u32 scale, offset = 0;

    DEVICE Fp8Scales(u32 scales, u32, int group, int half) {
        u32 both = spread(scales, group, 0) << 7;
        scale = half ? second_twice(both) : first_twice(both);
    }
};
