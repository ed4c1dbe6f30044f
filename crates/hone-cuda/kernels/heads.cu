// The ops that prepare attention's inputs, head by head. Settings: the SIZE of a head.
#include "step.cuh"

constexpr float CLIP_EPSILON = 1e-6f;
constexpr int EACH = (SIZE + 31) / 32;

// The grid is rows by heads, of which a warp has one. `scales` may be null.
KERNEL(128)
clip_heads(const Step* step, const float* input, const float* scales, float* output, float limit,
           float growth_rate, float growth_from, int heads) {
    start_next_early();
    int head = blockIdx.y * 4 + warp_index();
    if (head >= heads) return wait_for_inputs();
    u64 start = ((u64)blockIdx.x * heads + head) * SIZE;
    float excess = fmaxf((step->rows.rows[blockIdx.x].position + 1) / growth_from, 1.0f), x[EACH];
    UNROLL
    for (int i = 0, at = lane_index(); i < EACH; i++, at += 32)
        x[i] = scales && at < SIZE ? scales[head * SIZE + at] : 1.0f;
    wait_for_inputs();
    UNROLL
    for (int i = 0, at = lane_index(); i < EACH; i++, at += 32)
        x[i] *= at < SIZE ? input[start + at] : 0.0f;
    float length = sqrtf(lanes_sum(sum_of_squares(x)));
    float factor = fminf(limit / (length + CLIP_EPSILON), 1.0f) * (1 + growth_rate * logf(excess));
    UNROLL
    for (int i = 0, at = lane_index(); i < EACH; i++, at += 32)
        if (at < SIZE) output[start + at] = x[i] * factor;
}

// The grid is runs of heads, counted through all rows, by columns. A thread keeps four columns of
// every profile, and each profile is `len` long.
#if SIZE <= 32
KERNEL(128)
mix_profiles(const float* input, const float* profiles, float* output, int len, int heads,
             int run) {
    start_next_early();
    int column = (blockIdx.y * blockDim.x + threadIdx.x) * 4;
    if (column >= len) return wait_for_inputs();
    float own[SIZE][4];
    UNROLL
    for (int i = 0; i < SIZE; i++) load_floats(own[i], profiles + i * len + column);
    wait_for_inputs();
    for (u64 head = blockIdx.x * run; head < min((int)(blockIdx.x + 1) * run, heads); head++) {
        float x[SIZE], sums[4] = {};
        load_floats(x, input + head * SIZE);
        UNROLL
        for (int i = 0; i < 4 * SIZE; i++) sums[i % 4] += x[i / 4] * own[i / 4][i % 4];
        store_floats(output + head * len + column, sums);
    }
}
#endif
