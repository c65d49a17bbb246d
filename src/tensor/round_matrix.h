/* Rounds a matrix [N, K] of f32, f16 or bf16, with any strides, on several threads. The results are dense. Each gives
 * false if a value cannot be held. */
#pragma once

#include "base/os/threads.h"
#include "tensor/blocks.h"
#include "tensor/tensor.h"

/* `blocks` is u8 [N, blocks of a row, bytes of a block]. */
bool round_matrix(Threads *threads, const Tensor *floats, const BlockFormat *format, const Tensor *blocks);

/* E4M3 codes, and an f32 scale for each row. */
bool round_matrix_to_fp8(Threads *threads, const Tensor *floats, const Tensor *codes, const Tensor *scales);
