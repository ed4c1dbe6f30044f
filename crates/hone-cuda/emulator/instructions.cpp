// The instructions that a warp carries out together, and those on pairs of halves.
#include <immintrin.h>

#include <bit>

#include "threads.h"

namespace {

// Lets `combine` see every lane's `T`.
template <class T, class Combine>
T together(T mine, Combine) {
    meet(&mine, [](void* const* lanes) { Combine()((T* const*)lanes); });
    return mine;
}

__m128 widened(u32 pair) { return _mm_cvtph_ps(_mm_cvtsi32_si128(pair)); }
u32 narrowed(__m128 x) { return _mm_cvtsi128_si32(_mm_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

template <class Number>
struct Operands {
    u32 a[4], b[2];
    Number c[4];
};

void unpack(float* to, u32 word) { _mm_storel_pi((__m64*)to, widened(word)); }
void unpack_bfloats(float* to, u32 word) {
    to[0] = std::bit_cast<float>(word << 16), to[1] = std::bit_cast<float>(word & 0xffff0000);
}
void unpack(int* to, u32 word) {
    for (int i = 0; i < 4; i++) to[i] = (signed char)(word >> 8 * i);
}

// A word holds `EACH` numbers. Lane `4g + t` has rows `g` and `g + 8` of A and C, and column `g` of
// B.
template <int EACH, class Number, void (*UNPACK)(Number*, u32) = unpack>
void multiply(Number (&c)[4], uint4 a, u32 b0, u32 b1) {
    Operands<Number> mine = {{a.x, a.y, a.z, a.w}, {b0, b1}, {c[0], c[1], c[2], c[3]}};
    mine = together(mine, [](Operands<Number>* const* lanes) {
        Number a[16][8 * EACH], columns[8][8 * EACH], b[8 * EACH][8], c[16][8] = {};
        for (int lane = 0; lane < 32; lane++) {
            int g = lane / 4, first = lane % 4 * EACH;
            for (int i = 0; i < 4; i++)
                UNPACK(&a[g + i % 2 * 8][first + i / 2 * 4 * EACH], lanes[lane]->a[i]);
            for (int i = 0; i < 2; i++)
                UNPACK(&columns[g][first + i * 4 * EACH], lanes[lane]->b[i]);
        }
        for (int i = 0; i < 64 * EACH; i++) b[i / 8][i % 8] = columns[i % 8][i / 8];
        typedef Number Row [[gnu::vector_size(32), gnu::aligned(4), gnu::may_alias]];
        for (int k = 0; k < 8 * EACH; k++)
            for (int row = 0; row < 16; row++) *(Row*)c[row] += a[row][k] * *(Row*)b[k];
        for (int lane = 0; lane < 32; lane++)
            for (int i = 0; i < 4; i++)
                lanes[lane]->c[i] += c[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
    });
    for (int i = 0; i < 4; i++) c[i] = mine.c[i];
}

template <bool TRANSPOSES>
uint4 load(const void* row) {
    struct Matrices {
        const u16* row;
        u32 words[4];
    };
    require((u64)row % 16 == 0, "a matrix's rows are aligned");
    auto [_, w] = together(Matrices{(const u16*)row}, [](Matrices* const* lanes) {
        for (int lane = 0; lane < 32; lane++)
            for (int i = 0; i < 8; i++) {
                int g = lane / 4, at = lane % 4 * 2 + i % 2;
                const u16* row = lanes[i / 2 * 8 + (TRANSPOSES ? at : g)]->row;
                lanes[lane]->words[i / 2] |= (u32)row[TRANSPOSES ? g : at] << i % 2 * 16;
            }
    });
    return {w[0], w[1], w[2], w[3]};
}

} // namespace

void __syncwarp() {
    together(0, [](int* const*) {});
}

u64 shuffle(u64 bits, int source) {
    struct Offer {
        u64 given, taken;
        int source;
    };
    auto hand_over = [](Offer* const* lanes) {
        for (int lane = 0; lane < 32; lane++)
            lanes[lane]->taken = lanes[lanes[lane]->source]->given;
    };
    return together(Offer{bits, 0, source}, hand_over).taken;
}

u32 __reduce_max_sync(u32, u32 x) {
    return together(x, [](u32* const* lanes) {
        u32 largest = 0;
        for (int lane = 0; lane < 32; lane++) largest = max(largest, *lanes[lane]);
        for (int lane = 0; lane < 32; lane++) *lanes[lane] = largest;
    });
}

u32 __reduce_min_sync(u32 lanes, u32 x) { return ~__reduce_max_sync(lanes, ~x); }

u32 __byte_perm(u32 low, u32 high, u32 selectors) {
    u32 bytes = 0;
    for (int i = 0; i < 4; i++)
        bytes |= (u32)(u8)(((u64)high << 32 | low) >> (selectors >> 4 * i & 7) * 8) << 8 * i;
    return bytes;
}

uint4 load_matrices(const void* row) { return load<false>(row); }
uint4 load_transposed(const void* row) { return load<true>(row); }
void mma(float (&c)[4], uint4 a, u32 b0, u32 b1) { multiply<2>(c, a, b0, b1); }
void mma(int (&c)[4], uint4 a, u32 b0, u32 b1) { multiply<4>(c, a, b0, b1); }
void mma_bfloats(float (&c)[4], uint4 a, u32 b0, u32 b1) {
    multiply<2, float, unpack_bfloats>(c, a, b0, b1);
}

void mma(uint2& c, uint4 a, u32 b0, u32 b1) {
    float sums[4];
    unpack(sums, c.x), unpack(sums + 2, c.y);
    mma(sums, a, b0, b1);
    c = {pair_of(sums[0], sums[1]), pair_of(sums[2], sums[3])};
}

float2 floats_of(u32 pair) { return {widened(pair)[0], widened(pair)[1]}; }
u32 pair_of(float first, float second) { return narrowed(__m128{first, second}); }
u32 pair_sub(u32 a, u32 b) { return narrowed(widened(a) - widened(b)); }
u32 pair_mul(u32 a, u32 b) { return narrowed(widened(a) * widened(b)); }
u32 pair_fma(u32 a, u32 b, u32 c) { return narrowed(widened(a) * widened(b) + widened(c)); }

u32 bfloat_pair(float first, float second) {
    auto rounded = [](float x) {
        u32 bits = std::bit_cast<u32>(x);
        return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return rounded(first) | rounded(second) << 16;
}
