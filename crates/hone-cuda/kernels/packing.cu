// Normalises rows, and rounds them to what the tensor cores take.
#include "tensor_types.cuh"

struct RowStatistics {
    float norm_scale, largest;
};

// A run after the norm's weights, with its sum of squares before them. `norm` may be null.
DEVICE float load_weighted(float (&x)[8], const float* row, const float* norm, int run,
                           int columns) {
    float weights[8];
    load_run(x, row, run, columns);
    if (!norm) return 0;
    load_run(weights, norm, run, columns);
    float squares = sum_of_squares(x);
    UNROLL
    for (int i = 0; i < 8; i++) x[i] *= weights[i];
    return squares;
}

// Over a block. Each thread is left with its last run in `x`.
DEVICE RowStatistics measure(float (&x)[8], const float* row, const float* norm, float epsilon,
                             int columns) {
    __shared__ float squares_of[32], largest_of[32];
    float squares = 0, largest = 0;
    for (int run = threadIdx.x; run < ceil_div(columns, TILE_COLUMNS) * 32; run += blockDim.x) {
        squares += load_weighted(x, row, norm, run, columns);
        UNROLL
        for (int i = 0; i < 8; i++) largest = fmaxf(largest, fabsf(x[i]));
    }
    squares = lanes_sum(squares), largest = lanes_max(largest);
    if (lane_index() == 0) squares_of[warp_index()] = squares, largest_of[warp_index()] = largest;
    __syncthreads();
    bool exists = lane_index() < blockDim.x / 32;
    squares = lanes_sum(exists ? squares_of[lane_index()] : 0.0f);
    largest = lanes_max(exists ? largest_of[lane_index()] : 0.0f);
    return {norm ? rsqrtf(squares / columns + epsilon) : 1.0f, largest};
}

// Turns a row into runs of halves and one scale, so that no activation is too large for a matmul.
// No thread may be without a run.
KERNEL(1024)
pack(const float* input, const float* norm, uint4* packed, float* scales, float epsilon,
     int columns) {
    start_next_early();
    if (norm && blockIdx.x == 0 && 8 * threadIdx.x < columns) prefetch(norm + 8 * threadIdx.x);
    wait_for_inputs();
    const float* row = input + (u64)blockIdx.x * columns;
    float x[8];
    RowStatistics statistics = measure(x, row, norm, epsilon, columns);
    // Under 8, for the sake of `HALF_SUMS` in gemm.cu.
    HalfRange range(1024.0f * statistics.largest);
    if (threadIdx.x == 0) scales[blockIdx.x] = range.back * statistics.norm_scale;
    int runs = ceil_div(columns, TILE_COLUMNS) * 32;
    // Backwards, while the last runs are still at hand.
    for (int run = threadIdx.x + (runs - 1 - threadIdx.x) / blockDim.x * blockDim.x;;) {
        packed[(u64)blockIdx.x * runs + run] = range.halves(x);
        if ((run -= blockDim.x) < 0) break;
        load_weighted(x, row, norm, run, columns);
    }
}

// Turns a row into signed bytes, a warp to a chunk. All rows' first chunks come first. A chunk's
// scale is what a byte is worth, and that times `-INTEGER_BIAS`.
KERNEL(1024)
pack_bytes(const float* input, const float* norm, u8* bytes, float2* scales, float epsilon,
           int columns) {
    wait_for_inputs();
    const float* row = input + (u64)blockIdx.x * columns;
    float x[8], norm_scale = norm ? measure(x, row, norm, epsilon, columns).norm_scale : 1.0f;
    int runs = ceil_div(columns, TILE_COLUMNS) * 32;
    _Pragma("unroll 2")
    for (int run = threadIdx.x; run < runs; run += blockDim.x) {
        load_weighted(x, row, norm, run, columns);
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
        unit = __uint_as_float(__float_as_uint(unit * norm_scale) & ~3u);
        if (lane_index() == 0) scales[chunk] = make_float2(unit, -INTEGER_BIAS * unit);
    }
}

KERNEL(1024)
normalise(const float* input, const float* norm, float* output, float epsilon, int columns) {
    wait_for_inputs();
    const float* row = input + blockIdx.x * columns;
    float x[8], scale = measure(x, row, norm, epsilon, columns).norm_scale;
    for (int column = threadIdx.x; column < columns; column += blockDim.x)
        output[blockIdx.x * columns + column] = row[column] * scale * norm[column];
}
