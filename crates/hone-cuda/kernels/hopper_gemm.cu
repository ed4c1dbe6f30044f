// Matmuls with many rows of signed bytes, with `wgmma`. Settings: those of integer_gemm.cuh.
#include "hopper.cuh"
#include "integer_gemm.cuh"

static_assert(ROWS % 64 == 0 && WARPS % 4 == 0);

// Multiplies one tile of each warp by the stage, 64 rows at a time. `load_next` may use the
// registers that the codes had.
template <class Format, class Load>
DEVICE void multiply(float (&products)[OCTETS][4], const Feed<Format>& feed, const Stage& stage,
                     int count, Load load_next) {
    typename Format::Widening widening(feed.scaling);
    uint4 a[2 * SLABS];
    UNROLL
    for (int first = 0; first < ROWS; first += 64) {
        // The branch also keeps the compiler from mixing the two halves, for which registers lack.
        if (first > 0 && first >= count) break;
        int dots[32];
        UNROLL
        for (int i = 0; i < 2 * SLABS; i++) {
            if (first == 0) a[i] = widening.operand(feed.codes[i / 2], i / 2, i % 2);
            if (first == 0 || i == 0) begin_products();
            int byte = (i / 4 * ROWS + first) * 128 + i % 4 * 32;
            if (i == 0) wgmma<false>(dots, a[i], stage.bytes, byte);
            else wgmma<true>(dots, a[i], stage.bytes, byte);
        }
        commit_products();
        if (first == 0) load_next();
        wait_for_products();
        UNROLL
        for (int i = 0; i < 32; i++) pin(dots[i]);
        UNROLL
        for (int n = 0; n < 8; n++)
            add_dots<true>(products[first / 8 + n], dots + 4 * n, stage, first / 8 + n,
                           widening.units);
    }
}

template <class Fetch>
DEVICE void multiply_chunks(float (&products)[PANELS][OCTETS][4], Feed<FORMAT>& first,
                            Feed<SecondFormat>& second, int count, int begin, int end,
                            Fetch fetch) {
    first.load<0, SLABS>();

    _Pragma("unroll 1")
    for (int chunk = begin, stage = 0; chunk < end; chunk++, stage ^= 1) {
        wait_for_copies<0>();
        publish_shared();
        __syncthreads();
        if (chunk + 1 < end) fetch(stage ^ 1, chunk + 1);
        int left = end - 1 - chunk;
        multiply(products[0], first, stage_of(stage), count,
                 [&] { second.load<0, SLABS>(), first.advance(left); });
        multiply(products[1], second, stage_of(stage), count,
                 [&] { first.load<0, SLABS>(), second.advance(left); });
    }
}
