#include "cpu/avx512/vector.h"

#include "cpu/simd/kernels.h"

const Kernels avx512_kernels = KERNELS;
