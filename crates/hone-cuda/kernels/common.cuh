// Small arithmetic that several kernels share.
#pragma once
#include "ptx.cuh"

#define UNROLL _Pragma("unroll")

// The H100 has been timed with kernels that fill its registers, and spill a little. Other GPUs have
// a fraction of its cache to spill to, so they take less at a time.
#if __CUDA_ARCH__ == 900
constexpr bool LEAN = false;
#else
constexpr bool LEAN = true;
#endif

// Where a kernel with RESIDENT blocks would spill, `compiler.rs` raises SPARING to 1 and then to 2.
// Fewer blocks leave each thread more registers.
constexpr int resident(int blocks) {
    return SPARING == 2 || blocks == 1 ? 1 : SPARING ? blocks * 3 / 4 : blocks;
}

constexpr u32 ALL_LANES = 0xffffffff;
constexpr float LOG2_E = 1.44269504f;
// 1024 twice. Its last bit is worth one, so a small integer becomes a half by `|`.
constexpr u32 PAIR_1024 = 0x64006400;
constexpr u32 PAIR_SIXTEENTH = 0x2c002c00;
// An integer under 2^22 that is added to this float is added to its bits, and the other way round.
constexpr float INTEGER_BIAS = 0x1.8p23f;
constexpr int INTEGER_BIAS_BITS = 0x4b400000;

template <bool FIRST, class A, class B>
struct Choose {
    typedef A Type;
};
template <class A, class B>
struct Choose<false, A, B> {
    typedef B Type;
};

DEVICE int lane_index() { return threadIdx.x % 32; }
DEVICE int warp_index() { return threadIdx.x / 32; }
// The compiler can tell that this is the same in all lanes, which spares it checks and loops.
DEVICE int uniform_warp_index() { return __shfl_sync(ALL_LANES, warp_index(), 0); }
DEVICE int ceil_div(int a, int b) { return (a + b - 1) / b; }
DEVICE float minus_infinity() { return __uint_as_float(0xff800000); }
DEVICE float sigmoid(float x) { return fast_reciprocal(1.0f + fast_exp2(-LOG2_E * x)); }
DEVICE float silu(float x) { return x * sigmoid(x); }
// `cap * tanh(x / cap)`
DEVICE float soft_cap(float cap, float x) { return 2 * cap * sigmoid(2 / cap * x) - cap; }
DEVICE float softplus(float x) { return fmaxf(x, 0.0f) + log1pf(expf(-fabsf(x))); }

// The pair that element `at` of a head turns in, when the pairs are adjacent or else two halves.
struct RopePair {
    bool is_second;
    int partner, index;

    DEVICE RopePair(int at, int pairs, int adjacent)
        : is_second(adjacent ? at % 2 : at >= pairs),
          partner(adjacent    ? at ^ 1
                  : is_second ? at - pairs
                              : at + pairs),
          index(adjacent ? at / 2 : min(at, partner)) {}
};

// Whole turns come off exactly enough in two steps, and the rest suits the fast unit.
DEVICE float rope_angle(int position, float frequency) {
    float angle = __fmul_rn(position, frequency), turns = rintf(angle * 0.159154943f);
    return fmaf(turns, 1.74845553e-7f, fmaf(turns, -6.28318548f, angle));
}

// Numbered as `activation_code` in hone-gpu does it.
enum Activation {
    UNCHANGED,
    SILU,
    GELU,
    RELU_SQUARED,
    SIGMOID,
    GELU_ERF,
    CLAMPED_SWIGLU,
    CAPPED_SWIGLU
};
constexpr float SWIGLU_SLOPE = 1.702f, SWIGLU_LIMIT = 7.0f, GATE_CAP = 4.0f, UP_CAP = 25.0f;

DEVICE float activate(int activation, float x) {
    switch (activation) {
        case SILU:
            return silu(x);
        case GELU:
            return x * sigmoid(x * (1.59576912f + 0.0713548163f * x * x));
        case RELU_SQUARED:
            return x <= 0 ? 0.0f : x * x;
        case SIGMOID:
            return sigmoid(x);
        case GELU_ERF: {
            // The normal distribution's logit in odd powers, fitted so that this is within 5e-6.
            float y = x * x, rest = -3.097735e-4f + y * (-5.043685e-5f + y * 1.656015e-6f);
            return x * sigmoid(x * (1.5955985f + y * (0.07305241f + y * rest)));
        }
        case CLAMPED_SWIGLU:
            // Not `fminf`, which would swallow a NaN.
            x = x > SWIGLU_LIMIT ? SWIGLU_LIMIT : x;
            return x * sigmoid(SWIGLU_SLOPE * x);
        case CAPPED_SWIGLU:
            return soft_cap(GATE_CAP, x) * sigmoid(x);
        default:
            return x;
    }
}

// `x` through the activation of its `gate`.
DEVICE float apply_gate(int activation, float gate, float x) {
    if (activation == CLAMPED_SWIGLU)
        x = (x > SWIGLU_LIMIT ? SWIGLU_LIMIT : x < -SWIGLU_LIMIT ? -SWIGLU_LIMIT : x) + 1;
    if (activation == CAPPED_SWIGLU) x = soft_cap(UP_CAP, x);
    return activate(activation, gate) * x;
}

// Over each aligned run of `LANES` lanes.
template <int LANES = 32>
DEVICE float lanes_sum(float x) {
    UNROLL
    for (int bit = 1; bit < LANES; bit *= 2) x += __shfl_xor_sync(ALL_LANES, x, bit);
    return x;
}

template <int LANES = 32>
DEVICE float lanes_max(float x) {
    UNROLL
    for (int bit = 1; bit < LANES; bit *= 2) x = fmaxf(x, __shfl_xor_sync(ALL_LANES, x, bit));
    return x;
}

// Over the block. Each call needs other shared memory for the warps' sums.
DEVICE float threads_sum(float x, float (&of_warps)[32]) {
    x = lanes_sum(x);
    if (lane_index() == 0) of_warps[warp_index()] = x;
    __syncthreads();
    return lanes_sum(lane_index() < blockDim.x / 32 ? of_warps[lane_index()] : 0.0f);
}

template <int N>
DEVICE float sum_of_squares(const float (&x)[N]) {
    float sum = 0;
    UNROLL
    for (int i = 0; i < N; i++) sum += x[i] * x[i];
    return sum;
}

// Over the whole warp.
template <int N>
DEVICE float largest_magnitude(const float (&x)[N]) {
    float largest = 0;
    UNROLL
    for (int i = 0; i < N; i++) largest = fmaxf(largest, fabsf(x[i]));
    return __uint_as_float(__reduce_max_sync(ALL_LANES, __float_as_uint(largest)));
}

// Powers of two that bring values up to `largest` to under 2^13, and back.
struct HalfRange {
    float into, back;

    DEVICE HalfRange(float largest) {
        u32 exponent = max(__float_as_uint(largest) >> 23, 32u) - 12;
        into = __uint_as_float((254 - exponent) << 23);
        back = __uint_as_float(exponent << 23);
    }

    // Odd pairs come out `odd_gain` times too small.
    DEVICE uint4 halves(const float (&x)[8], int odd_gain = 1) const {
        float odd = into * (1.0f / odd_gain);
        return make_uint4(pair_of(x[0] * into, x[1] * into), pair_of(x[2] * odd, x[3] * odd),
                          pair_of(x[4] * into, x[5] * into), pair_of(x[6] * odd, x[7] * odd));
    }
};

// Orders floats as their values are ordered.
DEVICE u32 ordered_bits(float x) {
    u32 bits = __float_as_uint(x);
    return bits >> 31 ? ~bits : bits | 0x80000000;
}

DEVICE float from_ordered_bits(u32 bits) {
    return __uint_as_float(bits >> 31 ? bits & 0x7fffffff : ~bits);
}

// Consecutive floats in the widest accesses that their count allows.
template <int N>
struct __align__(N % 4 == 0 ? 16 : 8) Floats {
    float at[N];
};

template <int N>
DEVICE void load_floats(float (&x)[N], const float* from) {
    Floats<N> loaded = *(const Floats<N>*)from;
    UNROLL
    for (int i = 0; i < N; i++) x[i] = loaded.at[i];
}

template <int N>
DEVICE void store_floats(float* to, const float (&x)[N]) {
    Floats<N> stored;
    UNROLL
    for (int i = 0; i < N; i++) stored.at[i] = x[i];
    *(Floats<N>*)to = stored;
}
