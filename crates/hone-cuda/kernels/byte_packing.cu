// Normalises rows, and rounds them to signed bytes. Settings: the RUNS that a thread holds, whether
// rows are NORMED, and that of byte_rows.cuh.
#include "byte_rows.cuh"
#include "weight_tiles.cuh"

DEVICE void weigh_run(float (&x)[8], const float* norm, int run, int columns) {
    float weights[8];
    if (NORMED) load_run(weights, norm, run, columns);
    UNROLL
    for (int i = 0; i < 8 * NORMED; i++) x[i] *= weights[i];
}

// A warp stores `factor` times a chunk, as the one at `index`. Leaves `x` as it was rounded.
DEVICE void store_chunk(float (&x)[8], float factor, u8* bytes, float2* scales, u64 index) {
    // As bits, NaN is the largest of all, and so it reaches the results.
    u32 bits = __float_as_uint(1e-30f), rounded[8];
    UNROLL
    for (int i = 0; i < 8; i++) bits = max(bits, __float_as_uint(fabsf(x[i])));
    float unit = __uint_as_float(__reduce_max_sync(ALL_LANES, bits)) * (1.0f / 127);
    float gain = fast_reciprocal(unit);
    // Without its last two bits the product is exact, so that zeros stay zeros.
    unit = __uint_as_float(__float_as_uint(unit * factor) & ~3u);
    UNROLL
    for (int i = 0; i < 8; i++) {
        float biased = fmaf(x[i], gain, INTEGER_BIAS);
        rounded[i] = __float_as_uint(biased), x[i] = (biased - INTEGER_BIAS) * unit;
    }
    auto two = [&](int i) { return permute(rounded[i], rounded[i + 1], 0x40); };
    UNROLL
    for (int i = 0; i < 8; i += 4)
        *(u32*)(bytes + index * TILE_COLUMNS + run_column(lane_index(), i)) =
            permute(two(i), two(i + 2), 0x5410);
    if (lane_index() == 0) scales[index] = make_float2(unit, -INTEGER_BIAS * unit);
}

// The mean of a few rows, without each column's extremes, also as floats in the order of runs. Any
// centre gives right results, as long as no sequence's NaN gets into it. The grid is the chunks.
KERNEL(32)
pack_centre(const float* input, const float* norm, u8* bytes, float2* scales, float* centre,
            int rows, int columns) {
    constexpr int SAMPLES = 16;
    start_next_early();
    wait_for_inputs();
    int run = blockIdx.x * 32 + threadIdx.x;
    float samples[SAMPLES][8], x[8];
    UNROLL
    for (int i = 0; i < SAMPLES; i++)
        load_run(samples[i], input + (u64)((2 * i + 1) * rows / (2 * SAMPLES)) * columns, run,
                 columns);
    UNROLL
    for (int j = 0; j < 8; j++) {
        float sum = 0, least = samples[0][j], most = least;
        UNROLL
        for (int i = 0; i < SAMPLES; i++)
            sum += samples[i][j], least = fminf(least, samples[i][j]),
                                  most = fmaxf(most, samples[i][j]);
        x[j] = (sum - least - most) * (1.0f / (SAMPLES - 2));
    }
    weigh_run(x, norm, run, columns);
    UNROLL
    for (int j = 0; j < 8; j++) x[j] = fabsf(x[j]) < 1e15f ? x[j] : 0.0f;
    store_chunk(x, 1.0f, bytes, scales, blockIdx.x * pitch_of(rows) + rows);
    store_floats(centre + 8 * run, x);
}

// A row's squares, its product with the centre, and the centre's squares.
struct Sums {
    float squares = 0, product = 0, centre_squares = 0;

    template <class Sum>
    DEVICE void change(Sum sum) {
        if (NORMED) squares = sum(squares, 0);
        if (CENTRED) product = sum(product, 1), centre_squares = sum(centre_squares, 2);
    }

    DEVICE void add_over_block() {
        __shared__ float of_warps[3][32];
        change([](float own, int i) { return of_warps[i][warp_index()] = lanes_sum(own); });
        if (NORMED || CENTRED) __syncthreads();
        change([](float, int i) {
            return lanes_sum(lane_index() < blockDim.x / 32 ? of_warps[i][lane_index()] : 0.0f);
        });
    }
};

// The grid is the rows.
KERNEL(1024)
pack_bytes(const float* input, const float* norm, u8* bytes, float2* scales, const float* centre,
           float epsilon, int columns) {
    wait_for_inputs();
    u32 chunks = ceil_div(columns, TILE_COLUMNS), warp = uniform_warp_index();
    auto chunk_of = [&](int i) { return warp + i * (blockDim.x / 32); };
    auto run_of = [&](int i) { return 32 * chunk_of(i) + lane_index(); };
    float x[RUNS][8], middle[8];
    UNROLL
    for (int i = 0; i < RUNS; i++)
        load_run(x[i], input + (u64)blockIdx.x * columns, run_of(i), columns);
    Sums sums;
    UNROLL
    for (int i = 0; i < RUNS && chunk_of(i) < chunks; i++) {
        sums.squares += sum_of_squares(x[i]);
        weigh_run(x[i], norm, run_of(i), columns);
        if (!CENTRED) continue;
        load_floats(middle, centre + 8 * run_of(i));
        sums.centre_squares += sum_of_squares(middle);
        UNROLL
        for (int j = 0; j < 8; j++) sums.product += x[i][j] * middle[j];
    }
    sums.add_over_block();
    float scale = NORMED ? rsqrtf(__fdividef(sums.squares, columns) + epsilon) : 1.0f;
    float share = sums.product * fast_reciprocal(sums.centre_squares);
    share = fabsf(share) < 1e15f ? share : 0.0f;
    if (CENTRED && threadIdx.x == 0)
        shares_in(scales, gridDim.x, chunks)[blockIdx.x] = share * scale;
    UNROLL
    for (int i = 0; i < RUNS && chunk_of(i) < chunks; i++) {
        if (CENTRED) load_floats(middle, centre + 8 * run_of(i));
        UNROLL
        for (int j = 0; j < 8 * CENTRED; j++) x[i][j] -= share * middle[j];
        store_chunk(x[i], scale, bytes, scales, chunk_of(i) * pitch_of(gridDim.x) + blockIdx.x);
    }
}
