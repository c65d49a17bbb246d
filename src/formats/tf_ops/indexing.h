#pragma once

#include "formats/tf_ops/call.h"

Value *tf_build_indices(Builder *b, Value *indices); /* as i32 or i64, which is what the core ops take */
Value *tf_build_gather(Builder *b, Value *x, Value *indices, int axis, int batch_axes);

/* `rows` holds an item of `x` for each of the indices, which may have any shape. */
Value *tf_build_scatter_rows(Builder *b, Value *x, Value *indices, Value *rows, ScatterMode mode);

Value *tf_build_segments(Builder *b, Value *data, Value *ids, Dim count, ScatterMode mode);
Dim tf_largest(Builder *b, Value *x, int64_t least);

/* The i64 places of the `count` largest or smallest along the last axis, in order; of equal ones, the earlier first. */
Value *tf_build_top_places(Builder *b, Value *x, Dim count, bool largest);

Value *tf_build_true_positions(Builder *b, Value *mask); /* an i64 vector, into the flattened mask */

/* `rows` items, each with the extents of `like` from `first_axis` on. */
Shape tf_shape_of_rows(Builder *b, Dim rows, const Value *like, int first_axis);
