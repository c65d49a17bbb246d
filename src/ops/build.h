/* Shorthand for adding core ops. Like the builder, each does nothing after a failure and then takes NULL operands.
 * Here, unlike in attributes, a negative axis counts from the end, and every axis is checked. */
#pragma once

#include "graph/builder.h"
#include "ops/ops.h"

int build_axis(Builder *b, int64_t axis, int rank); /* from 0; fails and gives 0 if out of range */

Value *build_real(Builder *b, fr_type type, double number); /* a scalar */
Value *build_integer(Builder *b, fr_type type, int64_t number);
Value *build_like(Builder *b, const Value *like, double number);      /* a scalar of another value's type */
Value *build_integers(Builder *b, int count, const int64_t *numbers); /* an i64 vector */
Value *build_full(Builder *b, fr_type type, const Shape *shape, double number);
Value *build_dim(Builder *b, fr_type type, Dim dim);                     /* a scalar */
Value *build_dims(Builder *b, fr_type type, int count, const Dim *dims); /* a vector */
Value *build_iota(Builder *b, fr_type type, const Shape *shape, int axis);

/* The contents of a small integer tensor: its `dims`, its folded value, or else symbols that the run binds. */
const Dim *build_read_dims(Builder *b, Value *value, int *count);

Value *build_unary(Builder *b, MapFunction function, Value *x);
Value *build_binary(Builder *b, MapFunction function, Value *x, Value *y);
Value *build_with(Builder *b, MapFunction function, Value *x, double y); /* y takes x's type */
Value *build_add(Builder *b, Value *x, Value *y);
Value *build_sub(Builder *b, Value *x, Value *y);
Value *build_mul(Builder *b, Value *x, Value *y);
Value *build_div(Builder *b, Value *x, Value *y);
Value *build_select(Builder *b, Value *condition, Value *if_true, Value *if_false);
Value *build_clamp(Builder *b, Value *x, Value *low, Value *high);
Value *build_cast(Builder *b, Value *x, fr_type type);

Value *build_reshape(Builder *b, Value *x, const Shape *shape);
Value *build_broadcast(Builder *b, Value *x, const Shape *shape);
Value *build_unsqueeze(Builder *b, Value *x, int axis); /* the axis is counted in the result */
Value *build_squeeze(Builder *b, Value *x, int axis);
Value *build_to_rank(Builder *b, Value *x, int rank);                     /* by leading axes of extent 1 */
Value *build_along(Builder *b, Value *vector, int axis, int rank);        /* a vector or scalar, laid along one axis */
Value *build_merge_axes(Builder *b, Value *x, int first_axis, int count); /* a count of 0 inserts an axis */
Value *build_split_axis(Builder *b, Value *x, int axis, Dim outer, Dim inner);
Value *build_transpose(Builder *b, Value *x, const int *order);
Value *build_move_axis(Builder *b, Value *x, int from, int to);
Value *build_swap_axes(Builder *b, Value *x, int first, int second);
Value *build_slice(Builder *b, Value *x, int axis, Dim start, Dim count, int64_t step);
Value *build_index(Builder *b, Value *x, int axis, Dim index); /* drops the axis */
Value *build_reverse(Builder *b, Value *x, int axis);
Value *build_concat(Builder *b, int axis, int count, Value *const *parts);
Value *build_pad_axis(Builder *b, Value *x, int axis, Dim before, Dim after, Value *fill); /* NULL fills with zero */
Value *build_gather(Builder *b, Value *x, Value *indices, int axis);

Value *build_reduce(Builder *b, ReduceFunction function, Value *x, int64_t axis_bits, bool keep_axes);
Value *build_reduce_axis(Builder *b, ReduceFunction function, Value *x, int axis); /* keeps it */
Value *build_softmax(Builder *b, Value *x, int axis, bool log);
Value *build_norm(Builder *b, Value *x, int first_axis, double epsilon, bool rms); /* over all axes from that one */
Value *build_matmul(Builder *b, Value *x, Value *y);                               /* NumPy's rule: vectors too */
