#include "card_memory.h"

#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <string>

namespace {

namespace fs = std::filesystem;

std::mutex mutex;
std::map<const void*, uint64_t> buffers;

void publish() {
    const char* folder = getenv("HONE_EMULATOR_CARD");
    if (!folder) return;
    uint64_t held = 0;
    for (auto [buffer, bytes] : buffers) held += bytes;
    // A process may have loaded both drivers, each with its own buffers.
    auto name = std::to_string(getpid()) + "." + std::to_string(uintptr_t(&buffers));
    std::ofstream(fs::path(folder) / ("new" + name)) << held;
    std::error_code ignored;
    fs::rename(fs::path(folder) / ("new" + name), fs::path(folder) / name, ignored);
}

} // namespace

uint64_t bytes_in(const char* variable) {
    const char* text = getenv(variable);
    return text ? strtoull(text, nullptr, 10) : MEMORY;
}

uint64_t free_bytes() {
    const char* folder = getenv("HONE_EMULATOR_CARD");
    if (!folder) return MEMORY;
    uint64_t taken = 0;
    std::error_code ignored;
    for (const auto& file : fs::directory_iterator(folder, ignored)) {
        uint64_t bytes = 0;
        int process = atoi(file.path().filename().c_str());
        if (process > 0 && kill(process, 0) == 0) std::ifstream(file.path()) >> bytes;
        taken += bytes;
    }
    return MEMORY - std::min(taken, MEMORY);
}

void note_allocated(const void* buffer, uint64_t bytes) {
    std::lock_guard lock(mutex);
    buffers[buffer] = bytes;
    publish();
}

void note_freed(const void* buffer) {
    std::lock_guard lock(mutex);
    buffers.erase(buffer);
    publish();
}
