// Attention over depth. Settings: how many SOURCES and QUERIES, their WIDTH, and the THREADS of a
// block, which takes a row.
#include "common.cuh"

constexpr int QUADS = (WIDTH / 4 + THREADS - 1) / THREADS;
// For each source, its dot product with each query and then with itself.
constexpr int EACH = QUERIES + 1, SUMS = SOURCES * EACH;

struct Values {
    const float* sources[SOURCES];
    float* outputs[QUERIES];
};

DEVICE int column_of(int quad) { return 4 * (quad * THREADS + threadIdx.x); }

DEVICE void load_row(float (&x)[QUADS][4], const float* row) {
    UNROLL
    for (int q = 0; q < QUADS; q++)
        if (column_of(q) < WIDTH) load_floats(x[q], row + column_of(q));
}

KERNEL(THREADS)
mix_depths(const __grid_constant__ Values values, const float* all_queries, float epsilon) {
    __shared__ float of_warps[THREADS / 32][SUMS], sums[SUMS];
    start_next_early();
    u64 start = (u64)blockIdx.x * WIDTH;
    float queries[QUERIES][QUADS][4] = {}, x[SOURCES][QUADS][4] = {};
    UNROLL
    for (int query = 0; query < QUERIES; query++)
        load_row(queries[query], all_queries + query * WIDTH);
    wait_for_inputs();
    UNROLL
    for (int source = 0; source < SOURCES; source++)
        load_row(x[source], values.sources[source] + start);
    UNROLL
    for (int at = 0; at < SUMS; at++) {
        const auto& own = x[at / EACH];
        const auto& other = at % EACH < QUERIES ? queries[at % EACH] : own;
        float sum = 0;
        UNROLL
        for (int i = 0; i < 4 * QUADS; i++) sum += own[i / 4][i % 4] * other[i / 4][i % 4];
        sum = lanes_sum(sum);
        if (lane_index() == 0) of_warps[warp_index()][at] = sum;
    }
    __syncthreads();
    for (int at = threadIdx.x; at < SUMS; at += THREADS) {
        float sum = 0;
        UNROLL
        for (int warp = 0; warp < THREADS / 32; warp++) sum += of_warps[warp][at];
        sums[at] =
            at % EACH < QUERIES ? sum * rsqrtf(WIDTH) * LOG2_E : rsqrtf(sum / WIDTH + epsilon);
    }
    __syncthreads();
    UNROLL
    for (int query = 0; query < QUERIES; query++) {
        auto score = [&](int source) {
            return sums[source * EACH + query] * sums[source * EACH + QUERIES];
        };
        float best = score(0), total = 0, mixed[QUADS][4] = {};
        UNROLL
        for (int source = 1; source < SOURCES; source++) best = fmaxf(best, score(source));
        UNROLL
        for (int source = 0; source < SOURCES; source++) total += fast_exp2(score(source) - best);
        UNROLL
        for (int source = 0; source < SOURCES; source++) {
            float factor =
                __fdividef(fast_exp2(score(source) - best), total) * sums[source * EACH + QUERIES];
            UNROLL
            for (int i = 0; i < 4 * QUADS; i++)
                mixed[i / 4][i % 4] += factor * x[source][i / 4][i % 4];
        }
        UNROLL
        for (int q = 0; q < QUADS; q++)
            if (column_of(q) < WIDTH)
                store_floats(values.outputs[query] + start + column_of(q), mixed[q]);
    }
}
