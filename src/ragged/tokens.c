#include "ragged/tokens.h"

#include "ops/ops.h"

static TokenAxes normalized(const Batch *batch, TokenAxes axes) {
    if (dim_is(batch->rows, 1))
        axes.row = (Factor){axes.position.axis, dim_mul(axes.position.stride, batch->positions)};
    return axes;
}

TokenAxes token_axes_leading(const Batch *batch, int rank) {
    return normalized(batch, (TokenAxes){{-rank, DIM(1)}, {1 - rank, DIM(1)}});
}

static bool factor_same(Factor a, Factor b) {
    return a.axis == b.axis && dim_same(a.stride, b.stride);
}

bool token_axes_same(const TokenAxes *a, const TokenAxes *b) {
    return factor_same(a->row, b->row) && factor_same(a->position, b->position);
}

static bool begins_with(const Shape *shape, Dim first, Dim second) {
    return shape->rank >= 2 && dim_same(shape->at[0], first) && dim_same(shape->at[1], second);
}

int token_axes_guess(const Batch *batch, const Shape *shape, TokenAxes *guesses) {
    const int first = -shape->rank;
    int count = 0;
    if (begins_with(shape, batch->rows, batch->positions))
        guesses[count++] = token_axes_leading(batch, shape->rank);
    if (begins_with(shape, batch->positions, batch->rows))
        guesses[count++] = normalized(batch, (TokenAxes){{first + 1, DIM(1)}, {first, DIM(1)}});
    if (shape->rank && dim_same(shape->at[0], dim_mul(batch->rows, batch->positions)))
        guesses[count++] = (TokenAxes){{first, batch->positions}, {first, DIM(1)}};
    return count;
}

Shape packed_shape(const Batch *batch, const Shape *shape, const TokenAxes *axes, Dim tokens) {
    Shape packed = *shape;
    Dim *row = &packed.at[shape->rank + axes->row.axis], *position = &packed.at[shape->rank + axes->position.axis];
    *row = dim_div(*row, batch->rows);
    *position = dim_mul(dim_div(*position, batch->positions), tokens);
    return packed;
}

static bool divides(Dim divisor, Dim dim) {
    Dim quotient = dim_div(dim, divisor);
    return dim_is_valid(quotient) && dim_same(dim_mul(quotient, divisor), dim);
}

/* Finds the axis of `to` that holds the whole factor, once `from` is reshaped to it. */
static bool reshape_factor(Factor *factor, Dim extent, const Shape *from, const Shape *to) {
    Dim stride = dim_mul(factor->stride, shape_product(from, from->rank + factor->axis + 1, from->rank));
    for (int axis = 0; axis < to->rank; axis++) {
        Dim inner = shape_product(to, axis + 1, to->rank);
        if (divides(inner, stride) && divides(dim_mul(dim_div(stride, inner), extent), to->at[axis])) {
            *factor = (Factor){axis - to->rank, dim_div(stride, inner)};
            return true;
        }
    }
    return false;
}

static OperandForm through_reshape(const Batch *batch, const Node *node, TokenAxes *axes) {
    const Shape *from = &node->outputs[0]->fact.shape, *to = &node->inputs[0]->fact.shape;
    bool found = reshape_factor(&axes->position, batch->positions, from, to) &&
                 (dim_is(batch->rows, 1) || reshape_factor(&axes->row, batch->rows, from, to));
    *axes = normalized(batch, *axes);
    return found ? OPERAND_PACKED : OPERAND_MIXES;
}

static OperandForm through_transpose(const Node *node, TokenAxes *axes) {
    const Ints *order = &ATTRS(node, TransposeAttrs)->order;
    axes->row.axis = (int)order->at[order->count + axes->row.axis] - order->count;
    axes->position.axis = (int)order->at[order->count + axes->position.axis] - order->count;
    return OPERAND_PACKED;
}

static Dim extent_or_one(const Value *value, int axis) {
    return -axis <= value_rank(value) ? value_extent(value, axis) : DIM(1);
}

static OperandForm through_broadcasting(const Value *result, const Value *operand, const TokenAxes *axes) {
    Dim row = extent_or_one(operand, axes->row.axis), position = extent_or_one(operand, axes->position.axis);
    if (dim_is(row, 1) && dim_is(position, 1))
        return OPERAND_SHARED;
    return dim_same(row, value_extent(result, axes->row.axis)) &&
                   dim_same(position, value_extent(result, axes->position.axis))
               ? OPERAND_PACKED
               : OPERAND_SPREAD;
}

/* A bit for each axis of the result along which the node mixes elements; all of them for an op that is not known. */
static int64_t mixed_axes(const Node *node) {
    const Op *op = node->op;
    if (op->flags & OP_ELEMENTWISE || op == &op_quantize || op == &op_dequantize || op == &op_broadcast ||
        op == &op_copy)
        return 0;
    if (op == &op_reduce)
        return ATTRS(node, ReduceAttrs)->axes;
    if (op == &op_slice)
        return INT64_C(1) << ATTRS(node, SliceAttrs)->axis;
    if (op == &op_concat)
        return INT64_C(1) << ATTRS(node, AxisAttrs)->axis;
    if (op == &op_softmax)
        return INT64_C(1) << ATTRS(node, SoftmaxAttrs)->axis;
    if (op == &op_norm || op == &op_rotary || op == &op_block_matmul ||
        (op == &op_matmul && value_rank(node->inputs[1]) == 2))
        return INT64_C(1) << (value_rank(node->outputs[0]) - 1);
    return -1;
}

/* A product's matrix, with what belongs to it: its axes do not line up with the result's. */
static bool is_matrix(const Node *node, int input) {
    return (node->op == &op_matmul && input % 2 == 1) || (node->op == &op_block_matmul && input > 0);
}

OperandForm operand_form(const Batch *batch, const Node *node, const TokenAxes *axes, int input, TokenAxes *own) {
    *own = *axes;
    if (node->op == &op_reshape)
        return through_reshape(batch, node, own);
    if (node->op == &op_transpose)
        return through_transpose(node, own);
    const int rank = value_rank(node->outputs[0]);
    if (mixed_axes(node) & (INT64_C(1) << (rank + axes->row.axis) | INT64_C(1) << (rank + axes->position.axis)))
        return OPERAND_MIXES;
    if (!node->inputs[input] || is_matrix(node, input))
        return OPERAND_SHARED;
    return through_broadcasting(node->outputs[0], node->inputs[input], axes);
}
