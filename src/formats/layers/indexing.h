/* Slices, reshapes and rearrangements as NumPy-like formats describe them. A negative axis counts from the end. */
#pragma once

#include "formats/layers/values.h"

/* A small integer tensor as a shape: build_read_dims, refusing more than FR_MAX_RANK elements. */
Shape build_read_shape(Builder *b, Value *x);
Dim build_read_dim(Builder *b, Value *x); /* of a tensor with one element */
Value *build_shape_of(Builder *b, fr_type type, const Value *x);

Dim dim_from_end(Dim index, Dim extent); /* a negative index counts from the end */

/* x[start:end:step] along one axis, by Python's rules. For an open end pass INT64_MAX, or INT64_MIN. */
Value *build_python_slice(Builder *b, Value *x, int axis, Dim start, Dim end, int64_t step);

/* One extent may be -1, for whatever is left. With `zero_copies`, an extent of 0 stands for x's on the same axis. */
Value *build_inferred_reshape(Builder *b, Value *x, const Shape *shape, bool zero_copies);

/* Broadcasts both ways: an extent of 1 in `shape` keeps x's. */
Value *build_expand(Builder *b, Value *x, const Shape *shape);

/* As op_pad, but a negative amount crops. `fill` may be NULL. */
Value *build_pad_or_crop(Builder *b, Value *x, const Shape *before, const Shape *after, PadMode mode, Value *fill);

Value *build_tile(Builder *b, Value *x, const Shape *repeats);
Value *build_stack(Builder *b, int axis, int count, Value *const *parts); /* along a new axis */

/* start, start + step, ... short of limit. The three are scalars of one type. */
Value *build_range(Builder *b, Value *start, Value *limit, Value *step);

/* A new axis of extent `depth`, with `on` at each index and `off` elsewhere. An index out of range gives all `off`. */
Value *build_one_hot(Builder *b, Value *indices, Dim depth, int axis, Value *on, Value *off);

/* bool [rows, columns]: the comparison `column - row` FUNCTION `diagonal`, which is an integer scalar. */
Value *build_diagonal_mask(Builder *b, MapFunction function, Dim rows, Dim columns, Value *diagonal);

/* Reverses the first lengths[i] steps along `time_axis` of each entry i of `batch_axis`. */
Value *build_reverse_sequences(Builder *b, Value *x, Value *lengths, int time_axis, int batch_axis);

/* Both on channels-last images. A channel index is (row, column, channel) of the block, or with `channel_major`
 * (channel, row, column). */
Value *build_space_to_depth(Builder *b, Value *x, int64_t block, bool channel_major);
Value *build_depth_to_space(Builder *b, Value *x, int64_t block, bool channel_major);
