/* The dialect in the Metal Shading Language. The driver defines LANES. */
#include <metal_stdlib>

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef float f32;
typedef uint2 u32x2;
typedef uint4 u32x4;

#define GLOBAL device
#define LOCAL threadgroup
#define PRIVATE thread
#define SHARED alignas(16) threadgroup
#define FUNCTION static inline __attribute__((always_inline))

#define KERNEL_HEAD(threads) [[max_total_threads_per_threadgroup(threads)]] kernel void
#define BUFFER_PARAMETER(i) device u8 *buffer##i [[buffer(i)]]
#define BUFFER_ADDRESS(i) buffer##i
#define LAST_PARAMETERS                                                                                                \
    constant Arguments &arguments [[buffer(30)]], uint3 own_thread [[thread_position_in_threadgroup]],                 \
        uint3 own_group [[threadgroup_position_in_grid]], uint3 all_groups [[threadgroups_per_grid]]

#define THREAD_ID own_thread.x
#define GROUP_ID(axis) own_group.axis
#define GROUP_COUNT(axis) all_groups.axis
#define BARRIER() metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup | metal::mem_flags::mem_device)
#define WAIT_FOR_INPUTS()
#define lane_xor(value, mask) metal::simd_shuffle_xor((u32)(value), (u16)(mask))

#define f32_bits(x) as_type<u32>((f32)(x))
#define bits_f32(x) as_type<f32>((u32)(x))
#define f16_to_f32(bits) ((f32)as_type<half>((u16)(bits)))
#define f32_to_f16(value) as_type<u16>((half)(f32)(value))
#define multiply_high(a, b) metal::mulhi((u32)(a), (u32)(b))
#define quick_exp(x) exp(x)
#define quick_divide(x, y) ((x) / (y))

FUNCTION u16 f32_to_bf16(f32 value) {
    const u32 bits = f32_bits(value), rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (u16)((value != value ? bits | 0x400000 : rounded) >> 16);
}

/* Metal's namespace stays closed: it holds many common words, and its overloads for half would make a call with an
 * integer operand ambiguous. */
#define UNARY(name, from)                                                                                              \
    FUNCTION f32 name(f32 x) {                                                                                         \
        return from::name(x);                                                                                          \
    }
#define BINARY(name, from)                                                                                             \
    FUNCTION f32 name(f32 x, f32 y) {                                                                                  \
        return from::name(x, y);                                                                                       \
    }

/* clang-format off */
UNARY(fabs, metal) UNARY(ceil, metal) UNARY(floor, metal) UNARY(trunc, metal) UNARY(round, metal) UNARY(rint, metal)
BINARY(fmin, metal) BINARY(fmax, metal) BINARY(fmod, metal)
UNARY(sqrt, metal::precise) UNARY(rsqrt, metal::precise) UNARY(exp, metal::precise) UNARY(log, metal::precise)
UNARY(sin, metal::precise) UNARY(cos, metal::precise) UNARY(tan, metal::precise)
UNARY(asin, metal::precise) UNARY(acos, metal::precise) UNARY(atan, metal::precise)
UNARY(sinh, metal::precise) UNARY(cosh, metal::precise) UNARY(tanh, metal::precise)
UNARY(asinh, metal::precise) UNARY(acosh, metal::precise) UNARY(atanh, metal::precise)
BINARY(pow, metal::precise) BINARY(atan2, metal::precise)
#undef UNARY
#undef BINARY

FUNCTION f32 fma(f32 x, f32 y, f32 z) {
    return metal::fma(x, y, z);
}
/* clang-format on */

/* Metal lacks the next three. In the first two, the quotient cancels the rounding of a number near 1. */
FUNCTION f32 log1p(f32 x) {
    const f32 sum = 1 + x;
    return sum == 1 ? x : sum == x ? log(x) : log(sum) * (x / (sum - 1));
}

FUNCTION f32 expm1(f32 x) {
    const f32 power = exp(x);
    return power == 1 ? x : fabs(x) > 1 ? power - 1 : (power - 1) * (x / log(power));
}

/* Its Maclaurin series below 1, and above that Abramowitz and Stegun's 7.1.26. */
FUNCTION f32 erf(f32 x) {
    if (fabs(x) < 1) {
        f32 term = x, sum = x;
        for (int n = 1; n < 11; n++) {
            term *= -x * x / (f32)n;
            sum += term / (f32)(2 * n + 1);
        }
        return 1.1283791671f * sum;
    }
    const f32 t = 1 / fma(fabs(x), 0.3275911f, 1);
    const f32 sum =
        fma(fma(fma(fma(1.061405429f, t, -1.453152027f), t, 1.421413741f), t, -0.284496736f), t, 0.254829592f);
    const f32 size = 1 - sum * t * exp(-x * x);
    return x < 0 ? -size : size;
}
