// Finding the experts that the GPU holds, and sharing the others between the bus and the CPU.
// Settings: EXPERTS.
#include "step.cuh"

constexpr int THREADS = 512, STACKS = 3, MOST_FETCHED = 16;
// The CPU may have to read from a slow disk. Only a stopped process takes longer.
constexpr u64 MOST_WAITED_NANOSECONDS = 30000000000;

// Where each stack of an op has an expert: at an offset in its slot, or among the passing ones.
struct Places {
    u64 offsets[STACKS], passing[STACKS], strides[STACKS];
    // In place of an expert that the CPU computes.
    u64 zeros;
};

// Each stack's rows in the host's memory, where those of passing experts go, and an expert's share.
struct Stacks {
    const uint4* from[STACKS];
    uint4* to[STACKS];
    u64 lens[STACKS];
};

// In the host's memory, with each side's words in a cache line of their own. See `mailbox.rs`.
struct Mailbox {
    static constexpr u32 CLOSED = 0xffffffff;
    u32 request, layer, rows, has_failed, unused[28];
    u32 answer, bus_share;
};

// See `layout.rs`.
struct Handover {
    // The number of the last request, and whether the current op has made it.
    u32 request, is_pending, has_failed;
    // When the op began to fetch, and how many experts.
    u32 start, fetched;
    // Totals for the host, which wrap around.
    u32 waited_nanoseconds, fetches, fetching_nanoseconds;
    u32 fetched_experts[MOST_FETCHED];
};

// One block. `slots` has zero for an absent expert, and may change at any time, so it is read once.
// Without a mailbox, all absent ones have been streamed. With one, up to `most_fetched` of the
// chosen ones pass, and the others get no share here.
KERNEL(THREADS)
place_experts(const __grid_constant__ Places layout, const u64* slots, u64* places, u32* uses,
              Choice* choices, Handover* handover, Mailbox* mailbox, Choice* misses,
              const float4* input, float4* sent, int count, int quads, int layer, int rows,
              int most_fetched) {
    __shared__ u64 found[EXPERTS];
    // How often each absent expert is chosen, and its number among those that could pass.
    __shared__ int demands[EXPERTS], turns[EXPERTS];
    __shared__ int missed;
    __shared__ float bus_share;
    for (int expert = threadIdx.x; expert < EXPERTS; expert += THREADS)
        found[expert] = __ldcg(slots + expert), demands[expert] = 0, turns[expert] = EXPERTS;
    if (threadIdx.x == 0) {
        missed = 0;
        bus_share = most_fetched ? __uint_as_float(load_from_host(&mailbox->bus_share)) : 0;
    }
    __syncthreads();
    for (int expert = threadIdx.x; !mailbox && expert < EXPERTS; expert += THREADS) {
        int absent = 0;
        for (int earlier = 0; earlier < expert; earlier++) absent += !found[earlier];
        turns[expert] = absent;
    }
    wait_for_inputs();
    for (int at = threadIdx.x; at < count; at += THREADS) {
        int expert = choices[at].expert;
        atomicAdd(uses + expert, 1u);
        if (mailbox && !found[expert] && atomicAdd(&demands[expert], 1) == 0)
            turns[expert] = atomicAdd(&missed, 1);
    }
    __syncthreads();
    // One more is fetched for as long as the bus would end before the CPU could have.
    int fetched = min(min(most_fetched, missed), int((missed + 1) * bus_share));
    auto is_left = [&](int expert) {
        return mailbox && !found[expert] && turns[expert] >= fetched;
    };
    for (int expert = threadIdx.x; expert < EXPERTS; expert += THREADS) {
        if (mailbox && turns[expert] < fetched) handover->fetched_experts[turns[expert]] = expert;
        UNROLL
        for (int i = 0; i < STACKS; i++) {
            u64 passing = layout.passing[i] + turns[expert] * layout.strides[i];
            u64 absent = is_left(expert) ? layout.zeros : passing;
            places[i * EXPERTS + expert] =
                found[expert] ? found[expert] + layout.offsets[i] : absent;
        }
    }
    if (!mailbox) return;
    if (threadIdx.x == 0) {
        handover->is_pending = missed > fetched;
        handover->fetched = fetched, handover->start = nanoseconds();
    }
    if (missed == fetched) return;
    for (int at = threadIdx.x; at < quads; at += THREADS) sent[at] = input[at];
    for (int at = threadIdx.x; at < count; at += THREADS) {
        Choice choice = choices[at];
        misses[at] = {is_left(choice.expert) ? choice.expert : -1, choice.share};
        if (is_left(choice.expert)) choices[at].share = 0;
    }
    u32 request = 0;
    if (threadIdx.x == 0) {
        mailbox->layer = layer, mailbox->rows = rows;
        request = handover->request = (handover->request + 1) & 0x7fffffff;
    }
    __syncthreads();
    if (threadIdx.x == 0) release_to_host(&mailbox->request, request);
}

// Reads the passing experts' rows over the bus, which is full only with many loads under way.
KERNEL(THREADS)
fetch_experts(const __grid_constant__ Stacks stacks, const Handover* handover) {
    wait_for_inputs();
    int fetched = handover->fetched, stride = gridDim.x * THREADS;
    for (int turn = 0; turn < fetched; turn++) {
        u64 expert = handover->fetched_experts[turn];
        for (int at = blockIdx.x * THREADS + threadIdx.x;; at += stride) {
            uint4 loaded[STACKS] = {};
            bool has_any = false;
            UNROLL
            for (int i = 0; i < STACKS; i++) {
                if (at >= stacks.lens[i]) continue;
                loaded[i] = load_once(stacks.from[i] + expert * stacks.lens[i] + at);
                has_any = true;
            }
            if (!has_any) break;
            UNROLL
            for (int i = 0; i < STACKS; i++)
                if (at < stacks.lens[i]) stacks.to[i][turn * stacks.lens[i] + at] = loaded[i];
        }
    }
}

// Waits for the CPU, if it was asked, and adds its sums. After a failure nothing waits any more.
KERNEL(THREADS)
add_misses(float4* residual, const float4* sums, Handover* handover, Mailbox* mailbox, int quads) {
    wait_for_inputs();
    if (blockIdx.x == 0 && threadIdx.x == 0 && handover->fetched) {
        atomicAdd(&handover->fetches, handover->fetched);
        atomicAdd(&handover->fetching_nanoseconds, u32(nanoseconds()) - handover->start);
    }
    if (!handover->is_pending) return;
    if (threadIdx.x == 0) {
        u64 start = nanoseconds();
        u32 request = handover->request, has_failed = handover->has_failed;
        while (!has_failed) {
            u32 answer = load_from_host(&mailbox->answer);
            if (answer == request) break;
            // The driver may set the clock back.
            has_failed =
                answer == Mailbox::CLOSED || nanoseconds() > start + MOST_WAITED_NANOSECONDS;
        }
        if (has_failed) handover->has_failed = 1, release_to_host(&mailbox->has_failed, 1);
        if (blockIdx.x == 0) atomicAdd(&handover->waited_nanoseconds, u32(nanoseconds() - start));
    }
    __syncthreads();
    for (int at = blockIdx.x * THREADS + threadIdx.x; at < quads; at += gridDim.x * THREADS) {
        float4 a = residual[at], b = load_from_host(sums + at);
        residual[at] = make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
    }
}
