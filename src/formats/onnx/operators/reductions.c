/* Reductions, running sums, top-k and losses. */
#include "formats/layers/indexing.h"
#include "formats/layers/layers.h"
#include "formats/onnx/operators.h"

#include <math.h>

enum { REDUCE_L1 = REDUCE_FUNCTION_COUNT, REDUCE_L2, REDUCE_LOG_SUM, REDUCE_LOG_SUM_EXP, REDUCE_SUM_SQUARE };

static Value *summed(Builder *b, MapFunction function, Value *x, int64_t axes) {
    return build_reduce(b, REDUCE_SUM, build_unary(b, function, x), axes, true);
}

/* The standard leaves the mean of nothing open. ONNX Runtime gives 0, which PyTorch's EmbeddingBag relies on. */
static Value *mean_or_zero(Builder *b, Value *x, int64_t axes) {
    Dim count = DIM(1);
    for (int axis = 0; axis < rank_of(x); axis++)
        count = axes >> axis & 1 ? dim_mul(count, extent_of(x, axis)) : count;
    Value *mean = build_reduce(b, REDUCE_MEAN, x, axes, true);
    if (dim_lowest(count) > 0 || !type_is_float(type_of(x)))
        return mean;
    return build_select(b, build_dim(b, FR_BOOL, dim_equal(count, DIM(0))), build_like(b, x, 0), mean);
}

static Value *reduced(Builder *b, int kind, Value *x, int64_t axes) {
    Value *real = type_is_float(type_of(x)) ? build_widened(b, x) : build_cast(b, x, FR_F64);
    switch (kind) {
    case REDUCE_MEAN:
        return mean_or_zero(b, x, axes);
    case REDUCE_L1:
        return summed(b, MAP_ABS, x, axes);
    case REDUCE_L2:
        return build_unary(b, MAP_SQRT, summed(b, MAP_SQUARE, real, axes));
    case REDUCE_LOG_SUM:
        return build_unary(b, MAP_LOG, build_reduce(b, REDUCE_SUM, real, axes, true));
    case REDUCE_LOG_SUM_EXP:
        return build_log_sum_exp(b, x, axes);
    case REDUCE_SUM_SQUARE:
        return summed(b, MAP_SQUARE, build_widened(b, x), axes);
    default:
        return build_reduce(b, (ReduceFunction)kind, x, axes, true);
    }
}

static Value *kept_or_dropped(const OnnxCall *c, Value *y, int64_t axes) {
    Shape shape = {0};
    for (int axis = 0; axis < rank_of(y); axis++)
        if (!(axes >> axis & 1) || attr_int(c, "keepdims", 1))
            shape.at[shape.rank++] = extent_of(y, axis);
    return build_reshape(c->b, y, &shape);
}

static void reduce(OnnxCall *c) {
    Value *x = c->in[0], *given = call_operand(c, 1, "axes");
    Ints listed = demand_axes(c, given, rank_of(x));
    int64_t axes = axis_bits(&listed);
    if (!given || !listed.count)
        axes = attr_int(c, "noop_with_empty_axes", 0) ? 0 : axis_range(0, rank_of(x));
    c->out[0] = kept_or_dropped(c, build_cast(c->b, reduced(c->b, c->mode, x, axes), type_of(x)), axes);
}

static void arg_extreme(OnnxCall *c) {
    ReduceAttrs attrs = {.function = (ReduceFunction)c->mode,
                         .axes = INT64_C(1) << attr_axis(c, "axis", 0, rank_of(c->in[0])),
                         .last_index = attr_int(c, "select_last_index", 0)};
    c->out[0] = kept_or_dropped(c, BUILD(c->b, &op_reduce, &attrs, c->in[0]), attrs.axes);
}

static void cumulate(OnnxCall *c) {
    CumulateAttrs attrs = {.function = (ReduceFunction)c->mode,
                           .axis = build_axis(c->b, demand_int(c, c->in[1], 0, "the axis"), rank_of(c->in[0])),
                           .exclusive = attr_int(c, "exclusive", 0),
                           .reverse = attr_int(c, "reverse", 0)};
    c->out[0] = BUILD(c->b, &op_cumulate, &attrs, c->in[0]);
}

static Value **add_in_log_space(const void *context, Builder *b, Value *const *in) {
    (void)context;
    Value *high = build_binary(b, MAP_MAX, in[0], in[1]), *low = build_binary(b, MAP_MIN, in[0], in[1]);
    Value *sum = build_add(b, high, build_unary(b, MAP_SOFTPLUS, build_sub(b, low, high)));
    sum = build_select(b, build_unary(b, MAP_IS_INF, high), high, sum);
    Value **results = new_values(b, 2);
    if (results)
        results[0] = results[1] = sum;
    return results;
}

/* Step by step, since no one shift keeps the exponentials of every prefix in range. */
static void log_cumulative_sum(OnnxCall *c) {
    Builder *b = c->b;
    int axis = attr_axis(c, "axis", 0, rank_of(c->in[0]));
    Value *x = build_move_axis(b, build_widened(b, c->in[0]), axis, 0);
    Shape step = {0};
    for (int i = 1; i < rank_of(x); i++)
        step.at[step.rank++] = extent_of(x, i);
    Value *const *results = build_scan(b, 1, 1, (Value *[]){build_full(b, type_of(x), &step, -INFINITY), x},
                                       &(Body){add_in_log_space, NULL, 2});
    c->out[0] = results ? build_cast(b, build_move_axis(b, results[1], 0, axis), type_of(c->in[0])) : NULL;
}

static void top_k(OnnxCall *c) {
    TopKAttrs attrs = {.axis = attr_axis(c, "axis", -1, rank_of(c->in[0])),
                       .k = c->in[1] ? build_read_dim(c->b, c->in[1]) : DIM(attr_needed_int(c, "k")),
                       .largest = attr_int(c, "largest", 1)};
    call_results(c, builder_node(c->b, &op_top_k, &attrs, 1, c->in), 2);
}

static Value *likelihood_loss(const OnnxCall *c, Value *log_probabilities) {
    enum { NONE, SUM, MEAN };
    Builder *b = c->b;
    Value *target = c->in[1], *zero = build_like(b, log_probabilities, 0);
    Value *counts = build_full(b, FR_BOOL, &target->fact.shape, 1);
    if (attr_find(c, "ignore_index"))
        counts =
            build_binary(b, MAP_NOT_EQUAL, target, build_integer(b, type_of(target), attr_int(c, "ignore_index", 0)));
    target = build_select(b, counts, target, build_like(b, target, 0));
    Value *picked = BUILD(b, &op_gather_elements, &(AxisAttrs){1}, log_probabilities, build_unsqueeze(b, target, 1));
    Value *weight = c->in[2] ? build_gather(b, c->in[2], target, 0) : build_like(b, zero, 1);
    Value *loss = build_mul(b, build_unary(b, MAP_NEG, build_squeeze(b, picked, 1)), weight);
    loss = build_select(b, counts, loss, zero);
    int reduction = attr_choice(c, "reduction", MEAN, CHOICES("none", "sum", "mean"));
    int64_t axes = axis_range(0, rank_of(loss));
    if (reduction != NONE)
        loss = build_reduce(b, REDUCE_SUM, loss, axes, false);
    if (reduction == MEAN)
        loss = build_div(b, loss, build_reduce(b, REDUCE_SUM, build_select(b, counts, weight, zero), axes, false));
    return loss;
}

static void loss(OnnxCall *c) {
    c->out[1] = c->mode ? build_softmax(c->b, c->in[0], 1, true) : NULL;
    c->out[0] = likelihood_loss(c, c->mode ? c->out[1] : c->in[0]);
}

static const OnnxOperator operators[] = {
    {"ArgMax", arg_extreme, 1, REDUCE_ARGMAX, ANY_DEVICE, "axis keepdims select_last_index"},
    {"ArgMin", arg_extreme, 1, REDUCE_ARGMIN, ANY_DEVICE, "axis keepdims select_last_index"},
    {"CumProd", cumulate, 2, REDUCE_PRODUCT, ANY_DEVICE, "exclusive reverse"},
    {"CumSum", cumulate, 2, REDUCE_SUM, ANY_DEVICE, "exclusive reverse"},
    {"LogCumSumExp", log_cumulative_sum, 1, 0, ANY_DEVICE, "axis"},
    {"NegativeLogLikelihoodLoss", loss, 2, false, ANY_DEVICE, "ignore_index reduction"},
    {"ReduceL1", reduce, 1, REDUCE_L1, ANY_DEVICE, "axes keepdims noop_with_empty_axes"},
    {"ReduceL2", reduce, 1, REDUCE_L2, ANY_DEVICE, "axes keepdims noop_with_empty_axes"},
    {"ReduceLogSum", reduce, 1, REDUCE_LOG_SUM, ANY_DEVICE, "axes keepdims noop_with_empty_axes"},
    {"ReduceLogSumExp", reduce, 1, REDUCE_LOG_SUM_EXP, ANY_DEVICE, "axes keepdims noop_with_empty_axes"},
    {"ReduceMax", reduce, 1, REDUCE_MAX, ANY_DEVICE, "axes keepdims noop_with_empty_axes"},
    {"ReduceMean", reduce, 1, REDUCE_MEAN, ANY_DEVICE, "axes keepdims noop_with_empty_axes"},
    {"ReduceMin", reduce, 1, REDUCE_MIN, ANY_DEVICE, "axes keepdims noop_with_empty_axes"},
    {"ReduceProd", reduce, 1, REDUCE_PRODUCT, ANY_DEVICE, "axes keepdims noop_with_empty_axes"},
    {"ReduceSum", reduce, 1, REDUCE_SUM, ANY_DEVICE, "axes keepdims noop_with_empty_axes"},
    {"ReduceSumSquare", reduce, 1, REDUCE_SUM_SQUARE, ANY_DEVICE, "axes keepdims noop_with_empty_axes"},
    {"SoftmaxCrossEntropyLoss", loss, 2, true, ANY_DEVICE, "ignore_index reduction"},
    {"TopK", top_k, 1, 0, ANY_DEVICE, "axis k largest sorted"},
};

const OnnxOperatorSet onnx_reductions = OPERATOR_SET("", operators);
