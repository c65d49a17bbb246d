#include "ops/loops.h"
#include "ops/rules.h"
#include "tensor/boxed.h"

static void infer_pad(Builder *b, const Node *node) {
    const PadAttrs *attrs = node->attrs;
    const Value *x = node->inputs[0], *fill = node_input(node, 1);
    if (!BUILDER_CHECK(b, attrs->before.rank == value_rank(x) && attrs->after.rank == value_rank(x),
                       "padding needs two amounts for each axis of %s", fact_label(&x->fact).chars) ||
        !BUILDER_CHECK(b, type_is_number_or_bool(value_type(x)) || value_type(x) == FR_STRING, "%s cannot be padded",
                       fact_label(&x->fact).chars))
        return;
    if (fill && !(check_type(b, fill, value_type(x), "the fill") && check_ranks(b, fill, 0, 0, "the fill")))
        return;
    Shape shape = x->fact.shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        Dim before = attrs->before.at[axis], after = attrs->after.at[axis], added = dim_add(before, after);
        builder_require_at_most(b, DIM(0), before, "padding must not be negative");
        builder_require_at_most(b, DIM(0), after, "padding must not be negative");
        if (attrs->mode != PAD_CONSTANT)
            builder_require_at_most(b, dim_min(added, DIM(1)), shape.at[axis], "padding cannot repeat an empty axis");
        shape.at[axis] = dim_add(shape.at[axis], added);
    }
    result_like(b, x, &shape);
}

static int64_t floor_mod(int64_t x, int64_t period) {
    return (x % period + period) % period;
}

/* The element that stands at a position outside [0, extent). */
static int64_t source_of(PadMode mode, int64_t position, int64_t extent) {
    if (mode == PAD_EDGE || extent == 1)
        return clamp_i64(position, 0, extent - 1);
    if (mode == PAD_WRAP)
        return floor_mod(position, extent);
    int64_t period = mode == PAD_REFLECT ? 2 * extent - 2 : 2 * extent, phase = floor_mod(position, period);
    return phase < extent ? phase : period - phase - (mode == PAD_SYMMETRIC);
}

/* Fills positions [first, end) of an axis, whose `extent` elements from `before` are in place. */
static void fill_margin(const Evaluation *e, const Tensor *y, int axis, int64_t before, int64_t first, int64_t end) {
    static const union {
        String string;
        char room[sizeof(String) + 1];
    } empty;
    PadMode mode = ATTRS(e->node, PadAttrs)->mode;
    if (mode == PAD_CONSTANT) {
        const String *no_text = &empty.string;
        Scalar zero = {0};
        Tensor blank = tensor_over(y->type, 0, NULL, y->type == FR_STRING ? (void *)&no_text : &zero);
        const Tensor *given = optional_input(e, 1);
        Tensor margin = slice_view(y, axis, first, end - first);
        Tensor fill = broadcast_view(given ? given : &blank, margin.rank, margin.shape);
        tensor_copy(&margin, &fill);
        return;
    }
    for (int64_t at = first; at < end; at++) {
        Tensor to = slice_view(y, axis, at, 1);
        Tensor from = slice_view(y, axis, before + source_of(mode, at - before, e->in[0].shape[axis]), 1);
        tensor_copy(&to, &from);
    }
}

static fr_status evaluate_pad(Evaluation *e) {
    const Tensor *x = &e->in[0];
    if (tensor_count(&e->out[0]) == 0)
        return FR_OK;
    /* grown[axis] is the part of the result that has the input's extents on the axes before that one. */
    Tensor grown[FR_MAX_RANK + 1] = {e->out[0]};
    int64_t before[FR_MAX_RANK] = {0};
    for (int axis = 0; axis < x->rank; axis++) {
        before[axis] = dim_evaluate(ATTRS(e->node, PadAttrs)->before.at[axis], e->symbols);
        grown[axis + 1] = slice_view(&grown[axis], axis, before[axis], x->shape[axis]);
    }
    tensor_copy(&grown[x->rank], x);
    for (int axis = x->rank - 1; axis >= 0; axis--) {
        fill_margin(e, &grown[axis], axis, before[axis], 0, before[axis]);
        fill_margin(e, &grown[axis], axis, before[axis], before[axis] + x->shape[axis], grown[axis].shape[axis]);
    }
    return FR_OK;
}

static bool pads_axis(const PadAttrs *attrs, int axis) {
    return !dim_is(attrs->before.at[axis], 0) || !dim_is(attrs->after.at[axis], 0);
}

static Value *build_blank(Builder *b, fr_type type) {
    if (type != FR_STRING)
        return build_real(b, type, 0);
    const String *empty = builder_allocate(b, 1, sizeof(String) + 1);
    Tensor tensor = tensor_over(FR_STRING, 0, NULL, (void *)&empty);
    return builder_tensor(b, &tensor);
}

static Value *concat_fill(Builder *b, Value *x, int axis, Dim before, Dim after, Value *fill) {
    Shape head = x->fact.shape, tail = x->fact.shape;
    head.at[axis] = before;
    tail.at[axis] = after;
    Value *parts[] = {build_broadcast(b, fill, &head), x, build_broadcast(b, fill, &tail)};
    return build_concat(b, axis, 3, parts);
}

/* source_of, for every position of the padded axis. */
static Value *build_sources(Builder *b, PadMode mode, Dim extent, Dim before, Dim padded) {
    Value *position = build_iota(b, FR_I64, &(Shape){1, {padded}}, 0);
    position = build_sub(b, position, build_dim(b, FR_I64, before));
    if (mode == PAD_EDGE) {
        position = build_with(b, MAP_MAX, position, 0);
        return build_binary(b, MAP_MIN, position, build_dim(b, FR_I64, dim_sub(extent, DIM(1))));
    }
    Dim period = mode == PAD_WRAP ? extent : dim_sub(dim_mul(DIM(2), extent), DIM(mode == PAD_REFLECT ? 2 : 0));
    Value *phase = build_binary(b, MAP_MOD, position, build_dim(b, FR_I64, dim_max(period, DIM(1))));
    if (mode == PAD_WRAP)
        return phase;
    Value *turn = build_dim(b, FR_I64, dim_sub(period, DIM(mode == PAD_SYMMETRIC)));
    return build_binary(b, MAP_MIN, phase, build_sub(b, turn, phase));
}

static void expand_pad(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    const PadAttrs *attrs = node->attrs;
    Value *x = inputs[0], *fill = node_input(node, 1) ? inputs[1] : build_blank(b, result_type(node));
    for (int axis = attrs->before.rank - 1; axis >= 0 && !builder_failed(b); axis--) {
        Dim before = attrs->before.at[axis], padded = result_shape(node)->at[axis];
        if (!pads_axis(attrs, axis))
            continue;
        if (attrs->mode == PAD_CONSTANT)
            x = concat_fill(b, x, axis, before, attrs->after.at[axis], fill);
        else
            x = build_gather(b, x, build_sources(b, attrs->mode, value_extent(x, axis), before, padded), axis);
    }
    results[0] = x;
}

static Value *simplify_pad(Builder *b, const Node *node) {
    for (int axis = 0; axis < value_rank(node->inputs[0]); axis++)
        if (pads_axis(node->attrs, axis))
            return simplify_to_dims(b, node);
    return node->inputs[0];
}

static const char *const mode_names[] = {"constant", "edge", "reflect", "symmetric", "wrap", NULL};

const Op op_pad = {
    .name = "pad",
    .flags = OP_ANY_STRIDES | OP_MOVES_DATA | OP_ANY_AXIS_ORDER | OP_PASSES_ORDER,
    .min_inputs = 1,
    .max_inputs = 2,
    OP_ATTRS(PadAttrs, FIELD(PadAttrs, before, FIELD_SHAPE), FIELD(PadAttrs, after, FIELD_SHAPE),
             ENUM_FIELD(PadAttrs, mode, mode_names)),
    .infer = infer_pad,
    .evaluate = evaluate_pad,
    .expand = expand_pad,
    .simplify = simplify_pad,
};
