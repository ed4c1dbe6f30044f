// Choosing a row's experts. Settings: EXPERTS; SIGMOID_SCORES; and SCORE_BIASES, whether the choice
// adds a bias to the scores' sigmoids.
#pragma once
#include "step.cuh"

struct Router {
    const float *scores, *biases;
    int used;
    float all_shares;
};

#if EXPERTS
// Only the `used` lanes with the highest keys can have one that is chosen, so none is below this.
DEVICE u32 lowest_candidate(u32 own_best, int used) {
    __shared__ __align__(16) u32 of_lanes[32];
    of_lanes[lane_index()] = own_best;
    __syncwarp();
    int higher = 0;
    UNROLL
    for (int lane = 0; lane < 32; lane++) higher += of_lanes[lane] > own_best;
    return used > 32 ? 1 : max(__reduce_min_sync(ALL_LANES, higher < used ? own_best : ~0u), 1u);
}

// By one warp, which first `waits` for the scores if they are the previous kernel's. The lower
// number wins a tie, and even NaN chooses valid experts. Each share is left as its expert's score,
// with any bias.
DEVICE void choose_experts(Choice* chosen, const Router& router, int row, bool waits) {
    constexpr int EACH = (EXPERTS + 31) / 32, AT_ONCE = 12;
    // Keys, with the complement of their expert's number below them.
    __shared__ __align__(16) u64 candidates[EXPERTS + AT_ONCE];
    __shared__ int count;
    int lane = lane_index();
    if (lane == 0) count = 0;
    float bias[EACH];
    UNROLL
    for (int i = 0; i < EACH * SCORE_BIASES; i++)
        bias[i] = router.biases[min(lane + 32 * i, EXPERTS - 1)];
    if (waits) wait_for_inputs();
    u32 keys[EACH], best = 0;
    UNROLL
    for (int i = 0; i < EACH; i++) {
        float score = __ldcg(router.scores + row * EXPERTS + min(lane + 32 * i, EXPERTS - 1));
        if (SCORE_BIASES) score = sigmoid(score) + bias[i];
        keys[i] = lane + 32 * i < EXPERTS ? max(ordered_bits(score), 1u) : 0;
        best = max(best, keys[i]);
    }
    u32 lowest = lowest_candidate(best, router.used);
    if (best >= lowest) {
        int own = 0;
        UNROLL
        for (int i = 0; i < EACH; i++) own += keys[i] >= lowest;
        u64* next = candidates + atomicAdd(&count, own);
        UNROLL
        for (int i = 0; i < EACH; i++)
            if (keys[i] >= lowest) *next++ = (u64)keys[i] << 32 | ~u32(lane + 32 * i);
    }
    __syncwarp();
    if (lane < AT_ONCE) candidates[count + lane] = 0;
    __syncwarp();
    _Pragma("unroll 1")
    for (int index = lane; index < count; index += 32) {
        u64 own = candidates[index];
        int rank = 0;
        _Pragma("unroll 1")
        for (int first = 0; first < count; first += AT_ONCE) UNROLL
        for (int i = 0; i < AT_ONCE; i++) rank += candidates[first + i] > own;
        if (rank < router.used) chosen[rank] = {(int)~u32(own), from_ordered_bits(own >> 32)};
    }
    __syncwarp();
}

// By the same warp. Through logarithms, no total is too small to divide by.
DEVICE void set_shares(Choice* chosen, const Router& router, int row) {
    auto for_shares = [&](auto change) {
        _Pragma("unroll 1")
        for (int slot = lane_index(); slot < router.used; slot += 32) change(chosen[slot]);
    };
    u32 highest = 0;
    for_shares([&](Choice& it) {
        if (SCORE_BIASES) it.share = __ldcg(router.scores + row * EXPERTS + it.expert);
        if (SIGMOID_SCORES) it.share = -softplus(-it.share);
        highest = max(highest, ordered_bits(it.share));
    });
    float top = from_ordered_bits(__reduce_max_sync(ALL_LANES, highest)), total = 0;
    for_shares([&](Choice& it) { total += it.share = fast_exp2((it.share - top) * LOG2_E); });
    float factor = __fdividef(router.all_shares, lanes_sum(total));
    for_shares([&](Choice& it) { it.share *= factor; });
}
#endif
