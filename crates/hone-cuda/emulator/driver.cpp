// Stands in for NVIDIA's driver, with GPUs of an H100's shape. Work is done as it is queued.
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>
#include <vector>

#include "card_memory.h"
#include "contexts.h"
#include "threads.h"

namespace {

constexpr int INVALID = 1;

struct Queued {
    Launch launch;
    std::vector<u8> arguments;
};
typedef std::vector<Queued> Graph;

struct Function {
    const Entry* entry;
    u32 most_shared_bytes = 48 << 10;
    Context context = current_context;
};

struct Stream {
    Graph* recording = nullptr;
    Context context = current_context;
};

struct Config {
    Three grid, block;
    u32 shared_bytes;
    Stream* stream;
    const void* attributes;
    u32 attribute_count;
};

// Tests stand in for a faulty driver.
bool refuses(const char* what) {
    const char* refused = getenv("HONE_EMULATOR_REFUSES");
    return refused && !strcmp(refused, what);
}

void run(const Graph& graph) {
    static std::mutex card;
    std::lock_guard lock(card);
    for (Queued queued : graph)
        queued.launch.arguments = queued.arguments.data(), run(queued.launch);
}

// Its driver then counts the system's file cache as taken, which an allocation gets nonetheless.
bool is_integrated() { return getenv("HONE_EMULATOR_INTEGRATED"); }

// Gives a result, and the status of success.
template <class T, class Value>
int give(T* to, Value value) {
    *to = value;
    return 0;
}

int copy(void* to, const void* from, u64 bytes) {
    return is_foreign(to) || is_foreign(from) ? INVALID : (memcpy(to, from, bytes), 0);
}

} // namespace

#define IGNORED(name) \
    int name() { return 0; }

extern "C" {
IGNORED(cuInit);
IGNORED(cuDevicePrimaryCtxRelease_v2);
IGNORED(cuCtxSetLimit);
IGNORED(cuStreamSynchronize);
IGNORED(cuStreamWaitEvent);
IGNORED(cuMemHostRegister_v2);
IGNORED(cuMemHostUnregister);
IGNORED(cuEventCreate);
IGNORED(cuEventDestroy_v2);
IGNORED(cuEventRecord);
IGNORED(cuEventQuery);
IGNORED(cuEventSynchronize);
IGNORED(cuModuleUnload);

int cuDriverGetVersion(int* version) { return give(version, 12090); }
int cuGetErrorString(int, const char** text) { return give(text, "refused by the emulator"); }
int cuDeviceGetCount(int* count) {
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    const char* gpus = getenv("HONE_EMULATOR_GPUS");
    return give(count, visible && !*visible ? 0 : gpus ? atoi(gpus) : 1);
}
int cuDevicePrimaryCtxRetain(Context* context, int ordinal) { return give(context, ordinal + 1); }
int cuCtxSetCurrent(Context context) { return give(&current_context, context); }
int cuDeviceGetName(char* name) { return !strcpy(name, "an emulated card"); }
int cuDeviceTotalMem_v2(u64* bytes) { return give(bytes, MEMORY); }
int cuMemGetInfo_v2(u64* free, u64* total) { return *total = MEMORY, give(free, free_bytes()); }
// Nothing here says how fast a GPU is.
int cuEventElapsedTime() { return INVALID; }

int cuDeviceGetAttribute(int* value, int id) {
    constexpr int PROCESSORS = 16, INTEGRATED = 18, MAJOR = 75, SHARED_BYTES = 81;
    if (id == INTEGRATED) return give(value, is_integrated());
    return give(value, id == PROCESSORS     ? 132
                       : id == MAJOR        ? 9
                       : id == SHARED_BYTES ? 228 << 10
                                            : 0);
}

// Fresh memory holds NaN, but for the gigabytes that only stand for another program.
int cuMemAllocHost_v2(void** at, u64 bytes) {
    return posix_memalign(at, 256, bytes) || !memset(*at, 0xff, bytes >> 32 ? 0 : bytes);
}
int cuMemAlloc_v2(void** at, u64 bytes) {
    constexpr int OUT_OF_MEMORY = 2;
    bool is_granted = bytes <= bytes_in("HONE_EMULATOR_GRANTS");
    if (!is_granted || (bytes > free_bytes() && !is_integrated()) || cuMemAllocHost_v2(at, bytes))
        return OUT_OF_MEMORY;
    return note_allocated(*at, bytes), note_owner(*at, bytes), 0;
}
int cuMemFree_v2(void* at) { return note_freed(at), forget_owner(at), free(at), 0; }
int cuMemHostGetDevicePointer_v2(void** on_card, void* at, u32) { return *on_card = at, 0; }
int cuMemFreeHost(void* at) { return free(at), 0; }
int cuMemcpyHtoDAsync_v2(void* to, void* from, u64 bytes) { return copy(to, from, bytes); }
int cuMemcpyDtoHAsync_v2(void* to, void* from, u64 bytes) { return copy(to, from, bytes); }
int cuMemcpyDtoDAsync_v2(void* to, void* from, u64 bytes) { return copy(to, from, bytes); }
int cuMemsetD8Async(void* at, u8 byte, u64 bytes) {
    return is_foreign(at) ? INVALID : (memset(at, byte, bytes), 0);
}

int cuStreamCreate(Stream** stream) { return give(stream, new Stream{}); }
int cuStreamDestroy_v2(Stream* stream) { return delete stream, 0; }
int cuStreamBeginCapture_v2(Stream* stream) { return give(&stream->recording, new Graph); }
int cuStreamEndCapture(Stream* stream, Graph** graph) {
    *graph = stream->recording;
    return give(&stream->recording, nullptr);
}
int cuGraphInstantiateWithFlags(Graph** copy, Graph* graph) {
    return refuses("CUDA graphs") ? INVALID : give(copy, new Graph(*graph));
}
int cuGraphDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphExecDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphLaunch(Graph* graph) { return run(*graph), 0; }

// A cubin is the path of a shared library.
int cuModuleLoadData(void** module, const char* path) {
    return (*module = dlopen(path, RTLD_NOW)) ? 0 : INVALID;
}
int cuModuleGetFunction(Function** function, void* module, const char* name) {
    // It would take hours, and the tuner can do without the rate that it measures.
    if (!strcmp(name, "peak_flops")) return INVALID;
    auto entry = (const Entry*)dlsym(module, (std::string("entry_") + name).c_str());
    return entry ? give(function, new Function{entry}) : INVALID;
}
// The only attribute that hone sets.
int cuFuncSetAttribute(Function* function, int, int bytes) {
    return give(&function->most_shared_bytes, bytes);
}

int cuLaunchKernelEx(const Config* config, const Function* function, void*, u8* const* extra) {
    auto [entry, most_shared_bytes, context] = *function;
    auto [grid, block, shared_bytes, stream, attributes, attribute_count] = *config;
    if (attribute_count && refuses("overlapping launches")) return INVALID;
    u64 bytes = *(const u64*)extra[3];
    bool fits = grid.x && grid.y && grid.z && max(grid.y, grid.z) < 1 << 16 &&
                shared_bytes <= most_shared_bytes;
    if (!fits || block.x > entry->most_threads || bytes != entry->argument_bytes) return INVALID;
    auto words = (const void* const*)extra[1];
    bool is_local = context == current_context && stream->context == current_context &&
                    std::none_of(words, words + bytes / 8, is_foreign);
    if (!is_local) return INVALID;
    Queued queued = {{entry, grid, block.x, shared_bytes}, {extra[1], extra[1] + bytes}};
    if (stream->recording) stream->recording->push_back(queued);
    else run({queued});
    return 0;
}
}
