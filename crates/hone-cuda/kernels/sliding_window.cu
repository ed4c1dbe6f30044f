// Moving a sliding layer's tokens between its pages and a snapshot.
#include "step.cuh"

// A block for each KV head, over caches whose keys have `vectors` times 16 bytes. The page's first
// token is number `first` of the `window`. Restoring clears the others, since attention
// weighs the values before a window with zero, which no NaN heeds.
KERNEL(256)
copy_window(uint4* page, uint4* snapshot, int vectors, int first, int window, int restores) {
    wait_for_inputs();
    page += (u64)blockIdx.x * PAGE_TOKENS * 2 * vectors;
    snapshot += (u64)blockIdx.x * window * 2 * vectors;
    for (int at = threadIdx.x; at < PAGE_TOKENS * 2 * vectors; at += blockDim.x) {
        int token = first + at / vectors % PAGE_TOKENS, is_value = at / vectors / PAGE_TOKENS;
        bool is_in_window = 0 <= token && token < window;
        uint4* record = snapshot + (2 * token + is_value) * vectors + at % vectors;
        if (restores) page[at] = is_in_window ? *record : uint4{};
        else if (is_in_window) *record = page[at];
    }
}
