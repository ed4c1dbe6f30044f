// Matmuls with many packed rows. A block takes `ROWS` of them through shared memory. Each warp
// has its own `TILES` rows of tiles, which go from memory straight to its registers.
// Settings: WARPS, ROWS, STAGES, RESIDENT blocks, FAN_OUT, HALF_SUMS, and those of matmul.cuh.
#include "matmul.cuh"

constexpr int THREADS = 32 * WARPS, OCTETS = ROWS / 8;
// A stage holds one slab's columns of every row: 8 vectors each.
constexpr int STAGE_VECTORS = ROWS * 8, COPIES = (STAGE_VECTORS + THREADS - 1) / THREADS;
// Whether the next weights are loaded only once the last have been unpacked, into their registers.
constexpr bool LOADS_LATE = LEAN && ROWS > 96;
// Enough independent `mma`s to cover the latency of one.
constexpr int OCTETS_AT_ONCE = OCTETS % 4 == 0 ? 4 : 2;

// Up to `ROWS` entries of `order` that chose one expert.
struct Job {
    int expert, first, count, unused;
};

// GeForce GPUs multiply twice as fast into halves. With HALF_SUMS, those hold one group's sum,
// which packed inputs, being under 8, keep finite for weights under 256.
DEVICE void multiply(float (*sums)[4], const Operands& a, const uint4 (&b)[OCTETS_AT_ONCE]) {
    uint2 halves[OCTETS_AT_ONCE] = {};
    UNROLL
    for (int n = 0; n < OCTETS_AT_ONCE; n++)
        if (HALF_SUMS) mma(halves[n], a.first, b[n].x, b[n].y);
        else mma(sums[n], a.first, b[n].x, b[n].y);
    UNROLL
    for (int n = 0; n < OCTETS_AT_ONCE; n++)
        if (HALF_SUMS) mma(halves[n], a.second, b[n].z, b[n].w);
        else mma(sums[n], a.second, b[n].z, b[n].w);
    UNROLL
    for (int n = 0; n < OCTETS_AT_ONCE * HALF_SUMS; n++) {
        float2 upper = floats_of(halves[n].x), lower = floats_of(halves[n].y);
        sums[n][0] += upper.x, sums[n][1] += upper.y, sums[n][2] += lower.x, sums[n][3] += lower.y;
    }
}

// The width is a multiple of four.
DEVICE void store_pair(float* to, float2 value, bool adds) {
    if (adds) emit(to, value.x, true), emit(to + 1, value.y, true);
    else *(float2*)to = value;
}

// With a FAN_OUT, blocks take `jobs`: output row `order[i]` is of input row `order[i] / FAN_OUT`.
// Without, the last block reads past the rows, for which there is room. If the grid's third
// dimension splits the columns, each split of each matrix writes a plane for `reduce_split_k`.
KERNEL(THREADS, LEAN&& RESIDENT > 2 ? RESIDENT - 1 : RESIDENT)
gemm(const __grid_constant__ Matmul part, const uint4* packed, const float* scales, const Job* jobs,
     const int* order, int rows, int chunks, int adds) {
    constexpr int DIVISOR = FAN_OUT ? FAN_OUT : 1;
    __shared__ int output_rows[ROWS];
    __shared__ float row_scales[ROWS];
    uint4* stages = (uint4*)dynamic_shared();
    Job job = {0, (int)blockIdx.y * ROWS, min(ROWS, rows - (int)blockIdx.y * ROWS)};
    if (FAN_OUT) wait_for_inputs(), job = jobs[blockIdx.y];
    if (job.count == 0) return;
    auto output_row = [&](u32 index) -> u32 {
        return FAN_OUT ? order[job.first + min((int)index, job.count - 1)] : job.first + index;
    };

    int tile = (blockIdx.x * WARPS + warp_index()) * TILES;
    int begin = chunks * blockIdx.z / gridDim.z * SLABS,
        end = chunks * (blockIdx.z + 1) / gridDim.z * SLABS;
    Panel<FORMAT, UP> panel(part, job.expert, tile, chunks);
    Strip<FORMAT, UP> strip, next;
    next.load(panel, begin / SLABS, 0);
    // With few rows a slab takes less time than memory needs to answer.
    constexpr bool PREFETCHES = ROWS <= 64;
    if (PREFETCHES) panel.prefetch_chunk(begin / SLABS);
    wait_for_inputs();

    // Odd rows swap their two groups, so that two rows' reads fall into different banks.
    u32 sources[COPIES];
    UNROLL
    for (int i = 0; i < COPIES; i++)
        sources[i] =
            output_row(threadIdx.x / 8 + i * THREADS / 8) / DIVISOR * chunks * 32 + threadIdx.x % 8;
    int target = threadIdx.x ^ (threadIdx.x / 8 % 2 * 4);
    auto fetch = [&](int slab, int stage) {
        UNROLL
        for (int i = 0; i < COPIES; i++) {
            u32 source = FAN_OUT ? sources[i] : sources[0] + i * THREADS * 4 * chunks;
            if (slab < end &&
                (STAGE_VECTORS % THREADS == 0 || target + i * THREADS < STAGE_VECTORS))
                copy_16(stages + stage * STAGE_VECTORS + target + i * THREADS,
                        packed + (source + slab * 8));
        }
        commit_copies();
    };
    UNROLL
    for (int stage = 0; stage < STAGES - 1; stage++) fetch(begin + stage, stage);
    for (int index = threadIdx.x; index < job.count; index += THREADS) {
        output_rows[index] = output_row(index);
        row_scales[index] = scales[output_row(index) / DIVISOR];
    }

    float products[PANELS][OCTETS][4] = {};
    int g = lane_index() / 4, t = lane_index() % 4, stage = 0;
    _Pragma("unroll (LOADS_LATE ? 1 : 2)")
    for (int slab = begin; slab < end; slab++) {
        strip = next;
        int ahead = min(slab + 1, end - 1);
        if (!LOADS_LATE) next.load(panel, (u32)ahead / SLABS, (u32)ahead % SLABS);
        if (PREFETCHES && slab % SLABS == 0 && slab + SLABS < end)
            panel.prefetch_chunk(slab / SLABS + 1);
        wait_for_copies<STAGES - 2>();
        __syncthreads();
        fetch(slab + STAGES - 1, stage ? stage - 1 : STAGES - 1);
        UNROLL
        for (int group = 0; group < 2; group++) {
            const uint4* inputs = stages + stage * STAGE_VECTORS + g * 8 + (group ^ g % 2) * 4 + t;
            Operands a[PANELS];
            UNROLL
            for (int p = 0; p < PANELS; p++) a[p] = strip.operands(p, group);
            if (LOADS_LATE && group) next.load(panel, (u32)ahead / SLABS, (u32)ahead % SLABS);
            UNROLL
            for (int first = 0; first < OCTETS; first += OCTETS_AT_ONCE) {
                if (FAN_OUT && first > 0 && 8 * first >= job.count) break;
                uint4 b[OCTETS_AT_ONCE];
                UNROLL
                for (int n = 0; n < OCTETS_AT_ONCE; n++) b[n] = inputs[(first + n) * 64];
                UNROLL
                for (int p = 0; p < PANELS; p++) multiply(products[p] + first, a[p], b);
            }
        }
        stage = stage + 1 < STAGES ? stage + 1 : 0;
    }

    bool is_split = !FAN_OUT && gridDim.z > 1;
    u32 plane = rows * part.width;
    Factors factors(part, job.expert);
    UNROLL
    for (int i = 0; i < 2 * OCTETS; i++) {
        int index = i / 2 * 8 + 2 * t + i % 2;
        if (index >= job.count) continue;
        float scale = row_scales[index];
        float* output = part.output + (u64)output_rows[index] * part.width +
                        blockIdx.z * (PANELS / TILES) * plane;
        UNROLL
        for (int p = 0; p < TILES; p++) {
            auto pair = [&](int panel, float factor) {
                return make_float2(scale * factor * products[panel][i / 2][i % 2],
                                   scale * factor * products[panel][i / 2][2 + i % 2]);
            };
            int column = (tile + p) * TILE_ROWS + 2 * g;
            if (column >= part.width) continue;
            float2 value = pair(p, factors.weights), up = pair(PANELS - TILES + p, factors.up);
            auto add_bias = [&](float2& to, const float* all) {
                to.x += part.bias(all, job.expert, column),
                    to.y += part.bias(all, job.expert, column + 1);
            };
            if (BIASED && blockIdx.z == 0)
                add_bias(value, part.biases), add_bias(up, part.up_biases);
            if (GATED && is_split) store_pair(output + plane + column, up, false);
            else if (!is_split)
                value = make_float2(activated(value.x, up.x), activated(value.y, up.y));
            store_pair(output + column, value, adds);
        }
    }
}
