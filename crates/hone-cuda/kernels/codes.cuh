// How a lane's codes of a slab lie at the start of a tile, and how they become halves. Run
// `2 * group + row` has eight codes, which are taken pair by pair.
//
// `unscaled` leaves a pair in the low bits of two halves, where each step is worth 2^-24, and
// `centred` gives their values, which lie from `LEAST` to `MOST`.
#pragma once
#include "codebooks.cuh"
#include "common.cuh"

typedef u32 SlabCodes[4][8];

// A tile lies in shared memory if the kernel has a ring of `SLOT_BYTES`.
template <class T>
DEVICE T read_tile(const T* from) {
#if SLOT_BYTES
    return *from;
#else
    if constexpr (sizeof(T) == 16) return load_once(from);
    else return __ldg(from);
#endif
}

DEVICE u32 word_of(uint4 v, int run) {
    return run < 2 ? (run ? v.y : v.x) : (run == 2 ? v.z : v.w);
}

// Two of a word's bytes as the low bytes of halves, whose high bytes come from `exponents`.
DEVICE u32 spread(u32 bytes, int pair, u32 exponents) {
    return __byte_perm(bytes, exponents, pair % 2 ? 0x5352 : 0x5150);
}

// A lane's `T` of a slab, in a plane that starts at byte `at`.
template <class T>
DEVICE T* of_lane(const u8* tile, int at, int slab) {
    return (T*)(tile + lane_index() * (u32)sizeof(T) + at) + slab * 32;
}

// Codes of `BITS` bits, worth `code - CENTRE`: a plane of nibbles or bytes, and one of the bits
// above the nibbles. A run is one word of nibbles, in which pair `p` has bits `4p` and `4p + 16`.
// With three bits, the last run lies in the fourth bits of the others. With two, an odd run lies in
// the upper bits of the one before.
template <int BITS, int MIDDLE>
struct Linear {
    static constexpr int BYTES = 512 * BITS, CENTRE = MIDDLE;
    static constexpr int LEAST = -MIDDLE, MOST = (1 << BITS) - 1 - MIDDLE;
    static constexpr int HIGH_BITS = BITS == 5 || BITS == 6 ? BITS - 4 : 0;
    static constexpr int LOW_VECTORS = BITS == 8 ? 2 : 1;
    // Odd pairs of nibbles are taken where they lie, this much too large, which saves a shift.
    static constexpr int ODD_GAIN = BITS == 8 ? 1 : 16;

    uint4 low[LOW_VECTORS];
    uint2 high;

    DEVICE void load(const u8* tile, int slab) {
        if constexpr (BITS == 2) {
            uint2 both = read_tile(of_lane<uint2>(tile, 0, slab));
            low[0] = make_uint4(both.x, both.y, 0, 0);
        } else if constexpr (BITS == 3) {
            uint2 first = read_tile(of_lane<uint2>(tile, 0, slab));
            low[0] = make_uint4(first.x, first.y, read_tile(of_lane<u32>(tile, 1024, slab)), 0);
        } else {
            UNROLL
            for (int i = 0; i < LOW_VECTORS; i++)
                low[i] = read_tile(of_lane<uint4>(tile, 0, slab * LOW_VECTORS + i));
        }
        if (HIGH_BITS == 1) high.x = read_tile(of_lane<u32>(tile, 2048, slab));
        if (HIGH_BITS == 2) high = read_tile(of_lane<uint2>(tile, 2048, slab));
    }

    // Pairs lie as far apart as their nibbles, so that two of them share a shift.
    static DEVICE int high_at(int run, int pair) {
        return run * HIGH_BITS / 4 * 16 + 4 * pair + run * HIGH_BITS % 4;
    }

    DEVICE u32 unscaled(int run, int pair, u32 exponents = 0) const {
        if constexpr (BITS == 8) {
            return spread(word_of(low[run / 2], run % 2 * 2 + pair / 2), pair, exponents);
        } else {
            uint4 v = low[0];
            if (BITS == 2) v = make_uint4(v.x, v.x >> 2, v.y, v.y >> 2);
            if (BITS == 3)
                v.w = mask_or(v.x >> 3, 0x11111111,
                              mask_or(v.y >> 2, 0x22222222, v.z >> 1 & 0x44444444));
            int at = pair % 2 * 4;
            u32 mask = BITS < 4 ? ((1 << BITS) - 1) * 0x10001 : 0x000f000f;
            u32 nibbles = mask_or(word_of(v, run) >> (pair / 2 * 8), mask << at, exponents);
            if constexpr (HIGH_BITS == 0) return nibbles;
            int from = high_at(run, pair), up = at + 4 - from % 16;
            u32 above = from < 16 ? high.x : high.y;
            return mask_or(up >= 0 ? above << up : above >> -up,
                           ((1 << HIGH_BITS) - 1) * 0x00100010 << at, nibbles);
        }
    }

    DEVICE u32 centred(int run, int pair) const {
        constexpr u32 MINUS_64 = 0xd400d400;
        u32 x = unscaled(run, pair, PAIR_1024);
        return pair % 2 && ODD_GAIN > 1 ? pair_fma(x, PAIR_SIXTEENTH, MINUS_64 + CENTRE * 0x100010)
                                        : pair_sub(x, PAIR_1024 + CENTRE * 0x10001);
    }

    static DEVICE void store(u8* tile, int slab, const SlabCodes& codes) {
        u32 low[4 * LOW_VECTORS] = {}, high[2] = {};
        UNROLL
        for (int index = 0; index < 32; index++) {
            int run = index / 8, i = index % 8, at = high_at(run, i / 2);
            if constexpr (BITS == 8) {
                low[index / 4] |= codes[run][i] << i % 4 * 8;
            } else {
                low[run] |= (codes[run][i] & 15) << (i / 2 * 4 + i % 2 * 16);
                high[at / 16] |= codes[run][i] >> 4 << (at % 16 + i % 2 * 16);
            }
        }
        if constexpr (BITS == 2) {
            *of_lane<uint2>(tile, 0, slab) = make_uint2(low[0] | low[1] << 2, low[2] | low[3] << 2);
        } else if constexpr (BITS == 3) {
            auto filled = [&](int i) { return low[i] | (low[3] << (3 - i) & 0x88888888); };
            *of_lane<uint2>(tile, 0, slab) = make_uint2(filled(0), filled(1));
            *of_lane<u32>(tile, 1024, slab) = filled(2);
        } else {
            UNROLL
            for (int i = 0; i < LOW_VECTORS; i++)
                *of_lane<uint4>(tile, 0, slab * LOW_VECTORS + i) =
                    make_uint4(low[4 * i], low[4 * i + 1], low[4 * i + 2], low[4 * i + 3]);
        }
        if (HIGH_BITS == 1) *of_lane<u32>(tile, 2048, slab) = high[0];
        if (HIGH_BITS == 2) *of_lane<uint2>(tile, 2048, slab) = make_uint2(high[0], high[1]);
    }
};

// Nibbles, in order, that name one of sixteen `ENTRIES`. Those fit four registers, as bytes above
// `CENTRE`, so that four codes are looked up at once.
template <int MIDDLE, int... ENTRIES>
struct CodebookCodes {
    static constexpr int BYTES = 2048, CENTRE = MIDDLE, ODD_GAIN = 1;
    static constexpr int LEAST = -MIDDLE, MOST = MIDDLE;

    uint4 nibbles;

    static constexpr u32 entries_from(int first) {
        u32 entries[] = {ENTRIES + CENTRE...}, word = 0;
        for (int i = 0; i < 4; i++) word |= entries[first + i] << 8 * i;
        return word;
    }

    DEVICE void load(const u8* tile, int slab) {
        nibbles = read_tile(of_lane<uint4>(tile, 0, slab));
    }

    DEVICE u32 unscaled(int run, int pair, u32 exponents = 0) const {
        constexpr u32 A = entries_from(0), B = entries_from(4);
        constexpr u32 C = entries_from(8), D = entries_from(12);
        u32 word = word_of(nibbles, run);
        u32 within = (word & 0x77777777) >> pair / 2 * 16;
        u32 halves = mask_or(word >> 1, 0x44444444, 0x32103210) >> pair / 2 * 16;
        return spread(permute(permute(A, B, within), permute(C, D, within), halves), pair,
                      exponents);
    }

    DEVICE u32 centred(int run, int pair) const {
        return pair_sub(unscaled(run, pair, PAIR_1024), PAIR_1024 + CENTRE * 0x10001);
    }

    static DEVICE void store(u8* tile, int slab, const SlabCodes& codes) {
        u32 words[4] = {};
        UNROLL
        for (int i = 0; i < 32; i++) words[i / 8] |= codes[i / 8][i % 8] << i % 8 * 4;
        *of_lane<uint4>(tile, 0, slab) = make_uint4(words[0], words[1], words[2], words[3]);
    }
};
