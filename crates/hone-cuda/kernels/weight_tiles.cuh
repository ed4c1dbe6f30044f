// How weights lie on the GPU, and how each tensor type becomes halves or bytes for the tensor
// cores.
//
// A matrix is cut into tiles of 16 rows by 256 columns, padded with zeros and stored row of tiles
// by row of tiles. A tile is four slabs of 64 columns, and a slab two groups of 32. In every group,
// lane `4g + t` owns a run of 8 columns of rows `2g` and `2g + 1`: four from `4t` in each half of
// the group. A dot product does not mind the order of its terms, so two runs are the A operands of
// two `mma`s as they are, and a run of activations is their B operands.
#pragma once
#include "scales.cuh"

constexpr int TILE_ROWS = 16, TILE_COLUMNS = 256, SLABS = 4;

// The column of element `i` of run number `run` of a row.
DEVICE u32 run_column(u32 run, u32 i) { return run / 4 * 32 + i / 4 * 16 + run % 4 * 4 + i % 4; }

// Packed rows lie in octets, slab by slab, so that a warp's B operand lies close together. Odd rows
// swap their two groups, which puts two rows' reads into different banks.
DEVICE u32 packed_index(u32 row, u32 run, u32 chunks) {
    return row / 8 * chunks * 256 + run / 8 * 64 + row % 8 * 8 + (run % 8 ^ row % 2 * 4);
}

// From its first element on, or else zeros.
DEVICE void load_run(float (&x)[8], const float* first, bool exists) {
    UNROLL
    for (int i = 0; i < 8; i += 4) {
        float4 v = exists ? *(const float4*)(first + run_column(0, i)) : float4{};
        x[i] = v.x, x[i + 1] = v.y, x[i + 2] = v.z, x[i + 3] = v.w;
    }
}

// Zeros past the row's end.
DEVICE void load_run(float (&x)[8], const float* row, int run, int columns) {
    load_run(x, row + run_column(run, 0), run * 8 < columns);
}

// A plane with `BYTES` for each row. A lane's two rows lie together, as pair `index`.
template <int BYTES>
struct RowPairs {
    typedef typename Choose<BYTES == 1, u16, u32>::Type Narrow;

    // The first row's bytes may have the second's above them.
    static DEVICE uint2 load(const u8* plane, int index) {
        if constexpr (BYTES == 4) {
            return read_tile((const uint2*)plane + index);
        } else {
            u32 both = read_tile((const Narrow*)plane + index);
            return make_uint2(both, both >> 8 * BYTES);
        }
    }

    static DEVICE void store(u8* plane, int index, const u32 (&rows)[2]) {
        if constexpr (BYTES == 4) ((uint2*)plane)[index] = make_uint2(rows[0], rows[1]);
        else ((Narrow*)plane)[index] = rows[0] | rows[1] << 8 * BYTES;
    }
};

// A tile holds the codes, then the scales, then the factors.
template <class LaneCodes, class Scales, class Block>
struct Quantised {
    typedef LaneCodes Codes;
    typedef RowPairs<Scales::BYTES> ScalePairs;
    typedef RowPairs<Scales::FACTOR_BYTES> FactorPairs;
    static constexpr int CENTRE = Codes::CENTRE, ODD_GAIN = Codes::ODD_GAIN;
    static constexpr int SCALED_PARTS = Scales::PARTS;
    // What one is worth in an `unscaled` run.
    static constexpr float UNIT = 0x1p24f;
    static constexpr int SCALES_AT = Codes::BYTES, FACTORS_AT = SCALES_AT + 64 * Scales::BYTES;
    static constexpr int TILE_BYTES = FACTORS_AT + 16 * Scales::FACTOR_BYTES * Scales::FACTORS;
    static constexpr bool SLAB_FACTORS = Scales::FACTORS == SLABS;

    struct Scaling {
        uint2 scales, factors;

        DEVICE Scales of(int group, int row, int half) const {
            return Scales(row ? scales.y : scales.x, row ? factors.y : factors.x, group, half);
        }

        // Adds the product with a part of a group, from that of its `unscaled` runs and the inputs'
        // sum. All are in units.
        DEVICE void weigh(float& total, int group, int row, int part, float product,
                          float sum) const {
            Scales s = of(group, row, part);
            total += floats_of(s.scale).x * (CENTRE ? product - CENTRE * sum : product);
            if (Scales::HAS_OFFSETS) total += floats_of(s.offset).x * sum;
        }
    };

    struct Slab {
        Codes codes;
        Scaling scaling;
    };

    static DEVICE Scaling load_scaling(const u8* tile, int slab) {
        int g = lane_index() / 4;
        Scaling w = {};
        w.scales = ScalePairs::load(tile + SCALES_AT, slab * 8 + g);
        if (Scales::FACTORS)
            w.factors = FactorPairs::load(tile + FACTORS_AT, SLAB_FACTORS * slab * 8 + g);
        return w;
    }

    static DEVICE Slab load(const u8* tile, int slab) {
        Slab s = {};
        s.codes.load(tile, slab);
        s.scaling = load_scaling(tile, slab);
        return s;
    }

    static DEVICE uint4 unscaled(const Slab& s, int group, int row) {
        auto pair = [&](int p) { return s.codes.unscaled(2 * group + row, p); };
        return make_uint4(pair(0), pair(1), pair(2), pair(3));
    }

    static DEVICE uint4 run(const Slab& s, int group, int row) {
        auto pair = [&](int p) {
            u32 x = s.codes.centred(2 * group + row, p);
            Scales scales = s.scaling.of(group, row, p / 2);
            return Scales::HAS_OFFSETS ? pair_fma(x, scales.scale, scales.offset)
                                       : pair_mul(x, scales.scale);
        };
        return make_uint4(pair(0), pair(1), pair(2), pair(3));
    }

    // Rounds a tile to signed bytes, in one unit for each row. Lane `4g + t` works out the terms of
    // slab `t`, and hands them to the lanes that share its rows.
    struct Widening {
        // Halves from 1024 to 2047 are integers, so those around 1536 end in a signed byte.
        static constexpr float ZERO = 1536;
        static constexpr u32 ZERO_TWICE = 0x66006600;
        // With offsets, codes stay `unscaled`. Results are then this much smaller, with the same
        // last byte, so that the scales fit halves.
        static constexpr float LOWERED = 0x1p-15f;
        // An offset is rounded too, which may add a step.
        static constexpr float LARGEST = 126;
        static constexpr int PARTS = Scales::HAS_OFFSETS ? Scales::PARTS : 1;
        // For each part of a run its scale and offset, or else the scales of the run's two halves.
        u32 terms[4][PARTS];
        float units[2];

        // The scale makes up for the offset's rounding at the middle code, or all of a group's
        // weights would err alike.
        static DEVICE u32 lowered(float scale, float offset, float gain) {
            constexpr float BIAS = INTEGER_BIAS * LOWERED, SPREAD = 2 * UNIT / (Codes::MOST + 1);
            float biased = fmaf(offset, gain * LOWERED, BIAS);
            float lost =
                fmaf(offset, gain * (LOWERED * SPREAD), fmaf(biased, -SPREAD, BIAS * SPREAD));
            return pair_of(fmaf(scale, gain * (LOWERED * UNIT), lost),
                           biased - (BIAS - ZERO * LOWERED));
        }

        DEVICE Widening(const Scaling& own_slab) {
            UNROLL
            for (int row = 0; row < 2; row++) {
                float2 of_part[2 * PARTS];
                float largest = 1e-30f;
                UNROLL
                for (int part = 0; part < 2 * PARTS; part++) {
                    Scales first = own_slab.of(part / PARTS, row, part % PARTS);
                    Scales second = own_slab.of(part / PARTS, row, 1);
                    float x = floats_of(first.scale).x;
                    float y = floats_of(Scales::HAS_OFFSETS ? first.offset : second.scale).x;
                    of_part[part] = make_float2(x, y);
                    largest = fmaxf(largest, Scales::HAS_OFFSETS
                                                 ? fmaxf(fabsf(y), fabsf(Codes::MOST * x + y))
                                                 : -Codes::LEAST * fmaxf(fabsf(x), fabsf(y)));
                }
                units[row] = lanes_max<4>(largest) * (1 / LARGEST);
                float gain = fast_reciprocal(units[row]);
                UNROLL
                for (int part = 0; part < 2 * PARTS; part++) {
                    auto [x, y] = of_part[part];
                    terms[part / PARTS * 2 + row][part % PARTS] =
                        Scales::HAS_OFFSETS ? lowered(x, y, gain) : pair_of(x * gain, y * gain);
                }
            }
        }

        // The A operand of a group.
        DEVICE uint4 operand(const Codes& codes, int slab, int group) const {
            static_assert(Scales::HAS_OFFSETS ? Codes::LEAST == 0 : Codes::MOST <= -Codes::LEAST);
            u32 bytes[4];
            UNROLL
            for (int row = 0; row < 2; row++) {
                int run = 2 * group + row;
                u32 parts[PARTS];
                UNROLL
                for (int i = 0; i < PARTS; i++)
                    parts[i] = __shfl_sync(ALL_LANES, terms[run][i], lane_index() / 4 * 4 + slab);
                auto pair = [&](int p) {
                    u32 both = parts[p / 2 % PARTS], first = first_twice(both),
                        second = second_twice(both);
                    if (!Scales::HAS_OFFSETS)
                        return pair_fma(codes.centred(run, p), p < 2 ? first : second, ZERO_TWICE);
                    if (p % 2 && ODD_GAIN > 1) first = pair_mul(first, PAIR_SIXTEENTH);
                    return pair_fma(codes.unscaled(run, p), first, second);
                };
                bytes[row] = permute(pair(0), pair(1), 0x6420);
                bytes[2 + row] = permute(pair(2), pair(3), 0x6420);
            }
            return make_uint4(bytes[0], bytes[1], bytes[2], bytes[3]);
        }
    };

    // Writes this lane's part of the slab at `column`. A row past the matrix is null.
    static DEVICE void repack(u8* tile, int slab, const u8* const (&rows)[2], int column,
                              int columns) {
        int lane = lane_index(), g = lane / 4;
        SlabCodes codes = {};
        u32 scales[2] = {}, factors[2] = {};
        UNROLL
        for (int run = 0; run < 4; run++) {
            int group = run / 2, row = run % 2, first = column + 32 * group;
            if (!rows[row] || first >= columns) continue;
            const u8* block = rows[row] + first / Block::VALUES * Block::BYTES;
            first %= Block::VALUES;
            scales[row] |= Block::scales(block, first / 32) << 4 * Scales::BYTES * group;
            if constexpr (Scales::FACTORS > 0)
                factors[row] |= Block::factors(block) << 16 * SLAB_FACTORS * group;
            UNROLL
            for (int i = 0; i < 8; i++)
                codes[run][i] = Block::code(block, first + run_column(lane % 4, i));
        }
        Codes::store(tile, slab, codes);
        if (lane % 4) return;
        ScalePairs::store(tile + SCALES_AT, slab * 8 + g, scales);
        if (slab < Scales::FACTORS) FactorPairs::store(tile + FACTORS_AT, slab * 8 + g, factors);
    }

    static DEVICE void values(float (&x)[8], const u8* tile, int slab, int group, int row) {
        Slab s = load(tile, slab);
        uint4 v = row ? run(s, group, 1) : run(s, group, 0);
        u32 pairs[4] = {v.x, v.y, v.z, v.w};
        UNROLL
        for (int p = 0; p < 4; p++)
            x[2 * p] = floats_of(pairs[p]).x, x[2 * p + 1] = floats_of(pairs[p]).y;
    }
};

// Floats of `BYTES` bytes, run by run. `Number::pair` reads pair `p` of a run's words.
template <int BYTES, class Number>
struct Floating {
    static constexpr int VECTORS = BYTES / 2, TILE_BYTES = TILE_ROWS * TILE_COLUMNS * BYTES;

    static constexpr int ODD_GAIN = 1, SCALED_PARTS = 1;
    static constexpr float UNIT = 1;

    struct Scaling {
        DEVICE void weigh(float& total, int, int, int, float product, float) const {
            total += product;
        }
    };

    struct Slab {
        uint4 runs[4];
    };

    static DEVICE Scaling load_scaling(const u8*, int) { return {}; }

    static DEVICE void read(u32 (&words)[4 * VECTORS], const u8* tile, int slab, int run) {
        UNROLL
        for (int i = 0; i < VECTORS; i++) {
            uint4 v = read_tile((const uint4*)tile + ((slab * 4 + run) * VECTORS + i) * 32 +
                                lane_index());
            words[4 * i] = v.x, words[4 * i + 1] = v.y, words[4 * i + 2] = v.z,
                      words[4 * i + 3] = v.w;
        }
    }

    static DEVICE Slab load(const u8* tile, int slab) {
        Slab s;
        UNROLL
        for (int run = 0; run < 4; run++) {
            u32 w[4 * VECTORS];
            read(w, tile, slab, run);
            s.runs[run] = make_uint4(Number::halves(w, 0), Number::halves(w, 1),
                                     Number::halves(w, 2), Number::halves(w, 3));
        }
        return s;
    }

    static DEVICE uint4 run(const Slab& s, int group, int row) { return s.runs[2 * group + row]; }
    static DEVICE uint4 unscaled(const Slab& s, int group, int row) { return run(s, group, row); }

    static DEVICE void repack(u8* tile, int slab, const u8* const (&rows)[2], int column,
                              int columns) {
        UNROLL
        for (int run = 0; run < 4; run++) {
            int first = column + run / 2 * 32;
            bool inside = rows[run % 2] && first < columns;
            UNROLL
            for (int i = 0; i < 4 * VECTORS; i++) {
                int from = first + run_column(lane_index() % 4, i * 4 / BYTES);
                ((u32*)
                     tile)[(((slab * 4 + run) * VECTORS + i / 4) * 32 + lane_index()) * 4 + i % 4] =
                    inside ? *(const u32*)(rows[run % 2] + from * BYTES) : 0;
            }
        }
    }

    static DEVICE void values(float (&x)[8], const u8* tile, int slab, int group, int row) {
        u32 words[4 * VECTORS];
        read(words, tile, slab, 2 * group + row);
        UNROLL
        for (int p = 0; p < 4; p++)
            x[2 * p] = Number::pair(words, p).x, x[2 * p + 1] = Number::pair(words, p).y;
    }
};

struct Half {
    static DEVICE float2 pair(const u32* words, int p) { return floats_of(words[p]); }
    static DEVICE u32 halves(const u32* words, int p) { return words[p]; }
};

struct Bfloat16 {
    static DEVICE float2 pair(const u32* words, int p) {
        return make_float2(__uint_as_float(words[p] << 16), __uint_as_float(words[p] & 0xffff0000));
    }
    static DEVICE u32 halves(const u32* words, int p) {
        return pair_of(pair(words, p).x, pair(words, p).y);
    }
};

struct Float32 {
    static DEVICE float2 pair(const u32* words, int p) {
        return make_float2(__uint_as_float(words[2 * p]), __uint_as_float(words[2 * p + 1]));
    }
    static DEVICE u32 halves(const u32* words, int p) {
        return pair_of(pair(words, p).x, pair(words, p).y);
    }
};
