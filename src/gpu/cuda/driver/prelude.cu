/* The dialect in CUDA C++. No toolkit header is included, so that NVRTC is all that a user needs. */
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
typedef uint2 u32x2;
typedef uint4 u32x4;

#define GLOBAL
#define LOCAL
#define PRIVATE
#define SHARED __shared__ __align__(16)
#define FUNCTION static __device__ __forceinline__

#define KERNEL_HEAD(threads) extern "C" __global__ __launch_bounds__(threads) void
#define BUFFER_PARAMETER(i) u8 *buffer##i
#define BUFFER_ADDRESS(i) buffer##i
#define LAST_PARAMETERS const Arguments arguments

#define THREAD_ID threadIdx.x
#define GROUP_ID(axis) blockIdx.axis
#define GROUP_COUNT(axis) gridDim.axis
#define BARRIER() __syncthreads()

#if __CUDA_ARCH__ >= 900
/* The next kernel may start once this one has its inputs, and then does its own set-up while this one works. */
#define WAIT_FOR_INPUTS() asm volatile("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;" ::: "memory")
/* For a short kernel, whose successors should not wait even that long to begin fetching their weights. */
#define LET_NEXT_KERNEL_START() asm volatile("griddepcontrol.launch_dependents;" ::: "memory")
#else
#define WAIT_FOR_INPUTS()
#define LET_NEXT_KERNEL_START()
#endif

#define LANES 32
#define lane_xor(value, mask) __shfl_xor_sync(0xffffffffu, (u32)(value), mask)

#define f32_bits(x) __float_as_uint(x)
#define bits_f32(x) __uint_as_float(x)
#define f64_bits(x) ((u64)__double_as_longlong(x))
#define bits_f64(x) __longlong_as_double((i64)(x))
#define multiply_high(a, b) __umulhi(a, b)

FUNCTION f32 quick_exp2(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

FUNCTION f32 quick_exp(f32 x) {
    return quick_exp2(x * 1.44269504f);
}

FUNCTION f32 quick_divide(f32 x, f32 y) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(y));
    return x * y;
}

#if __CUDA_ARCH__ >= 750
FUNCTION f32 hardware_tanh(f32 x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

/* x times the normal distribution, whose inverse hyperbolic tangent is fitted by an odd polynomial. The fit is within
 * 3e-5 of the true GELU, far less than rounding to a half loses. */
FUNCTION f32 fitted_gelu(f32 x) {
    f32 square = fminf(x * x, 50.0f), half = 0.5f * x;
    return fmaf(half, hardware_tanh(x * fmaf(square, fmaf(square, -3.5151679e-4f, 3.7005646e-2f), 0.79750788f)), half);
}
#define quick_gelu(x) fitted_gelu(x)
#endif

#if __CUDA_ARCH__ >= 800
/* One instruction, where a comparison and a choice are two. */
FUNCTION f32 extreme(f32 x, f32 y, bool greater) {
    if (greater)
        asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    else
        asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}

FUNCTION f64 extreme(f64 x, f64 y, bool greater) {
    return (greater ? x > y : x < y) || x != x ? x : y;
}
#define real_min(T, x, y) extreme((T)(x), (T)(y), false)
#define real_max(T, x, y) extreme((T)(x), (T)(y), true)
#define real_relu(T, x) real_max(T, x, 0)
#endif

FUNCTION u32 saturated_byte(f32 x, bool is_signed) {
    u32 code;
    if (is_signed)
        asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(code) : "f"(x));
    else
        asm("cvt.rni.sat.u8.f32 %0, %1;" : "=r"(code) : "f"(x));
    return code;
}
#define nearest_u8(x) (u8) saturated_byte(x, false)
#define nearest_i8(x) (i8) saturated_byte(x, true)

FUNCTION f32 f16_to_f32(u16 bits) {
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

FUNCTION u16 f32_to_f16(f32 value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

FUNCTION u16 f32_to_bf16(f32 value) {
#if __CUDA_ARCH__ >= 800
    u16 bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    u32 bits = f32_bits(value);
    return (u16)(value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
#endif
}
