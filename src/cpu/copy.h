/* tensor_copy, with SIMD transposes and on several threads. */
#pragma once

#include "cpu/kernel.h"

void copy_tensor(const Kernels *simd, const Tensor *to, const Tensor *from);
void copy_in_parallel(Stream *stream, const Call *call, const Tensor *to, const Tensor *from);
