// Choosing experts, as a launch of its own. Settings: those of routing.cuh.
#include "routing.cuh"

// A warp for each row.
KERNEL(32)
route(const __grid_constant__ Router router, Choice* choices) {
    __shared__ Choice chosen[EXPERTS];
    start_next_early();
    choose_experts(chosen, router, blockIdx.x, true);
    set_shares(chosen, router, blockIdx.x);
    for (int slot = lane_index(); slot < router.used; slot += 32)
        choices[blockIdx.x * router.used + slot] = chosen[slot];
}
