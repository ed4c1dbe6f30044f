// Matmuls with many rows of signed bytes, with `mma`. Settings: those of integer_gemm.cuh.
#include "integer_gemm.cuh"

// Beside the operands, registers have room for this many slabs of the next tiles.
constexpr int AHEAD = SPARING == 2 ? 0 : ROWS > 96 ? 1 : ROWS > 64 || SPARING ? 2 : SLABS;
// Enough independent `mma`s to cover the latency of one.
constexpr int AT_ONCE = 2;

template <class Fetch>
DEVICE void multiply_chunks(float (&products)[PANELS][OCTETS][4], Feed<FORMAT>& first,
                            Feed<SecondFormat>& second, int count, int begin, int end,
                            Fetch fetch) {
    first.load<0, AHEAD>(), second.load<0, AHEAD>();

    // Of two warps that share tensor cores, one multiplies while the other widens.
    bool widens_first = WARPS <= 4 || __any_sync(ALL_LANES, warp_index() < 4);
    _Pragma("unroll 1")
    for (int chunk = begin, stage = 0; chunk < end; chunk++, stage ^= 1) {
        auto next_stage = [&] {
            wait_for_copies<0>();
            __syncthreads();
            if (chunk + 1 < end) fetch(stage ^ 1, chunk + 1);
        };
        first.load<AHEAD, SLABS>(), second.load<AHEAD, SLABS>();
        if (!widens_first) next_stage();
        FORMAT::Widening of_first(first.scaling);
        SecondFormat::Widening of_second(second.scaling);
        uint4 a[PANELS][2 * SLABS];
        UNROLL
        for (int i = 0; i < 2 * SLABS; i++) {
            a[0][i] = of_first.operand(first.codes[i / 2], i / 2, i % 2);
            a[1][i] = of_second.operand(second.codes[i / 2], i / 2, i % 2);
        }
        first.advance(end - 1 - chunk), second.advance(end - 1 - chunk);
        first.load<0, AHEAD>(), second.load<0, AHEAD>();
        if (widens_first) next_stage();

        const Stage& inputs = stage_of(stage);
        int row = lane_index() % 8, vector = lane_index() / 8;
        const uint4* slabs[2] = {&inputs.bytes[0][row][vector ^ row],
                                 &inputs.bytes[0][row][(vector + 4) ^ row]};
        UNROLL
        for (int octet = 0; octet < OCTETS; octet += AT_ONCE) {
            // Without the branch, the compiler would run only two of them at a time.
            if (octet > 0 && 8 * octet >= count) break;
            int dots[PANELS][AT_ONCE][4];
            UNROLL
            for (int i = 0; i < PANELS * AT_ONCE * 4; i++)
                dots[i / (4 * AT_ONCE)][i / 4 % AT_ONCE][i % 4] = INTEGER_BIAS_BITS;
            UNROLL
            for (int slab = 0; slab < SLABS; slab++) {
                uint4 b[AT_ONCE];
                UNROLL
                for (int n = 0; n < AT_ONCE; n++)
                    b[n] = load_matrices(slabs[slab % 2] + (slab / 2 * ROWS + (octet + n) * 8) * 8);
                UNROLL
                for (int i = 0; i < 2 * AT_ONCE * PANELS; i++) {
                    int group = i / (AT_ONCE * PANELS), n = i / PANELS % AT_ONCE, p = i % PANELS;
                    mma(dots[p][n], a[p][2 * slab + group], group ? b[n].z : b[n].x,
                        group ? b[n].w : b[n].y);
                }
            }
            UNROLL
            for (int i = octet; i < octet + AT_ONCE; i++) {
                add_dots<false>(products[0][i], dots[0][i - octet], inputs, i, of_first.units);
                add_dots<false>(products[1][i], dots[1][i - octet], inputs, i, of_second.units);
            }
        }
    }
}
