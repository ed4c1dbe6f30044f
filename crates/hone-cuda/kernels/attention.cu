// Attention on the tensor cores, straight from the pages. Each of a block's QUERY_WARPS takes
// QUERY_TILES times 16 queries. The block goes through its context TOKENS at a time, which its
// KEY_WARPS share. Settings: those four, STAGES, RESIDENT blocks, whether queries are HELD in
// registers, and those of attention_tile.cuh.
#include "attention_tile.cuh"

// Registers hold this many elements of a result. A wider head takes two warps, each with a part of
// the queries, keys and values.
constexpr int WIDTH = VALUE_SIZE < 256 ? VALUE_SIZE : 256, PARTS = VALUE_SIZE / WIDTH;
constexpr int KEY_PART_BYTES = KEY_BYTES / PARTS, VALUE_PART_BYTES = VALUE_BYTES / PARTS;
constexpr int THREADS = 32 * QUERY_WARPS * KEY_WARPS * PARTS,
              QUERIES = 16 * QUERY_TILES * QUERY_WARPS;
// A warp's keys of a stage, and how many of them it has registers for at once.
constexpr int MOST_KEYS =
    (LEAN && HEAD_SIZE == 256 ? 32 : 64) / QUERY_TILES / (SPARING == 2 && PARTS == 1 ? 2 : 1);
constexpr int WARP_KEYS = TOKENS / KEY_WARPS, KEYS = WARP_KEYS < MOST_KEYS ? WARP_KEYS : MOST_KEYS;
// A lane's queries are rows `g`, `g + 8` and so on.
constexpr int MINE = 2 * QUERY_TILES;
// `ldmatrix` moves 16 bits at a time, which hold this many values.
constexpr int PACKED = 16 / VALUE_BITS;
// The padding spreads a column over the banks.
constexpr int KEY_PITCH = KEY_BYTES + 16, VALUE_PITCH = VALUE_BYTES + 16;
// A score may pass the best one by this much before all sums are rescaled.
constexpr float SLACK = 3.0f;
// Halves have room for this on top, and then lose fewer small weights.
constexpr float WEIGHT_GAIN = 4096.0f;

struct __align__(16) Stage {
    u8 keys[TOKENS][KEY_PITCH], values[TOKENS][VALUE_PITCH];
    float key_scales[TOKENS], value_scales[TOKENS];
};

template <int ROW_BYTES, int PITCH>
DEVICE void copy_rows(u8 (*to)[PITCH], const u8* from) {
    constexpr int EACH = ROW_BYTES / 16;
    u32 row = threadIdx.x / EACH, byte = threadIdx.x % EACH * 16;
    from += row * ROW_BYTES + byte;
    UNROLL
    for (int first = 0; first < TOKENS * EACH; first += THREADS)
        if (TOKENS * EACH % THREADS == 0 || first + threadIdx.x < TOKENS * EACH)
            copy_16(&to[row][byte] + first / EACH * PITCH + first % EACH * 16, from + first * 16);
}

template <int ROW_BYTES, int PITCH>
DEVICE void copy_block(u8 (*to)[PITCH], const u8* from) {
    constexpr int EACH = ROW_BYTES / 16;
    UNROLL
    for (int first = 0; first < BLOCK_TOKENS * EACH; first += 8) {
        u32 at = first + threadIdx.x % 8;
        copy_16(&to[at / EACH][at % EACH * 16], from + at * 16);
    }
}

// Eight threads copy each chosen block. `place` is its page's address plus its number there.
DEVICE void gather(Stage& stage, u64 place) {
    static_assert(!CHOSEN || THREADS * BLOCK_TOKENS == 8 * TOKENS);
    const u8* page = (const u8*)(place & ~15ull);
    int token = place % 16 * BLOCK_TOKENS, to = threadIdx.x / 8 * BLOCK_TOKENS;
    copy_block<KEY_BYTES>(stage.keys + to, page + token * KEY_BYTES);
    copy_block<VALUE_BYTES>(stage.values + to, page + VALUES_AT + token * VALUE_BYTES);
    if (int plane = threadIdx.x % 8; QUANTISED && plane < 2)
        copy_16((plane ? stage.value_scales : stage.key_scales) + to,
                page + KEY_SCALES_AT + (plane * PAGE_TOKENS + token) * 4);
}

DEVICE void fetch(Stage& stage, const u8* page, int token) {
    if (CHOSEN) return gather(stage, (u64)page);
    copy_rows<KEY_BYTES>(stage.keys, page + token * KEY_BYTES);
    copy_rows<VALUE_BYTES>(stage.values, page + VALUES_AT + token * VALUE_BYTES);
    if (QUANTISED && threadIdx.x < TOKENS / 2) {
        int plane = threadIdx.x / (TOKENS / 4), at = threadIdx.x % (TOKENS / 4) * 4;
        copy_16((plane ? stage.value_scales : stage.key_scales) + at,
                page + KEY_SCALES_AT + (plane * PAGE_TOKENS + token + at) * 4);
    }
}

// A page may hold anything after its last token, and no weight cancels a half that is NaN.
DEVICE void clear_values(Stage& stage, int first) {
    _Pragma("unroll 1")
    for (int i = threadIdx.x; i < (TOKENS - first) * VALUE_PITCH / 16; i += THREADS)
        ((uint4*)stage.values[first])[i] = make_uint4(0, 0, 0, 0);
    __syncthreads();
}

// Value `index` of each 16 bits, as halves.
DEVICE u32 value_pair(u32 bits, int index) {
    if constexpr (VALUE_BITS == 16) return bits;
    if constexpr (VALUE_BITS == 8) {
        constexpr u32 PAIR_1152 = PAIR_1024 + 0x00800080;
        return pair_sub((bits >> 8 * index & 0x00ff00ff) ^ PAIR_1152, PAIR_1152);
    }
    // Nibbles come out as `code - 8`, since 1031.5 is no half; `Softmax::halves` adds the rest.
    // The high ones are taken where they lie, 16 times too large, which saves a shift.
    constexpr u32 MINUS_72 = 0xd480d480, PAIR_1032 = PAIR_1024 + 0x00080008;
    u32 codes = mask_or(bits >> index / 2 * 8, 0x000f000f << index % 2 * 4, PAIR_1024);
    return index % 2 ? pair_fma(codes, PAIR_SIXTEENTH, MINUS_72) : pair_sub(codes, PAIR_1032);
}

typedef Choose<QUANTISED, int, float>::Type Dot;
// Integer sums start from the bits of this float, which they then are plus their own value.
constexpr float DOT_BIAS = QUANTISED && PARTS == 1 ? INTEGER_BIAS : 0.0f;
constexpr Dot FIRST_DOT = DOT_BIAS ? INTEGER_BIAS_BITS : 0;

DEVICE float biased(int dot) { return DOT_BIAS ? __int_as_float(dot) : dot; }
DEVICE float biased(float dot) { return dot; }

DEVICE int head_part() { return warp_index() % PARTS; }

// A warp's queries as `mma` takes them.
struct Queries {
    uint4 held[QUERY_TILES][HELD ? KEY_PART_BYTES / 32 : 1];
    const u8 (*rows)[KEY_PITCH];

    DEVICE uint4 operand(int tile, int byte) const {
        if constexpr (HELD) return held[tile][byte / 32];
        int lane = lane_index();
        return load_matrices(&rows[16 * tile + lane % 16][byte + lane / 16 * 16]);
    }
};

// The warps that share a head add up their dot products. They do so once for each stage, whose
// barrier lies between this reading and the next writing.
DEVICE void add_other_part(Dot (&dots)[KEYS / 8][4]) {
    static_assert(PARTS == 1 || (PARTS == 2 && HELD && KEYS == WARP_KEYS && QUERY_TILES == 1));
    struct __align__(16) Four {
        Dot dots[4];
    };
    auto exchange = (Four(*)[THREADS])((Stage*)dynamic_shared() + STAGES);
    UNROLL
    for (int n = 0; n < KEYS / 8; n++)
        exchange[n][threadIdx.x] = {{dots[n][0], dots[n][1], dots[n][2], dots[n][3]}};
    __syncthreads();
    UNROLL
    for (int n = 0; n < KEYS / 8; n++) {
        Four other = exchange[n][threadIdx.x ^ 32];
        UNROLL
        for (int i = 0; i < 4; i++) dots[n][i] += other.dots[i];
    }
}

// A warp's queries against the keys seen so far.
struct Softmax {
    float query_scales[MINE], best[MINE], totals[MINE] = {};
    int positions[MINE];
    // The last that each sees, unless that is its own.
    int lasts[MASK ? MINE : 1];
    DistanceBias biases[BIASED ? MINE : 1];
    // `sums` is in units of the largest value scale, so that weights times scales fit halves.
    float unit = QUANTISED ? 1e-30f : 1.0f;
    float sums[QUERY_TILES][WIDTH / 8][4] = {};
    // The same sum over values that are all one half.
    float halves[QUERY_TILES][4] = {};

    // With EDGE, some keys lie after a query or before its window, or at or after `end`, where a
    // page may hold anything. Or they have a bias.
    template <bool EDGE>
    DEVICE void weigh(u32 (&weights)[MINE][KEYS / 8], const Dot (&dots)[QUERY_TILES][KEYS / 8][4],
                      const Stage& stage, int first_key, int token, int end) {
        int t = lane_index() % 4;
        float scores[MINE][KEYS / 4], value_scales[KEYS / 8][2], highest[MINE], new_unit = unit;
        UNROLL
        for (int n = 0; n < KEYS / 8; n++) {
            float key_scales[2] = {1, 1};
            value_scales[n][0] = value_scales[n][1] = 1;
            if (QUANTISED) {
                load_floats(key_scales, stage.key_scales + first_key + 8 * n + 2 * t);
                load_floats(value_scales[n], stage.value_scales + first_key + 8 * n + 2 * t);
            }
            UNROLL
            for (int i = 0; i < 2; i++) {
                int position = token + 8 * n + 2 * t + i;
                if (EDGE && QUANTISED && position >= end) value_scales[n][i] = 0;
                new_unit = fmaxf(new_unit, value_scales[n][i]);
                UNROLL
                for (int r = 0; r < MINE; r++) {
                    float score = biased(dots[r / 2][n][r % 2 * 2 + i]);
                    if (QUANTISED) score = fmaf(score, key_scales[i], -DOT_BIAS * key_scales[i]);
                    if constexpr (EDGE && BIASED)
                        score += __fdividef(biases[r].at(position), query_scales[r]);
                    int last = MASK ? lasts[r] : positions[r];
                    if (EDGE && (position > last || (WINDOW && position <= positions[r] - WINDOW)))
                        score = minus_infinity();
                    scores[r][2 * n + i] = score,
                                      highest[r] = n + i ? fmaxf(highest[r], score) : score;
                }
            }
        }
        bool grows = new_unit > unit;
        UNROLL
        for (int r = 0; r < MINE; r++) grows |= (highest[r] *= query_scales[r]) > best[r] + SLACK;
        if (__any_sync(ALL_LANES, grows)) {
            new_unit = lanes_max<4>(new_unit);
            UNROLL
            for (int r = 0; r < MINE; r++) {
                float higher = fmaxf(best[r], lanes_max<4>(highest[r])),
                      kept = fast_exp2(best[r] - higher);
                best[r] = higher, totals[r] *= kept;
                kept *= __fdividef(unit, new_unit);
                UNROLL
                for (int i = 0; i < WIDTH / 4; i++) sums[r / 2][i / 2][r % 2 * 2 + i % 2] *= kept;
                halves[r / 2][r % 2 * 2] *= kept;
            }
            unit = new_unit;
        }
        float gain = __fdividef(WEIGHT_GAIN, unit);
        UNROLL
        for (int n = 0; n < KEYS / 8; n++) UNROLL
        for (int r = 0; r < MINE; r++) {
            float first = fast_exp2(scores[r][2 * n] * query_scales[r] - best[r]);
            float second = fast_exp2(scores[r][2 * n + 1] * query_scales[r] - best[r]);
            totals[r] += first + second;
            weights[r][n] =
                pair_of(first * (value_scales[n][0] * gain), second * (value_scales[n][1] * gain));
        }
    }

    // Takes in keys `first_key` onwards of the stage, which start at position `token`.
    DEVICE void attend(const Queries& queries, const Stage& stage, int first_key, int token,
                       int end, bool edge) {
        int lane = lane_index(), part = head_part();
        Dot dots[QUERY_TILES][KEYS / 8][4];
        UNROLL
        for (int i = 0; i < QUERY_TILES * KEYS / 2; i++)
            dots[i / (KEYS / 2)][i / 4 % (KEYS / 8)][i % 4] = FIRST_DOT;
        UNROLL
        for (int byte = 0; byte < KEY_PART_BYTES; byte += 32) {
            uint4 a[QUERY_TILES];
            UNROLL
            for (int m = 0; m < QUERY_TILES; m++) a[m] = queries.operand(m, byte);
            UNROLL
            for (int n = 0; n < KEYS / 16; n++) {
                int key = first_key + 16 * n + lane / 16 * 8 + lane % 8;
                uint4 b = load_matrices(
                    &stage.keys[key][part * KEY_PART_BYTES + byte + lane / 8 % 2 * 16]);
                UNROLL
                for (int m = 0; m < QUERY_TILES; m++)
                    mma(dots[m][2 * n], a[m], b.x, b.y), mma(dots[m][2 * n + 1], a[m], b.z, b.w);
            }
        }
        if constexpr (PARTS > 1) add_other_part(dots[0]);
        u32 weights[MINE][KEYS / 8];
        if constexpr (BIASED) {
            UNROLL
            for (int r = 0; r < MINE; r++) edge |= token + KEYS > biases[r].first;
            edge = __any_sync(ALL_LANES, edge);
        }
        if (edge) weigh<true>(weights, dots, stage, first_key, token, end);
        else weigh<false>(weights, dots, stage, first_key, token, end);

        UNROLL
        for (int n = 0; n < KEYS / 16; n++) {
            auto a = [&](int m) {
                return make_uint4(weights[2 * m][2 * n], weights[2 * m + 1][2 * n],
                                  weights[2 * m][2 * n + 1], weights[2 * m + 1][2 * n + 1]);
            };
            UNROLL
            for (int m = 0; m < QUERY_TILES; m++)
                if (VALUE_BITS == 4) mma(halves[m], a(m), 0x38003800, 0x38003800);
            UNROLL
            for (int run = 0; run < VALUE_PART_BYTES / 16; run += 2) {
                uint4 b = load_transposed(
                    &stage.values[first_key + 16 * n + lane % 16]
                                 [part * VALUE_PART_BYTES + (run + lane / 16) * 16]);
                UNROLL
                for (int i = 0; i < 2 * PACKED; i++) {
                    u32 b0 = value_pair(i < PACKED ? b.x : b.z, i % PACKED);
                    u32 b1 = value_pair(i < PACKED ? b.y : b.w, i % PACKED);
                    UNROLL
                    for (int m = 0; m < QUERY_TILES; m++)
                        mma(sums[m][run * PACKED + i], a(m), b0, b1);
                }
            }
        }
    }

    // Writes the lane's elements of its query `r`, times `factor`.
    DEVICE void store(float* result, int r, float factor) const {
        factor *= unit / WEIGHT_GAIN;
        UNROLL
        for (int run = 0; run < VALUE_PART_BYTES / 16; run++) {
            float x[2 * PACKED];
            UNROLL
            for (int i = 0; i < 2 * PACKED; i++)
                x[i] = factor * (sums[r / 2][run * PACKED + i % PACKED][r % 2 * 2 + i / PACKED] +
                                 halves[r / 2][r % 2 * 2]);
            store_floats(result + head_part() * WIDTH + (8 * run + lane_index() % 4 * 2) * PACKED,
                         x);
        }
    }
};

KERNEL(THREADS, resident(RESIDENT))
attend(const View* view, const u8* query_codes, const float* query_scales, float* partials,
       float2* weights, u64 cache_offset, int list, int heads, int group, const u64* lists,
       const float* biases) {
    Work work = view->work[list][blockIdx.x];
    if (work.span < 0) return wait_for_inputs();
    Tile<QUERIES, TOKENS> own(view, work, heads, group, lists);
    if (own.queries <= 0) return wait_for_inputs();
    int queries = own.queries, begin = own.begin, end = own.end;

    Stage* stages = (Stage*)dynamic_shared();
    u64 head_offset = cache_offset + blockIdx.y * HEAD_PAGE_BYTES;
    int fetched = begin;
    const u8* page = own.page_of(fetched);
    auto fetch_next = [&](int stage) {
        if (fetched < end) fetch(stages[stage], page + head_offset, fetched % PAGE_TOKENS);
        commit_copies();
        page = own.page_of(fetched += TOKENS);
    };
    // Tokens of earlier steps need no waiting.
    if (begin + (STAGES - 1) * TOKENS > own.span.position) wait_for_inputs();
    UNROLL
    for (int stage = 0; stage < STAGES - 1; stage++) fetch_next(stage);
    wait_for_inputs();
    int my_queries = warp_index() / PARTS / KEY_WARPS * 8 * MINE,
        key_warp = warp_index() / PARTS % KEY_WARPS, g = lane_index() / 4;
    auto codes_of = [&](int query) { return query_codes + own.input_of(query) * KEY_BYTES; };
    Queries operands;
    if constexpr (HELD) {
        UNROLL
        for (int m = 0; m < QUERY_TILES; m++) {
            int query = my_queries + 16 * m + g,
                at = head_part() * KEY_PART_BYTES / 4 + lane_index() % 4;
            const u32 *upper = (const u32*)codes_of(query) + at,
                      *lower = (const u32*)codes_of(query + 8) + at;
            UNROLL
            for (int i = 0; i < KEY_PART_BYTES / 32; i++)
                operands.held[m][i] =
                    make_uint4(upper[8 * i], lower[8 * i], upper[8 * i + 4], lower[8 * i + 4]);
        }
    } else {
        auto rows = (u8(*)[KEY_PITCH])(stages + STAGES);
        for (int i = threadIdx.x; i < QUERIES * KEY_BYTES / 16; i += THREADS) {
            int query = i / (KEY_BYTES / 16), byte = i % (KEY_BYTES / 16) * 16;
            *(uint4*)&rows[query][byte] = *(const uint4*)(codes_of(query) + byte);
        }
        operands.rows = rows + my_queries;
    }
    Softmax softmax;
    UNROLL
    for (int r = 0; r < MINE; r++) {
        softmax.query_scales[r] = query_scales[own.input_of(my_queries + g + 8 * r)];
        softmax.best[r] = NO_SCORE;
        softmax.positions[r] = own.position_of(my_queries + g + 8 * r);
        if (MASK) softmax.lasts[r] = own.last_seen(my_queries + g + 8 * r);
        if (BIASED) softmax.biases[r] = own.bias_of(my_queries + g + 8 * r, biases);
    }
    int earliest = own.position_of(my_queries), latest = own.position_of(my_queries + 8 * MINE - 1),
        furthest = own.last_seen(my_queries + 8 * MINE - 1);

    int stage = 0;
    for (int tile = begin; tile < end; tile += TOKENS) {
        wait_for_copies<STAGES - 2>();
        __syncthreads();
        fetch_next(stage ? stage - 1 : STAGES - 1);
        if (!QUANTISED && tile + TOKENS > end) clear_values(stages[stage], end - tile);
        _Pragma("unroll 1")
        for (int key = key_warp * WARP_KEYS; key < (key_warp + 1) * WARP_KEYS; key += KEYS)
            // Warps that meet at a barrier skip nothing.
            if (PARTS > 1 || (tile + key <= furthest && my_queries < queries &&
                              (!WINDOW || tile + key + KEYS - 1 > earliest - WINDOW)))
                softmax.attend(
                    operands, stages[stage], key, tile + key, end,
                    tile + key + KEYS - 1 > earliest || (WINDOW && tile + key <= latest - WINDOW));
        stage = stage + 1 < STAGES ? stage + 1 : 0;
    }

    bool writes_weights = lane_index() % 4 == 0 && head_part() == 0;
    float totals[MINE];
    UNROLL
    for (int r = 0; r < MINE; r++) totals[r] = lanes_sum<4>(softmax.totals[r]);
    if constexpr (KEY_WARPS == 1) {
        UNROLL
        for (int r = 0; r < MINE; r++) {
            int query = my_queries + g + 8 * r;
            if (query >= queries) continue;
            softmax.store(partials + own.result_of(query) * VALUE_SIZE, r, 1.0f);
            if (writes_weights)
                weights[own.result_of(query)] = make_float2(softmax.best[r], totals[r]);
        }
    } else {
        // The warps that shared the keys add up their results where the stages were.
        __shared__ float2 warp_weights[QUERIES][KEY_WARPS];
        auto results = (float (*)[KEY_WARPS][VALUE_SIZE + 4]) dynamic_shared();
        UNROLL
        for (int r = 0; r < MINE; r++)
            if (writes_weights)
                warp_weights[my_queries + g + 8 * r][key_warp] =
                    make_float2(softmax.best[r], totals[r]);
        __syncthreads();
        UNROLL
        for (int r = 0; r < MINE; r++) {
            int query = my_queries + g + 8 * r;
            if (query >= queries) continue;
            float best = NO_SCORE, total = 0;
            UNROLL
            for (int warp = 0; warp < KEY_WARPS; warp++)
                best = fmaxf(best, warp_weights[query][warp].x);
            UNROLL
            for (int warp = 0; warp < KEY_WARPS; warp++)
                total +=
                    warp_weights[query][warp].y * fast_exp2(warp_weights[query][warp].x - best);
            softmax.store(results[query][key_warp], r, fast_exp2(softmax.best[r] - best));
            if (key_warp == 0 && writes_weights)
                weights[own.result_of(query)] = make_float2(best, total);
        }
        __syncthreads();
        for (int i = threadIdx.x; i < queries * VALUE_SIZE / 4; i += THREADS) {
            int query = i / (VALUE_SIZE / 4), at = i % (VALUE_SIZE / 4) * 4;
            float sum[4] = {}, x[4];
            UNROLL
            for (int warp = 0; warp < KEY_WARPS; warp++) {
                load_floats(x, results[query][warp] + at);
                UNROLL
                for (int j = 0; j < 4; j++) sum[j] += x[j];
            }
            store_floats(partials + own.result_of(query) * VALUE_SIZE + at, sum);
        }
    }
}
