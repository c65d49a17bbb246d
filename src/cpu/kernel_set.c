#include "cpu/kernel_set.h"

#include "base/os/system.h"
#include "cpu/cpu.h"

static bool always(void) {
    return true;
}

#if defined(__x86_64__)
static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

#ifdef FERRULE_HAS_AVX512
static bool has_avx512(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_vnni(void) {
    return has_avx512() && __builtin_cpu_supports("avx512vnni");
}

static bool has_bf16(void) {
    return has_vnni() && __builtin_cpu_supports("avx512bf16");
}
#endif
#endif

static const KernelSet sets[] = {
#ifdef FERRULE_HAS_AVX512
    {"avx512_bf16", has_bf16, &avx512_kernels, &avx512_quads, &avx512_bf16},
    {"avx512_vnni", has_vnni, &avx512_kernels, &avx512_quads, NULL},
    {"avx512", has_avx512, &avx512_kernels, NULL, NULL},
#endif
#if defined(__x86_64__)
    {"avx2", has_avx2, &avx2_kernels, NULL, NULL},
#elif defined(__aarch64__)
    {"neon_dot", system_has_arm_dot_product, &neon_kernels, &neon_quads, NULL},
    {"neon", always, &neon_kernels, NULL, NULL},
#endif
    {"portable", always, &portable_kernels, NULL, NULL},
};

const KernelSet *kernel_set_at(int index) {
    for (int i = 0; i < COUNT_OF(sets); i++)
        if (sets[i].runs_here() && index-- == 0)
            return &sets[i];
    return NULL;
}

const char *cpu_kernel_set_name(int index) {
    const KernelSet *set = kernel_set_at(index);
    return set ? set->name : NULL;
}
