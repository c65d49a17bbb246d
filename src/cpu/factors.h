/* The factors of a matmul as sources for a Product: any strides, and batch axes that broadcast. */
#pragma once

#include "cpu/gemm.h"

/* Where the matrices of a batch lie. Steps are in bytes. */
typedef struct Factor {
    int rank; /* of the batch */
    int64_t shape[FR_MAX_RANK];
    ptrdiff_t steps[FR_MAX_RANK];
    ptrdiff_t row_step, step;
} Factor;

/* A call's parameters begin with this. */
typedef struct FactorParams {
    CpuGemm gemm;
    Factor left, right;
} FactorParams;

/* Sets the product's batches, rows, depth and first factor from input 0, which is [..., rows, depth] or a vector. If
 * every item of the batch `shares_weights`, batch axes that continue the rows become rows. */
void bind_left_factor(const Call *call, FactorParams *params, bool shares_weights);

/* Makes input 1 the second factor, packed as it is needed. */
void bind_right_factor(const Call *call, FactorParams *params);
