/* On a GPU, a transposed convolution of stride s becomes a plain one with s times the channels, one set for each phase
 * of the result: y[i*s + p] is the sum over j of x[i - j] * w[j*s + p]. No tap then falls between pixels, and the
 * device's best convolution kernels apply. */
#include "passes/match/match.h"
#include "passes/stages.h"

enum { MOST_PHASES = 1024 };

static bool has_phases(const Node *node) {
    if (node->op != &op_deconv || node->epilogue || !type_is_float(value_type(node->outputs[0])))
        return false;
    const ConvAttrs *attrs = node->attrs;
    int64_t phases = 1;
    for (int axis = 0; axis < attrs->window.strides.count; axis++) {
        if (attrs->window.dilations.at[axis] != 1 || attrs->window.strides.at[axis] > MOST_PHASES / phases)
            return false;
        phases *= attrs->window.strides.at[axis];
    }
    return attrs->groups == 1 && shape_is_constant(&node->inputs[1]->fact.shape);
}

/* [out, kernel..., in] to [phases * out, taps..., in]. */
static Value *phase_weights(Builder *b, Value *weights, const Ints *strides) {
    for (int i = strides->count - 1; i >= 0 && weights; i--) {
        Dim stride = DIM(strides->at[i]), extent = value_extent(weights, 1 + i), taps = dim_ceil_div(extent, stride);
        weights = build_pad_axis(b, weights, 1 + i, DIM(0), dim_sub(dim_mul(taps, stride), extent), NULL);
        weights = build_reverse(b, build_split_axis(b, weights, 1 + i, taps, stride), 1 + i);
        weights = build_merge_axes(b, build_move_axis(b, weights, 2 + i, 0), 0, 2);
    }
    return weights;
}

/* The further pixels whose phases cover a negative padding. */
static Dim extension(Dim padding, Dim stride) {
    return dim_ceil_div(dim_max(dim_sub(DIM(0), padding), DIM(0)), stride);
}

/* [batch, pixels..., phases * out] to [batch, pixels * phases..., out]. */
static Value *interleaved(Builder *b, Value *y, const Ints *strides, Dim channels) {
    Shape split = y->fact.shape, joined = y->fact.shape;
    int axes = strides->count, order[FR_MAX_RANK] = {0};
    for (int i = 0; i < axes; i++) {
        split.at[1 + axes + i] = DIM(strides->at[i]);
        joined.at[1 + i] = dim_mul(joined.at[1 + i], DIM(strides->at[i]));
        order[1 + 2 * i] = 1 + i;
        order[2 + 2 * i] = 1 + axes + i;
    }
    split.rank = 2 + 2 * axes;
    order[split.rank - 1] = split.rank - 1;
    split.at[split.rank - 1] = joined.at[joined.rank - 1] = channels;
    return build_reshape(b, build_transpose(b, build_reshape(b, y, &split), order), &joined);
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    if (!has_phases(node))
        return false;
    const Window *window = &ATTRS(node, ConvAttrs)->window;
    ConvAttrs plain = {*window, 1};
    Dim starts[FR_MAX_RANK] = {{0}};
    for (int i = 0; i < window->strides.count; i++) {
        Dim stride = DIM(window->strides.at[i]), lead = extension(window->before.at[i], stride);
        Dim overlap = dim_sub(dim_ceil_div(value_extent(node->inputs[1], 1 + i), stride), DIM(1));
        plain.window.strides.at[i] = 1;
        plain.window.before.at[i] = dim_add(overlap, lead);
        plain.window.after.at[i] = dim_add(overlap, extension(window->after.at[i], stride));
        starts[i] = dim_add(window->before.at[i], dim_mul(lead, stride));
    }
    Value *y = BUILD(r->b, &op_conv, &plain, inputs[0], phase_weights(r->b, inputs[1], &window->strides));
    if (y)
        y = interleaved(r->b, y, &window->strides, value_extent(node->outputs[0], -1));
    for (int i = 0; i < window->strides.count; i++)
        y = build_slice(r->b, y, 1 + i, starts[i], value_extent(node->outputs[0], 1 + i), 1);
    rewrite_set(r, node->outputs[0], y);
    return true;
}

fr_status pass_transposed_conv(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    Pass pass = {.visit = visit, .keep_constants = capabilities->keep_constants};
    return capabilities->traits.runs_deconv_as_conv && graph_may_have(*graph, &op_deconv)
               ? graph_rewrite(graph, &pass, NULL, error)
               : FR_OK;
}
