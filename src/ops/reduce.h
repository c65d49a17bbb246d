/* Reductions, and ops that work along one axis. Sums of f16 and bf16 are kept in at least f32. */
#pragma once

#include "graph/op.h"

/* Over no elements: 0 for sums, 1 for products, the type's extreme (infinity for floats) for min and max, NaN for a
 * float mean. Min and max keep NaN. On bool, min is "all" and max is "any". */
typedef enum ReduceFunction {
    REDUCE_SUM,
    REDUCE_PRODUCT,
    REDUCE_MIN,
    REDUCE_MAX,
    REDUCE_MEAN,
    REDUCE_MEAN_SQUARE,
    REDUCE_ARGMIN, /* gives the i64 row-major position among the reduced axes; NaN wins; not in regions */
    REDUCE_ARGMAX,
    REDUCE_FUNCTION_COUNT
} ReduceFunction;

/* Reduced axes stay, with extent 1. */
typedef struct ReduceAttrs {
    ReduceFunction function;
    int64_t axes;    /* a bit for each axis */
    bool last_index; /* which of equal extremes argmin and argmax give */
} ReduceAttrs;
extern const Op op_reduce;

/* A running sum or product. */
typedef struct CumulateAttrs {
    ReduceFunction function;
    int64_t axis;
    bool exclusive, reverse;
} CumulateAttrs;
extern const Op op_cumulate;

typedef struct SoftmaxAttrs {
    int64_t axis;
    bool log;
} SoftmaxAttrs;
extern const Op op_softmax;

/* Over the last axis: (x - mean) / sqrt(variance + epsilon), or with `rms`, x / sqrt(mean(x^2) + epsilon).
 * Gain and bias are maps that follow it. */
typedef struct NormAttrs {
    double epsilon;
    bool rms;
} NormAttrs;
extern const Op op_norm;

/* Results: the sorted values and their i64 indices. Of equal values the earlier comes first; NaN is the largest. */
typedef struct TopKAttrs {
    int64_t axis;
    Dim k;
    bool largest;
} TopKAttrs;
extern const Op op_top_k;
extern const Op op_top_k_heap; /* the same elements, in the order of TensorFlow's unsorted TopK; host only */

/* [..., n, 2] to the same: the unscaled discrete Fourier transform of (real, imaginary) pairs, for any n. */
typedef struct FftAttrs {
    bool inverse;
} FftAttrs;
extern const Op op_fft;
