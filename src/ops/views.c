/* Ops that change strides and move nothing. */
#include "ops/loops.h"
#include "ops/rules.h"

#define VIEW_OP .min_inputs = 1, .max_inputs = 1

static void infer_reshape(Builder *b, const Node *node) {
    const Value *x = node->inputs[0];
    const Shape *shape = &ATTRS(node, ShapeAttrs)->shape;
    Dim before = shape_count(&x->fact.shape), after = shape_count(shape);
    bool may_match = !dim_is_constant(before) || !dim_is_constant(after) || before.value == after.value;
    if (BUILDER_CHECK(b, may_match, "%s cannot be reshaped to %s", fact_label(&x->fact).chars,
                      shape_label(shape).chars) &&
        builder_require_equal(b, before, after, "a reshape must keep the number of elements"))
        result_like(b, x, shape);
}

/* Neighbouring axes that one stride walks. */
typedef struct Stretch {
    Dim extent, stride;
} Stretch;

/* Innermost first. There is always at least one. */
static int find_stretches(const Shape *shape, const Layout *layout, Stretch *stretches) {
    int count = 0;
    stretches[0] = (Stretch){DIM(1), DIM(1)};
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        Stretch next = {shape->at[axis], layout->strides[axis]}, *last = &stretches[count ? count - 1 : 0];
        if (dim_is(next.extent, 1))
            continue;
        if (count > 0 && dim_same(next.stride, dim_mul(last->stride, last->extent)))
            last->extent = dim_mul(last->extent, next.extent);
        else
            stretches[count++] = next;
    }
    return count ? count : 1;
}

/* Strides exist if no new axis straddles two stretches. The outermost needs no check, since the counts are equal. */
static bool view_reshape(const Node *node, Layout *layout) {
    const Shape *shape = &ATTRS(node, ShapeAttrs)->shape;
    Stretch stretches[FR_MAX_RANK] = {{DIM(1), DIM(1)}};
    int count = dim_is(shape_count(shape), 0) ? 1 : find_stretches(&node->inputs[0]->fact.shape, layout, stretches);
    Layout reshaped = {.base = layout->base, .offset = layout->offset};
    int current = 0;
    Dim covered = DIM(1);
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        reshaped.strides[axis] = dim_mul(stretches[current].stride, covered);
        covered = dim_mul(covered, shape->at[axis]);
        if (current + 1 < count && dim_same(covered, stretches[current].extent)) {
            current++;
            covered = DIM(1);
        }
    }
    if (current + 1 < count)
        return false;
    *layout = reshaped;
    return true;
}

/* For when no strides express it. */
static fr_status evaluate_reshape(Evaluation *e) {
    Tensor as_input = tensor_over(e->in[0].type, e->in[0].rank, e->in[0].shape, e->out[0].data);
    tensor_copy(&as_input, &e->in[0]);
    return FR_OK;
}

/* For reshape and broadcast, each of which overrides an earlier one of its kind. */
static Value *simplify_to_shape(Builder *b, const Node *node) {
    Value *x = node->inputs[0];
    if (shape_same(&x->fact.shape, result_shape(node)))
        return x;
    const Node *inner = value_made_by(x, node->op);
    if (inner)
        return BUILD(b, node->op, node->attrs, inner->inputs[0]);
    return simplify_to_dims(b, node);
}

const Op op_reshape = {
    .name = "reshape",
    .flags = OP_ANY_STRIDES | OP_MOVES_DATA,
    VIEW_OP,
    OP_ATTRS(ShapeAttrs, FIELD(ShapeAttrs, shape, FIELD_SHAPE)),
    .infer = infer_reshape,
    .evaluate = evaluate_reshape,
    .view = view_reshape,
    .simplify = simplify_to_shape,
};

static void infer_broadcast(Builder *b, const Node *node) {
    const Shape *shape = &ATTRS(node, ShapeAttrs)->shape;
    if (require_broadcasts_to(b, node->inputs[0], shape, "a broadcast extent must be 1 or the wanted one"))
        result_like(b, node->inputs[0], shape);
}

static bool view_broadcast(const Node *node, Layout *layout) {
    const Shape *from = &node->inputs[0]->fact.shape, *to = &ATTRS(node, ShapeAttrs)->shape;
    Layout old = *layout;
    for (int axis = 0; axis < to->rank; axis++) {
        int own = axis - (to->rank - from->rank);
        if (own < 0)
            layout->strides[axis] = DIM(0);
        else if (dim_same(from->at[own], to->at[axis]))
            layout->strides[axis] = old.strides[own];
        else
            layout->strides[axis] = dim_mul(old.strides[own], dim_sub(DIM(1), dim_equal(from->at[own], DIM(1))));
    }
    return true;
}

static Value *simplify_broadcast(Builder *b, const Node *node) {
    Value *x = node->inputs[0];
    const Shape *shape = result_shape(node);
    int added = shape->rank - value_rank(x);
    bool repeats = false;
    for (int axis = 0; axis < shape->rank; axis++)
        repeats |= !dim_same(shape->at[axis], axis < added ? DIM(1) : value_extent(x, axis - added));
    return repeats ? simplify_to_shape(b, node) : build_reshape(b, x, shape);
}

const Op op_broadcast = {
    .name = "broadcast",
    .flags = OP_MOVES_DATA,
    VIEW_OP,
    OP_ATTRS(ShapeAttrs, FIELD(ShapeAttrs, shape, FIELD_SHAPE)),
    .infer = infer_broadcast,
    .view = view_broadcast,
    .simplify = simplify_broadcast,
};

static void infer_transpose(Builder *b, const Node *node) {
    const Value *x = node->inputs[0];
    const Ints *order = &ATTRS(node, TransposeAttrs)->order;
    if (!BUILDER_CHECK(b, order->count == value_rank(x), "an order of %d axes cannot transpose %s", order->count,
                       fact_label(&x->fact).chars))
        return;
    Shape shape = {.rank = order->count};
    unsigned seen = 0;
    for (int axis = 0; axis < order->count; axis++) {
        int64_t source = order->at[axis];
        if (!check_axis(b, source, x) ||
            !BUILDER_CHECK(b, !(seen >> source & 1), "the order names axis %d twice", (int)source))
            return;
        seen |= 1U << source;
        shape.at[axis] = value_extent(x, (int)source);
    }
    result_like(b, x, &shape);
}

static bool view_transpose(const Node *node, Layout *layout) {
    const Ints *order = &ATTRS(node, TransposeAttrs)->order;
    Layout old = *layout;
    for (int axis = 0; axis < order->count; axis++)
        layout->strides[axis] = old.strides[order->at[axis]];
    return true;
}

static Value *simplify_transpose(Builder *b, const Node *node) {
    const Ints *order = &ATTRS(node, TransposeAttrs)->order;
    const Node *inner = value_made_by(node->inputs[0], &op_transpose);
    TransposeAttrs combined = {*order};
    bool moves = false;
    for (int axis = 0; axis < order->count; axis++) {
        moves |= order->at[axis] != axis;
        if (inner)
            combined.order.at[axis] = ATTRS(inner, TransposeAttrs)->order.at[order->at[axis]];
    }
    if (!moves)
        return node->inputs[0];
    return inner ? BUILD(b, &op_transpose, &combined, inner->inputs[0]) : simplify_to_dims(b, node);
}

const Op op_transpose = {
    .name = "transpose",
    .flags = OP_MOVES_DATA,
    VIEW_OP,
    OP_ATTRS(TransposeAttrs, FIELD(TransposeAttrs, order, FIELD_INTS)),
    .infer = infer_transpose,
    .view = view_transpose,
    .simplify = simplify_transpose,
};

/* The step does not matter to a slice that takes at most one element, and exporters leave huge ones there. */
static Dim slice_step(const SliceAttrs *attrs) {
    return DIM(dim_highest(attrs->count) <= 1 ? 1 : attrs->step);
}

static void require_slice_inside(Builder *b, const SliceAttrs *attrs, Dim extent) {
    Dim last = dim_add(attrs->start, dim_mul(dim_sub(attrs->count, DIM(1)), slice_step(attrs)));
    Dim low = attrs->step > 0 ? attrs->start : last, end = dim_add(attrs->step > 0 ? last : attrs->start, DIM(1));
    Dim takes_any = dim_less(DIM(0), attrs->count); /* an empty slice may start anywhere */
    if (!dim_is_valid(low) || dim_lowest(low) < 0)
        builder_require_at_most(b, DIM(0), dim_mul(takes_any, low), "a slice must not reach before its axis");
    Dim room = dim_sub(extent, end);
    if (!dim_is_valid(room) || dim_lowest(room) < 0)
        builder_require_at_most(b, dim_mul(takes_any, end), extent, "a slice must not reach past its axis");
}

static void infer_slice(Builder *b, const Node *node) {
    const Value *x = node->inputs[0];
    const SliceAttrs *attrs = node->attrs;
    if (!check_axis(b, attrs->axis, x) || !BUILDER_CHECK(b, attrs->step != 0, "a slice's step must not be zero"))
        return;
    Shape shape = x->fact.shape;
    require_slice_inside(b, attrs, shape.at[attrs->axis]);
    shape.at[attrs->axis] = attrs->count;
    result_like(b, x, &shape);
}

static bool view_slice(const Node *node, Layout *layout) {
    const SliceAttrs *attrs = node->attrs;
    Dim *stride = &layout->strides[attrs->axis];
    if (!dim_is(attrs->count, 0))
        layout->offset = dim_add(layout->offset, dim_mul(attrs->start, *stride));
    *stride = dim_mul(*stride, slice_step(attrs));
    return true;
}

/* The part of a concat that the slice is, if there is one. */
static Value *sliced_part(const SliceAttrs *attrs, const Node *concat) {
    if (concat->epilogue || ATTRS(concat, AxisAttrs)->axis != attrs->axis || !dim_is(slice_step(attrs), 1))
        return NULL;
    Dim start = DIM(0);
    for (int i = 0; i < concat->input_count; i++) {
        Dim extent = value_extent(concat->inputs[i], (int)attrs->axis);
        if (dim_same(start, attrs->start) && dim_same(extent, attrs->count))
            return concat->inputs[i];
        start = dim_add(start, extent);
    }
    return NULL;
}

static Value *slice_of_slice(Builder *b, const SliceAttrs *outer, const Node *inner) {
    const SliceAttrs *first = inner->attrs;
    Dim start = dim_add(first->start, dim_mul(outer->start, slice_step(first)));
    Dim step = dim_mul(slice_step(first), slice_step(outer));
    if (first->axis != outer->axis || !dim_is_valid(start) || !dim_is_valid(step))
        return NULL;
    return build_slice(b, inner->inputs[0], (int)outer->axis, start, outer->count, step.value);
}

static Value *simplify_slice(Builder *b, const Node *node) {
    const SliceAttrs *attrs = node->attrs;
    Value *x = node->inputs[0], *simpler = simplify_to_dims(b, node);
    if (simpler)
        return simpler;
    if (dim_is(attrs->start, 0) && dim_is(slice_step(attrs), 1) && shape_same(&x->fact.shape, result_shape(node)))
        return x;
    if (value_made_by(x, &op_concat) && (simpler = sliced_part(attrs, x->producer)))
        return build_reshape(b, simpler, result_shape(node));
    return value_made_by(x, &op_slice) ? slice_of_slice(b, attrs, x->producer) : NULL;
}

const Op op_slice = {
    .name = "slice",
    .flags = OP_MOVES_DATA | OP_PASSES_ORDER,
    VIEW_OP,
    OP_ATTRS(SliceAttrs, FIELD(SliceAttrs, axis, FIELD_INT), FIELD(SliceAttrs, start, FIELD_DIM),
             FIELD(SliceAttrs, count, FIELD_DIM), FIELD(SliceAttrs, step, FIELD_INT)),
    .infer = infer_slice,
    .view = view_slice,
    .simplify = simplify_slice,
};

static void infer_frames(Builder *b, const Node *node) {
    const Value *x = node->inputs[0];
    const FramesAttrs *attrs = node->attrs;
    if (!check_axis(b, attrs->axis, x) || !check_result_rank(b, value_rank(x) + 1) ||
        !BUILDER_CHECK(b, attrs->size > 0 && attrs->step > 0, "a frame's size and step must be positive"))
        return;
    int axis = (int)attrs->axis;
    if (!builder_require_at_most(b, DIM(attrs->size), value_extent(x, axis), "a frame must fit in its axis"))
        return;
    Shape shape = {0};
    shape_append(&shape, &x->fact.shape, 0, axis);
    Dim frames = dim_add(dim_div(dim_sub(value_extent(x, axis), DIM(attrs->size)), DIM(attrs->step)), DIM(1));
    shape_append(&shape, &(Shape){2, {frames, DIM(attrs->size)}}, 0, 2);
    shape_append(&shape, &x->fact.shape, axis + 1, value_rank(x));
    result_like(b, x, &shape);
}

static bool view_frames(const Node *node, Layout *layout) {
    const FramesAttrs *attrs = node->attrs;
    for (int axis = value_rank(node->inputs[0]); axis > attrs->axis; axis--)
        layout->strides[axis] = layout->strides[axis - 1];
    layout->strides[attrs->axis] = dim_mul(layout->strides[attrs->axis], DIM(attrs->step));
    return true;
}

const Op op_frames = {
    .name = "frames",
    .flags = OP_MOVES_DATA,
    VIEW_OP,
    OP_ATTRS(FramesAttrs, FIELD(FramesAttrs, axis, FIELD_INT), FIELD(FramesAttrs, size, FIELD_INT),
             FIELD(FramesAttrs, step, FIELD_INT)),
    .infer = infer_frames,
    .view = view_frames,
};
