// Which GPU a thread calls, and which owns each buffer. No GPU reaches another's memory.
#pragma once
#include <cstdint>

// A GPU's ordinal plus one.
typedef uint64_t Context;

extern thread_local Context current_context;

void note_owner(const void* buffer, uint64_t bytes);
void forget_owner(const void* buffer);

// Whether it lies in a buffer of another GPU than the current one.
bool is_foreign(const void* address);
