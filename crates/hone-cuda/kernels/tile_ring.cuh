// A warp's next tiles in shared memory. They take no registers on their way, so a kernel that has
// started early can keep the memory busy beside those that still run. Settings: WARPS, SLOT_BYTES.
#pragma once
#include "bulk_copy.cuh"
#include "matmul.cuh"

constexpr int MOST_SLOTS = 8;

struct TileRing {
    u8* slots;
    u64* barriers;
    int count, slot = 0;
    u32 round = 0;

    DEVICE TileRing(int count)
        : slots(dynamic_shared() + uniform_warp_index() * count * SLOT_BYTES), count(count) {
        __shared__ u64 of_warps[WARPS][MOST_SLOTS];
        barriers = of_warps[uniform_warp_index()];
        if (lane_index() < count) init_barrier(barriers + lane_index(), 1);
        publish_shared();
    }

    // The warp must be done with what the slot held.
    template <class Format, class Up>
    DEVICE void fill(int slot, const Panel<Format, Up>& panel, int chunk) const {
        __syncwarp();
        if (lane_index()) return;
        expect_bytes(barriers + slot, TILES * (Format::TILE_BYTES + Up::TILE_BYTES));
        Panel<Format, Up> to(slots + slot * SLOT_BYTES);
        auto copy = [&](const u8* to, const u8* row, int bytes) {
            if (bytes) copy_bulk((u8*)to, row + chunk * bytes, bytes, barriers + slot);
        };
        UNROLL
        for (int i = 0; i < TILES; i++) {
            copy(to.weights[i], panel.weights[i], Format::TILE_BYTES);
            copy(to.up[i], panel.up[i], Up::TILE_BYTES);
        }
    }

    // Waits for the current slot's tiles.
    DEVICE const u8* tiles() const {
        wait_for_round(barriers + slot, round);
        return slots + slot * SLOT_BYTES;
    }

    DEVICE void advance() {
        if (++slot == count) slot = 0, round ^= 1;
    }
};
