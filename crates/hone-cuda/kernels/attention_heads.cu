// What happens to single heads before and after attention. A warp holds a head, each lane a
// consecutive part. Settings: the SIZE of the heads that a launch takes; WARPS_PER_HEAD; BIASED,
// whether any input has a bias; AXES, whether pairs turn by several positions; SINKS, 1 for
// the layer's and 2 for each row's; ROPE_GAIN, whether that is not one; GROWTH_PERIOD, zero unless
// the scores' scale grows; and those of kv_cache.cuh.
#include "kv_cache.cuh"

constexpr int EACH = SIZE / 32;
typedef float Head[EACH];

DEVICE void hadamard(Head& x) {
    UNROLL
    for (int bit = 1; bit < EACH; bit *= 2) UNROLL
    for (int i = 0; i < EACH; i++)
        if (!(i & bit)) {
            float a = x[i], b = x[i | bit];
            x[i] = a + b, x[i | bit] = a - b;
        }
    UNROLL
    for (int bit = 1; bit < 32; bit *= 2) UNROLL
    for (int i = 0; i < EACH; i++) {
        float other = __shfl_xor_sync(ALL_LANES, x[i], bit);
        x[i] = lane_index() & bit ? other - x[i] : other + x[i];
    }
    UNROLL
    for (int i = 0; i < EACH; i++) x[i] *= 1.0f / sqrtf(SIZE);
}

// Writes a head's codes as `cache.rs` defines them, and returns their scale.
template <int BITS>
DEVICE float encode(const Head& x, u8* codes) {
    constexpr int BYTES = EACH * BITS / 8;
    struct __align__(BYTES < 16 ? BYTES : 16) Codes {
        u8 at[BYTES];
    } mine;
    float scale = 1;
    if constexpr (BITS == 16) {
        // Unlike `fminf`, this keeps NaN.
        auto clamped = [](float v) { return fabsf(v) > 65504.0f ? copysignf(65504.0f, v) : v; };
        UNROLL
        for (int i = 0; i < EACH; i += 2) {
            u32 pair = pair_of(clamped(x[i]), clamped(x[i + 1]));
            UNROLL
            for (int byte = 0; byte < 4; byte++) mine.at[2 * i + byte] = pair >> 8 * byte;
        }
    } else {
        scale = fmaxf(largest_magnitude(x), 1e-30f) / (BITS == 8 ? 127.0f : 8.0f);
        float inverse = 1.0f / scale;
        float exact = 0, rounded = 0;
        auto nibble = [&](float v) {
            float steps = v * inverse;
            int code = min(max(__float2int_rn(steps + 7.5f), 0), 15);
            exact += steps * steps, rounded += steps * (code - 7.5f);
            return code;
        };
        UNROLL
        for (int i = 0; i < BYTES; i++)
            if constexpr (BITS == 8) mine.at[i] = __float2int_rn(x[i] * inverse);
            else mine.at[i] = nibble(x[2 * i]) | nibble(x[2 * i + 1]) << 4;
        if (BITS == 4) scale *= lanes_sum(exact) / fmaxf(lanes_sum(rounded), 1e-30f);
    }
    ((Codes*)codes)[lane_index()] = mine;
    return scale;
}

DEVICE void store_in_page(const Head& x, u8* page, int token, bool is_value) {
    float scale = is_value ? encode<VALUE_BITS>(x, page + VALUES_AT + token * VALUE_BYTES)
                           : encode<KEY_BITS>(x, page + token * KEY_BYTES);
    if (QUANTISED && lane_index() == 0)
        ((float*)(page + (is_value ? VALUE_SCALES_AT : KEY_SCALES_AT)))[token] = scale;
}

// A row's queries, keys or values, and what they first pass. `bias` and `norm` may be null.
struct Heads {
    const float *input, *bias, *norm;
    float epsilon;
    int stride;
};

struct Inputs {
    Heads at[3];
};

// Normalises, rotates and encodes each row's queries, and appends its keys and values. Either
// count of heads may be zero, and `together` divides both: a warp takes so many with one rotation.
KERNEL(128)
append(const View* view, const __grid_constant__ Inputs inputs, const float* frequencies,
       u8* query_codes, float* query_scales, u64 cache_offset, float score_scale, float growth_rate,
       float rope_gain, int heads, int kv_heads, int pairs, int adjacent, int together) {
    start_next_early();
    int index = (blockIdx.y * 4 + uniform_warp_index()) * together, first = lane_index() * EACH;
    if (index >= heads + 2 * kv_heads) return wait_for_inputs();
    bool is_query = index < heads, is_value = index >= heads + kv_heads;
    if (SIZE != (is_value ? VALUE_SIZE : HEAD_SIZE)) return wait_for_inputs();
    int head = is_query ? index : (index - heads) % kv_heads;
    u64 row_index = blockIdx.x;
    Row row = view->rows.rows[row_index];
    const Heads& source = inputs.at[is_query ? 0 : is_value ? 2 : 1];
    const float* input =
        source.input + (row_index * (is_query ? heads : kv_heads) + head) * source.stride;
    const float* norm = source.norm;

    // Each element becomes `own * itself + crossed * its partner`, the norm's weights included.
    Head own, crossed;
    int partners[EACH];
    // Without branches, so that all elements' loads are on their way together.
    UNROLL
    for (int i = 0; i < EACH; i++) {
        int at = first + i;
        bool turns = !is_value && at < 2 * pairs;
        auto [is_second, other, pair] = RopePair(at, pairs, adjacent);
        partners[i] = turns ? other : at;
        // Each pair's axis follows the frequencies.
        float frequency = turns ? frequencies[pair] : 0.0f;
        float axis = AXES && turns ? frequencies[pairs + pair] : 0.0f;
        const u32(&on)[3] = row.rope_positions;
        float angle = rope_angle(axis == 0 ? on[0] : axis == 1 ? on[1] : on[2], frequency);
        float cosine = __cosf(angle), sine = __sinf(angle), gain = ROPE_GAIN ? rope_gain : 1.0f;
        own[i] = (turns ? gain * cosine : 1.0f) * (norm ? norm[at] : 1.0f);
        crossed[i] = (!turns      ? 0.0f
                      : is_second ? gain * sine
                                  : -gain * sine) *
                     (norm ? norm[partners[i]] : 1.0f);
    }
    // NVRTC 12.9 crashes on these prefetches when it compiles for an RTX 50.
    constexpr bool PREFETCHES = !LEAN;
    if (PREFETCHES && BIASED && source.bias) prefetch(source.bias + head * SIZE + first);
    u8* page = row.page + cache_offset;
    int token = row.position % PAGE_TOKENS;
    wait_for_inputs();
    _Pragma("unroll 1")
    for (int end = head + together; head < end; head++, input += source.stride) {
        Head x, partner;
        load_floats(x, input + first);
        UNROLL
        for (int i = 0; i < EACH; i++) partner[i] = input[partners[i]];
        if (PREFETCHES && head + 1 < end) prefetch(input + source.stride + first);
        if (BIASED && source.bias) {
            const float* bias = source.bias + head * SIZE;
            UNROLL
            for (int i = 0; i < EACH; i++) x[i] += bias[first + i], partner[i] += bias[partners[i]];
        }
        float scale = norm ? rsqrtf(lanes_sum(sum_of_squares(x)) / SIZE + source.epsilon) : 1.0f;
        UNROLL
        for (int i = 0; i < EACH; i++) x[i] = scale * (own[i] * x[i] + crossed[i] * partner[i]);
        if (QUANTISED) hadamard(x);
        if (!is_query) {
            store_in_page(x, page + head * HEAD_PAGE_BYTES, token, is_value);
            continue;
        }
        HalfRange range(largest_magnitude(x));
        UNROLL
        for (int i = 0; i < EACH; i++) x[i] *= range.into;
        scale =
            range.back * encode<KEY_BITS>(x, query_codes + (row_index * heads + head) * KEY_BYTES);
#if GROWTH_PERIOD
        scale *= 1 + growth_rate * log1pf(row.position / GROWTH_PERIOD);
#endif
        if (lane_index() == 0)
            query_scales[row_index * heads + head] = fmaxf(scale * score_scale * LOG2_E, 1e-30f);
    }
}

constexpr int MERGE_WARPS = WARPS_PER_HEAD > 4 ? WARPS_PER_HEAD : 4;
// The results that a warp loads together, since each round waits for L2. Heads of 256 have
// the fewest KV heads, and so the most splits.
constexpr int AT_ONCE = WARPS_PER_HEAD == 1 ? 2 : SIZE == 256 ? 8 : 4;

// Merges each head's partial results, with WARPS_PER_HEAD warps, then turns it back and gates it.
KERNEL(32 * MERGE_WARPS)
merge(const View* view, const float* partials, const float2* weights, const float* gates,
      float* output, int heads, const float* sinks) {
    start_next_early();
    u32 warp = uniform_warp_index();
    int head = blockIdx.y * (MERGE_WARPS / WARPS_PER_HEAD) + warp / WARPS_PER_HEAD,
        sharer = warp % WARPS_PER_HEAD;
    if (head >= heads) return wait_for_inputs();
    Span span = view->rows.spans[view->rows.rows[blockIdx.x].span];
    u64 base = partial_index(span, blockIdx.x - span.first_row, 0, head, heads);
    u64 at = (u64)blockIdx.x * heads + head;
    int first = lane_index() * EACH;
    wait_for_inputs();

    Head sum = {}, gate;
    if (gates) load_floats(gate, gates + at * (HEAD_SIZE + SIZE) + HEAD_SIZE + first);
    float best = NO_SCORE, total = 0;
    if (SINKS && sharer == 0) best = sinks[SINKS == 2 ? at : head] * LOG2_E, total = 1;
    // Takes in every `stride`th of the results from `from` on.
    auto add = [&](const float* values, const float2* weights, int from, int stride, int count) {
        _Pragma("unroll 1")
        for (; from < count; from += AT_ONCE * stride) {
            Head x[AT_ONCE] = {};
            float2 weight[AT_ONCE];
            float higher = best;
            UNROLL
            for (int i = 0, split = from; i < AT_ONCE; i++, split += stride) {
                weight[i] = split < count ? weights[split] : make_float2(NO_SCORE, 0);
                if (split < count) load_floats(x[i], values + split * SIZE + first);
            }
            UNROLL
            for (int i = 0; i < AT_ONCE; i++) higher = fmaxf(higher, weight[i].x);
            float kept = fast_exp2(best - higher);
            best = higher, total *= kept;
            UNROLL
            for (int j = 0; j < EACH; j++) sum[j] *= kept;
            UNROLL
            for (int i = 0; i < AT_ONCE; i++) {
                float added = fast_exp2(weight[i].x - higher);
                total += weight[i].y * added;
                UNROLL
                for (int j = 0; j < EACH; j++) sum[j] += x[i][j] * added;
            }
        }
    };
    add(partials + base * SIZE, weights + base, sharer, WARPS_PER_HEAD, span.splits);
    if constexpr (WARPS_PER_HEAD > 1) {
        __shared__ __align__(16) float sums[WARPS_PER_HEAD * SIZE];
        __shared__ float2 totals[WARPS_PER_HEAD];
        store_floats(sums + sharer * SIZE + first, sum);
        if (lane_index() == 0) totals[sharer] = make_float2(best, total);
        __syncthreads();
        if (sharer) return;
        add(sums, totals, 1, 1, WARPS_PER_HEAD);
    }
    if (QUANTISED) hadamard(sum);
    float inverse = fast_reciprocal(total);
    UNROLL
    for (int i = 0; i < EACH; i++) sum[i] *= gates ? inverse * sigmoid(gate[i]) : inverse;
    store_floats(output + at * SIZE + first, sum);
}
