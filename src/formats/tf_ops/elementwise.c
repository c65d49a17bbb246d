#include "formats/layers/layers.h"
#include "formats/tf_ops/complex.h"

#include <math.h>

static void identity(TfCall *c) {
    if (!tf_reserve_outputs(c, c->mode ? c->input_count : 1))
        return;
    for (int i = 0; i < c->output_count; i++)
        c->results[i] = c->args[i];
}

static void nothing(TfCall *c) {
    (void)c;
}

static void unary(TfCall *c) {
    c->out[0] = build_unary(c->b, (MapFunction)c->mode, c->in[0]);
}

static void rounding(TfCall *c) {
    c->out[0] = type_is_float(type_of(c->in[0])) ? build_unary(c->b, (MapFunction)c->mode, c->in[0]) : c->in[0];
}

static void binary(TfCall *c) {
    c->out[0] = build_binary(c->b, (MapFunction)c->mode, c->in[0], c->in[1]);
}

static void add_n(TfCall *c) {
    c->out[0] = c->in[0];
    for (int i = 1; i < c->input_count; i++)
        c->out[0] = build_add(c->b, c->out[0], c->in[i]);
}

static void truncate_div(TfCall *c) {
    Value *quotient = build_div(c->b, c->in[0], c->in[1]);
    c->out[0] = type_is_float(type_of(quotient)) ? build_unary(c->b, MAP_TRUNC, quotient) : quotient;
}

static void squared_difference(TfCall *c) {
    c->out[0] = build_unary(c->b, MAP_SQUARE, build_sub(c->b, c->in[0], c->in[1]));
}

static Value *zero_where_zero(Builder *b, Value *guard, Value *y) {
    return build_select(b, build_with(b, MAP_EQUAL, guard, 0), build_like(b, y, 0), y);
}

static void no_nan(TfCall *c) {
    c->out[0] = zero_where_zero(c->b, c->in[1], build_binary(c->b, (MapFunction)c->mode, c->in[0], c->in[1]));
}

static void x_times(TfCall *c) {
    Value *factor = build_unary(c->b, (MapFunction)c->mode, c->in[1]);
    c->out[0] = zero_where_zero(c->b, c->in[0], build_mul(c->b, c->in[0], factor));
}

static void is_finite(TfCall *c) {
    c->out[0] = build_with(c->b, MAP_LESS, build_unary(c->b, MAP_ABS, c->in[0]), INFINITY);
}

static bool is_over_root_two(Builder *b, const Value *x) {
    const Node *node = x ? x->producer : NULL;
    for (int i = 0; node && node->op == &op_map && i < node->input_count; i++) {
        const Tensor *factor = dim_is(count_of(node->inputs[i]), 1) ? builder_constant(b, node->inputs[i]) : NULL;
        double size = factor && type_is_float(factor->type) ? fabs(tensor_real(factor, 0)) : 0;
        if (fabs(size - M_SQRT1_2) < 1e-3 || fabs(size - M_SQRT2) < 1e-3)
            return true;
    }
    return false;
}

/* 1 + erf(-x) loses the upper tail, so that comes from the continued fraction. GELU needs only the sum, by which the
 * passes know it. */
static void complementary_erf(TfCall *c) {
    enum { TERMS = 24, TAIL = 2 };
    Builder *b = c->b;
    Value *x = c->in[0];
    c->out[0] = build_with(b, MAP_ADD, build_unary(b, MAP_ERF, build_unary(b, MAP_NEG, x)), 1);
    if (is_over_root_two(b, x))
        return;
    Value *wide = build_widened(b, x), *fraction = wide;
    for (int term = TERMS; term > 0; term--)
        fraction = build_add(b, wide, build_div(b, build_like(b, wide, term / 2.0), fraction));
    Value *bell = build_unary(b, MAP_EXP, build_unary(b, MAP_NEG, build_unary(b, MAP_SQUARE, wide)));
    Value *tail = build_cast(b, build_scaled(b, build_div(b, bell, fraction), M_2_SQRTPI / 2), type_of(x));
    c->out[0] = build_select(b, build_with(b, MAP_GREATER, x, TAIL), tail, c->out[0]);
}

static void relu6(TfCall *c) {
    c->out[0] = build_clamp(c->b, c->in[0], build_like(c->b, c->in[0], 0), build_like(c->b, c->in[0], 6));
}

static void clip(TfCall *c) {
    c->out[0] = build_clamp(c->b, c->in[0], c->in[1], c->in[2]);
}

static void leaky_relu(TfCall *c) {
    c->out[0] = build_leaky_relu(c->b, c->in[0], tf_real(c, "alpha", 0.2));
}

static void elu(TfCall *c) {
    c->out[0] = build_elu(c->b, c->in[0], 1);
}

static void selu(TfCall *c) {
    c->out[0] = build_selu(c->b, c->in[0], 1.6732632423543772, 1.0507009873554805);
}

static void softsign(TfCall *c) {
    c->out[0] = build_softsign(c->b, c->in[0]);
}

/* A cast from complex numbers keeps the real part. */
static void cast(TfCall *c) {
    Builder *b = c->b;
    fr_type part = tf_part_type(tf_int(c, "DstT", 0));
    TfValue z = part || c->args[0].kind != TF_TENSOR ? complex_operand(c, 0) : (TfValue){.tensor = c->in[0]};
    c->results[0] = part ? complex_of(build_cast(b, z.tensor, part), build_cast(b, z.second, part))
                         : (TfValue){.tensor = build_cast(b, z.tensor, tf_type(c, "DstT", FR_NO_TYPE))};
}

/* The first Select does not broadcast, but takes a vector that chooses whole rows. */
static void choose(TfCall *c) {
    Value *condition = c->in[0];
    if (c->mode == 1 && rank_of(condition) == 1 && rank_of(c->in[1]) > 1)
        condition = build_along(c->b, condition, 0, rank_of(c->in[1]));
    c->out[0] = build_select(c->b, condition, c->in[1], c->in[2]);
}

/* The range is moved so that zero falls on a step. Bounds are scalars, or vectors along the last axis. */
static void fake_quantize(TfCall *c) {
    Builder *b = c->b;
    int64_t bits = tf_int(c, "num_bits", 8);
    if (!BUILDER_CHECK(b, bits >= 2 && bits <= 16, "num_bits must be from 2 to 16"))
        return;
    Value *x = c->in[0], *low = c->in[1] ? c->in[1] : build_like(b, x, tf_real(c, "min", -6));
    Value *range = build_sub(b, c->in[2] ? c->in[2] : build_like(b, x, tf_real(c, "max", 6)), low);
    double first = tf_int(c, "narrow_range", 0) != 0, last = (1 << bits) - 1;
    Value *scale = build_with(b, MAP_DIV, range, last - first);
    Value *zero = build_sub(b, build_like(b, x, first), build_div(b, low, scale));
    zero = build_unary(b, MAP_ROUND, build_clamp(b, zero, build_like(b, x, first), build_like(b, x, last)));
    low = build_mul(b, build_sub(b, build_like(b, x, first), zero), scale);
    Value *high = build_mul(b, build_sub(b, build_like(b, x, last), zero), scale);
    Value *steps = build_mul(b, build_sub(b, build_clamp(b, x, low, high), low), build_unary(b, MAP_RECIP, scale));
    steps = build_unary(b, MAP_FLOOR, build_with(b, MAP_ADD, steps, 0.5));
    c->out[0] = zero_where_zero(b, range, build_add(b, build_mul(b, steps, scale), low));
}

const TfOperator tf_elementwise_ops[] = {
    TF_OP("Identity", identity, 1, .flags = TF_ANY_VALUES),
    TF_OP("IdentityN", identity, 0, true, .flags = TF_ANY_VALUES),
    TF_OP("CheckNumerics", identity, 1),
    TF_OP("EnsureShape", identity, 1, .flags = TF_ANY_VALUES),
    TF_OP("PreventGradient", identity, 1),
    TF_OP("Snapshot", identity, 1),
    TF_OP("StopGradient", identity, 1, .flags = TF_ANY_VALUES),
    TF_OP("Assert", nothing, .flags = TF_INERT),
    TF_OP("NoOp", nothing, .flags = TF_INERT),
    TF_OP("PrintV2", nothing, .flags = TF_INERT),
    TF_OP("Abs", unary, 1, MAP_ABS),
    TF_OP("Acos", unary, 1, MAP_ACOS),
    TF_OP("Acosh", unary, 1, MAP_ACOSH),
    TF_OP("Asin", unary, 1, MAP_ASIN),
    TF_OP("Asinh", unary, 1, MAP_ASINH),
    TF_OP("Atan", unary, 1, MAP_ATAN),
    TF_OP("Atanh", unary, 1, MAP_ATANH),
    TF_OP("Cos", unary, 1, MAP_COS),
    TF_OP("Cosh", unary, 1, MAP_COSH),
    TF_OP("Erf", unary, 1, MAP_ERF),
    TF_OP("Exp", unary, 1, MAP_EXP),
    TF_OP("Expm1", unary, 1, MAP_EXPM1),
    TF_OP("Inv", unary, 1, MAP_RECIP),
    TF_OP("Invert", unary, 1, MAP_NOT),
    TF_OP("IsInf", unary, 1, MAP_IS_INF),
    TF_OP("IsNan", unary, 1, MAP_IS_NAN),
    TF_OP("Log", unary, 1, MAP_LOG),
    TF_OP("Log1p", unary, 1, MAP_LOG1P),
    TF_OP("LogicalNot", unary, 1, MAP_NOT),
    TF_OP("Neg", unary, 1, MAP_NEG, TF_LINEAR),
    TF_OP("Reciprocal", unary, 1, MAP_RECIP),
    TF_OP("Relu", unary, 1, MAP_RELU),
    TF_OP("Rsqrt", unary, 1, MAP_RSQRT),
    TF_OP("Sigmoid", unary, 1, MAP_SIGMOID),
    TF_OP("Sign", unary, 1, MAP_SIGN),
    TF_OP("Sin", unary, 1, MAP_SIN),
    TF_OP("Sinh", unary, 1, MAP_SINH),
    TF_OP("Softplus", unary, 1, MAP_SOFTPLUS),
    TF_OP("Sqrt", unary, 1, MAP_SQRT),
    TF_OP("Square", unary, 1, MAP_SQUARE),
    TF_OP("Tan", unary, 1, MAP_TAN),
    TF_OP("Tanh", unary, 1, MAP_TANH),
    TF_OP("Ceil", rounding, 1, MAP_CEIL),
    TF_OP("Floor", rounding, 1, MAP_FLOOR),
    TF_OP("Rint", rounding, 1, MAP_ROUND_EVEN),
    TF_OP("Round", rounding, 1, MAP_ROUND_EVEN),
    TF_OP("Add", binary, 2, MAP_ADD, TF_LINEAR),
    TF_OP("AddV2", binary, 2, MAP_ADD, TF_LINEAR),
    TF_OP("Sub", binary, 2, MAP_SUB, TF_LINEAR),
    TF_OP("Atan2", binary, 2, MAP_ATAN2),
    TF_OP("BitwiseAnd", binary, 2, MAP_AND),
    TF_OP("BitwiseOr", binary, 2, MAP_OR),
    TF_OP("BitwiseXor", binary, 2, MAP_XOR),
    TF_OP("Div", binary, 2, MAP_DIV),
    TF_OP("Equal", binary, 2, MAP_EQUAL),
    TF_OP("FloorDiv", binary, 2, MAP_FLOOR_DIV),
    TF_OP("FloorMod", binary, 2, MAP_MOD),
    TF_OP("Greater", binary, 2, MAP_GREATER),
    TF_OP("GreaterEqual", binary, 2, MAP_GREATER_EQUAL),
    TF_OP("LeftShift", binary, 2, MAP_SHIFT_LEFT),
    TF_OP("Less", binary, 2, MAP_LESS),
    TF_OP("LessEqual", binary, 2, MAP_LESS_EQUAL),
    TF_OP("LogicalAnd", binary, 2, MAP_AND),
    TF_OP("LogicalOr", binary, 2, MAP_OR),
    TF_OP("Maximum", binary, 2, MAP_MAX),
    TF_OP("Minimum", binary, 2, MAP_MIN),
    TF_OP("Mod", binary, 2, MAP_REM),
    TF_OP("Mul", binary, 2, MAP_MUL),
    TF_OP("NotEqual", binary, 2, MAP_NOT_EQUAL),
    TF_OP("Pow", binary, 2, MAP_POW),
    TF_OP("RealDiv", binary, 2, MAP_DIV),
    TF_OP("RightShift", binary, 2, MAP_SHIFT_RIGHT),
    TF_OP("TruncateMod", binary, 2, MAP_REM),
    TF_OP("AccumulateNV2", add_n, 1, .flags = TF_LINEAR),
    TF_OP("AddN", add_n, 1, .flags = TF_LINEAR),
    TF_OP("Cast", cast, 1, .flags = TF_ANY_VALUES),
    TF_OP("ClipByValue", clip, 3),
    TF_OP("DivNoNan", no_nan, 2, MAP_DIV),
    TF_OP("Elu", elu, 1),
    TF_OP("Erfc", complementary_erf, 1),
    TF_OP("FakeQuantWithMinMaxArgs", fake_quantize, 1),
    TF_OP("FakeQuantWithMinMaxVars", fake_quantize, 3),
    TF_OP("FakeQuantWithMinMaxVarsPerChannel", fake_quantize, 3),
    TF_OP("IsFinite", is_finite, 1),
    TF_OP("LeakyRelu", leaky_relu, 1),
    TF_OP("MulNoNan", no_nan, 2, MAP_MUL),
    TF_OP("Relu6", relu6, 1),
    TF_OP("Select", choose, 3, 1, TF_LINEAR),
    TF_OP("SelectV2", choose, 3, 2, TF_LINEAR),
    TF_OP("Selu", selu, 1),
    TF_OP("Softsign", softsign, 1),
    TF_OP("SquaredDifference", squared_difference, 2),
    TF_OP("TruncateDiv", truncate_div, 2),
    TF_OP("Xdivy", x_times, 2, MAP_RECIP),
    TF_OP("Xlog1py", x_times, 2, MAP_LOG1P),
    TF_OP("Xlogy", x_times, 2, MAP_LOG),
    {0},
};
