#include "contexts.h"

#include <map>
#include <mutex>

thread_local Context current_context;

namespace {

struct Owned {
    uint64_t bytes;
    Context owner;
};

std::mutex mutex;
std::map<uintptr_t, Owned, std::greater<>> buffers;

} // namespace

void note_owner(const void* buffer, uint64_t bytes) {
    std::lock_guard lock(mutex);
    buffers[uintptr_t(buffer)] = {bytes, current_context};
}

void forget_owner(const void* buffer) {
    std::lock_guard lock(mutex);
    buffers.erase(uintptr_t(buffer));
}

bool is_foreign(const void* address) {
    std::lock_guard lock(mutex);
    auto below = buffers.lower_bound(uintptr_t(address));
    if (below == buffers.end()) return false;
    auto [bytes, owner] = below->second;
    return uintptr_t(address) - below->first < bytes && owner != current_context;
}
