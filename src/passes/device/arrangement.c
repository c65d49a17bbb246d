#include "passes/device/arrangement.h"

#include "passes/match/match.h"

#include <string.h>

typedef union AnyAttrs {
    AxisAttrs axis;
    CastAttrs cast;
    CumulateAttrs cumulate;
    MapAttrs map;
    NormAttrs norm;
    PadAttrs pad;
    ReduceAttrs reduce;
    ResizeAttrs resize;
    RotaryAttrs rotary;
    SoftmaxAttrs softmax;
} AnyAttrs;

static AnyAttrs attrs_of(const Node *node) {
    AnyAttrs attrs;
    memcpy(&attrs, node->attrs, node->op->attrs_size);
    return attrs;
}

Arrangement arrangement_in(const Shape *shape, Order order) {
    Shape ordered = shape_in_order(shape, &order);
    return (Arrangement){order, ordered, ordered};
}

Value *build_as_stored(Builder *b, Value *x) {
    return x && is_whole_storage(x) ? build_reshape(b, x->layout.base, &x->fact.shape) : x;
}

Value *build_stored_in_order(Builder *b, Value *x, const Order *order) {
    return build_as_stored(b, build_in_order(b, x, order));
}

bool node_works_on_rows(const Node *node) {
    if (node->op == &op_softmax)
        return ATTRS(node, SoftmaxAttrs)->axis == value_rank(node->inputs[0]) - 1;
    return node->op->flags & OP_ROW_WISE || node_is_row_reduction(node);
}

bool node_works_along_axes(const Node *node) {
    const Op *op = node->op;
    if (op == &op_reduce) /* a position among several axes is counted in their order */
        return ATTRS(node, ReduceAttrs)->function < REDUCE_ARGMIN ||
               __builtin_popcountll((unsigned long long)ATTRS(node, ReduceAttrs)->axes) == 1;
    if (op == &op_gather)
        return value_rank(node->inputs[1]) == 1 && !node->inputs[0]->is_static;
    return op->flags & OP_ANY_AXIS_ORDER;
}

/* An operand in the arrangement's shape, or one that broadcasts to it. NULL if that would take a copy. */
static Value *enter(Builder *b, Value *x, const Arrangement *arrangement) {
    if (dim_is(shape_count(&x->fact.shape), 1))
        return build_reshape(b, x, &(Shape){0});
    x = build_stored_in_order(b, x, &arrangement->order);
    if (!x || shape_same(&arrangement->ordered, &arrangement->shape))
        return x;
    Layout layout = layout_broadcast(x, &arrangement->ordered);
    if (!layout_reshape(&layout, &arrangement->ordered, &arrangement->shape))
        return NULL;
    Shape narrow = arrangement->shape;
    for (int axis = 0; axis < narrow.rank; axis++)
        if (dim_is(layout.strides[axis], 0))
            narrow.at[axis] = DIM(1);
    if (dim_same(shape_count(&narrow), shape_count(&x->fact.shape)))
        return build_as_stored(b, build_reshape(b, x, &narrow));
    return build_reshape(b, build_broadcast(b, x, &arrangement->ordered), &arrangement->shape);
}

static bool keeps_rows(const Node *node, const Arrangement *arrangement) {
    int last = arrangement->order.rank - 1, rank = arrangement->shape.rank;
    bool leaves_axis_for_pairs = node->op != &op_rotary || rank < FR_MAX_RANK;
    return arrangement->order.at[last] == last && rank > 0 && leaves_axis_for_pairs &&
           dim_same(arrangement->shape.at[rank - 1], arrangement->ordered.at[last]);
}

Value *build_arranged(Builder *b, const Node *node, Value *const *inputs, const Arrangement *arrangement) {
    Value *operands[3] = {NULL};
    if (!node_is_elementwise(node) && !keeps_rows(node, arrangement))
        return NULL;
    for (int i = 0; i < node->input_count; i++)
        if (!(operands[i] = enter(b, inputs[i], arrangement)))
            return NULL;
    AnyAttrs attrs = attrs_of(node);
    if (node->op == &op_softmax)
        attrs.softmax.axis = arrangement->shape.rank - 1;
    if (node->op == &op_reduce)
        attrs.reduce.axes = INT64_C(1) << (arrangement->shape.rank - 1);
    if (!node_is_elementwise(node) || dim_is(shape_count(&arrangement->shape), 1))
        operands[0] = build_broadcast(b, operands[0], &arrangement->shape);
    Value *y = builder_op(b, node->op, &attrs, node->input_count, operands);
    Shape ordered = shape_in_order(&node->outputs[0]->fact.shape, &arrangement->order);
    if (!y || !dim_same(shape_count(&y->fact.shape), shape_count(&ordered)))
        return NULL;
    return build_from_order(b, build_reshape(b, y, &ordered), &arrangement->order);
}

static int64_t *axis_of(const Op *op, AnyAttrs *attrs) {
    const Field *field = op->fields;
    while (strcmp(field->name, "axis") != 0)
        field++;
    return (int64_t *)((char *)attrs + field->offset);
}

static AnyAttrs attrs_in_order(const Node *node, const Order *order) {
    AnyAttrs attrs = attrs_of(node);
    if (node->op == &op_pad) {
        attrs.pad.before = shape_in_order(&attrs.pad.before, order);
        attrs.pad.after = shape_in_order(&attrs.pad.after, order);
    } else if (node->op == &op_reduce) {
        attrs.reduce.axes = 0;
        for (int axis = 0; axis < order->rank; axis++)
            attrs.reduce.axes |= (ATTRS(node, ReduceAttrs)->axes >> order->at[axis] & 1) << axis;
    } else {
        int64_t *axis = axis_of(node->op, &attrs);
        *axis = order_inverse(order).at[*axis];
    }
    return attrs;
}

Value *build_along_axes_in_order(Builder *b, const Node *node, Value *const *inputs, const Order *order) {
    Value **operands = builder_allocate(b, (size_t)node->input_count, sizeof(Value *));
    for (int i = 0; operands && i < node->input_count; i++)
        operands[i] = i == 0 || node->op == &op_concat ? build_stored_in_order(b, inputs[i], order) : inputs[i];
    AnyAttrs attrs = attrs_in_order(node, order);
    return operands ? build_from_order(b, builder_op(b, node->op, &attrs, node->input_count, operands), order) : NULL;
}
