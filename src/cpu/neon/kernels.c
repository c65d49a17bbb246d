#include "cpu/neon/vector.h"

#include "cpu/simd/kernels.h"

const Kernels neon_kernels = KERNELS;
