// Matmuls with a single row. A block takes `TILES` rows of tiles, and its warps share the columns.
// Settings: WARPS, and those of `Epilogue` and the headers.
#define SHARES_GRIDS
#include "norms.cuh"
#include "routing.cuh"
#include "row_products.cuh"

// The row's choices: from the router's scores if there are EXPERTS, and else as another kernel has
// left them. Without `waits`, either must be two kernels old. With it, their shares may be lacking.
DEVICE const Choice* choices_of_row(const Router& router, const Choice* choices, bool waits) {
    __shared__ Choice chosen[128];
#if EXPERTS
    if (uniform_warp_index() == 0) {
        choose_experts(chosen, router, blockIdx.x, waits);
        if (!waits) set_shares(chosen, router, blockIdx.x);
    }
#else
    if (waits) wait_for_inputs();
    for (int slot = threadIdx.x; slot < router.used; slot += blockDim.x)
        ((uint2*)chosen)[slot] = __ldcg((const uint2*)choices + blockIdx.x * router.used + slot);
#endif
    __syncthreads();
    return chosen;
}

// The ops after a launch of one row, which would each cost a launch of their own.
struct Epilogue {
    // With NORM_QUADS, the last block to finish runs these.
    Norms norms;
    u32* finished_blocks;
    // With TIMES, each result is multiplied by one of these.
    const float* times;

    DEVICE void prepare() const {
        if (NORM_QUADS && blockIdx.y == 0) norms.prefetch_weights();
    }

    DEVICE void run_norms() const {
        if constexpr (NORM_QUADS > 0) {
            __shared__ bool is_last;
            __threadfence();
            __syncthreads();
            if (threadIdx.x == 0) {
                is_last = atomicInc(finished_blocks, gridDim.y - 1) == gridDim.y - 1;
                __threadfence();
            }
            __syncthreads();
            if (is_last) norms.run<NORM_QUADS>(0, 0, 1);
        }
    }
};

// Sums over the block's warps, and writes its rows. A negative `epsilon` means no norm.
DEVICE void finish(const Sums& sums, Factors factors, float2 biases, const float* times,
                   float* output, int first, int width, float epsilon, int columns, bool adds) {
    float multiplier = TIMES ? times[min(first + (int)threadIdx.x, width - 1)] : 1.0f;
    constexpr int ROWS = PANELS * TILE_ROWS;
    __shared__ float partial[WARPS][ROWS + 1];
    UNROLL
    for (int i = 0; i < 2 * PANELS; i++) {
        float sum = lanes_sum<4>(sums.rows[i / 2][i % 2]);
        if (lane_index() % 4 == 0)
            partial[warp_index()][i / 2 * TILE_ROWS + lane_index() / 2 + i % 2] = sum;
    }
    float squares = epsilon < 0 ? 0.0f : lanes_sum(sums.squares);
    if (lane_index() == 0) partial[warp_index()][ROWS] = squares;
    __syncthreads();
    int row = threadIdx.x;
    if (row >= TILES * TILE_ROWS || first + row >= width) return;
    auto total = [&](int index) {
        float sum = 0;
        UNROLL
        for (int warp = 0; warp < WARPS; warp++) sum += partial[warp][index];
        return sum;
    };
    float scale = epsilon < 0 ? 1.0f : rsqrtf(__fdividef(total(ROWS), columns) + epsilon);
    float value = scale * factors.weights * total(row) + biases.x;
    float up = scale * factors.up * total(row + ROWS - TILES * TILE_ROWS) + biases.y;
    emit(output + first + row, activated(value, up) * multiplier, adds);
}

#ifndef SHARED_WARPS

template <class Format, class Up>
DEVICE void project(Sums& sums, const Matmul& part, int expert, int tile, const float* input,
                    const float* norm, int columns, int ahead) {
    int chunks = ceil_div(columns, TILE_COLUMNS);
    Panel<Format, Up> panel = Panel<Format, Up>(part, expert, tile, chunks).from_chunk(0);
    input = Run::start_in(input);
    auto locate = [&](int chunk) {
        return Item<Format, Up>{panel.from_chunk(chunk), chunk, input, 1.0f};
    };
    multiply<Format, Up>(sums, locate, uniform_warp_index(), WARPS, chunks, {norm, columns}, ahead);
}

// The grid's first dimension is the row, and a stack's blocks take the used experts in turn. So
// rows that share an expert read each tile at the same time, and all but one find it in L2.
KERNEL(32 * WARPS, resident(RESIDENT))
gemv(const __grid_constant__ Matmuls parts, const float* input, const float* norm,
     const Choice* choices, const __grid_constant__ Router router, float epsilon, int columns,
     int adds, int ahead, const __grid_constant__ Epilogue epilogue) {
    epilogue.prepare();
    if (int column = 8 * (blockIdx.y * blockDim.x + threadIdx.x); norm && column < columns)
        prefetch(norm + column);
    share_grids<FORMAT, UP>();
#ifdef OTHER_FORMAT
    share_grids<OTHER_FORMAT, OTHER_UP>();
#endif
    int block = blockIdx.y, slot = blockIdx.x, expert = 0;
    const Matmul& part = parts.find(block);
    if (part.used) {
        // The shuffle keeps the divisions before the wait.
        int turn = __shfl_sync(ALL_LANES, block / part.used, 0), rank = block - turn * part.used;
        slot = slot * part.used + rank, block = turn;
        expert = __shfl_sync(ALL_LANES, choices_of_row(router, choices, true)[rank].expert, 0);
    }
    input += blockIdx.x * columns;
    Factors factors(part, expert);
    Sums sums;
#ifdef OTHER_FORMAT
    if (part.is_other)
        project<OTHER_FORMAT, OTHER_UP>(sums, part, expert, block * TILES, input, norm, columns,
                                        ahead);
    else
#endif
        project<FORMAT, UP>(sums, part, expert, block * TILES, input, norm, columns, ahead);
    float* output = part.output + (u64)slot * part.width;
    int own = block * TILES * TILE_ROWS + threadIdx.x;
    float2 biases =
        make_float2(part.bias(part.biases, expert, own), part.bias(part.up_biases, expert, own));
    finish(sums, factors, biases, epilogue.times, output, block * TILES * TILE_ROWS, part.width,
           norm ? epsilon : -1.0f, columns, adds);
    epilogue.run_norms();
}

#else

// Adds the down projections of a row's experts, which have COLUMNS, to it. The last SHARED_WARPS
// warps take the shared expert, whose gates may be null. The choices are two kernels old, so they
// can be read without waiting.
KERNEL(32 * WARPS, resident(RESIDENT))
mix_experts(const __grid_constant__ Matmul routed, const __grid_constant__ Matmul shared,
            const float* hidden, const float* shared_hidden, const float* shared_gates,
            Choice* choices, const __grid_constant__ Router router, int shared_columns, int adds,
            int ahead, const __grid_constant__ Epilogue epilogue) {
    epilogue.prepare();
    share_grids<FORMAT, SHARED_FORMAT>();
    const Choice* chosen = choices_of_row(router, choices, false);
    constexpr int ROUTED_WARPS = WARPS - SHARED_WARPS;
    int row = blockIdx.x, tile = blockIdx.y * TILES, warp = uniform_warp_index();
    Sums sums;
    if (warp < ROUTED_WARPS) {
        constexpr int CHUNKS = (COLUMNS + TILE_COLUMNS - 1) / TILE_COLUMNS;
        const float* inputs = Run::start_in(hidden + row * routed.used * COLUMNS);
        auto locate = [&](u32 index) {
            int slot = index / CHUNKS, chunk = index % CHUNKS;
            auto [expert, share] = chosen[slot];
            Panel<FORMAT, Absent> panel(routed, expert, tile, CHUNKS);
            return Item<FORMAT, Absent>{panel.from_chunk(chunk), chunk, inputs + slot * COLUMNS,
                                        share * Factors(routed, expert).weights};
        };
        multiply<FORMAT, Absent>(sums, locate, warp, ROUTED_WARPS, routed.used * CHUNKS,
                                 {nullptr, COLUMNS}, ahead);
    } else if constexpr (SHARED_WARPS > 0) {
        int chunks = ceil_div(shared_columns, TILE_COLUMNS);
        Panel<SHARED_FORMAT, Absent> panel(shared, 0, tile, chunks);
        float share = Factors(shared, 0).weights *
                      (shared_gates ? sigmoid(__ldcg(shared_gates + row)) : 1.0f);
        const float* input = Run::start_in(shared_hidden + row * shared_columns);
        auto locate = [&](int chunk) {
            return Item<SHARED_FORMAT, Absent>{panel.from_chunk(chunk), chunk, input, share};
        };
        multiply<SHARED_FORMAT, Absent>(sums, locate, warp - ROUTED_WARPS, SHARED_WARPS, chunks,
                                        {nullptr, shared_columns}, ahead);
    }
    int own = tile * TILE_ROWS + threadIdx.x;
    float bias = -0.0f;
    if (BIASED && SHARED_WARPS)
        bias =
            shared.bias(shared.biases, 0, own) * (shared_gates ? sigmoid(shared_gates[row]) : 1.0f);
    for (int slot = 0; BIASED && slot < routed.used; slot++)
        bias += chosen[slot].share * routed.bias(routed.biases, chosen[slot].expert, own);
    if (EXPERTS && blockIdx.y == 0)
        for (int slot = threadIdx.x; slot < routed.used; slot += blockDim.x)
            choices[row * routed.used + slot] = chosen[slot];
    finish(sums, Factors(), make_float2(bias, -0.0f), nullptr, routed.output + row * routed.width,
           tile * TILE_ROWS, routed.width, -1.0f, COLUMNS, adds);
    epilogue.run_norms();
}

#endif
