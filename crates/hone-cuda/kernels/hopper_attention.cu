// Prefill attention from a K8V4 cache with `wgmma`. One warpgroup lays out each page in shared
// memory, its values as bfloats. Each of WARPGROUPS others takes 64 queries, and computes its
// softmax while the tensor cores serve the rest. Settings: those, STAGES, and those of
// attention_tile.cuh.
#include "attention_tile.cuh"
#include "hopper.cuh"

static_assert(KEY_BITS == 8 && VALUE_BITS == 4 && !WINDOW && !CHOSEN);
constexpr int THREADS = 128 * (WARPGROUPS + 1), QUERIES = 64 * WARPGROUPS;
// The loading warps hand most of their share to the others.
constexpr int LOADER_REGISTERS = 56;
constexpr int ATTENDER_REGISTERS = WARPGROUPS == 2 ? 224 : 152;
// Rows of 128 bytes for every token.
constexpr int STRIP_BYTES = PAGE_TOKENS * 128;
constexpr int KEY_STRIPS = (KEY_BYTES + 127) / 128, VALUE_STRIPS = VALUE_SIZE / 64;
// Bfloats have the range of floats, so scores may pass the best one by far before sums are
// rescaled. That spares looking for each page's largest.
constexpr float LARGEST_SUM = 65536.0f;

struct __align__(1024) Stage {
    u8 keys[KEY_STRIPS * STRIP_BYTES], values[VALUE_STRIPS * STRIP_BYTES];
    float key_scales[PAGE_TOKENS];
    u64 filled, emptied;
};

typedef Tile<QUERIES, PAGE_TOKENS> OwnTile;

DEVICE int swizzled(int token, int vector) {
    return vector / 8 * STRIP_BYTES + token * 128 + (vector ^ token) % 8 * 16;
}

// Goes round the stages.
struct Ring {
    u32 index = 0, parity = 0;

    DEVICE Stage& stage() const { return ((Stage*)dynamic_shared())[index]; }
    DEVICE void advance() {
        if (++index == STAGES) index = 0, parity ^= 1;
    }
};

// A thread takes every other 32 values of one token. It writes them so that the lane with columns
// `2t` and `2t + 1` of four products in a row has values `8t` to `8t + 7`.
DEVICE void load_pages(const OwnTile& own, u64 head_offset) {
    u32 thread = threadIdx.x % 128, token = thread % 8 + thread / 16 * 8, half = thread / 8 % 2;
    uint4 codes[VALUE_STRIPS];
    float scale;
    auto load_values = [&](const u8* page) {
        UNROLL
        for (int i = 0; i < VALUE_STRIPS; i++)
            codes[i] =
                __ldcg((const uint4*)(page + VALUES_AT + token * VALUE_BYTES) + 2 * i + half);
        scale = __ldcg((const float*)(page + VALUE_SCALES_AT) + token);
    };
    const u8 *page = own.page_of(own.begin) + head_offset,
             *next = own.page_of(own.begin + PAGE_TOKENS) + head_offset;
    load_values(page);
    Ring ring;
    for (int first = own.begin; first < own.end; first += PAGE_TOKENS, ring.advance()) {
        const u8* after_next = own.page_of(first + 2 * PAGE_TOKENS) + head_offset;
        Stage& stage = ring.stage();
        wait_for_round(&stage.emptied, ring.parity ^ 1);
        constexpr int EACH = KEY_BYTES / 16;
        UNROLL
        for (int i = 0; i < PAGE_TOKENS; i += 128 / EACH)
            copy_16(stage.keys + swizzled(thread / EACH, thread % EACH) + i * 128,
                    page + thread * 16 + i * KEY_BYTES);
        if (thread < PAGE_TOKENS / 4)
            copy_16(stage.key_scales + 4 * thread, page + KEY_SCALES_AT + 16 * thread);
        commit_copies();

        // A page may hold anything after its last token.
        u32 factor = first + token < own.end ? bfloat_pair(scale, scale) : 0;
        UNROLL
        for (int i = 0; i < 4 * VALUE_STRIPS; i++) {
            auto pair = [&](u32 word) {
                // From 64 on, a bfloat's last bit is worth one half. A value is its code less 7.5.
                constexpr u32 PAIR_64 = 0x42804280, PAIR_71_5 = 0x428f428f;
                u32 doubled = i % 4 ? word >> (i % 4 * 4 - 1) : word << 1;
                return bfloat_sub_mul(mask_or(doubled, 0x001e001e, PAIR_64), PAIR_71_5, factor);
            };
            uint4 words = codes[i / 4];
            *(uint4*)(stage.values + i / 4 * STRIP_BYTES + swizzled(token, 4 * half + i % 4)) =
                make_uint4(pair(words.x), pair(words.y), pair(words.z), pair(words.w));
        }
        load_values(page = next);
        next = after_next;
        UNROLL
        for (int at = 0; at < HEAD_PAGE_BYTES; at += 128 * 128)
            if (at + 128 * thread < HEAD_PAGE_BYTES) prefetch(next + at + 128 * thread);
        wait_for_copies<0>();
        publish_shared();
        arrive(&stage.filled);
    }
}

// A lane's two queries against the keys seen so far.
struct Softmax {
    float query_scales[2], best[2] = {NO_SCORE, NO_SCORE}, totals[2] = {};
    float sums[VALUE_STRIPS][32] = {};

    DEVICE void exponentiate(u32 (&weights)[16], float (&added)[2], const float (&scores)[32]) {
        UNROLL
        for (int i = 0; i < 16; i++) {
            int r = i % 2;
            float first = fast_exp2(fmaf(scores[2 * i], query_scales[r], -best[r]));
            float second = fast_exp2(fmaf(scores[2 * i + 1], query_scales[r], -best[r]));
            added[r] = i < 2 ? first + second : added[r] + (first + second);
            weights[i] = bfloat_pair(first, second);
        }
    }

    DEVICE void rescale(const float (&scores)[32]) {
        UNROLL
        for (int r = 0; r < 2; r++) {
            float highest = scores[2 * r];
            UNROLL
            for (int i = 1; i < 16; i++)
                highest = fmaxf(highest, scores[i / 2 * 4 + 2 * r + i % 2]);
            float higher = fmaxf(best[r], lanes_max<4>(highest) * query_scales[r]);
            float kept = fast_exp2(best[r] - higher);
            best[r] = higher, totals[r] *= kept;
            UNROLL
            for (int i = 0; i < 16 * VALUE_STRIPS; i++)
                sums[i / 16][i / 2 % 8 * 4 + 2 * r + i % 2] *= kept;
        }
    }

    DEVICE void weigh(u32 (&weights)[16], const float (&scores)[32]) {
        float added[2];
        exponentiate(weights, added, scores);
        if (__any_sync(ALL_LANES, added[0] + added[1] > LARGEST_SUM))
            rescale(scores), exponentiate(weights, added, scores);
        totals[0] += added[0], totals[1] += added[1];
    }
};

DEVICE void attend_to_pages(const OwnTile& own, const u8* query_codes, const float* query_scales,
                            const float* biases, float* partials, float2* weights) {
    int t = lane_index() % 4, query = 16 * warp_index() + lane_index() / 4;
    uint4 queries[KEY_BYTES / 32];
    const u32 *upper = (const u32*)(query_codes + own.input_of(query) * KEY_BYTES) + t,
              *lower = (const u32*)(query_codes + own.input_of(query + 8) * KEY_BYTES) + t;
    UNROLL
    for (int i = 0; i < KEY_BYTES / 32; i++)
        queries[i] = make_uint4(upper[8 * i], lower[8 * i], upper[8 * i + 4], lower[8 * i + 4]);
    Softmax softmax = {{query_scales[own.input_of(query)], query_scales[own.input_of(query + 8)]}};
    int lasts[2] = {own.last_seen(query), own.last_seen(query + 8)}, seen_by_all = own.last_seen(0);
    DistanceBias bias[2];
    if (BIASED) bias[0] = own.bias_of(query, biases), bias[1] = own.bias_of(query + 8, biases);

    Ring ring;
    for (int first = own.begin; first < own.end; first += PAGE_TOKENS, ring.advance()) {
        Stage& stage = ring.stage();
        wait_for_round(&stage.filled, ring.parity);
        int dots[32];
        begin_products();
        wgmma<false>(dots, queries[0], stage.keys, 0);
        UNROLL
        for (int i = 1; i < KEY_BYTES / 32; i++)
            wgmma<true>(dots, queries[i], stage.keys, i / 4 * STRIP_BYTES + i % 4 * 32);
        commit_products();
        wait_for_products();

        float scores[32];
        UNROLL
        for (int i = 0; i < 32; i += 4) {
            float scales[2];
            load_floats(scales, stage.key_scales + 2 * i + 2 * t);
            UNROLL
            for (int j = i; j < i + 4; j++) pin(dots[j]), scores[j] = dots[j] * scales[j % 2];
        }
        if (BIASED && first + PAGE_TOKENS > min(bias[0].first, bias[1].first)) {
            UNROLL
            for (int i = 0; i < 32; i++)
                scores[i] += __fdividef(bias[i / 2 % 2].at(first + i / 4 * 8 + 2 * t + i % 2),
                                        softmax.query_scales[i / 2 % 2]);
        }
        if (first + PAGE_TOKENS - 1 > seen_by_all) {
            UNROLL
            for (int i = 0; i < 32; i++)
                if (first + i / 4 * 8 + 2 * t + i % 2 > lasts[i / 2 % 2])
                    scores[i] = minus_infinity();
        }
        u32 w[16];
        softmax.weigh(w, scores);

        begin_products();
        UNROLL
        for (int i = 0; i < 16; i += 4) UNROLL
        for (int strip = 0; strip < VALUE_STRIPS; strip++)
            wgmma(softmax.sums[strip], make_uint4(w[i], w[i + 1], w[i + 2], w[i + 3]), stage.values,
                  strip * STRIP_BYTES + 4 * i * 128);
        commit_products();
        wait_for_products();
        UNROLL
        for (int i = 0; i < 32 * VALUE_STRIPS; i++) pin(softmax.sums[i / 32][i % 32]);
        if (lane_index() == 0) arrive(&stage.emptied);
    }

    UNROLL
    for (int r = 0; r < 2; r++) {
        float total = lanes_sum<4>(softmax.totals[r]);
        if (query + 8 * r >= own.queries) continue;
        u64 result = own.result_of(query + 8 * r);
        if (t == 0) weights[result] = make_float2(softmax.best[r], total);
        UNROLL
        for (int run = 0; run < VALUE_SIZE / 32; run++) {
            float x[8];
            UNROLL
            for (int i = 0; i < 8; i++)
                x[i] = softmax.sums[run / 2][run % 2 * 16 + i % 4 * 4 + 2 * r + i / 4];
            store_floats(partials + result * VALUE_SIZE + 32 * run + 8 * t, x);
        }
    }
}

KERNEL(THREADS, 1)
attend(const View* view, const u8* query_codes, const float* query_scales, float* partials,
       float2* weights, u64 cache_offset, int list, int heads, int group, const u64* lists,
       const float* biases) {
    Work work = view->work[list][blockIdx.x];
    if (work.span < 0) return wait_for_inputs();
    OwnTile own(view, work, heads, group, lists);
    if (own.queries <= 0) return wait_for_inputs();
    if (threadIdx.x < STAGES) {
        Stage& stage = Ring{threadIdx.x}.stage();
        init_barrier(&stage.filled, 128), init_barrier(&stage.emptied, 4 * WARPGROUPS);
    }
    __syncthreads();
    wait_for_inputs();
    if (__shfl_sync(ALL_LANES, threadIdx.x / 128, 0) == WARPGROUPS) {
        give_up_registers<LOADER_REGISTERS>();
        load_pages(own, cache_offset + blockIdx.y * HEAD_PAGE_BYTES);
    } else {
        take_registers<ATTENDER_REGISTERS>();
        attend_to_pages(own, query_codes, query_scales, biases, partials, weights);
    }
}
