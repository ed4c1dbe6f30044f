// Normalises rows, and rounds them to halves. Settings: RUNS, and whether rows are NORMED.
#include "weight_tiles.cuh"

// Turns a row into runs of halves and one scale, so that no activation is too large for a matmul.
// A thread holds RUNS of them.
KERNEL(1024)
pack(const float* input, const float* norm, uint4* packed, float* scales, float epsilon,
     int columns) {
    __shared__ u32 of_warps[32];
    __shared__ float squares_of_warps[32];
    start_next_early();
    float x[RUNS][8], weights[NORMED ? RUNS : 1][8], squares = 0, largest = 0;
    auto run_of = [](int i) { return threadIdx.x + i * blockDim.x; };
    UNROLL
    for (int i = 0; i < RUNS * NORMED; i++) load_run(weights[i], norm, run_of(i), columns);
    wait_for_inputs();
    UNROLL
    for (int i = 0; i < RUNS; i++)
        load_run(x[i], input + (u64)blockIdx.x * columns, run_of(i), columns);
    UNROLL
    for (int i = 0; i < 8 * RUNS; i++) {
        float& value = x[i / 8][i % 8];
        if (NORMED) squares += value * value, value *= weights[i / 8][i % 8];
        largest = fmaxf(largest, fabsf(value));
    }
    of_warps[warp_index()] = __reduce_max_sync(ALL_LANES, __float_as_uint(largest));
    if (NORMED) squares = threads_sum(squares, squares_of_warps);
    else __syncthreads();
    float scale = NORMED ? rsqrtf(__fdividef(squares, columns) + epsilon) : 1.0f;
    u32 bits = lane_index() < blockDim.x / 32 ? of_warps[lane_index()] : 0;
    // Under 8, for the sake of `HALF_SUMS` in gemm.cu.
    HalfRange range(1024.0f * __uint_as_float(__reduce_max_sync(ALL_LANES, bits)));
    int chunks = ceil_div(columns, TILE_COLUMNS);
    UNROLL
    for (int i = 0; i < RUNS; i++)
        if (run_of(i) < 32 * chunks)
            packed[packed_index(blockIdx.x, run_of(i), chunks)] = range.halves(x[i]);
    if (threadIdx.x == 0) scales[blockIdx.x] = range.back * scale;
}
