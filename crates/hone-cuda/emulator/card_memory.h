// The emulated card's memory. Processes share it if HONE_EMULATOR_CARD names a folder, in which
// each keeps a file that starts with its id and holds its bytes. Otherwise all of it stays free.
#pragma once
#include <cstdint>

constexpr uint64_t MEMORY = 8ull << 30;

// The number in a variable, or else all of the memory.
uint64_t bytes_in(const char* variable);

uint64_t free_bytes();
void note_allocated(const void* buffer, uint64_t bytes);
void note_freed(const void* buffer);
