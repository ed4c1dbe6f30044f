// Moving a sliding layer's tokens between its pages and a snapshot.
#include "step.cuh"

// A block for each KV head, over caches with these multiples of 16 bytes in a key and a value. The
// page's first token is number `first` of the `window`. Restoring clears the others, since
// attention weighs the values before a window with zero, which no NaN heeds.
KERNEL(256)
copy_window(uint4* page, uint4* snapshot, int key_vectors, int value_vectors, int first, int window,
            int restores) {
    wait_for_inputs();
    int both = key_vectors + value_vectors;
    page += (u64)blockIdx.x * PAGE_TOKENS * both;
    snapshot += (u64)blockIdx.x * window * both;
    for (int at = threadIdx.x; at < PAGE_TOKENS * both; at += blockDim.x) {
        int start = at < PAGE_TOKENS * key_vectors ? 0 : key_vectors;
        int vectors = start ? value_vectors : key_vectors, own = at - PAGE_TOKENS * start;
        int token = first + own / vectors;
        bool is_in_window = 0 <= token && token < window;
        uint4* record = snapshot + token * both + start + own % vectors;
        if (restores) page[at] = is_in_window ? *record : uint4{};
        else if (is_in_window) *record = page[at];
    }
}
