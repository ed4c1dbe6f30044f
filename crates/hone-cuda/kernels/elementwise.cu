// Kernels that treat each row of activations alone.
#include "step.cuh"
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

// Adds up the splits of a matmul, each of which is a plane of `len` floats, or two if gated.
KERNEL(128)
reduce_split_k(const float* planes, float* output, int len, int splits, int gated, int activation,
               int adds) {
    start_next_early();
    wait_for_inputs();
    int at = (blockIdx.x * blockDim.x + threadIdx.x) * 4;
    if (at >= len) return;
    auto total = [&](float (&sum)[4], int first, int stride) {
        _Pragma("unroll 4")
        for (int split = 0; split < splits; split++) {
            float x[4];
            load_floats(x, planes + (first + split * stride) * len + at);
            UNROLL
            for (int i = 0; i < 4; i++) sum[i] += x[i];
        }
    };
    float sum[4] = {}, up[4] = {};
    if (adds) load_floats(sum, output + at);
    total(sum, 0, 1 + gated);
    if (gated) total(up, 1, 2);
    UNROLL
    for (int i = 0; i < 4; i++)
        sum[i] = gated ? apply_gate(activation, sum[i], up[i]) : activate(activation, sum[i]);
    store_floats(output + at, sum);
}

// Copies the hidden states that the spans bring, or writes zeros.
KERNEL(256)
fill(const Step* step, float4* output, int quads, int is_input) {
    wait_for_inputs();
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < quads) output[at] = is_input ? step->embeddings[at] : float4{};
}

// The grid's first dimension is the row. Each gate serves `run` elements: one, or whole quads.
KERNEL(128)
apply_gates(const float* input, const float* gates, float* output, int pitch, int columns, int run,
            int activation) {
    start_next_early();
    wait_for_inputs();
    u64 row = blockIdx.x;
    int column = (blockIdx.y * blockDim.x + threadIdx.x) * 4;
    if (column >= columns) return;
    float x[4];
    load_floats(x, input + row * pitch + column);
    gates += row * (columns / run) + column / run;
    UNROLL
    for (int i = 0; i < 4; i++) x[i] *= activate(activation, gates[run == 1 ? i : 0]);
    store_floats(output + row * columns + column, x);
}

KERNEL(256)
cap_logits(float* logits, int len, float cap) {
    start_next_early();
    wait_for_inputs();
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < len) logits[at] = cap * tanhf(logits[at] / cap);
}

// Rows only move down, so a thread that takes them in order can work in place.
KERNEL(256)
keep_output_rows(const Step* step, float* values, int outputs, int columns) {
    wait_for_inputs();
    int column = blockIdx.x * blockDim.x + threadIdx.x;
    for (int index = 0; index < outputs && column < columns; index++)
        values[index * columns + column] = values[(u64)step->outputs[index].row * columns + column];
}

// Measures the tensor cores: eight products a round, and nothing else.
KERNEL(256)
peak_flops(float* sink, int rounds) {
    wait_for_inputs();
    u32 noise = (threadIdx.x + 1) * 0x9e3779b9 & 0xb3ffb3ff;
    float sums[8][4] = {}, total = 0;
    for (int round = 0; round < rounds; round++) UNROLL
    for (int i = 0; i < 8; i++)
        mma(sums[i], make_uint4(noise, noise >> 1, noise >> 2, noise >> 3), noise + i, noise);
    UNROLL
    for (int i = 0; i < 8; i++) total += sum_of_squares(sums[i]);
    if (total < 0) *sink = total;
}

// A thread has four elements.
KERNEL(256)
blend(const float* own, const float* other, const float* forget, const float* take, float* output,
      int quads) {
    start_next_early();
    wait_for_inputs();
    u64 quad = (u64)blockIdx.x * blockDim.x + threadIdx.x;
    if (quad >= quads) return;
    float x[4], y[4], gates[2][4];
    load_floats(x, own + 4 * quad), load_floats(y, other + 4 * quad);
    load_floats(gates[0], forget + 4 * quad), load_floats(gates[1], take + 4 * quad);
    UNROLL
    for (int i = 0; i < 4; i++)
        x[i] = (1 - soft_cap(1, gates[0][i])) * x[i] + soft_cap(1, gates[1][i]) * y[i];
    store_floats(output + 4 * quad, x);
}
