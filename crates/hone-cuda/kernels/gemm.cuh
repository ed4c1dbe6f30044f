// What the kernels for many rows share. A block takes `ROWS` packed rows through shared memory.
// Each of its WARPS has its own `TILES` rows of tiles, which go from memory straight to its
// registers. Settings: those, RESIDENT blocks, FAN_OUT, SCATTERS, whether rows are CENTRED as in
// byte_rows.cuh, and those of matmul.cuh.
//
// The grid is jobs by tiles by splits of the columns, so blocks that run together share weights.
// With several splits, each split of each matrix writes a plane for `reduce_split_k`.
//
// Experts have their hidden rows sorted. With a FAN_OUT, row `i` is made from input `order[i] /
// FAN_OUT`, and a kernel that SCATTERS makes output `order[i]` from it.
#pragma once
#include "matmul.cuh"

constexpr int THREADS = 32 * WARPS, OCTETS = ROWS / 8;
constexpr bool GROUPED = FAN_OUT || SCATTERS;

// Up to `ROWS` rows, of one expert if they are GROUPED. In a block, CENTRED rows follow their
// centre.
struct Job {
    int expert, first, count, unused;

    // Rows past the last repeat it.
    DEVICE u32 row(int index) const { return first + min(index, count - 1); }

    DEVICE u32 input_row(const u32* order, int index) const {
        return FAN_OUT ? order[row(index)] / max(FAN_OUT, 1) : row(index);
    }

    DEVICE u32 output_row(const u32* order, int index) const {
        return SCATTERS ? order[row(index)] : row(index);
    }
};

DEVICE Job own_job(const Job* jobs, int rows) {
    int first = blockIdx.x * (ROWS - CENTRED);
    Job job = {0, first, min(ROWS - CENTRED, rows - first)};
    if (GROUPED) wait_for_inputs(), job = jobs[blockIdx.x];
    if (job.count) job.first -= CENTRED, job.count += CENTRED;
    return job;
}

DEVICE int first_tile() { return (blockIdx.y * WARPS + warp_index()) * TILES; }

// The chunk at which this block's split starts, or with `after` the next one.
DEVICE int split_border(int chunks, int after) { return chunks * (blockIdx.z + after) / gridDim.z; }

// The width is a multiple of four.
template <bool BFLOATS, bool IS_SPLIT, bool ADDS>
DEVICE void store_rows(const Matmul& part, Job job, const float (&products)[PANELS][OCTETS][4],
                       const u32* output_rows, const float* row_scales, int rows) {
    u32 plane = rows * part.width;
    int column = first_tile() * TILE_ROWS + lane_index() / 4 * 2;
    typedef typename Choose<BFLOATS, u16, float>::Type Result;
    Result* outputs =
        (Result*)part.output + (GROUPED ? 0 : blockIdx.z * (PANELS / TILES) * plane) + column;
    Factors factors(part, job.expert);
    float2 biases[PANELS];
    UNROLL
    for (int p = 0; p < PANELS; p++) {
        const float* all = blockIdx.z ? nullptr : p < TILES ? part.biases : part.up_biases;
        int first = column + p % TILES * TILE_ROWS;
        biases[p] = {part.bias(all, job.expert, first), part.bias(all, job.expert, first + 1)};
    }
    UNROLL
    for (int i = 0; i < 2 * OCTETS; i++) {
        if (GROUPED && i % 8 == 0 && 4 * i >= job.count) break;
        int index = i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
        float scale = row_scales ? row_scales[index] : 1.0f;
        Result* output = outputs + (u64)(SCATTERS ? output_rows[index] : (u32)(job.first + index)) *
                                       (u32)part.width;
        auto pair = [&](int p) {
            float factor = scale * (p < TILES ? factors.weights : factors.up);
            return make_float2(factor * products[p][i / 2][i % 2] + biases[p].x,
                               factor * products[p][i / 2][2 + i % 2] + biases[p].y);
        };
        UNROLL
        for (int p = 0; p < TILES; p++) {
            float2 value = pair(p), up = pair(PANELS - TILES + p);
            if (!IS_SPLIT) value = make_float2(activated(value.x, up.x), activated(value.y, up.y));
            bool exists =
                index >= CENTRED && index < job.count && column + p * TILE_ROWS < part.width;
            if (exists && GATED && IS_SPLIT) *(float2*)(output + plane) = up;
            Result* to = output + p * TILE_ROWS;
            if (exists && ADDS) add_pair((float*)to, value);
            if (exists && !ADDS && BFLOATS) *(u32*)to = bfloat_pair(value.x, value.y);
            if (exists && !ADDS && !BFLOATS) *(float2*)to = value;
        }
    }
}

// `row_scales` may be null. Only matmuls without an activation add, and no split does.
template <bool BFLOATS>
DEVICE void store(const Matmul& part, Job job, const float (&products)[PANELS][OCTETS][4],
                  const u32* output_rows, const float* row_scales, int rows, bool adds) {
    constexpr bool IS_ACTIVATED = ACTIVATION != UNCHANGED;
    if (!GROUPED && (IS_ACTIVATED ? gridDim.z > 1 : adds))
        store_rows<BFLOATS, IS_ACTIVATED, !IS_ACTIVATED>(part, job, products, output_rows,
                                                         row_scales, rows);
    else store_rows<BFLOATS, false, false>(part, job, products, output_rows, row_scales, rows);
}
