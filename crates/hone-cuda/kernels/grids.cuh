// The types whose codes name points of a grid. `grids.rs` in hone-weights describes each, and
// `GRID_BLOCKS` repeats that in these terms.
#pragma once
#include "weight_tiles.cuh"

template <int WIDTH, int FIRST, int STEP, int RUN, int STRIDE>
struct Field {
    static constexpr int BITS = WIDTH;
    // Whether a run of entries is one and the same.
    static constexpr bool REPEATS = STEP == 0;

    static DEVICE u32 read(const u8* block, int index) {
        int at = FIRST + index / RUN * STRIDE + index % RUN * STEP;
        u32 next = at % 8 + BITS > 8 ? block[at / 8 + 1] : 0;
        return (block[at / 8] | next << 8) >> at % 8 & ((1 << BITS) - 1);
    }
};

// A code is its point's number, with its sign as bit 11.
template <int BLOCK_BYTES, int POINT_WIDTH, int LARGEST_VALUE, int PER_SCALE, int DIVISOR,
          class Low, class High, class Signs, class Scale, class Factor>
struct GridBlock {
    static constexpr int VALUES = 256, BYTES = BLOCK_BYTES;
    static constexpr int WIDTH = POINT_WIDTH, LARGEST = LARGEST_VALUE;
    // In IQ1 a point has one sign, which lowers all its values by two.
    static constexpr bool POINT_SIGNS = Signs::BITS == 1, GROUP_SIGNS = Signs::REPEATS;
    static constexpr int HIGH_BITS = High::BITS + POINT_SIGNS;
    typedef OddScales<32 / PER_SCALE, DIVISOR> Scales;

    static DEVICE u32 factors(const u8* block) {
        auto nibble = [&](int i) { return Factor::read(block, i) << 4 * i; };
        return nibble(0) | nibble(1) | nibble(2) | nibble(3);
    }
    static DEVICE u32 scales(const u8* block, int group) {
        if (PER_SCALE == 32) return Scale::read(block, group);
        return Scale::read(block, 2 * group) | Scale::read(block, 2 * group + 1) << 4;
    }
    static DEVICE u32 code(const u8* block, int i) {
        u32 signs = Signs::read(block, i / 8);
        // The constant lists the parity of each nibble.
        if (Signs::BITS == 7) signs |= 0x6996 >> ((signs ^ signs >> 4) & 15) << 7;
        u32 sign = POINT_SIGNS ? signs : signs >> i % 8 & 1;
        return Low::read(block, i / WIDTH) | High::read(block, i / WIDTH) << 8 | sign << 11;
    }
};

// The points' values before their signs, four bytes to a word.
#define GRID_QUADS(...)                                       \
    static DEVICE const u32* quads() {                        \
        alignas(16) static const u32 QUADS[] = {__VA_ARGS__}; \
        return QUADS;                                         \
    }

GRID_BLOCKS

// Each half of a run is a point, or half of one that two lanes share. The planes hold the points'
// low bytes, each value's sign, and the points' high bits.
template <class Block>
struct GridCodes {
    static constexpr int HIGH_BITS = Block::HIGH_BITS, SHARING = Block::WIDTH / 4;
    static constexpr int OWNERS = 32 / SHARING, SIGNS_AT = SLABS * OWNERS * 8;
    static constexpr int HIGH_AT = SIGNS_AT + (Block::POINT_SIGNS ? 0 : 512);
    static constexpr int BYTES = HIGH_AT + SLABS * OWNERS * HIGH_BITS, ODD_GAIN = 1;
    static constexpr int MOST = Block::LARGEST, LEAST = -MOST;
    static constexpr int CENTRE = Block::POINT_SIGNS ? MOST : 0;
    typedef
        typename Choose<HIGH_BITS == 4, u32, typename Choose<HIGH_BITS == 2, u16, u8>::Type>::Type
            High;

    static constexpr int QUADS = SHARING * 256 << (HIGH_BITS - Block::POINT_SIGNS);

    uint2 low;
    u32 signs, high;

    // With SHARES_GRIDS, a block's own copy. A warp's scattered loads take a third as long there.
    static DEVICE const u32* quads() {
#ifdef SHARES_GRIDS
        __shared__ uint4 copy[QUADS / 4];
        return (const u32*)copy;
#else
        return Block::quads();
#endif
    }

    template <class T>
    static DEVICE T* of_owner(const u8* tile, int at, int slab) {
        return (T*)(tile + at) + slab * OWNERS + lane_index() / SHARING;
    }

    DEVICE void load(const u8* tile, int slab) {
        low = read_tile(of_owner<uint2>(tile, 0, slab));
        if (!Block::POINT_SIGNS) signs = read_tile(of_lane<u32>(tile, SIGNS_AT, slab));
        if (HIGH_BITS) high = read_tile(of_owner<High>(tile, HIGH_AT, slab));
    }

    // Where a half's high bits are stored.
    static DEVICE int high_at(int half) {
        int place = HIGH_BITS == 2 ? half % 2 * 2 + half / 2 % 2 : half % 4;
        return (2 * place + half / 4) * HIGH_BITS;
    }

    // Byte `i` opens with the high bits of half `i`, and then has those of half `4 + i`.
    DEVICE u32 high_bytes() const {
        u32 bits = HIGH_BITS < 4 ? high | high << 12 : high;
        return HIGH_BITS < 2 ? bits | bits << 6 : bits;
    }

    // A half's four values, as bytes above the centre. They lack the signs of single values.
    DEVICE u32 quad(int half) const {
        constexpr u32 HIGH_MASK = ((1 << (HIGH_BITS - Block::POINT_SIGNS)) - 1) * 0x01010101;
        u32 highs = high_bytes() >> half / 4 * HIGH_BITS & HIGH_MASK;
        u32 point = permute(half < 4 ? low.x : low.y, highs, 0xcc40 + half % 4 * 0x11);
        const u32* own = quads() + lane_index() % SHARING;
        u32 bytes = *(const u32*)((const u8*)own + point * (4 * SHARING));
        if (!Block::POINT_SIGNS) return bytes;
        // Each value has the bit that is worth two.
        int owner = Block::GROUP_SIGNS ? half & ~1 : half;
        u32 lowered = permute(half < 4 ? high << 4 : high, 0, (8 + owner % 4) * 0x1111);
        return bytes & ~(lowered & 0x02020202);
    }

    // The high bytes of the halves are `exponents`, with each value's sign.
    DEVICE u32 halves(int run, int pair, u32 exponents) const {
        int half = 2 * run + pair / 2;
        u32 tops = exponents | exponents >> 8;
        if (!Block::POINT_SIGNS) tops = mask_or(signs << half, 0x80808080, tops);
        return permute(quad(half), tops, pair % 2 ? 0x7362 : 0x5140);
    }

    DEVICE u32 unscaled(int run, int pair) const { return halves(run, pair, 0); }

    DEVICE u32 centred(int run, int pair) const {
        u32 raised = halves(run, pair, PAIR_1024);
        return pair_sub(raised,
                        Block::POINT_SIGNS ? PAIR_1024 + CENTRE * 0x10001 : raised & 0xff00ff00);
    }

    static DEVICE void store(u8* tile, int slab, const SlabCodes& codes) {
        u32 low[2] = {}, signs = 0, high = 0;
        UNROLL
        for (int i = 0; i < 32; i++) {
            u32 code = codes[i / 8][i % 8];
            low[i / 16] |= (code & 255) << i / 4 % 4 * 8;
            high |= (code >> 8 & ((1 << HIGH_BITS) - 1)) << high_at(i / 4);
            signs |= code >> 11 << (i % 4 * 8 + 7 - i / 4);
        }
        if (!Block::POINT_SIGNS) *of_lane<u32>(tile, SIGNS_AT, slab) = signs;
        if (lane_index() % SHARING) return;
        *of_owner<uint2>(tile, 0, slab) = make_uint2(low[0], low[1]);
        if (HIGH_BITS) *of_owner<High>(tile, HIGH_AT, slab) = high;
    }
};

template <class Block>
using OnGrid = Quantised<GridCodes<Block>, typename Block::Scales, Block>;

#ifdef SHARES_GRIDS
// Returns whether the format has one.
DEVICE bool share_grid(const void*) { return false; }

template <class Block, class Scales>
DEVICE bool share_grid(const Quantised<GridCodes<Block>, Scales, Block>*) {
    _Pragma("unroll 4")
    for (int i = threadIdx.x; i < GridCodes<Block>::QUADS / 4; i += blockDim.x)
        ((uint4*)GridCodes<Block>::quads())[i] = ((const uint4*)Block::quads())[i];
    return true;
}

template <class First, class Second>
constexpr bool DIFFER = true;
template <class Both>
constexpr bool DIFFER<Both, Both> = false;

// All threads call, before either format is read.
template <class First, class Second>
DEVICE void share_grids() {
    bool has_first = share_grid((const First*)nullptr);
    if ((DIFFER<First, Second> && share_grid((const Second*)nullptr)) || has_first) __syncthreads();
}
#endif
