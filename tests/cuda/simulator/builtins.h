/* CUDA C++ on the host: what NVRTC declares by itself. It precedes a kernel whose asm statements have become PTX(). */
#include "interface.h"

static const Machine *machine;

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

#define threadIdx (machine->context->thread)
#define blockIdx (machine->context->group)
#define gridDim (machine->context->groups)
#define shared_memory (machine->context->shared)

struct __align__(8) uint2 {
    unsigned x, y;
};
struct __align__(16) uint4 {
    unsigned x, y, z, w;
};
struct __align__(16) int4 {
    int x, y, z, w;
};
struct __align__(8) float2 {
    float x, y;
};
struct __align__(16) float4 {
    float x, y, z, w;
};

template <typename To, typename From> static To reinterpret(From from) {
    To to = 0;
    __builtin_memcpy(&to, &from, sizeof from);
    return to;
}

#define ASM_OUTPUT(x)                                                                                                  \
    AsmOperand {                                                                                                       \
        (void *)&(x), 0                                                                                                \
    }
#define ASM_INPUT(x)                                                                                                   \
    AsmOperand {                                                                                                       \
        nullptr, reinterpret<unsigned long long>(x)                                                                    \
    }
#define PTX(text, ...)                                                                                                 \
    do {                                                                                                               \
        static AsmSite site_ = {text};                                                                                 \
        AsmOperand operands_[] = {{}, __VA_ARGS__};                                                                    \
        machine->execute(&site_, operands_ + 1, sizeof operands_ / sizeof(AsmOperand) - 1);                            \
    } while (0)

#define __syncthreads() PTX("bar.sync 0;")
#define __syncwarp() PTX("bar.warp.sync;")

template <typename T> static T __shfl_sync(unsigned, T value, int lane) {
    PTX("shfl.sync.idx %0, %1, %2;", ASM_OUTPUT(value), ASM_INPUT(value), ASM_INPUT(lane));
    return value;
}

template <typename T> static T __shfl_xor_sync(unsigned lanes, T value, int mask) {
    return __shfl_sync(lanes, value, threadIdx.x % 32 ^ mask);
}

/* Only the groups of one cluster take turns, and no kernel with clusters votes. */
static int __syncthreads_or(int vote) {
    static int outcome;
    outcome = 0;
    __syncthreads();
    outcome |= vote;
    __syncthreads();
    int result = outcome;
    __syncthreads();
    return result;
}

static int atomicAdd(int *sum, int term) {
    return (*sum += term) - term;
}

static unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; i++)
        result |= (unsigned)(bytes >> (selectors >> 4 * i & 7) * 8 & 255) << 8 * i;
    return result;
}

static unsigned __cvta_generic_to_shared(const void *pointer) {
    return machine->context->shared_address + ((const unsigned char *)pointer - shared_memory);
}

static void *__cvta_shared_to_generic(unsigned address) {
    return shared_memory + (address - machine->context->shared_address);
}

#define __float_as_uint(x) (reinterpret<unsigned, float>(x))
#define __uint_as_float(x) (reinterpret<float, unsigned>(x))
#define __double_as_longlong(x) reinterpret<long long, double>(x)
#define __longlong_as_double(x) reinterpret<double, long long>(x)
#define __umulhi(a, b) ((unsigned)((unsigned long long)(a) * (b) >> 32))

/* The C library's headers take longer to compile than a kernel does. */
#define MATH(name)                                                                                                     \
    template <typename... Rest> static float name(float x, Rest... rest) {                                             \
        return __builtin_##name##f(x, rest...);                                                                        \
    }                                                                                                                  \
    template <typename... Rest> static float name##f(float x, Rest... rest) {                                          \
        return name(x, rest...);                                                                                       \
    }                                                                                                                  \
    template <typename... Rest> static double name(double x, Rest... rest) {                                           \
        return __builtin_##name(x, rest...);                                                                           \
    }

// clang-format off
MATH(acos) MATH(acosh) MATH(asin) MATH(asinh) MATH(atan) MATH(atan2) MATH(atanh) MATH(ceil) MATH(copysign) MATH(cos)
MATH(cosh) MATH(erf) MATH(erfc) MATH(exp) MATH(exp2) MATH(expm1) MATH(fabs) MATH(floor) MATH(fma) MATH(fmax) MATH(fmin)
MATH(fmod) MATH(log) MATH(log1p) MATH(log2) MATH(pow) MATH(rint) MATH(round) MATH(sin) MATH(sinh) MATH(sqrt) MATH(tan)
MATH(tanh) MATH(trunc)
#define rsqrt(x) (1 / sqrt(x))
#define isnan(x) __builtin_isnan(x)
#define isinf(x) __builtin_isinf(x)
#define isfinite(x) __builtin_isfinite(x)
#define signbit(x) __builtin_signbit(x)

template <typename Kernel> struct Signature;
// clang-format on

template <typename... Parameters> struct Signature<void(Parameters...)> {
    template <void (*KERNEL)(Parameters...)> struct Invocation {
        Invocation(Parameters... parameters) { KERNEL(parameters...); }
    };

    /* Braces evaluate the parameters in order. */
    template <void (*KERNEL)(Parameters...)> static void run(void **parameters) {
        Invocation<KERNEL>{*(Parameters *)*parameters++...};
    }

    template <void (*KERNEL)(Parameters...)> static constexpr SimulatedKernel describe(int cluster) {
        return {&machine, run<KERNEL>, cluster, sizeof...(Parameters), {sizeof(Parameters)...}};
    }
};

#define EXPORT_KERNEL(name, cluster)                                                                                   \
    extern "C" const SimulatedKernel simulated_kernel = Signature<decltype(name)>::describe<name>(cluster)
