#include "cpu/portable/vector.h"

#include "cpu/simd/kernels.h"

const Kernels portable_kernels = KERNELS;
