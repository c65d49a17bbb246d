/* Arithmetic, comparisons, activations and casts. */
#include "formats/layers/layers.h"
#include "formats/onnx/operators/activations.h"

#include <math.h>

static void unary(OnnxCall *c) {
    MapFunction function = (MapFunction)c->mode;
    fr_type type = type_of(c->in[0]);
    bool through_reals = type_is_integer(type) && !(map_info(function)->types & MAP_ON_INTEGERS);
    Value *x = through_reals ? build_cast(c->b, c->in[0], FR_F64) : c->in[0];
    Value *y = build_unary(c->b, function, type_is_float(type) && !type_is_common(type) ? build_widened(c->b, x) : x);
    c->out[0] = map_info(function)->gives_bool ? y : build_cast(c->b, y, type);
}

/* Before version 7 the second operand broadcasts from `axis` on, rather than from the end. */
static Value *second_operand(const OnnxCall *c) {
    Value *y = c->in[1];
    if (c->version >= 7 || !attr_find(c, "axis"))
        return y;
    for (int end = attr_axis(c, "axis", 0, rank_of(c->in[0])) + rank_of(y); end < rank_of(c->in[0]); end++)
        y = build_unsqueeze(c->b, y, -1);
    return y;
}

static void binary(OnnxCall *c) {
    c->out[0] = build_binary(c->b, (MapFunction)c->mode, c->in[0], second_operand(c));
}

static bool exponent_is_small(const Value *exponent) {
    double number;
    return value_uniform(exponent, &number) && fabs(number) <= 256;
}

static void power(OnnxCall *c) {
    Value *base = c->in[0], *exponent = second_operand(c);
    fr_type type = type_of(base), common = !type_is_float(type) && type_is_float(type_of(exponent)) ? FR_F64 : type;
    if (type_is_float(type) && type_size(type) < 4 && type_is_integer(type_of(exponent)) &&
        !exponent_is_small(exponent))
        common = FR_F32; /* a half would round an odd exponent to an even one */
    Value *y = build_binary(c->b, MAP_POW, build_cast(c->b, base, common), build_cast(c->b, exponent, common));
    c->out[0] = build_cast(c->b, y, type);
}

static void modulo(OnnxCall *c) {
    c->out[0] = build_binary(c->b, attr_int(c, "fmod", 0) ? MAP_REM : MAP_MOD, c->in[0], c->in[1]);
}

static void bit_shift(OnnxCall *c) {
    bool right = attr_choice(c, "direction", 0, CHOICES("LEFT", "RIGHT"));
    c->out[0] = build_binary(c->b, right ? MAP_SHIFT_RIGHT : MAP_SHIFT_LEFT, c->in[0], c->in[1]);
}

static void variadic(OnnxCall *c) {
    c->out[0] = c->in[0];
    for (int i = 1; i < c->input_count; i++)
        c->out[0] = build_binary(c->b, (MapFunction)c->mode, c->out[0], c->in[i]);
}

static void mean(OnnxCall *c) {
    variadic(c);
    c->out[0] = build_with(c->b, MAP_DIV, c->out[0], c->input_count);
}

static void where(OnnxCall *c) {
    c->out[0] = build_select(c->b, c->in[0], c->in[1], c->in[2]);
}

static void clip(OnnxCall *c) {
    Value *x = c->in[0], *low = call_operand(c, 1, "min"), *high = call_operand(c, 2, "max");
    low = low ? build_cast(c->b, low, type_of(x)) : NULL;
    high = high ? build_cast(c->b, high, type_of(x)) : NULL;
    if (low && high)
        c->out[0] = build_clamp(c->b, x, low, high);
    else
        c->out[0] = low ? build_binary(c->b, MAP_MAX, x, low) : high ? build_binary(c->b, MAP_MIN, x, high) : x;
}

static void is_infinite(OnnxCall *c) {
    Value *x = build_widened(c->b, c->in[0]);
    bool positive = attr_int(c, "detect_positive", 1), negative = attr_int(c, "detect_negative", 1);
    if (positive && negative)
        c->out[0] = build_unary(c->b, MAP_IS_INF, x);
    else
        c->out[0] = build_with(c->b, MAP_EQUAL, x, positive ? INFINITY : negative ? -INFINITY : NAN);
}

static void named_activation(OnnxCall *c) {
    Activation activation = activation_named(c->b, c->node->op_type, &(Reals){0}, &(Reals){0});
    activation.alpha = attr_real(c, "alpha", activation.alpha);
    activation.beta = attr_real(c, "beta", activation.beta);
    c->out[0] = build_activation(c->b, &activation, c->in[0]);
}

static void parametric_relu(OnnxCall *c) {
    bool per_channel = c->version < 7 && rank_of(c->in[1]) == 1 && rank_of(c->in[0]) > 1;
    Value *slope = per_channel ? build_along(c->b, c->in[1], 1, rank_of(c->in[0])) : c->in[1];
    c->out[0] = build_binary(c->b, MAP_PRELU, c->in[0], slope);
}

static void selu(OnnxCall *c) {
    c->out[0] = build_selu(c->b, c->in[0], attr_real(c, "alpha", 1.6732632F), attr_real(c, "gamma", 1.0507010F));
}

static void celu(OnnxCall *c) {
    double alpha = attr_real(c, "alpha", 1);
    c->out[0] = build_selu(c->b, build_with(c->b, MAP_DIV, c->in[0], alpha), 1, alpha);
}

/* This and Affine left the standard before opset 10, but early converters' models have them. */
static void image_scaler(OnnxCall *c) {
    Value *bias = attr_value(c, "bias"), *y = build_scaled(c->b, c->in[0], attr_real(c, "scale", 1));
    c->out[0] = bias ? build_add(c->b, y, build_along(c->b, build_cast(c->b, bias, type_of(y)), 1, rank_of(y))) : y;
}

static void gelu(OnnxCall *c) {
    bool approximate = attr_choice(c, "approximate", 0, CHOICES("none", "tanh"));
    c->out[0] = build_unary(c->b, approximate ? MAP_GELU_TANH : MAP_GELU, c->in[0]);
}

static void swish(OnnxCall *c) {
    Value *gate = build_unary(c->b, MAP_SIGMOID, build_scaled(c->b, c->in[0], attr_real(c, "alpha", 1)));
    c->out[0] = build_mul(c->b, c->in[0], gate);
}

static void mish(OnnxCall *c) {
    c->out[0] = build_mul(c->b, c->in[0], build_unary(c->b, MAP_TANH, build_unary(c->b, MAP_SOFTPLUS, c->in[0])));
}

static void shrink(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = type_is_float(type_of(c->in[0])) ? c->in[0] : build_cast(b, c->in[0], FR_F64);
    double threshold = attr_real(c, "lambd", 0.5), bias = attr_real(c, "bias", 0);
    Value *y =
        build_select(b, build_with(b, MAP_GREATER, x, threshold), build_with(b, MAP_SUB, x, bias), build_like(b, x, 0));
    y = build_select(b, build_with(b, MAP_LESS, x, -threshold), build_with(b, MAP_ADD, x, bias), y);
    c->out[0] = build_cast(b, y, type_of(c->in[0]));
}

/* An f8e8m0 is a power of two: rounds to one first, so that the cast itself is exact. */
static Value *rounded_to_power(const OnnxCall *c, Value *x) {
    enum { UP, DOWN, NEAREST };
    Builder *b = c->b;
    int mode = attr_choice(c, "round_mode", UP, CHOICES("up", "down", "nearest"));
    x = build_unary(b, MAP_ABS, build_cast(b, x, FR_F64));
    Value *exponent = build_unary(b, MAP_ROUND, build_with(b, MAP_DIV, build_unary(b, MAP_LOG, x), M_LN2));
    Value *near = build_binary(b, MAP_POW, build_like(b, x, 2), exponent);
    Value *below = build_select(b, build_binary(b, MAP_GREATER, near, x), build_scaled(b, near, 0.5), near);
    if (mode == DOWN)
        return below;
    Value *goes_up = mode == UP ? build_binary(b, MAP_GREATER, x, below)
                                : build_binary(b, MAP_GREATER_EQUAL, x, build_scaled(b, below, 1.5));
    return build_select(b, goes_up, build_scaled(b, below, 2), below);
}

/* The standard leaves a float that is out of range open. ONNX Runtime and PyTorch keep the low bits of its whole part.
 */
static Value *whole_part(Builder *b, Value *x, fr_type type) {
    return build_cast(b, x, type == FR_U32 ? FR_I64 : type_size(type) < 4 ? FR_I32 : type);
}

static void cast(OnnxCall *c) {
    CastAttrs attrs = {.type = c->mode ? type_of(c->in[1]) : attr_type(c, "to", FR_NO_TYPE)};
    attrs.saturate = attr_int(c, "saturate", 1);
    Value *x = attrs.type == FR_F8E8M0 ? rounded_to_power(c, c->in[0]) : c->in[0];
    if (type_is_integer(attrs.type) && type_is_float(type_of(x)))
        x = whole_part(c->b, x, attrs.type);
    else if (type_is_integer(attrs.type) && !type_is_common(attrs.type))
        x = build_cast(c->b, x, FR_I32);
    c->out[0] = type_is_common(attrs.type) ? build_cast(c->b, x, attrs.type) : BUILD(c->b, &op_cast, &attrs, x);
}

static void bit_cast(OnnxCall *c) {
    c->out[0] = BUILD(c->b, &op_bit_cast, &(CastAttrs){.type = attr_type(c, "to", FR_NO_TYPE)}, c->in[0]);
}

static void identity(OnnxCall *c) {
    c->out[0] = c->in[0];
}

static const OnnxOperator operators[] = {
    {"Abs", unary, 1, MAP_ABS, ANY_DEVICE, ""},
    {"Acos", unary, 1, MAP_ACOS, ANY_DEVICE, ""},
    {"Acosh", unary, 1, MAP_ACOSH, ANY_DEVICE, ""},
    {"Add", binary, 2, MAP_ADD, ANY_DEVICE, "axis broadcast"},
    {"Affine", named_activation, 1, 0, ANY_DEVICE, "alpha beta"},
    {"And", binary, 2, MAP_AND, ANY_DEVICE, "axis broadcast"},
    {"Asin", unary, 1, MAP_ASIN, ANY_DEVICE, ""},
    {"Asinh", unary, 1, MAP_ASINH, ANY_DEVICE, ""},
    {"Atan", unary, 1, MAP_ATAN, ANY_DEVICE, ""},
    {"Atanh", unary, 1, MAP_ATANH, ANY_DEVICE, ""},
    {"BitCast", bit_cast, 1, 0, HOST_ONLY, "to"},
    {"BitShift", bit_shift, 2, 0, ANY_DEVICE, "direction"},
    {"BitwiseAnd", binary, 2, MAP_AND, ANY_DEVICE, ""},
    {"BitwiseNot", unary, 1, MAP_NOT, ANY_DEVICE, ""},
    {"BitwiseOr", binary, 2, MAP_OR, ANY_DEVICE, ""},
    {"BitwiseXor", binary, 2, MAP_XOR, ANY_DEVICE, ""},
    {"Cast", cast, 1, false, ANY_DEVICE, "round_mode saturate to"},
    {"CastLike", cast, 2, true, ANY_DEVICE, "round_mode saturate"},
    {"Ceil", unary, 1, MAP_CEIL, ANY_DEVICE, ""},
    {"Celu", celu, 1, 0, ANY_DEVICE, "alpha"},
    {"Clip", clip, 1, 0, ANY_DEVICE, "max min"},
    {"Cos", unary, 1, MAP_COS, ANY_DEVICE, ""},
    {"Cosh", unary, 1, MAP_COSH, ANY_DEVICE, ""},
    {"Div", binary, 2, MAP_DIV, ANY_DEVICE, "axis broadcast"},
    {"Elu", named_activation, 1, 0, ANY_DEVICE, "alpha"},
    {"Equal", binary, 2, MAP_EQUAL, ANY_DEVICE, "axis broadcast"},
    {"Erf", unary, 1, MAP_ERF, ANY_DEVICE, ""},
    {"Exp", unary, 1, MAP_EXP, ANY_DEVICE, ""},
    {"Expm1", unary, 1, MAP_EXPM1, ANY_DEVICE, ""},
    {"Floor", unary, 1, MAP_FLOOR, ANY_DEVICE, ""},
    {"Gelu", gelu, 1, 0, ANY_DEVICE, "approximate"},
    {"Greater", binary, 2, MAP_GREATER, ANY_DEVICE, "axis broadcast"},
    {"GreaterOrEqual", binary, 2, MAP_GREATER_EQUAL, ANY_DEVICE, ""},
    {"HardSigmoid", named_activation, 1, 0, ANY_DEVICE, "alpha beta"},
    {"HardSwish", unary, 1, MAP_HARD_SWISH, ANY_DEVICE, ""},
    {"Identity", identity, 1, 0, ANY_DEVICE, ""},
    {"ImageScaler", image_scaler, 1, 0, ANY_DEVICE, "bias scale"},
    {"IsInf", is_infinite, 1, 0, ANY_DEVICE, "detect_negative detect_positive"},
    {"IsNaN", unary, 1, MAP_IS_NAN, ANY_DEVICE, ""},
    {"LeakyRelu", named_activation, 1, 0, ANY_DEVICE, "alpha"},
    {"Less", binary, 2, MAP_LESS, ANY_DEVICE, "axis broadcast"},
    {"LessOrEqual", binary, 2, MAP_LESS_EQUAL, ANY_DEVICE, ""},
    {"Log", unary, 1, MAP_LOG, ANY_DEVICE, ""},
    {"Log1p", unary, 1, MAP_LOG1P, ANY_DEVICE, ""},
    {"Max", variadic, ALL_INPUTS, MAP_MAX, ANY_DEVICE, ""},
    {"Mean", mean, ALL_INPUTS, MAP_ADD, ANY_DEVICE, ""},
    {"MemcpyFromHost", identity, 1, 0, ANY_DEVICE, ""},
    {"MemcpyToHost", identity, 1, 0, ANY_DEVICE, ""},
    {"Min", variadic, ALL_INPUTS, MAP_MIN, ANY_DEVICE, ""},
    {"Mish", mish, 1, 0, ANY_DEVICE, ""},
    {"Mod", modulo, 2, 0, ANY_DEVICE, "fmod"},
    {"Mul", binary, 2, MAP_MUL, ANY_DEVICE, "axis broadcast"},
    {"Neg", unary, 1, MAP_NEG, ANY_DEVICE, ""},
    {"Not", unary, 1, MAP_NOT, ANY_DEVICE, ""},
    {"Or", binary, 2, MAP_OR, ANY_DEVICE, "axis broadcast"},
    {"PRelu", parametric_relu, 2, 0, ANY_DEVICE, ""},
    {"Pow", power, 2, 0, ANY_DEVICE, "axis broadcast"},
    {"Reciprocal", unary, 1, MAP_RECIP, ANY_DEVICE, ""},
    {"Relu", unary, 1, MAP_RELU, ANY_DEVICE, ""},
    {"Round", unary, 1, MAP_ROUND_EVEN, ANY_DEVICE, ""},
    {"Selu", selu, 1, 0, ANY_DEVICE, "alpha gamma"},
    {"Shrink", shrink, 1, 0, ANY_DEVICE, "bias lambd"},
    {"Sigmoid", unary, 1, MAP_SIGMOID, ANY_DEVICE, ""},
    {"Sign", unary, 1, MAP_SIGN, ANY_DEVICE, ""},
    {"Sin", unary, 1, MAP_SIN, ANY_DEVICE, ""},
    {"Sinh", unary, 1, MAP_SINH, ANY_DEVICE, ""},
    {"Softplus", unary, 1, MAP_SOFTPLUS, ANY_DEVICE, ""},
    {"Softsign", named_activation, 1, 0, ANY_DEVICE, ""},
    {"Sqrt", unary, 1, MAP_SQRT, ANY_DEVICE, ""},
    {"Sub", binary, 2, MAP_SUB, ANY_DEVICE, "axis broadcast"},
    {"Sum", variadic, ALL_INPUTS, MAP_ADD, ANY_DEVICE, ""},
    {"Swish", swish, 1, 0, ANY_DEVICE, "alpha"},
    {"Tan", unary, 1, MAP_TAN, ANY_DEVICE, ""},
    {"Tanh", unary, 1, MAP_TANH, ANY_DEVICE, ""},
    {"ThresholdedRelu", named_activation, 1, 0, ANY_DEVICE, "alpha"},
    {"Where", where, 3, 0, ANY_DEVICE, ""},
    {"Xor", binary, 2, MAP_XOR, ANY_DEVICE, "axis broadcast"},
};

const OnnxOperatorSet onnx_elementwise = OPERATOR_SET("", operators);
