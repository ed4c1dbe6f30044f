// Choosing tokens as `sampling.rs` defines it, without sorting.
//
// Every filter keeps the likeliest tokens, so together they are one bound on a key made of a
// token's score and id. The choice is the best noisy score above that bound.
#include "step.cuh"

constexpr int SLICE = 1024;
// Up to so many keys are compared with one another, which is quicker than a search by halves.
constexpr int MOST_RANKED = 512;
constexpr float NOISE_SPAN = 20.0f;
constexpr u32 NO_TOKEN = 0xffffffff;

// The best keys of `SLICE` tokens, without and with noise. A logit that is not finite makes the
// first the highest key that there is.
struct Slice {
    u64 best, noisy;
};

DEVICE u64 key_of(float score, u32 token) { return (u64)ordered_bits(score + 0.0f) << 32 | ~token; }
DEVICE float score_of(u64 key) { return from_ordered_bits(key >> 32); }
DEVICE u32 token_of(u64 key) { return ~(u32)key; }
DEVICE u64 lowest_key(float score) { return key_of(score, NO_TOKEN); }
DEVICE u64 larger(u64 a, u64 b) { return a > b ? a : b; }

DEVICE float gumbel(u64 noise_key, u32 token) {
    u64 z = noise_key + token + 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return -logf(-logf(((u32)((z ^ z >> 31) >> 41) + 0.5f) / (1 << 23)));
}

// Multiplied through by the temperature, which keeps the order and cannot overflow.
DEVICE u64 noisy_key(const Output& output, u64 key) {
    return key_of(score_of(key) + output.temperature * gumbel(output.noise_key, token_of(key)),
                  token_of(key));
}

template <class T, class Combine>
DEVICE T over_block(T x, Combine combine) {
    __shared__ T of_warp[32];
    UNROLL
    for (int bit = 1; bit < 32; bit *= 2) x = combine(x, __shfl_xor_sync(ALL_LANES, x, bit));
    __syncthreads();
    if (lane_index() == 0) of_warp[warp_index()] = x;
    __syncthreads();
    x = of_warp[lane_index()];
    UNROLL
    for (int bit = 1; bit < 32; bit *= 2) x = combine(x, __shfl_xor_sync(ALL_LANES, x, bit));
    return x;
}

DEVICE u64 block_max(u64 x) {
    return over_block(x, [](u64 a, u64 b) { return larger(a, b); });
}
DEVICE float block_sum(float x) {
    return over_block(x, [](float a, float b) { return a + b; });
}

// A block for each slice and output applies the penalties and the mask.
KERNEL(SLICE)
score_tokens(const Step* step, const float* logits, const u32* tokens, float* scores, Slice* slices,
             int vocabulary) {
    __shared__ u32 counts[SLICE];
    Output output = step->outputs[blockIdx.y];
    if (!output.samples) return wait_for_inputs();
    u32 token = blockIdx.x * SLICE + threadIdx.x;
    // One more than the count, for a token that is listed.
    counts[threadIdx.x] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < output.penalised_count; i += SLICE) {
        uint2 entry = output.penalised[i];
        if (entry.x / SLICE == blockIdx.x) counts[entry.x % SLICE] = entry.y + 1;
    }
    __syncthreads();
    wait_for_inputs();
    u64 best = 0, noisy = 0, at = (u64)blockIdx.y * vocabulary + token;
    if (token < vocabulary) {
        float logit = logits[at], score = logit;
        u32 count = counts[threadIdx.x];
        if (output.uncounted_row >= 0 && tokens[output.uncounted_row] == token)
            count = max(count, 1u) + 1;
        if (count) {
            score = score > 0 ? score / output.repetition : score * output.repetition;
            score = score - output.presence - output.frequency * (count - 1);
        }
        bool masked = output.mask && (token / 32 >= output.mask_words ||
                                      !(output.mask[token / 32] >> token % 32 & 1));
        scores[at] = score = masked ? minus_infinity() : score;
        best = fabsf(logit) < -minus_infinity() ? key_of(score, token) : ~0ull;
        if (output.temperature > 0) noisy = noisy_key(output, best);
    }
    best = block_max(best);
    if (output.temperature > 0) noisy = block_max(noisy);
    if (threadIdx.x == 0) slices[blockIdx.y * gridDim.x + blockIdx.x] = {best, noisy};
}

// The highest bound from `low` to `high` that `count` keys reach, or `low` if none does. No two
// keys are equal, and there are at least so many.
template <class Keys>
DEVICE u64 bound_for(int count, u64 low, u64 high, int size, Keys key_at) {
    if (size <= MOST_RANKED) {
        __shared__ u64 keys[MOST_RANKED], found;
        __syncthreads();
        if (threadIdx.x < size) keys[threadIdx.x] = key_at(threadIdx.x);
        __syncthreads();
        if (threadIdx.x < size) {
            u64 own = keys[threadIdx.x];
            int reaching = 0;
            for (int i = 0; i < size; i++) reaching += keys[i] >= own;
            if (reaching == count) found = own;
        }
        __syncthreads();
        return larger(low, found);
    }
    while (low < high) {
        u64 middle = high - (high - low) / 2;
        float reaching = 0;
        for (int i = threadIdx.x; i < size; i += blockDim.x) reaching += key_at(i) >= middle;
        reaching = block_sum(reaching);
        if (reaching == count) return middle;
        if (reaching > count) low = middle;
        else high = middle - 1;
    }
    return low;
}

DEVICE u32 choose(const Output& output, const float* scores, const Slice* slices, u32* listed,
                  int vocabulary) {
    int slice_count = ceil_div(vocabulary, SLICE);
    u64 best = 0, winner = 0;
    for (int i = threadIdx.x; i < slice_count; i += blockDim.x)
        best = larger(best, slices[i].best), winner = larger(winner, slices[i].noisy);
    best = block_max(best);
    float highest = score_of(best);
    if (!(fabsf(highest) < -minus_infinity())) return NO_TOKEN;
    if (output.temperature == 0) return token_of(best);
    winner = block_max(winner);

    u64 bound = lowest_key(fmaxf(highest - NOISE_SPAN * output.temperature, -3.4e38f));
    bool has_list = output.top_k > 0 && output.top_k < vocabulary;
    int size = vocabulary;
    auto key_at = [&](int i) {
        u32 token = has_list ? listed[i] : i;
        return key_of(scores[token], token);
    };
    if (has_list) {
        // If k slices reach a bound then k tokens do, and few others.
        __shared__ int listed_count;
        if (threadIdx.x == 0) listed_count = 0;
        if (output.top_k <= slice_count)
            bound = bound_for(output.top_k, bound, best, slice_count,
                              [&](int i) { return slices[i].best; });
        __syncthreads();
        for (int slice = warp_index(); slice < slice_count; slice += 32) {
            if (slices[slice].best < bound) continue;
            constexpr int AT_ONCE = LEAN ? 8 : SLICE / 32;
            _Pragma("unroll 1")
            for (int part = 0; part < SLICE; part += 32 * AT_ONCE) {
                float x[AT_ONCE];
                u32 first = slice * SLICE + part + lane_index();
                UNROLL
                for (int i = 0; i < AT_ONCE; i++)
                    x[i] = first + 32 * i < vocabulary ? scores[first + 32 * i] : minus_infinity();
                UNROLL
                for (int i = 0; i < AT_ONCE; i++)
                    if (key_of(x[i], first + 32 * i) >= bound)
                        listed[atomicAdd(&listed_count, 1)] = first + 32 * i;
            }
        }
        __syncthreads();
        size = listed_count;
        if (size > output.top_k) bound = bound_for(output.top_k, bound, best, size, key_at);
    }

    // Top-p is tested on the winner alone. If it fails, so do all below it, and the next is tried.
    u64 counted = bound;
    bound = larger(bound, lowest_key(highest + output.least_score * output.temperature));
    winner = key_of(scores[token_of(winner)], token_of(winner));
    for (;;) {
        if (winner < bound) {
            u64 noisy = 0;
            for (int i = threadIdx.x; i < size; i += blockDim.x)
                if (u64 key = key_at(i); key >= bound)
                    noisy = larger(noisy, noisy_key(output, key));
            u32 token = token_of(block_max(noisy));
            winner = key_of(scores[token], token);
        }
        if (output.top_p >= 1 || winner == best) return token_of(winner);
        float total = 0, likelier = 0, scale = LOG2_E / output.temperature;
        _Pragma("unroll 8")
        for (int i = threadIdx.x; i < size; i += blockDim.x) {
            u64 key = key_at(i);
            float weight =
                score_of(key) == highest ? 1.0f : fast_exp2((score_of(key) - highest) * scale);
            total += key >= counted ? weight : 0.0f, likelier += key > winner ? weight : 0.0f;
        }
        total = block_sum(total);
        if (block_sum(likelier) < output.top_p * total) return token_of(winner);
        bound = winner + 1;
    }
}

// A block for each output.
KERNEL(1024)
sample(const Step* step, const float* scores, const Slice* slices, u32* lists, u32* chosen,
       int vocabulary) {
    Output output = step->outputs[blockIdx.x];
    wait_for_inputs();
    u64 at = (u64)blockIdx.x * vocabulary;
    slices += blockIdx.x * ceil_div(vocabulary, SLICE);
    u32 token =
        output.samples ? choose(output, scores + at, slices, lists + at, vocabulary) : NO_TOKEN;
    if (threadIdx.x) return;
    chosen[blockIdx.x] = token;
    if (output.sampled) *output.sampled = token == NO_TOKEN ? 0 : token;
}
