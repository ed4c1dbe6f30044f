// Matmuls with many rows, in halves. Settings: STAGES, HALF_SUMS, and those of gemm.cuh.
#include "gemm.cuh"

// A stage holds one slab's columns of every row: 8 vectors each.
constexpr int STAGE_VECTORS = ROWS * 8, COPIES = (STAGE_VECTORS + THREADS - 1) / THREADS;
// Enough independent `mma`s to cover the latency of one.
constexpr int OCTETS_AT_ONCE = OCTETS % 4 == 0 ? 4 : 2;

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

// Unless rows are GROUPED, the last block reads past the rows, for which there is room.
KERNEL(THREADS, resident(RESIDENT - (LEAN && RESIDENT > 2)))
gemm(const __grid_constant__ Matmul part, const uint4* packed, const float* scales, const Job* jobs,
     const u32* order, int rows, int chunks, int adds) {
    __shared__ u32 output_rows[ROWS];
    __shared__ float row_scales[ROWS];
    uint4* stages = (uint4*)dynamic_shared();
    Job job = own_job(jobs, rows);
    if (job.count == 0) return;

    int begin = split_border(chunks, 0) * SLABS, end = split_border(chunks, 1) * SLABS;
    Panel<FORMAT, UP> panel(part, job.expert, first_tile(), chunks);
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
        sources[i] = packed_index(job.input_row(order, threadIdx.x / 8 + i * THREADS / 8),
                                  threadIdx.x % 8, chunks);
    int target = threadIdx.x ^ (threadIdx.x / 8 % 2 * 4);
    auto fetch = [&](int slab, int stage) {
        UNROLL
        for (int i = 0; i < COPIES; i++) {
            u32 source = GROUPED ? sources[i] : sources[0] + i * THREADS * 4 * chunks;
            if (slab < end &&
                (STAGE_VECTORS % THREADS == 0 || target + i * THREADS < STAGE_VECTORS))
                copy_16(stages + stage * STAGE_VECTORS + target + i * THREADS,
                        packed + (source + slab * 64));
        }
        commit_copies();
    };
    UNROLL
    for (int stage = 0; stage < STAGES - 1; stage++) fetch(begin + stage, stage);
    for (int index = threadIdx.x; index < job.count; index += THREADS) {
        if (SCATTERS) output_rows[index] = job.output_row(order, index);
        row_scales[index] = scales[job.input_row(order, index)];
    }

    float products[PANELS][OCTETS][4] = {};
    int g = lane_index() / 4, t = lane_index() % 4, stage = 0;
    _Pragma("unroll (SPARING == 2 ? 1 : 2)")
    for (int slab = begin; slab < end; slab++) {
        strip = next;
        int ahead = min(slab + 1, end - 1);
        next.load(panel, (u32)ahead / SLABS, (u32)ahead % SLABS);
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
            UNROLL
            for (int first = 0; first < OCTETS; first += OCTETS_AT_ONCE) {
                if (GROUPED && first > 0 && 8 * first >= job.count) break;
                uint4 b[OCTETS_AT_ONCE];
                UNROLL
                for (int n = 0; n < OCTETS_AT_ONCE; n++) b[n] = inputs[(first + n) * 64];
                UNROLL
                for (int p = 0; p < PANELS; p++) multiply(products[p] + first, a[p], b);
            }
        }
        stage = stage + 1 < STAGES ? stage + 1 : 0;
    }

    store<false>(part, job, products, output_rows, row_scales, rows, adds);
}
