/* Zero padding that need not be made: before a convolution, and in the skew of relative-position attention. */
#include "passes/portable/rules.h"

static bool is_zero(const Value *value) {
    return is_number(value, 0);
}

/* A pad with zeros, or a concat with them. Returns what is padded. */
static Value *match_zero_padding(const Value *value, PadAttrs *pad) {
    const Node *node = value_made_by(value, &op_pad);
    if (node) {
        *pad = *ATTRS(node, PadAttrs);
        return pad->mode == PAD_CONSTANT && (!node_input(node, 1) || is_zero(node->inputs[1])) ? node->inputs[0] : NULL;
    }
    node = value_made_by(value, &op_concat);
    for (int side = 0; node && node->input_count == 2 && side < 2; side++) {
        if (!is_zero(node->inputs[side]))
            continue;
        int axis = (int)ATTRS(node, AxisAttrs)->axis;
        *pad = (PadAttrs){.before.rank = value_rank(value), .after.rank = value_rank(value)};
        (side == 0 ? &pad->before : &pad->after)->at[axis] = value_extent(node->inputs[side], axis);
        return node->inputs[1 - side];
    }
    return NULL;
}

static bool is_padded(const PadAttrs *pad, int axis) {
    return !dim_is(pad->before.at[axis], 0) || !dim_is(pad->after.at[axis], 0);
}

static Value *padded_conv(Builder *b, const Node *node) {
    const Node *transpose = value_made_by(node->inputs[0], &op_transpose);
    PadAttrs pad;
    Value *x = match_zero_padding((transpose ? transpose : node)->inputs[0], &pad);
    if (!x || !type_is_float(value_type(x)))
        return NULL;
    ConvAttrs attrs = *ATTRS(node, ConvAttrs);
    for (int axis = 0; axis < value_rank(x); axis++) {
        int source = transpose ? (int)ATTRS(transpose, TransposeAttrs)->order.at[axis] : axis;
        if (!is_padded(&pad, source))
            continue;
        if (axis == 0 || axis == value_rank(x) - 1)
            return NULL;
        attrs.window.before.at[axis - 1] = dim_add(attrs.window.before.at[axis - 1], pad.before.at[source]);
        attrs.window.after.at[axis - 1] = dim_add(attrs.window.after.at[axis - 1], pad.after.at[source]);
    }
    return BUILD(b, &op_conv, &attrs, transpose ? BUILD(b, &op_transpose, transpose->attrs, x) : x, node->inputs[1]);
}

static bool is_at_most(Dim a, Dim b) {
    return dim_lowest(dim_sub(b, a)) >= 0;
}

/* However it was reshaped and sliced, the skew is a view of the padded scores whose rows lie one element closer than
 * theirs do. It is a diag_gather as long as a row strays no further than into its neighbour's zeros. */
static Value *skew(Builder *b, const Node *node) {
    const Value *y = node->outputs[0], *padded = y->layout.base;
    int rank = value_rank(y), last = rank - 1;
    PadAttrs pad;
    Value *x = node_is_view(node) && rank >= 2 && value_rank(padded) == rank ? match_zero_padding(padded, &pad) : NULL;
    if (!x || !dim_is(y->layout.strides[last], 1))
        return NULL;
    for (int axis = 0; axis < last; axis++) {
        Dim stride = dim_sub(padded->layout.strides[axis], DIM(axis == last - 1));
        if (is_padded(&pad, axis) || !dim_same(value_extent(y, axis), value_extent(x, axis)) ||
            (!dim_is(value_extent(y, axis), 1) && !dim_same(y->layout.strides[axis], stride)))
            return NULL;
    }
    Dim start = y->layout.offset, length = value_extent(y, last);
    if (dim_is(value_extent(y, -2), 1) ||
        !is_at_most(value_extent(y, -2), dim_add(dim_add(start, pad.after.at[last]), DIM(1))) ||
        !is_at_most(dim_add(start, length), dim_add(value_extent(padded, last), pad.before.at[last])))
        return NULL;
    return BUILD(b, &op_diag_gather, (&(DiagGatherAttrs){dim_sub(start, pad.before.at[last]), length}), x);
}

/* Short rows are a diag_gather already before the skew's last slice. */
static Value *sliced_skew(Builder *b, const Node *node) {
    const Node *gather = value_made_by(node->inputs[0], &op_diag_gather);
    const SliceAttrs *slice = node->attrs;
    if (!gather || slice->axis != value_rank(node->inputs[0]) - 1 || slice->step != 1)
        return NULL;
    DiagGatherAttrs attrs = {dim_add(ATTRS(gather, DiagGatherAttrs)->offset, slice->start), slice->count};
    return BUILD(b, &op_diag_gather, &attrs, gather->inputs[0]);
}

const Rule padding_rules[] = {{&op_conv, padded_conv}, {&op_slice, sliced_skew}, {NULL, skew}, {NULL, NULL}};
