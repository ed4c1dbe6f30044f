// Matmuls with a few packed rows. A block takes `TILES` rows of tiles and `8 * OCTETS` rows of
// the input, and its warps share the columns. Settings: WARPS, OCTETS, and those of the headers.
#include "tile_ring.cuh"

typedef float Products[PANELS][OCTETS][4];

DEVICE float* row_scales() {
    __shared__ __align__(16) float scales[8 * OCTETS];
    return scales;
}

template <class Format, class Up>
DEVICE void multiply(Products& products, const Matmul& part, int tile, const uint4* packed,
                     const float* scales, int rows, int chunks, int ahead) {
    int chunk = uniform_warp_index();
    if (chunk >= chunks) return wait_for_inputs();
    Panel<Format, Up> panel(part, 0, tile, chunks);
    Strip<Format, Up> strips[SLABS];
#if SLOT_BYTES
    TileRing ring(ahead);
    _Pragma("unroll 1")
    for (int i = 0; i < ahead && chunk + i * WARPS < chunks; i++)
        ring.fill(i, panel, chunk + i * WARPS);
#else
    UNROLL
    for (int slab = 0; slab < SLABS; slab++) strips[slab].load(panel, chunk, slab);
#endif
    const uint4* inputs[OCTETS];
    UNROLL
    for (int n = 0; n < OCTETS; n++) {
        int row = min((int)(blockIdx.y * OCTETS + n) * 8 + lane_index() / 4, rows - 1);
        inputs[n] =
            computed_once(packed + packed_index(row, chunk * 32 + lane_index() % 4, chunks));
    }
    wait_for_inputs();
    if (u32 first = 4 * threadIdx.x; first < 8 * OCTETS)
        copy_16(row_scales() + first, scales + blockIdx.y * 8 * OCTETS + first);
    commit_copies();

    // Inputs come from L2, so they too are loaded ahead, as far as registers allow.
    constexpr int HELD = OCTETS == 1 ? 8 : OCTETS == 2 ? 4 : SPARING == 2 ? 1 : 2;
    uint4 held[HELD][OCTETS];
    auto hold = [&](int chunks_on, int group) {
        UNROLL
        for (int n = 0; n < OCTETS; n++) {
            // The other group of a slab is 64 bytes before or after.
            auto start = computed_once((const uint4*)((u64)inputs[n] ^ group % 2 * 64));
            held[group % HELD][n] = start[chunks_on * 256 + group / 2 * 64];
        }
    };
    UNROLL
    for (int group = 0; group < HELD; group++) hold(0, group);
    for (; chunk < chunks; chunk += WARPS) {
        bool more = chunk + WARPS < chunks;
#if SLOT_BYTES
        Panel<Format, Up> staged(ring.tiles());
#else
        Panel<Format, Up> coming = panel.from_chunk(chunk + WARPS);
#endif
        UNROLL
        for (int group = 0; group < 2 * SLABS; group++) {
#if SLOT_BYTES
            if (group % 2 == 0) strips[group / 2].load(staged, 0, group / 2);
#endif
            const uint4(&b)[OCTETS] = held[group % HELD];
            UNROLL
            for (int p = 0; p < PANELS; p++) {
                Operands a = strips[group / 2].operands(p, group % 2);
                UNROLL
                for (int n = 0; n < OCTETS; n++) mma(products[p][n], a.first, b[n].x, b[n].y);
                UNROLL
                for (int n = 0; n < OCTETS; n++) mma(products[p][n], a.second, b[n].z, b[n].w);
            }
            if (group + HELD < 2 * SLABS) hold(0, group + HELD);
            else if (more) hold(WARPS, group + HELD - 2 * SLABS);
#if !SLOT_BYTES
            if (more && group % 2) strips[group / 2].load(coming, 0, group / 2);
#endif
        }
        UNROLL
        for (int n = 0; n < OCTETS; n++) inputs[n] += WARPS * 256;
#if SLOT_BYTES
        if (chunk + ahead * WARPS < chunks) ring.fill(ring.slot, panel, chunk + ahead * WARPS);
        ring.advance();
#endif
    }
}

// Fewer blocks leave each more registers.
constexpr int FEWER = OCTETS == 4 || RESIDENT == 1 ? (RESIDENT + 1) / 2 : RESIDENT * 3 / 4;

KERNEL(32 * WARPS, resident(LEAN ? FEWER : RESIDENT))
small_gemm(const __grid_constant__ Matmuls parts, const uint4* packed, const float* scales,
           int rows, int chunks, int adds, int ahead) {
    int block = blockIdx.x;
    const Matmul& part = parts.find(block);
    Factors factors(part, 0);
    Products products = {};
#ifdef OTHER_FORMAT
    if (part.is_other)
        multiply<OTHER_FORMAT, OTHER_UP>(products, part, block * TILES, packed, scales, rows,
                                         chunks, ahead);
    else
#endif
        multiply<FORMAT, UP>(products, part, block * TILES, packed, scales, rows, chunks, ahead);

    // The sums take the place of the rings.
    if (SLOT_BYTES) __syncthreads();
    constexpr int COLUMNS = TILES * TILE_ROWS, PITCH = PANELS * TILE_ROWS + 8;
    auto partial = (float (*)[8 * OCTETS][PITCH]) dynamic_shared();
    UNROLL
    for (int p = 0; p < PANELS; p++) UNROLL
    for (int i = 0; i < 2 * OCTETS; i++) {
        const float (&c)[4] = products[p][i / 2];
        float* row = partial[warp_index()][i / 2 * 8 + lane_index() % 4 * 2 + i % 2];
        *(float2*)(row + p * TILE_ROWS + lane_index() / 4 * 2) =
            make_float2(c[i % 2], c[2 + i % 2]);
    }
    wait_for_copies<0>();
    __syncthreads();
    for (int index = threadIdx.x; index < 8 * OCTETS * COLUMNS; index += 32 * WARPS) {
        int row = blockIdx.y * 8 * OCTETS + index / COLUMNS,
            column = block * COLUMNS + index % COLUMNS;
        if (row >= rows || column >= part.width) continue;
        auto total = [&](int at) {
            float sum = 0;
            UNROLL
            for (int warp = 0; warp < WARPS; warp++) sum += partial[warp][index / COLUMNS][at];
            return sum * row_scales()[index / COLUMNS];
        };
        float value =
            activated(factors.weights * total(index % COLUMNS) + part.bias(part.biases, 0, column),
                      GATED ? factors.up * total(COLUMNS + index % COLUMNS) +
                                  part.bias(part.up_biases, 0, column)
                            : 0.0f);
        emit(part.output + (u64)row * part.width + column, value, adds);
    }
}
