/* Attention: ops that sum over one of two time axes, which a mask keeps to a band. */
#include "streaming/pulse/pulser.h"

#include <math.h>

/* The span of an operand's summed axis that matters, if it has a second time axis. */
static bool banded(const Cut *cut, int input, Support support, Span *needed) {
    const Value *operand = cut->node->inputs[input];
    const Spans *axes = &track_of(cut->p, operand)->newest;
    int along = cut_input_axis(cut, input);
    if (axes->count != 2 || along == NO_AXIS)
        return false;
    int across = axes->axes[axes->axes[0] == along];
    for (int i = 0; i < cut->wanted->count; i++)
        if (straight_axis(cut->node, cut->result, input, cut->wanted->axes[i]) == across)
            return band_reach(cut->p, operand, along, support, &cut->wanted->at[i], needed);
    return false;
}

static bool reach_matmul(const Cut *cut, int input, int axis, Span *needed) {
    (void)axis;
    return input < 2 && cut->node->input_count == 2 && cut->wanted->count == 1 &&
           (banded(cut, 0, SUPPORT_NONZERO, needed) || banded(cut, 1, SUPPORT_NONZERO, needed));
}

/* Both factors are filled, since zero times NaN is NaN. A softmax has filled its own input. */
static Value *summed_factor(const Cut *cut, int input) {
    const Value *factor = cut->node->inputs[input];
    const Node *softmax = value_made_by(factor, &op_softmax);
    int axis = cut_input_axis(cut, input);
    if (axis == NO_AXIS)
        return NULL;
    if (softmax && ATTRS(softmax, SoftmaxAttrs)->axis == axis)
        return cut_input(cut, input);
    return cut_filled(cut, input, build_like(cut->p->b, factor, 0), true, true);
}

static Value *build_matmul_window(const Cut *cut) {
    Value *x = summed_factor(cut, 0), *y = summed_factor(cut, 1);
    return x && y ? BUILD(cut->p->b, &op_matmul, NULL, x, y) : NULL;
}

/* What a reduction ignores: where its operand is not that is the band. */
static bool ignored_by(const Node *node, Support *support, double *neutral) {
    ReduceFunction function = ATTRS(node, ReduceAttrs)->function;
    fr_type type = value_type(node->inputs[0]);
    bool is_float_max = function == REDUCE_MAX && type_is_float(type),
         is_all = function == REDUCE_MIN && type == FR_BOOL;
    *support = is_float_max ? SUPPORT_VISIBLE : is_all ? SUPPORT_ZERO : SUPPORT_NONZERO;
    *neutral = is_float_max ? -INFINITY : (double)is_all;
    return is_float_max || is_all || function == REDUCE_SUM || (function == REDUCE_MAX && type == FR_BOOL);
}

static bool reach_reduce(const Cut *cut, int input, int axis, Span *needed) {
    (void)axis;
    Support support;
    double neutral;
    return ignored_by(cut->node, &support, &neutral) && banded(cut, input, support, needed);
}

static Value *build_reduce_window(const Cut *cut) {
    Support support;
    double neutral;
    ignored_by(cut->node, &support, &neutral);
    return cut_build(cut, cut->node->attrs,
                     cut_filled(cut, 0, build_like(cut->p->b, cut->result, neutral), true, true));
}

/* The wanted keys, and all others that its queries see. */
static bool reach_softmax(const Cut *cut, int input, int axis, Span *needed) {
    (void)axis;
    if (!cut->span || ATTRS(cut->node, SoftmaxAttrs)->log || !banded(cut, input, SUPPORT_VISIBLE, needed))
        return false;
    int64_t end = max_i64(span_end(needed), span_end(cut->span));
    needed->start = min_i64(needed->start, cut->span->start);
    needed->count = end - needed->start;
    needed->grows |= cut->span->grows;
    return true;
}

static Value *build_softmax_window(const Cut *cut) {
    Pulser *p = cut->p;
    Span held;
    if (!reach_softmax(cut, 0, cut->axis, &held))
        return NULL;
    Value *weights =
        cut_build(cut, cut->node->attrs, cut_filled(cut, 0, build_like(p->b, cut->result, -INFINITY), true, true));
    Dim frames = span_frames(p, cut->span);
    Dim skipped = dim_sub(dim_sub(span_frames(p, &held), frames), DIM(span_end(&held) - span_end(cut->span)));
    return build_slice(p->b, weights, cut->axis, skipped, frames, 1);
}

/* Key k of query i reads column offset + k - i, and the run's part of both positions cancels. */
static bool reach_diag_gather(const Cut *cut, int input, int axis, Span *needed) {
    (void)input;
    const Span *queries = span_along(cut->wanted, cut->axis - 1), *keys = cut->span;
    if (axis != value_rank(cut->result) - 1 || axis != cut->axis || !queries || queries->grows ||
        span_is_merged(queries) || queries->pulse != keys->pulse)
        return false;
    *needed = span_moved(keys, keys->pulse, keys->start - span_end(queries) + 1, keys->count + queries->count - 1);
    needed->stationary = true;
    needed->origin = ATTRS(cut->node, DiagGatherAttrs)->offset;
    return true;
}

static Value *build_diag_gather(const Cut *cut) {
    Value *x = cut_input_axis(cut, 0) == cut->axis ? cut_input(cut, 0) : NULL;
    if (!x)
        return NULL;
    DiagGatherAttrs attrs = {DIM(span_along(cut->wanted, cut->axis - 1)->count - 1), span_frames(cut->p, cut->span)};
    return BUILD(cut->p->b, &op_diag_gather, &attrs, x);
}

const Rule contraction_rules[] = {
    {&op_matmul, reach_matmul, build_matmul_window, NULL},
    {&op_reduce, reach_reduce, build_reduce_window, NULL},
    {&op_softmax, reach_softmax, build_softmax_window, NULL},
    {&op_diag_gather, reach_diag_gather, build_diag_gather, NULL},
    {0},
};
