// Normalises rows, and rounds them to what the tensor cores take.
#include "tensor_types.cuh"

// What a norm multiplies a row by, from each thread's sum of squares.
DEVICE float norm_scale(float squares, float epsilon, int columns) {
    __shared__ float of_warps[32];
    return rsqrtf(__fdividef(threads_sum(squares, of_warps), columns) + epsilon);
}

DEVICE float norm_scale(const float* row, float epsilon, int columns) {
    float x[8], squares = 0;
    for (int run = threadIdx.x; 8 * run < columns; run += blockDim.x)
        load_run(x, row, run, columns), squares += sum_of_squares(x);
    return norm_scale(squares, epsilon, columns);
}

#ifdef RUNS
// Turns a row into runs of halves and one scale, so that no activation is too large for a matmul.
// A thread holds RUNS of them.
KERNEL(1024)
pack(const float* input, const float* norm, uint4* packed, float* scales, float epsilon,
     int columns) {
    __shared__ u32 of_warps[32];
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
    float scale = NORMED ? norm_scale(squares, epsilon, columns) : 1.0f;
    if (!NORMED) __syncthreads();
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

#else

// Turns a row into signed bytes, a warp to a chunk. All rows' first chunks come first. A chunk's
// scale is what a byte is worth, and that times `-INTEGER_BIAS`.
KERNEL(1024)
pack_bytes(const float* input, const float* norm, u8* bytes, float2* scales, float epsilon,
           int columns) {
    wait_for_inputs();
    const float* row = input + (u64)blockIdx.x * columns;
    float x[8], weights[8], scale = norm ? norm_scale(row, epsilon, columns) : 1.0f;
    int runs = ceil_div(columns, TILE_COLUMNS) * 32;
    _Pragma("unroll 2")
    for (int run = threadIdx.x; run < runs; run += blockDim.x) {
        load_run(x, row, run, columns);
        if (norm) {
            load_run(weights, norm, run, columns);
            UNROLL
            for (int i = 0; i < 8; i++) x[i] *= weights[i];
        }
        // As bits, NaN is the largest of all, and so it reaches the results.
        u32 bits = 0;
        UNROLL
        for (int i = 0; i < 8; i++) bits = max(bits, __float_as_uint(fabsf(x[i])));
        bits = __reduce_max_sync(ALL_LANES, bits);
        float unit = __uint_as_float(max(bits, __float_as_uint(1e-30f))) * (1.0f / 127);
        float gain = 1.0f / unit;
        auto two = [&](int i) {
            return permute(__float_as_uint(fmaf(x[i], gain, INTEGER_BIAS)),
                           __float_as_uint(fmaf(x[i + 1], gain, INTEGER_BIAS)), 0x40);
        };
        u64 chunk = (u64)(run / 32) * gridDim.x + blockIdx.x;
        UNROLL
        for (int i = 0; i < 8; i += 4)
            *(u32*)(bytes + chunk * TILE_COLUMNS + run_column(lane_index(), i)) =
                permute(two(i), two(i + 2), 0x5410);
        // Without its last two bits the product is exact, so that zeros stay zeros.
        unit = __uint_as_float(__float_as_uint(unit * scale) & ~3u);
        if (lane_index() == 0) scales[chunk] = make_float2(unit, -INTEGER_BIAS * unit);
    }
}

KERNEL(1024)
normalise(const float* input, const float* norm, float* output, float epsilon, int columns) {
    wait_for_inputs();
    const float* row = input + blockIdx.x * columns;
    float scale = norm_scale(row, epsilon, columns);
    for (int column = threadIdx.x; column < columns; column += blockDim.x)
        output[blockIdx.x * columns + column] = row[column] * scale * norm[column];
}

#endif
