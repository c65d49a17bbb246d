#include "cpu/kernel_set.h"

#include "base/os/processor.h"
#include "cpu/cpu.h"

enum { VNNI = PROCESSOR_AVX512 | PROCESSOR_VNNI, BF16 = VNNI | PROCESSOR_BF16 };

static const KernelSet sets[] = {
#ifdef FERRULE_HAS_AMX
    {"amx", BF16 | PROCESSOR_AMX, &avx512_kernels, &avx512_quads, &avx512_bf16, &amx_quads, &amx_bf16, &avx512_pairs},
#endif
#ifdef FERRULE_HAS_AVX512
    {"avx512_bf16", BF16, .kernels = &avx512_kernels, .quads = &avx512_quads, .bf16 = &avx512_bf16,
     .pairs = &avx512_pairs},
    {"avx512_vnni", VNNI, .kernels = &avx512_kernels, .quads = &avx512_quads, .pairs = &avx512_pairs},
    {"avx512", PROCESSOR_AVX512, .kernels = &avx512_kernels},
#endif
#ifdef FERRULE_HAS_AVX2
    {"avx2", PROCESSOR_AVX2, .kernels = &avx2_kernels},
#endif
#ifdef FERRULE_HAS_NEON_MATRICES
    {"neon_i8mm", PROCESSOR_DOT_PRODUCT | PROCESSOR_I8MM | PROCESSOR_BF16, &neon_kernels, &neon_quads, NULL,
     &neon_matrix_quads, &neon_matrix_bf16, NULL},
#endif
#ifdef FERRULE_HAS_NEON_DOT
    {"neon_dot", PROCESSOR_DOT_PRODUCT, .kernels = &neon_kernels, .quads = &neon_quads},
#endif
#ifdef FERRULE_HAS_NEON
    {"neon", PROCESSOR_NEON, .kernels = &neon_kernels},
#endif
#ifdef FERRULE_HAS_SIMD128 /* a module that has these instructions loads nowhere without them */
    {"simd128", .kernels = &simd128_kernels},
#else
    {"portable", .kernels = &portable_kernels},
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
