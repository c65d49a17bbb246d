/* What lowerings ask of values. After a failure values are NULL, so each of these takes NULL, and an axis that is out
 * of range, and gives something harmless: a lowering runs to its end without checking each step. */
#pragma once

#include "ops/build.h"

static inline int rank_of(const Value *x) {
    return x ? value_rank(x) : 0;
}

static inline fr_type type_of(const Value *x) {
    return x ? value_type(x) : FR_F32;
}

static inline Shape shape_of(const Value *x) {
    return x ? x->fact.shape : (Shape){0};
}

/* A negative axis counts from the end. */
static inline Dim extent_of(const Value *x, int axis) {
    return axis >= -rank_of(x) && axis < rank_of(x) ? value_extent(x, axis) : DIM(1);
}

static inline Dim count_of(const Value *x) {
    return x ? shape_count(&x->fact.shape) : DIM(1);
}

/* The bits, for build_reduce, of the axes from `first` up to but not including `end`; none for -1. */
static inline int64_t axis_range(int first, int end) {
    return first >= 0 && first < end ? (INT64_C(1) << end) - (INT64_C(1) << first) : 0;
}

#define SHAPE(...) (&(Shape){(int)(sizeof((Dim[]){__VA_ARGS__}) / sizeof(Dim)), {__VA_ARGS__}})
#define ORDER(...) ((const int[FR_MAX_RANK]){__VA_ARGS__})

/* Each fails the builder, naming `what`, unless the value has such a rank. True if the builder is still sound. */
bool check_rank(Builder *b, const Value *x, int rank, const char *what);
bool check_rank_between(Builder *b, const Value *x, int lowest, int highest, const char *what);

bool shape_push(Builder *b, Shape *shape, Dim extent); /* fails past FR_MAX_RANK */

Value *build_string(Builder *b, const char *text); /* a scalar */
Value *build_scalar(Builder *b, Value *x);         /* a value of one element, with no axes */
Value *build_flat(Builder *b, Value *x);
Value *build_reshape_like(Builder *b, Value *x, const Value *like);
Value *build_broadcast_like(Builder *b, Value *x, const Value *like);
Value *build_positions(Builder *b, fr_type type, Dim count); /* 0, 1, ... */
Value *build_widened(Builder *b, Value *x);                  /* floats narrower than f32 as f32; the rest as it is */
Value *build_scaled(Builder *b, Value *x, double factor);    /* x itself if the factor is 1 */
Value *build_extent(Builder *b, Dim extent);                 /* an f32 scalar */
Value *build_polynomial(Builder *b, Value *x, int count, const double *terms); /* highest power first */
Value *build_biased(Builder *b, Value *x, Value *bias);                        /* x itself if the bias is NULL */
