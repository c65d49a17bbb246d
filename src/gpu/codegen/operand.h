/* A strided view with symbolic extents, of memory that a launch will be given. */
#pragma once

#include "graph/graph.h"

typedef enum Home { HOME_INPUT, HOME_OUTPUT, HOME_SCRATCH, HOME_BUFFER, HOME_STATUS } Home;

typedef struct Operand {
    fr_type type;
    Shape shape;
    Dim strides[FR_MAX_RANK]; /* in elements */
    Home home;
    int index;        /* among the call's inputs or outputs */
    Buffer *buffer;   /* HOME_BUFFER: the kernel's own, such as packed weights. A stage that names it retains it */
    Dim shift;        /* in bytes, from the home's first element to this view's */
    Dim misalignment; /* the home's first element lies so many bytes past some multiple of 16 */
    bool is_constant; /* no kernel writes it, so it may be read before WAIT_FOR_INPUTS */
} Operand;

Operand operand_input(const Node *node, int index); /* counting the epilogue's inputs too */
Operand operand_output(const Node *node, int index);
Operand operand_dense(fr_type type, const Shape *shape, Home home);
Operand operand_of_buffer(fr_type type, const Shape *shape, Buffer *buffer); /* dense and constant */

/* Views. */
Operand operand_slice(const Operand *operand, int axis, Dim start, Dim count);
Operand operand_axes(const Operand *operand, int first_axis, int end_axis); /* the others stay at position 0 */
Operand operand_move_axis(const Operand *operand, int from, int to);
Operand operand_broadcast(const Operand *operand, const Shape *shape); /* by NumPy's rule */

fr_type type_of_bits(size_t bytes);              /* the unsigned integer of that size */
Operand operand_as_bits(const Operand *operand); /* the unsigned integers of its size, for moving it unchanged */

/* Drops axes of extent 1 and joins neighbours that one stride can walk. Row-major positions keep their elements. */
Operand operand_merged(const Operand *operand);
Operand operand_merged_from(const Operand *operand, int first_axis); /* earlier axes stay as they are */

static inline Dim operand_extent(const Operand *operand, int axis) { /* a negative axis counts from the end */
    return operand->shape.at[axis < 0 ? axis + operand->shape.rank : axis];
}

static inline Dim operand_stride(const Operand *operand, int axis) {
    return operand->strides[axis < 0 ? axis + operand->shape.rank : axis];
}
