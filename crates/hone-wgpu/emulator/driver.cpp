// A Vulkan driver that is lavapipe with the emulated card's memory: it has a budget, and refuses
// what other programs have taken. With HONE_EMULATOR_FIRST_HEAP, the rest lies in a second heap.
#include <dlfcn.h>
#include <vulkan/vulkan.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "../../hone-cuda/emulator/card_memory.h"

namespace {

constexpr char BUDGET[] = VK_EXT_MEMORY_BUDGET_EXTENSION_NAME;
const uint64_t FIRST_HEAP = bytes_in("HONE_EMULATOR_FIRST_HEAP");
const uint32_t HEAPS = FIRST_HEAP < MEMORY ? 2 : 1;

void* const lavapipe = dlopen("libvulkan_lvp.so", RTLD_NOW);
PFN_vkGetDeviceProcAddr real_device_function;
PFN_vkEnumerateDeviceExtensionProperties real_extensions;
PFN_vkCreateDevice real_create_device;
PFN_vkGetBufferMemoryRequirements real_requirements;
PFN_vkAllocateMemory real_allocate;
PFN_vkFreeMemory real_free;

// Each heap has one memory type, of the same number.
struct Allocation {
    uint32_t heap;
    uint64_t bytes;
};
std::mutex mutex;
std::map<VkDeviceMemory, Allocation> allocations;
uint64_t usage[2];

VkResult extensions(VkPhysicalDevice gpu, const char* layer, uint32_t* count,
                    VkExtensionProperties* list) {
    VkResult result = real_extensions(gpu, layer, count, list);
    if (list) strcpy(list[*count].extensionName, BUDGET), list[*count].specVersion = 1;
    ++*count;
    return result;
}

VkResult create_device(VkPhysicalDevice gpu, const VkDeviceCreateInfo* asked,
                       const VkAllocationCallbacks* callbacks, VkDevice* device) {
    VkDeviceCreateInfo info = *asked;
    std::vector names(info.ppEnabledExtensionNames,
                      info.ppEnabledExtensionNames + info.enabledExtensionCount);
    std::erase_if(names, [](const char* name) { return !strcmp(name, BUDGET); });
    info.ppEnabledExtensionNames = names.data(), info.enabledExtensionCount = names.size();
    return real_create_device(gpu, &info, callbacks, device);
}

void heaps(VkPhysicalDevice, VkPhysicalDeviceMemoryProperties* memory) {
    constexpr VkMemoryPropertyFlags MAPPABLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
                                               VK_MEMORY_PROPERTY_HOST_COHERENT_BIT |
                                               VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    *memory = {.memoryTypeCount = HEAPS, .memoryHeapCount = HEAPS};
    for (uint32_t heap : {0, 1}) {
        memory->memoryTypes[heap] = {VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, heap};
        memory->memoryHeaps[heap] = {heap ? MEMORY - FIRST_HEAP : FIRST_HEAP,
                                     VK_MEMORY_HEAP_DEVICE_LOCAL_BIT};
    }
    memory->memoryTypes[HEAPS - 1].propertyFlags |= MAPPABLE;
}

void heaps_and_budget(VkPhysicalDevice gpu, VkPhysicalDeviceMemoryProperties2* memory) {
    heaps(gpu, &memory->memoryProperties);
    auto budget = static_cast<VkPhysicalDeviceMemoryBudgetPropertiesEXT*>(memory->pNext);
    if (!budget) return;
    std::lock_guard lock(mutex);
    uint64_t left = free_bytes();
    for (uint32_t heap = 0; heap < HEAPS; ++heap) {
        uint64_t size = memory->memoryProperties.memoryHeaps[heap].size;
        uint64_t free = std::min(left, size - usage[heap]);
        // A budget is never zero.
        budget->heapBudget[heap] = std::max<uint64_t>(usage[heap] + free, 1);
        budget->heapUsage[heap] = usage[heap], left -= free;
    }
}

void requirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements* needs) {
    real_requirements(device, buffer, needs);
    needs->memoryTypeBits = (1 << HEAPS) - 1;
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* asked,
                  const VkAllocationCallbacks* callbacks, VkDeviceMemory* memory) {
    std::lock_guard lock(mutex);
    VkMemoryAllocateInfo info = *asked;
    auto [heap, bytes] = Allocation{info.memoryTypeIndex, info.allocationSize};
    if (bytes > free_bytes() || (heap == 0 && usage[0] + bytes > FIRST_HEAP))
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    info.memoryTypeIndex = 0;
    VkResult result = real_allocate(device, &info, callbacks, memory);
    if (result != VK_SUCCESS) return result;
    allocations[*memory] = {heap, bytes}, usage[heap] += bytes;
    note_allocated(*memory, bytes);
    return result;
}

void free_memory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks* callbacks) {
    std::lock_guard lock(mutex);
    auto [heap, bytes] = allocations[memory];
    allocations.erase(memory), usage[heap] -= bytes;
    note_freed(memory);
    real_free(device, memory, callbacks);
}

PFN_vkVoidFunction device_function(VkDevice device, const char* name);

// Gives this file's function in place of lavapipe's, where it has one.
PFN_vkVoidFunction intercept(const char* name, PFN_vkVoidFunction found) {
    if (!found) return nullptr;
#define REPLACE(called, own) \
    if (!strcmp(name, called)) return reinterpret_cast<PFN_vkVoidFunction>(own)
#define WRAP(called, own, real)                                                \
    if (!strcmp(name, called)) real = reinterpret_cast<decltype(real)>(found); \
    REPLACE(called, own)
    WRAP("vkGetDeviceProcAddr", device_function, real_device_function);
    WRAP("vkEnumerateDeviceExtensionProperties", extensions, real_extensions);
    WRAP("vkCreateDevice", create_device, real_create_device);
    WRAP("vkGetBufferMemoryRequirements", requirements, real_requirements);
    WRAP("vkAllocateMemory", allocate, real_allocate);
    WRAP("vkFreeMemory", free_memory, real_free);
    REPLACE("vkGetPhysicalDeviceMemoryProperties", heaps);
    REPLACE("vkGetPhysicalDeviceMemoryProperties2", heaps_and_budget);
    REPLACE("vkGetPhysicalDeviceMemoryProperties2KHR", heaps_and_budget);
    return found;
}

PFN_vkVoidFunction device_function(VkDevice device, const char* name) {
    return intercept(name, real_device_function(device, name));
}

} // namespace

#define OF_LAVAPIPE(name) reinterpret_cast<decltype(&name)>(dlsym(lavapipe, #name))

extern "C" {
VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t* version) {
    if (!lavapipe) return VK_ERROR_INCOMPATIBLE_DRIVER;
    return OF_LAVAPIPE(vk_icdNegotiateLoaderICDInterfaceVersion)(version);
}
PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char* name) {
    return intercept(name, OF_LAVAPIPE(vk_icdGetInstanceProcAddr)(instance, name));
}
PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char* name) {
    return intercept(name, OF_LAVAPIPE(vk_icdGetPhysicalDeviceProcAddr)(instance, name));
}
}
