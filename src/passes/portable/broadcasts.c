/* Moves broadcasts after the work that reads them. A mask is then computed once and not for each head and query, and
 * a table that was expanded to the batch can be folded. */
#include "passes/portable/rules.h"

static Value *through_elementwise(Builder *b, const Node *node) {
    Value *inputs[3];
    bool narrower = false;
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = build_narrowed(b, node->inputs[i]);
        narrower |= inputs[i] && !same_shape(inputs[i], node->inputs[i]);
    }
    if (!narrower)
        return NULL;
    return build_broadcast(b, builder_op(b, node->op, node->attrs, node->input_count, inputs),
                           &node->outputs[0]->fact.shape);
}

/* The operand of a broadcast, if each of its extents is known to be either 1 or the result's. */
static Value *repeated_part(Builder *b, Value *value) {
    Value *narrow = build_narrowed(b, value);
    if (!narrow || same_shape(narrow, value))
        return NULL;
    for (int axis = 0; axis < value_rank(value); axis++)
        if (!dim_is(value_extent(narrow, axis), 1) && !dim_same(value_extent(narrow, axis), value_extent(value, axis)))
            return NULL;
    return narrow;
}

static Value *through_transpose(Builder *b, const Node *node) {
    Value *narrow = repeated_part(b, node->inputs[0]);
    return narrow ? build_broadcast(b, BUILD(b, node->op, node->attrs, narrow), &node->outputs[0]->fact.shape) : NULL;
}

static Value *through_slice(Builder *b, const Node *node) {
    Value *narrow = repeated_part(b, node->inputs[0]);
    if (narrow && !dim_is(value_extent(narrow, (int)ATTRS(node, SliceAttrs)->axis), 1))
        narrow = BUILD(b, node->op, node->attrs, narrow);
    return narrow ? build_broadcast(b, narrow, &node->outputs[0]->fact.shape) : NULL;
}

static Value *through_reshape(Builder *b, const Node *node) {
    const Value *y = node->outputs[0];
    Value *narrow = repeated_part(b, node->inputs[0]);
    if (!narrow || y->layout.base != narrow->layout.base)
        return NULL;
    Shape shape = y->fact.shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (dim_is(y->layout.strides[axis], 0))
            shape.at[axis] = DIM(1);
    if (!dim_same(shape_count(&shape), shape_count(&narrow->fact.shape)))
        return NULL;
    return build_broadcast(b, build_reshape(b, narrow, &shape), &y->fact.shape);
}

static Value *through_concat(Builder *b, const Node *node) {
    int joined = (int)ATTRS(node, AxisAttrs)->axis;
    const Shape *full = &node->outputs[0]->fact.shape;
    Shape shape = shape_with_rank(&(Shape){0}, full->rank);
    shape.at[joined] = full->at[joined];
    for (int i = 0; i < node->input_count; i++) {
        const Value *narrow = repeated_part(b, node->inputs[i]);
        if (!narrow)
            return NULL;
        for (int axis = 0; axis < shape.rank; axis++)
            if (!dim_is(value_extent(narrow, axis), 1))
                shape.at[axis] = full->at[axis];
    }
    Value **parts = shape_same(&shape, full) ? NULL : builder_allocate(b, (size_t)node->input_count, sizeof(Value *));
    for (int i = 0; parts && i < node->input_count; i++) {
        shape.at[joined] = value_extent(node->inputs[i], joined);
        parts[i] = build_broadcast(b, build_narrowed(b, node->inputs[i]), &shape);
    }
    return parts ? build_broadcast(b, build_concat(b, joined, node->input_count, parts), full) : NULL;
}

static Value *through_matmul(Builder *b, const Node *node) {
    Value *operands[2];
    if (node_input(node, 2) || node_input(node, 3))
        return NULL;
    for (int side = 0; side < 2; side++) {
        Value *whole = operands[side] = node->inputs[side], *narrow = repeated_part(b, whole);
        int depth_axis = side == 0 ? -1 : -2;
        if (narrow && dim_same(value_extent(narrow, depth_axis), value_extent(whole, depth_axis)))
            operands[side] = narrow;
    }
    if (operands[0] == node->inputs[0] && operands[1] == node->inputs[1])
        return NULL;
    return build_broadcast(b, builder_op(b, &op_matmul, node->attrs, 2, operands), &node->outputs[0]->fact.shape);
}

static Value *through_gather(Builder *b, const Node *node) {
    Value *indices = repeated_part(b, node->inputs[1]);
    return indices ? build_broadcast(b, BUILD(b, node->op, node->attrs, node->inputs[0], indices),
                                     &node->outputs[0]->fact.shape)
                   : NULL;
}

static int line_axis(const Node *node) {
    if (node->op == &op_softmax)
        return (int)ATTRS(node, SoftmaxAttrs)->axis;
    if (node->op == &op_cumulate)
        return (int)ATTRS(node, CumulateAttrs)->axis;
    return node->op == &op_resize ? (int)ATTRS(node, ResizeAttrs)->axis : value_rank(node->inputs[0]) - 1;
}

/* For an op that works on each line along one axis. */
static Value *through_lines(Builder *b, const Node *node) {
    Value *narrow = repeated_part(b, node->inputs[0]);
    if (!narrow)
        return NULL;
    Shape shape = narrow->fact.shape;
    shape.at[line_axis(node)] = value_extent(node->inputs[0], line_axis(node));
    if (shape_same(&shape, &node->inputs[0]->fact.shape))
        return NULL;
    Value *lines = BUILD(b, node->op, node->attrs, build_broadcast(b, narrow, &shape));
    return build_broadcast(b, lines, &node->outputs[0]->fact.shape);
}

const Rule broadcast_rules[] = {
    {&op_map, through_elementwise},
    {&op_cast, through_elementwise},
    {&op_transpose, through_transpose},
    {&op_slice, through_slice},
    {&op_reshape, through_reshape},
    {&op_concat, through_concat},
    {&op_matmul, through_matmul},
    {&op_gather, through_gather},
    {&op_softmax, through_lines},
    {&op_norm, through_lines},
    {&op_cumulate, through_lines},
    {&op_resize, through_lines},
    {NULL, NULL},
};
