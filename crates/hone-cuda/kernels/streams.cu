// The ops on a residual of several streams. Settings: their COUNT, the WIDTH of one, and the
// THREADS of a block that takes a whole stream.
#include "common.cuh"

constexpr int QUADS = (WIDTH / 4 + THREADS - 1) / THREADS;

DEVICE int column_of(int quad) { return 4 * (quad * THREADS + threadIdx.x); }

// The grid is rows by streams. `logits` may be null, and so may `norm` with `normed`.
KERNEL(THREADS)
add_to_streams(float* streams, const float* input, const float* logits, const float* norm,
               float* normed, float most, float epsilon, int input_width, int adds) {
    __shared__ float of_warps[32];
    start_next_early();
    u64 row = blockIdx.x, start = (row * COUNT + blockIdx.y) * WIDTH;
    input += input_width == WIDTH ? row * WIDTH : start;
    float sums[QUADS][4] = {}, gains[QUADS][4], squares = 0;
    UNROLL
    for (int q = 0; q < QUADS; q++)
        if (norm && column_of(q) < WIDTH)
            load_floats(gains[q], norm + blockIdx.y * WIDTH + column_of(q));
    wait_for_inputs();
    float share = logits ? most * sigmoid(logits[row * COUNT + blockIdx.y]) : 1.0f;
    UNROLL
    for (int q = 0; q < QUADS; q++) {
        if (column_of(q) >= WIDTH) continue;
        float x[4];
        load_floats(x, input + column_of(q));
        if (adds) load_floats(sums[q], streams + start + column_of(q));
        UNROLL
        for (int i = 0; i < 4; i++) sums[q][i] += share * x[i];
        store_floats(streams + start + column_of(q), sums[q]);
        squares += sum_of_squares(sums[q]);
    }
    if (!norm) return;
    float scale = rsqrtf(threads_sum(squares, of_warps) / WIDTH + epsilon);
    UNROLL
    for (int q = 0; q < QUADS; q++) {
        if (column_of(q) >= WIDTH) continue;
        UNROLL
        for (int i = 0; i < 4; i++) sums[q][i] *= scale * gains[q][i];
        store_floats(normed + start + column_of(q), sums[q]);
    }
}

// The grid is rows by columns, of which a thread has four.
KERNEL(128)
mix_streams(const float* input, const float* gates, float* output) {
    start_next_early();
    wait_for_inputs();
    u64 row = blockIdx.x;
    int column = (blockIdx.y * blockDim.x + threadIdx.x) * 4;
    if (column >= WIDTH) return;
    float mean[4] = {};
    UNROLL
    for (int stream = 0; stream < COUNT; stream++) {
        float x[4], gate[4];
        load_floats(x, input + (row * COUNT + stream) * WIDTH + column);
        load_floats(gate, gates + (row * COUNT + stream) * WIDTH + column);
        UNROLL
        for (int i = 0; i < 4; i++) mean[i] += x[i] * sigmoid(gate[i]) * (1.0f / COUNT);
    }
    store_floats(output + row * WIDTH + column, mean);
}

// A block for each stream of each row.
KERNEL(THREADS)
compare_streams(const float* first, const float* second, float* output) {
    __shared__ float of_warps[32];
    start_next_early();
    wait_for_inputs();
    float sum = 0;
    for (int column = threadIdx.x; column < WIDTH; column += THREADS)
        sum += first[(u64)blockIdx.x * WIDTH + column] * second[(u64)blockIdx.x * WIDTH + column];
    float score = threads_sum(sum, of_warps) * rsqrtf(WIDTH);
    if (threadIdx.x == 0) output[blockIdx.x] = copysignf(sqrtf(fabsf(score)), score);
}
