/* Ops that rescale each line by a statistic of it: softmax and norm. */
#include "ops/loops.h"
#include "ops/rules.h"

#include <math.h>

static fr_status transform_lines(Evaluation *e, int axis, void (*transform)(const void *attrs, Scalar *, int64_t)) {
    Lines lines = lines_along(&e->in[0], axis);
    Scalar *values = scalars_new(lines.count ? lines.length : 0);
    if (!values)
        return fail_memory(e->error);
    for (int64_t line = 0; line < lines.count; line++) {
        load_run(&e->in[0], line_start(lines, line), lines.stride, lines.length, values);
        transform(e->node->attrs, values, lines.length);
        store_run(&e->out[0], line_start(lines, line), lines.stride, lines.length, values);
    }
    memory_free(values);
    return FR_OK;
}

static Dim normalize_flops(const Node *node) {
    return dim_mul(DIM(5), shape_count(result_shape(node)));
}

static void infer_softmax(Builder *b, const Node *node) {
    const Value *x = node->inputs[0];
    if (check_float(b, x, "the input") && check_axis(b, ATTRS(node, SoftmaxAttrs)->axis, x))
        builder_result_fact(b, &x->fact, NULL);
}

static void softmax_line(const void *attrs, Scalar *values, int64_t count) {
    bool logarithm = ((const SoftmaxAttrs *)attrs)->log;
    double peak = -INFINITY, rest = 0, peaks = 0;
    for (int64_t i = 0; i < count; i++)
        peak = values[i].real > peak ? values[i].real : peak;
    for (int64_t i = 0; i < count; i++) {
        double shifted = values[i].real - peak, weight = exp(shifted);
        values[i].real = logarithm ? shifted : weight;
        *(shifted == 0 ? &peaks : &rest) += weight;
    }
    double log_total = log1p(rest + (peaks - 1));
    for (int64_t i = 0; i < count; i++)
        values[i].real = logarithm ? values[i].real - log_total : values[i].real / (rest + peaks);
}

static fr_status evaluate_softmax(Evaluation *e) {
    return transform_lines(e, (int)ATTRS(e->node, SoftmaxAttrs)->axis, softmax_line);
}

/* The peak's weight of 1 is kept out of the sum, where it would round away the others that a log near zero is made of.
 */
static Value *log_of_total(Builder *b, Value *shifted, Value *weights, int axis) {
    Value *is_peak = build_with(b, MAP_EQUAL, shifted, 0), *zero = build_like(b, weights, 0);
    Value *rest = build_reduce_axis(b, REDUCE_SUM, build_select(b, is_peak, zero, weights), axis);
    Value *peaks = build_reduce_axis(b, REDUCE_SUM, build_select(b, is_peak, weights, zero), axis);
    return build_unary(b, MAP_LOG1P, build_add(b, rest, build_with(b, MAP_SUB, peaks, 1)));
}

static void expand_softmax(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    const SoftmaxAttrs *attrs = node->attrs;
    int axis = (int)attrs->axis;
    Value *x = build_cast(b, inputs[0], working_type(result_type(node)));
    Value *shifted = build_sub(b, x, build_reduce_axis(b, REDUCE_MAX, x, axis));
    Value *weights = build_unary(b, MAP_EXP, shifted);
    Value *y = attrs->log
                   ? build_sub(b, shifted, log_of_total(b, shifted, weights, axis))
                   : build_mul(b, weights, build_unary(b, MAP_RECIP, build_reduce_axis(b, REDUCE_SUM, weights, axis)));
    results[0] = build_cast(b, y, result_type(node));
}

const Op op_softmax = {
    .name = "softmax",
    .flags = OP_ARITHMETIC | OP_ROW_WISE | OP_NORMALIZES | OP_ANY_AXIS_ORDER,
    .min_inputs = 1,
    .max_inputs = 1,
    OP_ATTRS(SoftmaxAttrs, FIELD(SoftmaxAttrs, axis, FIELD_INT), FIELD(SoftmaxAttrs, log, FIELD_BOOL)),
    .infer = infer_softmax,
    .evaluate = evaluate_softmax,
    .expand = expand_softmax,
    .flops = normalize_flops,
};

static void infer_norm(Builder *b, const Node *node) {
    const Value *x = node->inputs[0];
    double epsilon = ATTRS(node, NormAttrs)->epsilon;
    if (check_float(b, x, "the input") && check_ranks(b, x, 1, FR_MAX_RANK, "the input") &&
        BUILDER_CHECK(b, isfinite(epsilon), "epsilon must be finite"))
        builder_result_fact(b, &x->fact, NULL);
}

static void norm_line(const void *attrs, Scalar *values, int64_t count) {
    const NormAttrs *norm = attrs;
    double sum = 0;
    for (int64_t i = 0; !norm->rms && i < count; i++)
        sum += values[i].real;
    for (int64_t i = 0; i < count; i++)
        values[i].real -= sum / (double)count;
    double deviation = sqrt(dot_reals(values, values, count) / (double)count + norm->epsilon);
    for (int64_t i = 0; i < count; i++)
        values[i].real /= deviation;
}

static fr_status evaluate_norm(Evaluation *e) {
    return transform_lines(e, e->in[0].rank - 1, norm_line);
}

static void expand_norm(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    const NormAttrs *attrs = node->attrs;
    Value *x = build_cast(b, inputs[0], working_type(result_type(node)));
    if (!attrs->rms)
        x = build_sub(b, x, build_reduce_axis(b, REDUCE_MEAN, x, -1));
    Value *variance = build_with(b, MAP_ADD, build_reduce_axis(b, REDUCE_MEAN_SQUARE, x, -1), attrs->epsilon);
    results[0] = build_cast(b, build_mul(b, x, build_unary(b, MAP_RSQRT, variance)), result_type(node));
}

const Op op_norm = {
    .name = "norm",
    .flags = OP_ARITHMETIC | OP_ROW_WISE | OP_NORMALIZES | OP_WANTS_ROW_MAJOR,
    .min_inputs = 1,
    .max_inputs = 1,
    OP_ATTRS(NormAttrs, FIELD(NormAttrs, epsilon, FIELD_REAL), FIELD(NormAttrs, rms, FIELD_BOOL)),
    .infer = infer_norm,
    .evaluate = evaluate_norm,
    .expand = expand_norm,
    .flops = normalize_flops,
};
