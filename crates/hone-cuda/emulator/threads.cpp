// Each thread of a block has a stack of its own. A warp runs until it meets a barrier, and odd
// blocks take their warps in reverse, so that a missing barrier shows. For x86-64.
#include "threads.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

Three threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr u32 MAX_THREADS = 1024, MAX_SHARED_BYTES = 227 << 10, GEFORCE_SHARED_BYTES = 99 << 10;
// No power of two, or all stacks would compete for the same cache lines.
constexpr u32 STACK_BYTES = (64 << 10) + 320;

struct Place {
    void *stack, *frame, *code;
};

struct Copy {
    void* to;
    const void* from;
    u32 bytes, group;
};

struct Thread {
    Place place;
    // Null at a barrier.
    void (*combine)(void* const*);
    bool is_done, has_waited;
    u32 groups;
    std::vector<Copy> copies;
};

alignas(16) u8 stacks[MAX_THREADS][STACK_BYTES];
alignas(1024) u8 shared[MAX_SHARED_BYTES];
bool uses_hopper;
Thread threads[MAX_THREADS];
void* brought_by[32];
Place scheduler;
const Launch* running;

[[gnu::always_inline]] inline void jump(Place* from, Place* to) {
    asm volatile(
        "lea 1f(%%rip), %%rax; mov %%rsp, (%0); mov %%rbp, 8(%0); mov %%rax, 16(%0);"
        "mov (%1), %%rsp; mov 8(%1), %%rbp; jmp *16(%1); 1:"
        : "+D"(from), "+S"(to)
        :
        : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",
          "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
          "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory");
}

void start_thread() {
    running->entry->call(running->arguments);
    threads[threadIdx.x].is_done = true;
    jump(&threads[threadIdx.x].place, &scheduler);
}

// Says whether it stopped at a barrier.
[[gnu::noinline]] bool run_warp(u32 first) {
    for (;;) {
        Thread* waiting = nullptr;
        u32 count = 0;
        for (u32 index = first; index < first + 32; index++) {
            Thread& thread = threads[index];
            threadIdx.x = index;
            if (!thread.is_done) jump(&scheduler, &thread.place);
            if (thread.is_done) continue;
            require(!waiting || waiting->combine == thread.combine, "a warp stays together");
            waiting = &thread, count++;
        }
        if (!waiting || !waiting->combine) return waiting;
        require(count == 32, "every lane takes part");
        waiting->combine(brought_by);
    }
}

void run_block(bool in_reverse) {
    u32 count = running->threads, bytes = running->shared_bytes;
    memset(shared + MAX_SHARED_BYTES - bytes, 0xff, bytes);
    for (u32 index = 0; index < count; index++) {
        Thread& thread = threads[index];
        thread.place = {stacks[index] + STACK_BYTES - 8, nullptr, (void*)start_thread};
        thread.is_done = thread.has_waited = false;
        thread.copies.clear();
    }
    for (bool goes_on = true; goes_on;) {
        goes_on = false;
        for (u32 first = 0; first < count; first += 32)
            goes_on |= run_warp(in_reverse ? count - 32 - first : first);
    }
    require(std::any_of(threads, threads + count, [](Thread& it) { return it.has_waited; }),
            "every block waits for its inputs");
}

} // namespace

void require(bool holds, const char* rule) {
    if (holds) return;
    fprintf(stderr, "a kernel broke the rule that %s\n", rule);
    abort();
}

void run(const Launch& launch) {
    running = &launch, gridDim = launch.grid, blockDim = {launch.threads, 1, 1};
    require(launch.threads % 32 == 0 && launch.shared_bytes <= MAX_SHARED_BYTES, "a block fits");
    uses_hopper = false;
    static u32 launches;
    u32 blocks = gridDim.x * gridDim.y * gridDim.z, backwards = ++launches % 3 == 0;
    for (u32 turn = 0; turn < blocks; turn++) {
        u32 block = backwards ? blocks - 1 - turn : turn;
        blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y,
                    block / gridDim.x / gridDim.y};
        run_block((block + launches) % 2);
    }
    require(uses_hopper || launch.shared_bytes <= GEFORCE_SHARED_BYTES, "a block fits a GeForce");
}

[[gnu::noinline]] void meet(void* brought, void (*combine)(void* const*)) {
    Thread& thread = threads[threadIdx.x];
    brought_by[threadIdx.x % 32] = brought, thread.combine = combine;
    jump(&thread.place, &scheduler);
}

void __syncthreads() { meet(nullptr, nullptr); }
void yield_warp() { __syncthreads(); }
void use_hopper() { uses_hopper = true; }
void wait_for_inputs() { threads[threadIdx.x].has_waited = true; }
u8* dynamic_shared() { return shared + MAX_SHARED_BYTES - running->shared_bytes; }

// A copy may land at any time until it is waited for, so meanwhile its target holds NaN.
void start_copy(void* to, const void* from, u32 bytes) {
    require(((u64)to | (u64)from) % bytes == 0, "a copy is aligned");
    memset(to, 0xff, bytes);
    threads[threadIdx.x].copies.push_back({to, from, bytes, threads[threadIdx.x].groups});
}

void commit_copies() { threads[threadIdx.x].groups++; }

void finish_copies(u32 left) {
    Thread& thread = threads[threadIdx.x];
    std::erase_if(thread.copies, [&](const Copy& copy) {
        return thread.groups - copy.group > left && memcpy(copy.to, copy.from, copy.bytes);
    });
}
