#include "cpu/wasm/vector.h"

#include "cpu/simd/kernels.h"

const Kernels simd128_kernels = KERNELS;
