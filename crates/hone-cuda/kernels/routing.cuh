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
// By one warp, which first `waits` for the scores if they are the previous kernel's. The lower
// number wins a tie, and even NaN chooses valid experts.
DEVICE void choose_experts(Choice* chosen, const Router& router, int row, bool waits) {
    const float* scores = router.scores + row * EXPERTS;
    int used = router.used;
    constexpr int EACH = (EXPERTS + 31) / 32;
    int lane = lane_index();
    float bias[EACH];
    UNROLL
    for (int i = 0; i < EACH * SCORE_BIASES; i++)
        bias[i] = router.biases[min(lane + 32 * i, EXPERTS - 1)];
    if (waits) wait_for_inputs();
    u32 keys[EACH];
    UNROLL
    for (int i = 0; i < EACH; i++) {
        float score = __ldcg(scores + min(lane + 32 * i, EXPERTS - 1));
        if (SCORE_BIASES) score = sigmoid(score) + bias[i];
        keys[i] = lane + 32 * i < EXPERTS ? max(ordered_bits(score), 1u) : 0;
    }
    float highest = 0, total = 0;
    for (int slot = 0; slot < used; slot++) {
        u32 best = 0, first = EXPERTS;
        UNROLL
        for (int i = 0; i < EACH; i++) best = max(best, keys[i]);
        best = __reduce_max_sync(ALL_LANES, best);
        UNROLL
        for (int i = EACH - 1; i >= 0; i--) first = keys[i] == best ? lane + 32 * i : first;
        first = __reduce_min_sync(ALL_LANES, first);
        UNROLL
        for (int i = 0; i < EACH; i++) keys[i] = first == lane + 32 * i ? 0 : keys[i];
        if (slot == 0) highest = from_ordered_bits(best);
        float weight = fast_exp2((from_ordered_bits(best) - highest) * LOG2_E);
        total += weight;
        if (lane == slot % 32) chosen[slot] = {(int)first, weight};
    }
    // The keys did not give these weights. Through logarithms, no total is too small to divide by.
    if (SIGMOID_SCORES || SCORE_BIASES) {
        highest = minus_infinity(), total = 0;
        for (int slot = lane; slot < used; slot += 32) {
            float score = __ldcg(scores + chosen[slot].expert);
            highest =
                fmaxf(highest, chosen[slot].share = SIGMOID_SCORES ? -softplus(-score) : score);
        }
        highest = lanes_max(highest);
        for (int slot = lane; slot < used; slot += 32)
            total += chosen[slot].share = fast_exp2((chosen[slot].share - highest) * LOG2_E);
        total = lanes_sum(total);
    }
    for (int slot = lane; slot < used; slot += 32)
        chosen[slot].share = router.all_shares * chosen[slot].share / total;
}
#endif
