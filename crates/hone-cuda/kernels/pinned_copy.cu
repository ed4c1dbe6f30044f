// A short copy between the GPU's memory and the host's pinned memory.
#include "ptx.cuh"

KERNEL(256)
copy_words(u32* to, const u32* from, int len) {
    wait_for_inputs();
    if (int at = blockIdx.x * blockDim.x + threadIdx.x; at < len) to[at] = from[at];
}
