/* Ops that are strided copies: copy, assign and concat. */
#include "ops/loops.h"
#include "ops/rules.h"

static void infer_copy(Builder *b, const Node *node) {
    builder_result_fact(b, &node->inputs[0]->fact, NULL);
}

static fr_status evaluate_copy(Evaluation *e) {
    tensor_copy(&e->out[0], &e->in[0]);
    return FR_OK;
}

const Op op_copy = {
    .name = "copy",
    .flags = OP_ANY_STRIDES | OP_IMPURE | OP_MOVES_DATA,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer_copy,
    .evaluate = evaluate_copy,
};

static void infer_assign(Builder *b, const Node *node) {
    const Value *target = node->inputs[0], *value = node->inputs[1];
    if (check_type(b, value, value_type(target), "an assigned value") &&
        require_shape(b, value, &target->fact.shape, "an assigned value must have its target's shape"))
        builder_result_fact(b, &target->fact, NULL);
}

static fr_status evaluate_assign(Evaluation *e) {
    tensor_copy(&e->out[0], &e->in[1]);
    return FR_OK;
}

static int assign_in_place(const Node *node, int index) {
    (void)node;
    return index == 0 ? 0 : -1;
}

const Op op_assign = {
    .name = "assign",
    .flags = OP_ANY_STRIDES | OP_IMPURE,
    .min_inputs = 2,
    .max_inputs = 2,
    .infer = infer_assign,
    .evaluate = evaluate_assign,
    .in_place = assign_in_place,
};

static void infer_concat(Builder *b, const Node *node) {
    const Value *first = node->inputs[0];
    int64_t joined = ATTRS(node, AxisAttrs)->axis;
    int count = node_own_input_count(node), rank = value_rank(first);
    if (!check_axis(b, joined, first) || !check_present(b, node, 0, count))
        return;
    Shape shape = first->fact.shape;
    for (int i = 1; i < count; i++) {
        const Value *part = node->inputs[i];
        if (!check_type(b, part, value_type(first), "each part") || !check_ranks(b, part, rank, rank, "each part"))
            return;
        for (int axis = 0; axis < rank; axis++)
            shape.at[axis] = axis == joined ? dim_add(shape.at[axis], value_extent(part, axis))
                                            : builder_unify(b, shape.at[axis], value_extent(part, axis),
                                                            "the parts of a concat must agree on the other axes");
    }
    result_like(b, first, &shape);
}

static fr_status evaluate_concat(Evaluation *e) {
    int axis = (int)ATTRS(e->node, AxisAttrs)->axis;
    int64_t start = 0;
    for (int i = 0; i < node_own_input_count(e->node); i++) {
        Tensor place = slice_view(&e->out[0], axis, start, e->in[i].shape[axis]);
        tensor_copy(&place, &e->in[i]);
        start += e->in[i].shape[axis];
    }
    return FR_OK;
}

static Value *simplify_concat(Builder *b, const Node *node) {
    Value *simpler = simplify_to_dims(b, node);
    if (simpler)
        return simpler;
    int axis = (int)ATTRS(node, AxisAttrs)->axis, count = 0;
    for (int i = 0; i < node->input_count; i++)
        count += !dim_is(value_extent(node->inputs[i], axis), 0);
    if (count == node->input_count && count > 1)
        return NULL;
    Value **parts = (Value **)builder_allocate(b, (size_t)count + 1, sizeof(Value *));
    if (!parts)
        return NULL;
    parts[0] = node->inputs[0];
    for (int i = 0, kept = 0; i < node->input_count; i++)
        if (!dim_is(value_extent(node->inputs[i], axis), 0))
            parts[kept++] = node->inputs[i];
    return build_reshape(b, count > 1 ? build_concat(b, axis, count, parts) : parts[0], result_shape(node));
}

const Op op_concat = {
    .name = "concat",
    .flags = OP_ANY_STRIDES | OP_MOVES_DATA | OP_ANY_AXIS_ORDER | OP_PASSES_ORDER,
    .min_inputs = 1,
    .max_inputs = -1,
    OP_ATTRS(AxisAttrs, FIELD(AxisAttrs, axis, FIELD_INT)),
    .infer = infer_concat,
    .evaluate = evaluate_concat,
    .simplify = simplify_concat,
};
