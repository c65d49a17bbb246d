/* Views, and ops that move elements without computing on them. All take any type. Axes are never negative. */
#pragma once

#include "graph/op.h"

typedef struct ShapeAttrs {
    Shape shape;
} ShapeAttrs;
extern const Op op_reshape;   /* a view */
extern const Op op_broadcast; /* a view, by NumPy's rule, to exactly `shape` */

/* A view. Result axis i is input axis order[i]. */
typedef struct TransposeAttrs {
    Ints order;
} TransposeAttrs;
extern const Op op_transpose;

/* A view of `count` elements from `start`, `step` apart. The step may be negative; all must lie inside the axis. */
typedef struct SliceAttrs {
    int64_t axis;
    Dim start, count;
    int64_t step;
} SliceAttrs;
extern const Op op_slice;

/* A view of overlapping frames: an axis of extent n becomes the two axes [(n - size) / step + 1, size]. */
typedef struct FramesAttrs {
    int64_t axis, size, step;
} FramesAttrs;
extern const Op op_frames;

extern const Op op_copy; /* the input, dense, in storage of its own; never simplified away or merged */

/* Inputs: a slot's value and a value of its shape, which overwrites it in place. Added by the runtime. */
extern const Op op_assign;

typedef struct AxisAttrs {
    int64_t axis;
} AxisAttrs;
extern const Op op_concat;

typedef enum PadMode { PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_SYMMETRIC, PAD_WRAP } PadMode;

/* Inputs: x, and optionally the scalar to fill with (else zero). Amounts are not negative: crop with a slice. */
typedef struct PadAttrs {
    Shape before, after;
    PadMode mode;
} PadAttrs;
extern const Op op_pad;

/* [..., T, R] to [..., T, length]: y[..., i, k] = x[..., i, offset + k - i], or zero outside the row. */
typedef struct DiagGatherAttrs {
    Dim offset, length;
} DiagGatherAttrs;
extern const Op op_diag_gather;

/* Indices below are i32 or i64, and a negative one counts from the end. One that is still out of range is an
 * FR_INVALID_INPUT on the host; on a GPU it reads zero or writes nothing. */

/* Inputs: data, indices. As ONNX's Gather and GatherElements, with AxisAttrs. */
extern const Op op_gather;
extern const Op op_gather_elements;

typedef struct GatherNdAttrs {
    int64_t batch_axes;
} GatherNdAttrs;
extern const Op op_gather_nd;

typedef enum ScatterMode { SCATTER_REPLACE, SCATTER_ADD, SCATTER_MUL, SCATTER_MIN, SCATTER_MAX } ScatterMode;

/* Inputs: data, indices, updates, applied in row-major order. As in ONNX; scatter_nd ignores the axis. */
typedef struct ScatterAttrs {
    int64_t axis;
    ScatterMode mode;
    bool in_any_order; /* where updates that replace meet, any one of them will do */
} ScatterAttrs;
extern const Op op_scatter_elements;
extern const Op op_scatter_nd;
