// Matmuls with a single row, straight from its f32 values. A block takes `TILES` rows of tiles,
// and its warps share the columns. Settings: WARPS, and those of `Epilogue` and the headers.
#define SHARES_GRIDS
#include "norms.cuh"
#include "routing.cuh"
#include "tile_ring.cuh"

// One tile's width of work.
template <class Format, class Up>
struct Item {
    Panel<Format, Up> panel;
    int chunk;
    const float* input;
    float share;
};

struct Sums {
    // For the lane's two rows of each panel, over the groups whose columns it holds.
    float rows[PANELS][2] = {};
    float squares = 0;
};

// A lane's run of a chunk of the input, against `TILES` tiles of one matrix. Lane `4g + t` holds
// group `g`, which thus serves as column `g` of B. With each group's products in a column of their
// own, scales can be applied to those, and not to every weight.
template <class Format>
struct Products {
    uint4 halves;
    float sums[TILES][2][4] = {};

    DEVICE Products(const HalfRange& range, const float (&x)[8])
        : halves(range.halves(x, Format::ODD_GAIN)) {}

    DEVICE void add(const typename Format::Slab (&slabs)[TILES], int slab) {
        UNROLL
        for (int group = 0; group < 2; group++) {
            uint4 b = lane_index() / 4 == 2 * slab + group ? halves : uint4{};
            UNROLL
            for (int i = 0; i < TILES; i++) {
                Operands a(Format::unscaled(slabs[i], group, 0),
                           Format::unscaled(slabs[i], group, 1));
                mma(sums[i][0], a.first, b.x, b.y);
                mma(sums[i][1], a.second, b.z, b.w);
            }
        }
    }

    // The lane's columns are the groups of slab `t`, whose weighings these are.
    DEVICE void weigh(float (*rows)[2], const typename Format::Scaling (&weighings)[TILES],
                      float scale) const {
        constexpr u32 ONES = 0x3c003c00, ODD_ONES = Format::ODD_GAIN == 1 ? ONES : 0x4c004c00;
        float inputs[2][4] = {};
        mma(inputs[0], make_uint4(ONES, ONES, ODD_ONES, ODD_ONES), halves.x, halves.y);
        mma(inputs[1], make_uint4(ONES, ONES, ODD_ONES, ODD_ONES), halves.z, halves.w);
        UNROLL
        for (int i = 0; i < 2 * TILES; i++) {
            int tile = i / 2, row = i % 2;
            float sum = 0;
            UNROLL
            for (int j = 0; j < 4; j++)
                sum += weighings[tile].weigh(j / 2, row, j % 2, sums[tile][j % 2][2 * row + j / 2],
                                             inputs[j % 2][j / 2]);
            rows[tile][row] += scale * sum;
        }
    }
};

template <>
struct Products<Absent> {
    DEVICE Products(const HalfRange&, const float (&)[8]) {}
    DEVICE void add(const Absent::Slab (&)[TILES], int) {}
    DEVICE void weigh(float (*)[2], const Absent::Scaling (&)[TILES], float) const {}
};

template <class Format, class Up>
struct Weighings {
    typename Format::Scaling weights[TILES];
    typename Up::Scaling up[TILES];

    DEVICE void load(const Panel<Format, Up>& panel, int chunk) {
        UNROLL
        for (int i = 0; i < TILES; i++) {
            weights[i] = Format::load_scaling(panel.weights[i] + chunk * Format::TILE_BYTES,
                                              lane_index() % 4);
            up[i] = Up::load_scaling(panel.up[i] + chunk * Up::TILE_BYTES, lane_index() % 4);
        }
    }
};

// A chunk of the input, and its products with both matrices.
template <class Format, class Up>
struct ChunkProducts {
    Products<Format> weights;
    Products<Up> up;
    float scale;

    DEVICE ChunkProducts(const HalfRange& range, const float (&x)[8], float share)
        : weights(range, x), up(range, x), scale(range.back * share) {}

    DEVICE void add(const Strip<Format, Up>& strip, int slab) {
        weights.add(strip.weights, slab), up.add(strip.up, slab);
    }

    DEVICE void weigh(Sums& sums, const Weighings<Format, Up>& weighings) const {
        weights.weigh(sums.rows, weighings.weights, scale);
        up.weigh(sums.rows + PANELS - TILES, weighings.up, scale);
    }
};

// A lane's run of the next chunk of the input. The norm's own scale can wait until the end, so no
// warp needs the whole row.
struct Run {
    const float* norm;
    int columns;
    float x[8], weights[8];

    DEVICE void load_weights(int chunk) {
        if (norm) load_run(weights, norm, chunk * 32 + lane_index(), columns);
    }

    DEVICE void load(const float* input, int chunk) {
        load_run(x, input, chunk * 32 + lane_index(), columns);
    }

    template <class Format, class Up>
    DEVICE ChunkProducts<Format, Up> begin(Sums& sums, const Item<Format, Up>& item) {
        if (norm) {
            sums.squares += sum_of_squares(x);
            UNROLL
            for (int i = 0; i < 8; i++) x[i] *= weights[i];
        }
        return {HalfRange(largest_magnitude(x)), x, item.share};
    }
};

// Adds up items `first`, `first + stride` and so on. Weights are on their way before the inputs are
// waited for: `ahead` items in the ring, or else one in registers and so many more in L2.
template <class Format, class Up, class Locate>
DEVICE void multiply(Sums& sums, Locate locate, int first, int stride, int count, Run run,
                     int ahead) {
    if (first >= count) return wait_for_inputs();
    Item<Format, Up> item = locate(first);
    Weighings<Format, Up> coming;
#if SLOT_BYTES
    TileRing ring(ahead);
    _Pragma("unroll 1")
    for (int i = 0; i < ahead && first + i * stride < count; i++) {
        Item<Format, Up> later = locate(first + i * stride);
        ring.fill(i, later.panel, later.chunk);
    }
#else
    Strip<Format, Up> strips[SLABS];
    UNROLL
    for (int slab = 0; slab < SLABS; slab++) strips[slab].load(item.panel, item.chunk, slab);
    coming.load(item.panel, item.chunk);
    _Pragma("unroll 1")
    for (int i = 1; i <= ahead && first + i * stride < count; i++) {
        Item<Format, Up> later = locate(first + i * stride);
        later.panel.prefetch_chunk(later.chunk);
    }
#endif
    run.load_weights(item.chunk);
    wait_for_inputs();
    run.load(item.input, item.chunk);

    for (int next = first + stride;; next += stride) {
        auto products = run.begin(sums, item);
        Weighings<Format, Up> weighings = coming;
        bool more = next < count;
        if (more) {
            item = locate(next);
            if (!SLOT_BYTES) coming.load(item.panel, item.chunk);
            run.load(item.input, item.chunk), run.load_weights(item.chunk);
        }
#if SLOT_BYTES
        Panel<Format, Up> staged(ring.tiles());
        weighings.load(staged, 0);
        UNROLL
        for (int slab = 0; slab < SLABS; slab++) {
            Strip<Format, Up> strip;
            strip.load(staged, 0, slab);
            products.add(strip, slab);
        }
        products.weigh(sums, weighings);
        if (int index = next + (ahead - 1) * stride; index < count) {
            Item<Format, Up> later = locate(index);
            ring.fill(ring.slot, later.panel, later.chunk);
        }
        ring.advance();
#else
        UNROLL
        for (int slab = 0; slab < SLABS; slab++) {
            products.add(strips[slab], slab);
            if (more) strips[slab].load(item.panel, item.chunk, slab);
        }
        products.weigh(sums, weighings);
#endif
        if (!more) break;
    }
}

// The row's choices: from the router's scores if there are EXPERTS, and else as another kernel has
// left them. Without `waits`, either must be two kernels old.
DEVICE const Choice* choices_of_row(const Router& router, const Choice* choices, bool waits) {
    __shared__ Choice chosen[128];
#if EXPERTS
    if (uniform_warp_index() == 0) choose_experts(chosen, router, blockIdx.x, waits);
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
    float squares = lanes_sum(sums.squares);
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
    float scale = epsilon < 0 ? 1.0f : rsqrtf(total(ROWS) / columns + epsilon);
    float value = scale * factors.weights * total(row) + biases.x;
    float up = scale * factors.up * total(row + ROWS - TILES * TILE_ROWS) + biases.y;
    emit(output + first + row, activated(value, up) * multiplier, adds);
}

#ifndef SHARED_WARPS

template <class Format, class Up>
DEVICE void project(Sums& sums, const Matmul& part, int expert, int tile, const float* input,
                    const float* norm, int columns, int ahead) {
    int chunks = ceil_div(columns, TILE_COLUMNS);
    Panel<Format, Up> panel(part, expert, tile, chunks);
    auto locate = [&](int chunk) { return Item<Format, Up>{panel, chunk, input, 1.0f}; };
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

// Adds the down projections of a row's experts to it. The last SHARED_WARPS warps take the
// shared expert, whose gates may be null. The choices are two kernels old, so they can be read
// without waiting.
KERNEL(32 * WARPS, resident(RESIDENT))
mix_experts(const __grid_constant__ Matmul routed, const __grid_constant__ Matmul shared,
            const float* hidden, const float* shared_hidden, const float* shared_gates,
            Choice* choices, const __grid_constant__ Router router, int columns, int shared_columns,
            int adds, int ahead, const __grid_constant__ Epilogue epilogue) {
    epilogue.prepare();
    share_grids<FORMAT, SHARED_FORMAT>();
    const Choice* chosen = choices_of_row(router, choices, false);
    constexpr int ROUTED_WARPS = WARPS - SHARED_WARPS;
    int row = blockIdx.x, tile = blockIdx.y * TILES, warp = uniform_warp_index();
    Sums sums;
    if (warp < ROUTED_WARPS) {
        int chunks = ceil_div(columns, TILE_COLUMNS);
        auto locate = [&](int index) {
            int slot = index / chunks;
            auto [expert, share] = chosen[slot];
            return Item<FORMAT, Absent>{Panel<FORMAT, Absent>(routed, expert, tile, chunks),
                                        index % chunks,
                                        hidden + (row * routed.used + slot) * columns,
                                        share * Factors(routed, expert).weights};
        };
        multiply<FORMAT, Absent>(sums, locate, warp, ROUTED_WARPS, routed.used * chunks,
                                 {nullptr, columns}, ahead);
    } else if constexpr (SHARED_WARPS > 0) {
        int chunks = ceil_div(shared_columns, TILE_COLUMNS);
        Panel<SHARED_FORMAT, Absent> panel(shared, 0, tile, chunks);
        float share = Factors(shared, 0).weights *
                      (shared_gates ? sigmoid(__ldcg(shared_gates + row)) : 1.0f);
        auto locate = [&](int chunk) {
            return Item<SHARED_FORMAT, Absent>{panel, chunk, shared_hidden + row * shared_columns,
                                               share};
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
           tile * TILE_ROWS, routed.width, -1.0f, columns, adds);
    epilogue.run_norms();
}

#endif
