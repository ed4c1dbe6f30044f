// A warp's products of tiles with a single row, straight from its f32 values.
#pragma once
#include "tile_ring.cuh"

// One tile's width of work, at which the panel starts.
template <class Format, class Up>
struct Item {
    Panel<Format, Up> panel;
    int chunk;
    // As `Run::start_in` gives it.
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
    // A tile has two sets of sums: for the halves of groups if their scales differ, and otherwise
    // for even and odd groups. Those can then ignore each other's columns, and share one B.
    static constexpr int PARTS = Format::SCALED_PARTS;
    static DEVICE int set_of(int group, int half) { return PARTS == 2 ? half : group; }

    uint4 halves;
    float sums[TILES][2][4] = {};

    DEVICE Products(const HalfRange& range, const float (&x)[8])
        : halves(range.halves(x, Format::ODD_GAIN)) {}

    DEVICE void add(const typename Format::Slab (&slabs)[TILES], int slab) {
        UNROLL
        for (int group = 0; group < 2; group++) {
            bool is_taken = lane_index() / (8 / PARTS) == slab * PARTS + group % PARTS;
            uint4 b = is_taken ? halves : uint4{};
            UNROLL
            for (int i = 0; i < TILES; i++) {
                Operands a(Format::unscaled(slabs[i], group, 0),
                           Format::unscaled(slabs[i], group, 1));
                mma(sums[i][set_of(group, 0)], a.first, b.x, b.y);
                mma(sums[i][set_of(group, 1)], a.second, b.z, b.w);
            }
        }
    }

    // The lane's columns are the groups of slab `t`, whose weighings these are.
    DEVICE void weigh(float (*rows)[2], const typename Format::Scaling (&weighings)[TILES],
                      float scale) const {
        constexpr u32 ONES = 0x10001, ODD_ONES = ONES * Format::ODD_GAIN;
        float inputs[PARTS][4] = {};
        mma(inputs[0], make_uint4(ONES, ONES, ODD_ONES, ODD_ONES), halves.x, halves.y);
        mma(inputs[PARTS - 1], make_uint4(ONES, ONES, ODD_ONES, ODD_ONES), halves.z, halves.w);
        UNROLL
        for (int i = 0; i < 2 * TILES; i++) {
            int tile = i / 2, row = i % 2;
            float sum = -0.0f;
            UNROLL
            for (int j = 0; j < 2 * PARTS; j++) {
                int group = j % 2, part = j / 2;
                weighings[tile].weigh(sum, group, row, part,
                                      sums[tile][set_of(group, part)][2 * row + group],
                                      inputs[part][group]);
            }
            rows[tile][row] += scale * Format::UNIT * sum;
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

    DEVICE void load(const Panel<Format, Up>& panel) {
        UNROLL
        for (int i = 0; i < TILES; i++) {
            weights[i] = Format::load_scaling(panel.weights[i], lane_index() % 4);
            up[i] = Up::load_scaling(panel.up[i], lane_index() % 4);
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
    bool is_normed;
    const float* norm;
    // The chunks in which the lane has columns.
    int chunks;
    float x[8], weights[8];

    DEVICE Run(const float* norm, int columns)
        : is_normed(norm),
          norm(start_in(norm)),
          chunks((u32)(columns + TILE_COLUMNS - 1 - 8 * lane_index()) / TILE_COLUMNS) {}

    static DEVICE const float* start_in(const float* row) {
        return computed_once(row + run_column(lane_index(), 0));
    }

    DEVICE void load_weights(int chunk) {
        if (is_normed) load_run(weights, norm + (u32)chunk * TILE_COLUMNS, chunk < chunks);
    }

    DEVICE void load(const float* start, int chunk) {
        load_run(x, start + (u32)chunk * TILE_COLUMNS, chunk < chunks);
    }

    template <class Format, class Up>
    DEVICE ChunkProducts<Format, Up> begin(Sums& sums, const Item<Format, Up>& item) {
        if (is_normed) {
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
    for (int i = 0; i < ahead && first + i * stride < count; i++)
        ring.fill(i, locate(first + i * stride).panel, 0);
#else
    Strip<Format, Up> strips[SLABS];
    UNROLL
    for (int slab = 0; slab < SLABS; slab++) strips[slab].load(item.panel, 0, slab);
    coming.load(item.panel);
    _Pragma("unroll 1")
    for (int i = 1; i <= ahead && first + i * stride < count; i++)
        locate(first + i * stride).panel.prefetch_chunk(0);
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
            if (!SLOT_BYTES) coming.load(item.panel);
            run.load(item.input, item.chunk), run.load_weights(item.chunk);
        }
#if SLOT_BYTES
        Panel<Format, Up> staged(ring.tiles());
        weighings.load(staged);
        UNROLL
        for (int slab = 0; slab < SLABS; slab++) {
            Strip<Format, Up> strip;
            strip.load(staged, 0, slab);
            products.add(strip, slab);
        }
        products.weigh(sums, weighings);
        if (int index = next + (ahead - 1) * stride; index < count)
            ring.fill(ring.slot, locate(index).panel, 0);
        ring.advance();
#else
        UNROLL
        for (int slab = 0; slab < SLABS; slab++) {
            products.add(strips[slab], slab);
            if (more) strips[slab].load(item.panel, 0, slab);
        }
        products.weigh(sums, weighings);
#endif
        if (!more) break;
    }
}
