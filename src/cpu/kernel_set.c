#include "cpu/kernel_set.h"

#include "base/os/processor.h"
#include "cpu/cpu.h"

static const KernelSet sets[] = {
#ifdef FERRULE_HAS_AVX512
    {"avx512_bf16", PROCESSOR_AVX512 | PROCESSOR_VNNI | PROCESSOR_BF16, &avx512_kernels, &avx512_quads, &avx512_bf16},
    {"avx512_vnni", PROCESSOR_AVX512 | PROCESSOR_VNNI, &avx512_kernels, &avx512_quads, NULL},
    {"avx512", PROCESSOR_AVX512, &avx512_kernels, NULL, NULL},
#endif
#ifdef FERRULE_HAS_AVX2
    {"avx2", PROCESSOR_AVX2, &avx2_kernels, NULL, NULL},
#endif
#ifdef FERRULE_HAS_NEON_DOT
    {"neon_dot", PROCESSOR_DOT_PRODUCT, &neon_kernels, &neon_quads, NULL},
#endif
#ifdef FERRULE_HAS_NEON
    {"neon", PROCESSOR_NEON, &neon_kernels, NULL, NULL},
#endif
#ifdef FERRULE_HAS_SIMD128 /* a module that has these instructions loads nowhere without them */
    {"simd128", 0, &simd128_kernels, NULL, NULL},
#else
    {"portable", 0, &portable_kernels, NULL, NULL},
#endif
};

const KernelSet *kernel_set_at(int index) {
    for (int i = 0; i < COUNT_OF(sets); i++)
        if (!(sets[i].needs & ~processor_features()) && index-- == 0)
            return &sets[i];
    return NULL;
}

const char *cpu_kernel_set_name(int index) {
    const KernelSet *set = kernel_set_at(index);
    return set ? set->name : NULL;
}
