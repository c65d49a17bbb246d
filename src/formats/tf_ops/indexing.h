#pragma once

#include "formats/tf_ops/call.h"

Value *tf_build_indices(Builder *b, Value *indices); /* as i32 or i64, which is what the core ops take */
Value *tf_build_gather(Builder *b, Value *x, Value *indices, int axis, int batch_axes);

/* `rows` holds an item of `x` for each of the indices, which may have any shape. */
Value *tf_build_scatter_rows(Builder *b, Value *x, Value *indices, Value *rows, ScatterMode mode);

Value *tf_build_true_positions(Builder *b, Value *mask); /* an i64 vector, into the flattened mask */

/* `rows` items, each with the extents of `like` from `first_axis` on. */
Shape tf_shape_of_rows(Builder *b, Dim rows, const Value *like, int first_axis);
