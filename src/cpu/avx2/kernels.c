#include "cpu/avx2/vector.h"

#include "cpu/simd/kernels.h"

const Kernels avx2_kernels = KERNELS;
