// What CUDA C++ has and C++ lacks, as far as the kernels use it. `threads.cpp` has the rest.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define __align__(bytes) __attribute__((aligned(bytes)))
#define __grid_constant__
// One block runs at a time.
#define __shared__ static

template <class T>
struct __align__(8) Two {
    T x, y;
};
template <class T>
struct __align__(16) Four {
    T x, y, z, w;
};
typedef Two<u32> uint2;
typedef Two<float> float2;
typedef Four<u32> uint4;
typedef Four<int> int4;
typedef Four<float> float4;
inline uint2 make_uint2(u32 x, u32 y) { return {x, y}; }
inline float2 make_float2(float x, float y) { return {x, y}; }
inline uint4 make_uint4(u32 x, u32 y, u32 z, u32 w) { return {x, y, z, w}; }
inline int4 make_int4(int x, int y, int z, int w) { return {x, y, z, w}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

struct Three {
    u32 x, y, z;
};
extern Three threadIdx, blockIdx, blockDim, gridDim;

extern "C" {
float fabsf(float), sqrtf(float), rintf(float), expf(float), exp2f(float), logf(float);
float log1pf(float), tanhf(float), fmaxf(float, float), fminf(float, float);
float copysignf(float, float);
float fmaf(float, float, float);
}
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __cosf(float x) { return __builtin_cosf(x); }
inline float __sinf(float x) { return __builtin_sinf(x); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdividef(float a, float b) { return a / b; }
inline int __float2int_rn(float x) { return x == x ? rintf(x) : 0; }
inline u32 __float_as_uint(float x) { return __builtin_bit_cast(u32, x); }
inline float __uint_as_float(u32 x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline u32 min(u32 a, u32 b) { return a < b ? a : b; }
inline u32 max(u32 a, u32 b) { return a > b ? a : b; }
u32 __byte_perm(u32 low, u32 high, u32 selectors);

template <class T>
T __ldg(const T* from) {
    return *from;
}
template <class T>
T __ldcg(const T* from) {
    return *from;
}
template <class T>
T atomicAdd(T* to, T value) {
    T old = *to;
    *to += value;
    return old;
}
inline u32 atomicInc(u32* to, u32 last) {
    u32 old = *to;
    *to = old >= last ? 0 : old + 1;
    return old;
}

inline void __threadfence() {}
void __syncthreads(), __syncwarp();
u32 __reduce_max_sync(u32 lanes, u32 x), __reduce_min_sync(u32 lanes, u32 x);
inline bool __any_sync(u32 lanes, bool x) { return __reduce_max_sync(lanes, x); }
u64 shuffle(u64 bits, int source);

template <class T>
T __shfl_sync(u32, T x, int source) {
    u64 bits = 0;
    __builtin_memcpy(&bits, &x, sizeof x);
    bits = shuffle(bits, source % 32);
    __builtin_memcpy(&x, &bits, sizeof x);
    return x;
}
template <class T>
T __shfl_xor_sync(u32 lanes, T x, int bits) {
    return __shfl_sync(lanes, x, threadIdx.x ^ bits);
}
template <class T>
T __shfl_up_sync(u32 lanes, T x, u32 back) {
    return __shfl_sync(lanes, x, threadIdx.x - (threadIdx.x % 32 < back ? 0 : back));
}

// A kernel as the driver calls it: with its arguments in one buffer.
struct Entry {
    u32 most_threads, argument_bytes;
    void (*call)(const u8* arguments);
};

template <class... Arguments>
struct Signature {
    static constexpr u32 end() {
        u32 at = 0;
        ((at += -at % alignof(Arguments) + sizeof(Arguments)), ...);
        return at;
    }
    template <class T>
    static const T& take(const u8*& bytes) {
        bytes += -(u64)bytes % alignof(T) + sizeof(T);
        return ((const T*)bytes)[-1];
    }
    // Only braces evaluate arguments in order.
    Signature(void (*kernel)(Arguments...), const Arguments&... arguments) { kernel(arguments...); }
};

template <auto FUNCTION, class... Arguments>
constexpr Entry entry(u32 most_threads, void (*)(Arguments...)) {
    typedef Signature<Arguments...> S;
    return {most_threads, S::end(),
            [](const u8* bytes) { S{FUNCTION, S::template take<Arguments>(bytes)...}; }};
}
