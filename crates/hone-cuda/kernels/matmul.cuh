// What all matmul kernels share. Settings: TILES, the rows of tiles that a warp takes at once;
// FORMAT and UP, the types of a matrix and of its partner in `ACTIVATION(gate) * up`, or `Absent`;
// SCALED, whether any matrix has factors; BIASED, whether any has a bias; and SCATTERED, which is
// defined if stacks come from the expert cache.
#pragma once
#include "tensor_types.cuh"

struct Absent {
    static constexpr int TILE_BYTES = 0;
    struct Slab {};
    struct Scaling {};
    static DEVICE Slab load(const u8*, int) { return {}; }
    static DEVICE Scaling load_scaling(const u8*, int) { return {}; }
    static DEVICE uint4 run(const Slab&, int, int) { return {}; }
};

constexpr bool GATED = UP::TILE_BYTES > 0;
// The tiles of both matrices.
constexpr int PANELS = GATED ? 2 * TILES : TILES;

// One matrix, or one gated pair, of a launch.
struct Matmul {
    const u8 *weights, *up;
    // One for each expert, or null.
    const float *factors, *up_factors;
    float* output;
    int width, blocks;
    // Whether the types are OTHER_FORMAT and OTHER_UP.
    int is_other;
    // For a stack of experts, how many a row uses.
    int used;
    // For each row of each expert, or null.
    const float *biases, *up_biases;

    // Adding -0 changes nothing, so without BIASED the compiler drops the addition.
    DEVICE float bias(const float* all, int expert, int row) const {
        return BIASED && all ? all[(u64)expert * width + min(row, width - 1)] : -0.0f;
    }
};

// What the sums of a part's two matrices are multiplied by.
struct Factors {
    float weights = 1, up = 1;

    Factors() = default;
    DEVICE Factors(const Matmul& part, int expert) {
        if (SCALED && part.factors) weights = part.factors[expert];
        if (SCALED && part.up_factors) up = part.up_factors[expert];
    }
};

DEVICE float activated(float sum, float up) {
    return GATED ? apply_gate(ACTIVATION, sum, up) : activate(ACTIVATION, sum);
}

struct Matmuls {
    Matmul at[4];

    // The part that `block` falls in; `block` then counts from its start.
    DEVICE const Matmul& find(int& block) const {
        int index = 0;
        while (block >= at[index].blocks) block -= at[index++].blocks;
        return at[index];
    }
};

// Where `TILES` rows of tiles start. Rows past the matrix repeat its last one.
template <class Format, class Up>
struct Panel {
    const u8 *weights[TILES], *up[TILES];

    DEVICE Panel(const Matmul& part, int expert, int first_tile, int chunks) {
        int tiles = ceil_div(part.width, TILE_ROWS);
        UNROLL
        for (int i = 0; i < TILES; i++) {
            u64 tile = u32(expert * tiles + min(first_tile + i, tiles - 1)) * chunks;
            weights[i] = part.weights + tile * Format::TILE_BYTES;
            up[i] = part.up + tile * Up::TILE_BYTES;
#ifdef SCATTERED
            // Such a stack is a list of its matrices' addresses, as old as the choices.
            if (!part.used) continue;
            auto place = [&](const u8* list) {
                return (const u8*)__ldcg((const u64*)list + expert);
            };
            tile -= u32(expert * tiles) * chunks;
            weights[i] = place(part.weights) + tile * Format::TILE_BYTES;
            if (Up::TILE_BYTES) up[i] = place(part.up) + tile * Up::TILE_BYTES;
#endif
        }
    }

    // One chunk of each, side by side.
    DEVICE Panel(const u8* tiles) {
        UNROLL
        for (int i = 0; i < TILES; i++) {
            weights[i] = tiles + i * (Format::TILE_BYTES + Up::TILE_BYTES);
            up[i] = weights[i] + Format::TILE_BYTES;
        }
    }

    DEVICE Panel from_chunk(u32 chunk) const {
        Panel later = *this;
        UNROLL
        for (int i = 0; i < TILES; i++) {
            later.weights[i] = computed_once(weights[i] + chunk * Format::TILE_BYTES);
            if (Up::TILE_BYTES) later.up[i] = computed_once(up[i] + chunk * Up::TILE_BYTES);
        }
        return later;
    }

    DEVICE void prefetch_chunk(int chunk) const {
        UNROLL
        for (int i = 0; i < TILES; i++) {
            for (int at = lane_index() * 64; at < Format::TILE_BYTES; at += 2048)
                prefetch(weights[i] + chunk * Format::TILE_BYTES + at);
            for (int at = lane_index() * 64; at < Up::TILE_BYTES; at += 2048)
                prefetch(up[i] + chunk * Up::TILE_BYTES + at);
        }
    }
};

// The A operands for a group, from the runs of a lane's two rows.
struct Operands {
    uint4 first, second;

    Operands() = default;
    DEVICE Operands(uint4 even, uint4 odd)
        : first(make_uint4(even.x, odd.x, even.y, odd.y)),
          second(make_uint4(even.z, odd.z, even.w, odd.w)) {}
};

// A slab from each row of a panel, in registers.
template <class Format, class Up>
struct Strip {
    typename Format::Slab weights[TILES];
    typename Up::Slab up[TILES];

    DEVICE void load(const Panel<Format, Up>& panel, int chunk, int slab) {
        UNROLL
        for (int i = 0; i < TILES; i++) {
            weights[i] = Format::load(panel.weights[i] + chunk * Format::TILE_BYTES, slab);
            up[i] = Up::load(panel.up[i] + chunk * Up::TILE_BYTES, slab);
        }
    }

    DEVICE uint4 run(int panel, int group, int row) const {
        return panel < TILES ? Format::run(weights[panel % TILES], group, row)
                             : Up::run(up[panel % TILES], group, row);
    }

    DEVICE Operands operands(int panel, int group) const {
        return Operands(run(panel, group, 0), run(panel, group, 1));
    }
};

// Each element has one writer, so adding atomically keeps results repeatable; it spares a load.
DEVICE void emit(float* to, float value, bool adds) {
    if (adds) atomicAdd(to, value);
    else *to = value;
}
