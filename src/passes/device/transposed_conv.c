/* On a GPU, a transposed convolution of stride s becomes a plain one with s times the channels, one set for each phase
 * of the result: y[i*s + p] is the sum over j of x[i - j] * w[j*s + p]. No tap then falls between pixels, and the
 * device's best convolution kernels apply.
 *
 * Where s does not divide the kernel, the first phases have one more tap than the others. They get a convolution of
 * their own, since a tap of zero would spread a NaN. */
#include "base/arithmetic.h"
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

/* The further pixels whose phases cover a negative padding. */
static Dim extension(Dim padding, Dim stride) {
    return dim_ceil_div(dim_max(dim_sub(DIM(0), padding), DIM(0)), stride);
}

/* Along one axis: some phases that have one number of taps. */
typedef struct PhaseRange {
    int64_t first, count, taps;
} PhaseRange;

typedef struct Phasing {
    Builder *b;
    const Window *window;
    Value *x, *weights;
    int axes;
    PhaseRange ranges[FR_MAX_RANK];
} Phasing;

static int64_t most_taps(const Phasing *p, int axis) {
    return ceil_div(value_extent(p->weights, 1 + axis).value, p->window->strides.at[axis]);
}

/* [out, kernel..., in] to [phases * out, taps..., in]. */
static Value *phase_weights(const Phasing *p) {
    Builder *b = p->b;
    Value *weights = p->weights;
    for (int i = p->axes - 1; i >= 0 && weights; i--) {
        const PhaseRange *range = &p->ranges[i];
        Dim stride = DIM(p->window->strides.at[i]), taps = DIM(most_taps(p, i));
        weights = build_pad_axis(b, weights, 1 + i, DIM(0),
                                 dim_sub(dim_mul(taps, stride), value_extent(weights, 1 + i)), NULL);
        weights = build_slice(b, build_split_axis(b, weights, 1 + i, taps, stride), 1 + i, DIM(0), DIM(range->taps), 1);
        weights = build_slice(b, build_reverse(b, weights, 1 + i), 2 + i, DIM(range->first), DIM(range->count), 1);
        weights = build_merge_axes(b, build_move_axis(b, weights, 2 + i, 0), 0, 2);
    }
    return weights;
}

/* Gives [batch, pixels..., phases..., out] for the ranges. */
static Value *convolve(const Phasing *p) {
    ConvAttrs plain = {*p->window, 1};
    Shape shape = p->x->fact.shape;
    bool has_taps = true;
    for (int i = 0; i < p->axes; i++) {
        Dim stride = DIM(p->window->strides.at[i]), lead = extension(p->window->before.at[i], stride);
        plain.window.strides.at[i] = 1;
        plain.window.before.at[i] = dim_add(DIM(p->ranges[i].taps - 1), lead);
        plain.window.after.at[i] = dim_add(DIM(most_taps(p, i) - 1), extension(p->window->after.at[i], stride));
        shape.at[1 + i] = dim_add(shape.at[1 + i], dim_add(lead, plain.window.after.at[i]));
        shape.at[1 + p->axes + i] = DIM(p->ranges[i].count);
        has_taps &= p->ranges[i].taps > 0;
    }
    shape.rank = 2 + 2 * p->axes;
    shape.at[shape.rank - 1] = value_extent(p->weights, 0);
    return has_taps ? build_reshape(p->b, BUILD(p->b, &op_conv, &plain, p->x, phase_weights(p)), &shape)
                    : build_full(p->b, value_type(p->x), &shape, 0);
}

/* Every phase of the axes from `axis` on. */
static Value *all_phases(Phasing *p, int axis) {
    if (axis == p->axes)
        return convolve(p);
    int64_t stride = p->window->strides.at[axis], taps = most_taps(p, axis);
    int64_t longer = value_extent(p->weights, 1 + axis).value - (taps - 1) * stride;
    p->ranges[axis] = (PhaseRange){0, longer, taps};
    Value *first = all_phases(p, axis + 1);
    if (longer == stride)
        return first;
    p->ranges[axis] = (PhaseRange){longer, stride - longer, taps - 1};
    return build_concat(p->b, 1 + p->axes + axis, VALUE_LIST(first, all_phases(p, axis + 1)));
}

/* [batch, pixels..., phases..., out] to [batch, pixels * phases..., out]. */
static Value *interleaved(Builder *b, Value *y, int axes) {
    int order[FR_MAX_RANK] = {0};
    for (int i = 0; i < axes; i++) {
        order[1 + 2 * i] = 1 + i;
        order[2 + 2 * i] = 1 + axes + i;
    }
    order[1 + 2 * axes] = 1 + 2 * axes;
    y = build_transpose(b, y, order);
    Shape joined = {.rank = 2 + axes};
    for (int i = 0; y && i < joined.rank; i++)
        joined.at[i] = i == 0     ? value_extent(y, 0)
                       : i > axes ? value_extent(y, -1)
                                  : shape_product(&y->fact.shape, 2 * i - 1, 2 * i + 1);
    return build_reshape(b, y, &joined);
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    if (!has_phases(node))
        return false;
    const Window *window = &ATTRS(node, ConvAttrs)->window;
    Phasing phasing = {
        .b = r->b, .window = window, .x = inputs[0], .weights = inputs[1], .axes = window->strides.count};
    Value *y = interleaved(r->b, all_phases(&phasing, 0), phasing.axes);
    for (int i = 0; i < phasing.axes; i++) {
        Dim stride = DIM(window->strides.at[i]);
        Dim start = dim_add(window->before.at[i], dim_mul(extension(window->before.at[i], stride), stride));
        y = build_slice(r->b, y, 1 + i, start, value_extent(node->outputs[0], 1 + i), 1);
    }
    rewrite_set(r, node->outputs[0], y);
    return true;
}

fr_status pass_transposed_conv(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    Pass pass = {.visit = visit, .keep_constants = capabilities->keep_constants};
    return capabilities->traits.runs_deconv_as_conv && graph_may_have(*graph, &op_deconv)
               ? graph_rewrite(graph, &pass, NULL, error)
               : FR_OK;
}
