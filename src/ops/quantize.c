/* Affine quantisation, element by element. */
#include "ops/loops.h"
#include "ops/rules.h"

#include <math.h>

static void infer_affine(Builder *b, const Node *node, fr_type quantized, fr_type result) {
    const Value *x = node->inputs[0], *scale = node->inputs[1], *zero = node_input(node, 2);
    if (check_number(b, x, "the input") && check_float(b, scale, "the scale"))
        require_broadcasts_to(b, scale, &x->fact.shape, "the scale must broadcast to the input");
    if (zero && check_type(b, zero, quantized, "the zero point"))
        require_broadcasts_to(b, zero, &x->fact.shape, "the zero point must broadcast to the input");
    builder_result(b, result, &x->fact.shape);
}

/* `convert` takes an element, its scale and its zero point. */
static fr_status evaluate_affine(Evaluation *e, Scalar (*convert)(const Evaluation *, double, double, double)) {
    const Tensor *zero = optional_input(e, 2);
    Tensor tensors[] = {e->out[0], e->in[0], e->in[1], zero ? *zero : e->in[1]};
    Scalar values[3][RUN_LENGTH] = {0};
    Runs runs;
    for (runs_begin(&runs, zero ? 4 : 3, tensors); runs_next(&runs);) {
        for (int t = 1; t < runs.count; t++)
            runs_load_reals(&runs, t, values[t - 1]);
        for (int64_t i = 0; i < runs.length; i++)
            values[0][i] = convert(e, values[0][i].real, values[1][i].real, values[2][i].real);
        runs_store(&runs, 0, values[0]);
    }
    return FR_OK;
}

static void infer_quantize(Builder *b, const Node *node) {
    fr_type type = ATTRS(node, QuantizeAttrs)->type;
    if (BUILDER_CHECK(b, type_is_number(type), "nothing can be quantised to %s", type_name(type)))
        infer_affine(b, node, type, type);
}

static Scalar quantize_one(const Evaluation *e, double x, double scale, double zero) {
    const QuantizeAttrs *attrs = e->node->attrs;
    double steps = e->in[0].type == FR_F64 ? x / scale : (float)(x / scale); /* ties are those of the f32 quotient */
    if (!type_is_float(attrs->type))
        return scalar_cast((Scalar){.real = (attrs->round_away ? round(steps) : nearbyint(steps)) + zero}, FR_F64,
                           attrs->type);
    steps += zero;
    return (Scalar){.real =
                        isnan(steps) ? steps : fmax(type_lowest(attrs->type), fmin(steps, type_highest(attrs->type)))};
}

static fr_status evaluate_quantize(Evaluation *e) {
    return evaluate_affine(e, quantize_one);
}

static void expand_quantize(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    const QuantizeAttrs *attrs = node->attrs;
    fr_type type = working_type(value_type(inputs[0]));
    Value *x = build_cast(b, inputs[0], type);
    Value *steps = build_div(b, x, build_cast(b, inputs[1], type));
    if (!type_is_float(attrs->type))
        steps = build_unary(b, attrs->round_away ? MAP_ROUND : MAP_ROUND_EVEN, steps);
    if (node_input(node, 2))
        steps = build_add(b, steps, build_cast(b, inputs[2], type));
    if (type_is_float(attrs->type)) { /* a cast to an integer saturates by itself */
        Value *lowest = build_real(b, type, type_lowest(attrs->type));
        steps = build_clamp(b, steps, lowest, build_real(b, type, type_highest(attrs->type)));
    }
    results[0] = build_reshape(b, build_cast(b, steps, attrs->type), result_shape(node));
}

static void infer_dequantize(Builder *b, const Node *node) {
    fr_type type = ATTRS(node, QuantizeAttrs)->type;
    if (BUILDER_CHECK(b, type_is_float(type), "nothing can be dequantised to %s", type_name(type)))
        infer_affine(b, node, value_type(node->inputs[0]), type);
}

static Scalar dequantize_one(const Evaluation *e, double x, double scale, double zero) {
    (void)e;
    return (Scalar){.real = (x - zero) * scale};
}

static fr_status evaluate_dequantize(Evaluation *e) {
    return evaluate_affine(e, dequantize_one);
}

static void expand_dequantize(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    fr_type type = working_type(result_type(node));
    Value *steps = build_cast(b, inputs[0], type);
    if (node_input(node, 2))
        steps = build_sub(b, steps, build_cast(b, inputs[2], type));
    Value *y = build_cast(b, build_mul(b, steps, build_cast(b, inputs[1], type)), result_type(node));
    results[0] = build_reshape(b, y, result_shape(node));
}

#define AFFINE_OP                                                                                                      \
    .min_inputs = 2, .max_inputs = 3,                                                                                  \
    OP_ATTRS(QuantizeAttrs, FIELD(QuantizeAttrs, type, FIELD_TYPE), FIELD(QuantizeAttrs, round_away, FIELD_BOOL))

const Op op_quantize = {
    .name = "quantize",
    .flags = OP_ANY_STRIDES | OP_ALWAYS_EXPANDED,
    AFFINE_OP,
    .infer = infer_quantize,
    .evaluate = evaluate_quantize,
    .expand = expand_quantize,
};

const Op op_dequantize = {
    .name = "dequantize",
    .flags = OP_ANY_STRIDES | OP_KEEP_UNFOLDED | OP_ALWAYS_EXPANDED,
    AFFINE_OP,
    .infer = infer_dequantize,
    .evaluate = evaluate_dequantize,
    .expand = expand_dequantize,
};
