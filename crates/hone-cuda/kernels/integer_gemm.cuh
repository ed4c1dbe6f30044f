// What the two kernels for many rows of signed bytes share. A warp rounds each tile to bytes in its
// registers, so that sums stay integers for a whole chunk. Settings: those of the headers.
#pragma once
#include "byte_rows.cuh"
#include "gemm.cuh"

static_assert(PANELS == 2);
typedef Choose<GATED, UP, FORMAT>::Type SecondFormat;

// One chunk of each row, in two halves. Vector `v` of row `r` lies at `v ^ r % 8`, which spreads a
// column over the banks.
struct __align__(1024) Stage {
    uint4 bytes[2][ROWS][8];
    float2 scales[ROWS];
};

DEVICE Stage& stage_of(int index) { return ((Stage*)dynamic_shared())[index]; }

// A job's rows. Eight threads copy each. The stages follow it, and `wgmma` needs them aligned.
struct __align__(1024) JobRows {
    static constexpr int AT_ONCE = THREADS / 8, COPIES = (ROWS + AT_ONCE - 1) / AT_ONCE;
    struct __align__(16) OfThread {
        u32 at[COPIES];
    };

    OfThread inputs[AT_ONCE];
    u32 outputs[ROWS];
    float shares[ROWS];

    static DEVICE u32 input_row(Job job, const u32* order, int index, int rows) {
        return index < CENTRED ? rows : job.input_row(order, index);
    }

    // Starts to copy the first chunk. A barrier must come before the outputs and shares are used.
    DEVICE void start(Job job, const u32* order, const uint4* bytes, const float2* scales, int rows,
                      int chunk, int chunks) {
        u32 index = threadIdx.x;
        if (FAN_OUT && index < COPIES * AT_ONCE)
            inputs[index % AT_ONCE].at[index / AT_ONCE] = input_row(job, order, index, rows);
        wait_for_inputs();
        if (FAN_OUT) __syncthreads();
        fetch(stage_of(0), job, bytes, scales, rows, chunk);
        if (CENTRED && index < ROWS)
            shares[index] =
                index ? shares_in(scales, rows, chunks)[job.input_row(order, index)] : 0.0f;
        if (SCATTERS && index < ROWS) outputs[index] = job.output_row(order, index);
    }

    DEVICE void fetch(Stage& stage, Job job, const uint4* bytes, const float2* scales, int rows,
                      u32 chunk) const {
        u32 first = chunk * pitch_of(rows);
        u32 row = threadIdx.x / 8, vector = threadIdx.x % 8;
        OfThread own = inputs[row];
        uint4* to = &stage.bytes[0][row][vector ^ row % 8];
        UNROLL
        for (int i = 0; i < COPIES; i++) {
            if (GROUPED && i > 0 && i * AT_ONCE >= job.count) break;
            if (ROWS % AT_ONCE && row + i * AT_ONCE >= ROWS) break;
            u32 input = FAN_OUT ? own.at[i] : input_row(job, nullptr, row + i * AT_ONCE, rows);
            const uint4* from = bytes + ((first + input) * 16 + vector);
            copy_16(to + i * THREADS, from), copy_16(to + i * THREADS + 8 * ROWS, from + 8);
        }
        if (u32 index = threadIdx.x; index < ROWS) {
            u32 input = FAN_OUT ? inputs[index % AT_ONCE].at[index / AT_ONCE]
                                : input_row(job, nullptr, index, rows);
            copy_8(stage.scales + index, scales + (first + input));
        }
        commit_copies();
    }

    // The first lane of each four has the centre's products.
    DEVICE void add_centre(float (&products)[OCTETS][4]) const {
        float centre[2];
        UNROLL
        for (int i = 0; i < 2; i++)
            centre[i] = __shfl_sync(ALL_LANES, products[0][2 * i], lane_index() / 4 * 4);
        UNROLL
        for (int i = 0; i < 4 * OCTETS; i++)
            products[i / 4][i % 4] +=
                shares[i / 4 * 8 + lane_index() % 4 * 2 + i % 2] * centre[i / 2 % 2];
    }
};

// One row of tiles on its way to the tensor cores.
template <class Format>
struct Feed {
    const u8* tile;
    typename Format::Scaling scaling;
    typename Format::Codes codes[SLABS];

    DEVICE Feed(const u8* tiles, int chunk) : tile(tiles + chunk * Format::TILE_BYTES) {}

    // The first slab comes with the scales.
    template <int FIRST, int END>
    DEVICE void load() {
        if (FIRST == 0) scaling = Format::load_scaling(tile, lane_index() % SLABS);
        UNROLL
        for (int slab = FIRST; slab < END; slab++) codes[slab].load(tile, slab);
    }

    // It stays at the last tile.
    DEVICE void advance(int tiles_left) {
        if (tiles_left > 0) tile += Format::TILE_BYTES;
        if (tiles_left > 1 && lane_index() * 128 < Format::TILE_BYTES)
            prefetch(tile + Format::TILE_BYTES + lane_index() * 128);
    }
};

// `dots` started from `INTEGER_BIAS_BITS`, unless `FROM_ZERO`.
template <bool FROM_ZERO>
DEVICE void add_dots(float (&products)[4], const int* dots, const Stage& stage, int octet,
                     const float (&units)[2]) {
    float4 s = ((const float4*)stage.scales)[4 * octet + lane_index() % 4];
    UNROLL
    for (int i = 0; i < 4; i++) {
        float scale = i % 2 ? s.z : s.x, bias = i % 2 ? s.w : s.y;
        float dot = FROM_ZERO ? dots[i] * scale : fmaf(__int_as_float(dots[i]), scale, bias);
        products[i] = fmaf(dot, units[i / 2], products[i]);
    }
}

// Each kernel has its own. The rows of chunk `begin` are on their way to stage 0, and
// `fetch(stage, chunk)` starts to copy a later chunk's.
template <class Fetch>
DEVICE void multiply_chunks(float (&products)[PANELS][OCTETS][4], Feed<FORMAT>& first,
                            Feed<SecondFormat>& second, int count, int begin, int end, Fetch fetch);

KERNEL(THREADS, RESIDENT)
gemm(const __grid_constant__ Matmul part, const uint4* bytes, const float2* scales, const Job* jobs,
     const u32* order, int rows, int chunks, int adds) {
    __shared__ JobRows job_rows;
    Job job = own_job(jobs, rows);
    if (job.count == 0) return;

    int begin = split_border(chunks, 0), end = split_border(chunks, 1);
    Panel<FORMAT, UP> panel(part, job.expert, first_tile(), chunks);
    Feed<FORMAT> first(panel.weights[0], begin);
    Feed<SecondFormat> second(GATED ? panel.up[0] : panel.weights[TILES - 1], begin);
    panel.prefetch_chunk(begin), panel.prefetch_chunk(min(begin + 1, end - 1));
    job_rows.start(job, order, bytes, scales, rows, begin, chunks);
    float products[PANELS][OCTETS][4] = {};
    multiply_chunks(products, first, second, job.count, begin, end, [&](int stage, int chunk) {
        job_rows.fetch(stage_of(stage), job, bytes, scales, rows, chunk);
    });
    if (CENTRED) job_rows.add_centre(products[0]), job_rows.add_centre(products[1]);
    store<SCATTERS>(part, job, products, job_rows.outputs, nullptr, rows, adds);
}
