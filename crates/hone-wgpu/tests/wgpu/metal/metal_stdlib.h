// The part of Metal's standard library that the kernels use, for a C++ compiler that only checks.
// It declares nothing that Apple's specification lacks. Address spaces are not told apart.

#define kernel
#define device
#define thread
#define threadgroup
#define constant const

using half = _Float16;
using uint = unsigned;

namespace metal {
using ::half;
using ::uint;
using uchar = unsigned char;
using ushort = unsigned short;

template <class T, int N>
struct vec;

template <class T>
struct Parts {
    using Element = T;
    using Truth = bool;
    static constexpr int count = 1;
};
template <class T, int N>
struct Parts<vec<T, N>> {
    using Element = T;
    using Truth = vec<bool, N>;
    static constexpr int count = N;
};
template <class T>
using Element = typename Parts<T>::Element;
template <class T>
using Truth = typename Parts<T>::Truth;

template <class T>
concept Floats = __is_floating_point(Element<T>);
template <class T>
concept Integers = __is_integral(Element<T>);
template <class T>
concept Numbers = (Floats<T> || Integers<T>) && !__is_same(Element<T>, bool);
template <class T, class Of>
concept PartOf = __is_arithmetic(T) || __is_same(Element<T>, Of);

// Only the types of swizzles matter here, and naga assigns to none.
#define EACH_1(M, p) M(p##x) M(p##y) M(p##z) M(p##w)
#define EACH_2(M, p) EACH_1(M, p##x) EACH_1(M, p##y) EACH_1(M, p##z) EACH_1(M, p##w)
#define EACH_3(M, p) EACH_2(M, p##x) EACH_2(M, p##y) EACH_2(M, p##z) EACH_2(M, p##w)
#define EACH_4(M, p) EACH_3(M, p##x) EACH_3(M, p##y) EACH_3(M, p##z) EACH_3(M, p##w)
#define SWIZZLE(name) static const vec<T, sizeof(#name) - 1> name;

template <class T, int N>
struct Elements {
    T x, y, z, w;
};
template <class T>
struct Elements<T, 2> {
    T x, y;
};

// References spare the compiler a search among the constructors.
#define ARITHMETIC(op, Kind)                       \
    friend vec operator op(const vec&, const vec&) \
        requires Kind<T>                           \
    { return {}; }
#define COMPARISON(op) \
    friend vec<bool, N> operator op(const vec&, const vec&) { return {}; }

// A scalar converts to any vector, but no vector to another without a cast.
template <class T, int N>
struct vec : Elements<T, N> {
    EACH_2(SWIZZLE, ) EACH_3(SWIZZLE, ) EACH_4(SWIZZLE, )
    vec() = default;
    vec(T);
    template <class U>
    explicit vec(vec<U, N>);
    template <PartOf<T> A, PartOf<T> B, PartOf<T>... U>
        requires(((Parts<A>::count + Parts<B>::count) + ... + Parts<U>::count) == N)
    vec(A, B, U...);
    T& operator[](uint);
    T operator[](uint) const;
    vec operator-() const requires Numbers<T>;
    vec operator~() const requires Integers<T>;
    vec<bool, N> operator!() const;
    ARITHMETIC(+, Numbers) ARITHMETIC(-, Numbers) ARITHMETIC(*, Numbers) ARITHMETIC(/, Numbers)
    ARITHMETIC(%, Integers) ARITHMETIC(&, Integers) ARITHMETIC(|, Integers) ARITHMETIC(^, Integers)
    COMPARISON(==) COMPARISON(!=) COMPARISON(<) COMPARISON(<=) COMPARISON(>) COMPARISON(>=)
};

template <Integers T, Integers U, int N>
vec<T, N> operator<<(vec<T, N>, vec<U, N>);
template <Integers T, Integers U, int N>
vec<T, N> operator>>(vec<T, N>, vec<U, N>);

#define VECTORS(T)            \
    using T##2 = vec<T, 2>;   \
    using T##3 = vec<T, 3>;   \
    using T##4 = vec<T, 4>;
VECTORS(bool) VECTORS(char) VECTORS(uchar) VECTORS(int) VECTORS(uint) VECTORS(half) VECTORS(float)
using packed_char4 = char4;
using packed_uchar4 = uchar4;

struct float4x4 {
    float4x4() = default;
    float4x4(float4, float4, float4, float4);
    float4& operator[](uint);
    float4 operator[](uint) const;
};
float4x4 transpose(float4x4);
float4 operator*(const float4x4&, const float4&);
float4 operator*(const float4&, const float4x4&);

template <Floats T> T exp(T);
template <Floats T> T exp2(T);
template <Floats T> T log(T);
template <Floats T> T rint(T);
template <Floats T> T rsqrt(T);
template <Floats T> T sqrt(T);
template <Floats T> T tanh(T);
template <Floats T> T sign(T);
template <Floats T> T fma(T, T, T);
template <Floats T, int N> T dot(vec<T, N>, vec<T, N>);
template <Numbers T> T abs(T);
uint popcount(uint);
template <Numbers T> T min(T, T);
template <Numbers T> T max(T, T);
template <Numbers T> T clamp(T, T, T);
template <Numbers T, int N> vec<T, N> clamp(vec<T, N>, T, T);
template <class T> requires __is_arithmetic(Element<T>) T select(T, T, Truth<T>);
template <int N> bool all(vec<bool, N>);
template <int N> bool any(vec<bool, N>);

enum class mem_flags { mem_none, mem_device, mem_threadgroup };
void threadgroup_barrier(mem_flags);
template <Numbers T> T simd_sum(T);
template <Numbers T> T simd_min(T);
template <Numbers T> T simd_max(T);
template <Numbers T> T simd_shuffle_xor(T, ushort);
bool simd_all(bool);
bool simd_any(bool);

struct atomic_uint {
    atomic_uint(const atomic_uint&) = delete;
    atomic_uint() = default;
};
enum memory_order { memory_order_relaxed };
uint atomic_load_explicit(const atomic_uint*, memory_order);
void atomic_store_explicit(atomic_uint*, uint, memory_order);
uint atomic_exchange_explicit(atomic_uint*, uint, memory_order);
uint atomic_fetch_add_explicit(atomic_uint*, uint, memory_order);

// These have no operators.
template <class T>
struct simdgroup_matrix {};
using simdgroup_half8x8 = simdgroup_matrix<half>;
using simdgroup_float8x8 = simdgroup_matrix<float>;
using ulong2 = vec<unsigned long, 2>;
template <class T>
void simdgroup_load(simdgroup_matrix<T>&, const T*, unsigned long = 8, ulong2 = 0, bool = false);
template <class T>
void simdgroup_store(simdgroup_matrix<T>, T*, unsigned long = 8, ulong2 = 0, bool = false);
template <class T, class U>
void simdgroup_multiply_accumulate(simdgroup_matrix<T>&, simdgroup_matrix<U>, simdgroup_matrix<U>,
                                   simdgroup_matrix<T>);
}  // namespace metal

template <class T, class U>
    requires(sizeof(T) == sizeof(U))
T as_type(U);

// `simd/simd.h` gives the vectors these names too.
using metal::char4, metal::uchar4, metal::packed_char4, metal::packed_uchar4;
using metal::half2, metal::float2, metal::int4, metal::uint4;
