// Choosing experts. Settings: EXPERTS; SIGMOID_SCORES; and BIASED, whether the choice adds a bias
// to the scores' sigmoids.
#include "step.cuh"

// A warp for each row. The lower number wins a tie, and even NaN chooses valid experts.
KERNEL(32)
route(const float* scores, const float* biases, Choice* choices, int used, float all_shares) {
    constexpr int EACH = (EXPERTS + 31) / 32;
    start_next_early();
    int lane = lane_index();
    float bias[EACH];
    UNROLL
    for (int i = 0; i < EACH * BIASED; i++) bias[i] = biases[min(lane + 32 * i, EXPERTS - 1)];
    wait_for_inputs();
    scores += blockIdx.x * EXPERTS;
    u32 keys[EACH];
    UNROLL
    for (int i = 0; i < EACH; i++) {
        float score = scores[min(lane + 32 * i, EXPERTS - 1)];
        if (BIASED) score = sigmoid(score) + bias[i];
        keys[i] = lane + 32 * i < EXPERTS ? max(ordered_bits(score), 1u) : 0;
    }
    __shared__ Choice chosen[EXPERTS];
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
    if (SIGMOID_SCORES || BIASED) {
        highest = minus_infinity(), total = 0;
        for (int slot = lane; slot < used; slot += 32) {
            float score = scores[chosen[slot].expert];
            highest =
                fmaxf(highest, chosen[slot].share = SIGMOID_SCORES ? -softplus(-score) : score);
        }
        highest = lanes_max(highest);
        for (int slot = lane; slot < used; slot += 32)
            total += chosen[slot].share = fast_exp2((chosen[slot].share - highest) * LOG2_E);
        total = lanes_sum(total);
    }
    for (int slot = lane; slot < used; slot += 32)
        choices[blockIdx.x * used + slot] = {chosen[slot].expert,
                                             all_shares * chosen[slot].share / total};
}
