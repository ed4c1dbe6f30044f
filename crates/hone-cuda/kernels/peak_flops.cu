// Measures the tensor cores: eight products a round, and nothing else.
#include "common.cuh"

KERNEL(256)
peak_flops(float* sink, int rounds) {
    wait_for_inputs();
    u32 noise = (threadIdx.x + 1) * 0x9e3779b9 & 0xb3ffb3ff;
    float sums[8][4] = {}, total = 0;
    for (int round = 0; round < rounds; round++) UNROLL
    for (int i = 0; i < 8; i++)
        mma(sums[i], make_uint4(noise, noise >> 1, noise >> 2, noise >> 3), noise + i, noise);
    UNROLL
    for (int i = 0; i < 8; i++) total += sum_of_squares(sums[i]);
    if (total < 0) *sink = total;
}
