// Runs a launch's threads, one at a time.
#pragma once
#include "ptx.cuh"

struct Launch {
    const Entry* entry;
    Three grid;
    u32 threads, shared_bytes;
    const u8* arguments;
};

void run(const Launch& launch);

// Ends the process unless a rule of the GPU holds.
void require(bool holds, const char* rule);

// Waits until every lane of the warp has come, and then calls `combine` once with what they
// brought.
void meet(void* brought, void (*combine)(void* const* lanes));
