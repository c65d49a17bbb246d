#include "formats/layers/layers.h"
#include "formats/nnef/operations/operations.h"

#include <math.h>

Value *nnef_map(Builder *b, MapFunction function, Value *x, Value *y) {
    return build_binary(b, function, build_extended(b, x, rank_of(y)), build_extended(b, y, rank_of(x)));
}

static bool takes(MapFunction function, fr_type type) {
    unsigned kind = type_is_float(type) ? MAP_ON_FLOATS : type == FR_BOOL ? MAP_ON_BOOLS : MAP_ON_INTEGERS;
    return type == FR_STRING || (map_info(function)->types & kind);
}

/* The type to compute in, for operands of a type that the function lacks. */
static fr_type working_type(MapFunction function, fr_type type) {
    if (takes(function, type))
        return type;
    return takes(function, FR_BOOL) ? FR_BOOL : type == FR_BOOL && takes(function, FR_I64) ? FR_I64 : FR_F32;
}

static Item lower_unary(const Call *call) {
    MapFunction function = (MapFunction)call->mode;
    Value *x = item_tensor(call->b, call->arguments[0]);
    bool rounds = function == MAP_FLOOR || function == MAP_CEIL || function == MAP_ROUND || function == MAP_ROUND_EVEN;
    if (rounds && !type_is_float(type_of(x)))
        return item_of_tensor(x);
    return item_of_tensor(build_unary(call->b, function, build_cast(call->b, x, working_type(function, type_of(x)))));
}

static Item lower_binary(const Call *call) {
    Builder *b = call->b;
    MapFunction function = (MapFunction)call->mode;
    if (call->arguments[0].kind == ITEM_INTEGER && call->arguments[1].kind == ITEM_INTEGER) {
        Item result = compute_attribute(call->scope, map_info(function)->name, 2, call->arguments);
        if (result.kind)
            return result;
    }
    Value *operands[2];
    items_unify(b, 2, call->arguments, operands);
    fr_type type = working_type(function, type_of(operands[0]));
    return item_of_tensor(nnef_map(b, function, build_cast(b, operands[0], type), build_cast(b, operands[1], type)));
}

static Item lower_select(const Call *call) {
    Builder *b = call->b;
    Value *operands[3] = {arg_as(call, "condition", FR_BOOL)};
    items_unify(b, 2, call->arguments + 1, operands + 1);
    int rank = 0;
    for (int i = 0; i < 3; i++)
        rank = rank_of(operands[i]) > rank ? rank_of(operands[i]) : rank;
    for (int i = 0; i < 3; i++)
        operands[i] = build_extended(b, operands[i], rank);
    return item_of_tensor(build_select(b, operands[0], operands[1], operands[2]));
}

/* Of bounds that cross, NNEF takes the lower one and MAP_CLAMP the upper. */
static Item lower_clamp(const Call *call) {
    Builder *b = call->b;
    Value *operands[3];
    double low, high;
    items_unify(b, 3, call->arguments, operands);
    if (!builder_failed(b) && !rank_of(operands[1]) && !rank_of(operands[2]) && value_uniform(operands[1], &low) &&
        value_uniform(operands[2], &high) && low <= high)
        return item_of_tensor(build_clamp(b, operands[0], operands[1], operands[2]));
    return item_of_tensor(nnef_map(b, MAP_MAX, nnef_map(b, MAP_MIN, operands[0], operands[2]), operands[1]));
}

static Item lower_add_n(const Call *call) {
    int count;
    Value **terms = arg_tensors(call, "x", &count), *sum = count ? terms[0] : NULL;
    for (int i = 1; i < count; i++)
        sum = nnef_map(call->b, MAP_ADD, sum, terms[i]);
    return item_of_tensor(sum);
}

static Item lower_copy(const Call *call) {
    return call->arguments[0];
}

static Item lower_elu(const Call *call) {
    return item_of_tensor(build_elu(call->b, arg_tensor(call, "x"), arg_real(call, "alpha")));
}

static Item lower_selu(const Call *call) {
    return item_of_tensor(
        build_selu(call->b, arg_tensor(call, "x"), arg_real(call, "alpha"), arg_real(call, "lambda")));
}

/* tract's fast form squares x where the usual one cubes it. */
static Item lower_gelu_approx(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input");
    if (!arg_integer(call, "fast_impl"))
        return item_of_tensor(build_unary(b, MAP_GELU_TANH, x));
    Value *wide = build_widened(b, x);
    Value *inner = build_add(b, wide, build_scaled(b, build_unary(b, MAP_SQUARE, wide), 0.044715));
    Value *gate = build_unary(b, MAP_SIGMOID, build_scaled(b, inner, 2 * sqrt(M_2_PI)));
    return item_of_tensor(build_cast(b, build_mul(b, wide, gate), type_of(x)));
}

static Item lower_is_inf(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input");
    bool positive = arg_integer(call, "detect_positive"), negative = arg_integer(call, "detect_negative");
    if (positive == negative)
        return item_of_tensor(build_with(b, MAP_AND, build_unary(b, MAP_IS_INF, x), positive));
    return item_of_tensor(build_with(b, MAP_EQUAL, x, positive ? INFINITY : -INFINITY));
}

/* Without a type it is graph.quant that converts. Between integer types the stored numbers are kept. */
static Item lower_cast(const Call *call) {
    Item input = argument(call, "input");
    const char *to = arg_text(call, "to");
    if (!*to)
        return input;
    Quantization quantization = {0};
    fr_type type = type_from_text(call->b, to, &quantization);
    if (quantization.type)
        return item_quantized(call->model->reader, input, &quantization);
    return item_of_tensor(type_is_integer(type) ? arg_stored(call, "input", type) : arg_as(call, "input", type));
}

#define UNARY(name, function) WITH_MODE(name "(x)", lower_unary, function)
#define BINARY(name, function) WITH_MODE(name "(x, y)", lower_binary, function)
#define OF_INPUT(name, function) WITH_MODE(name "(input)", lower_unary, function)

const Primitive nnef_elementwise[] = {
    UNARY("abs", MAP_ABS),
    UNARY("neg", MAP_NEG),
    UNARY("sign", MAP_SIGN),
    UNARY("sqr", MAP_SQUARE),
    UNARY("square", MAP_SQUARE), /* as tract writes it */
    UNARY("sqrt", MAP_SQRT),
    UNARY("rsqrt", MAP_RSQRT),
    UNARY("rcp", MAP_RECIP),
    UNARY("recip", MAP_RECIP),
    UNARY("exp", MAP_EXP),
    UNARY("log", MAP_LOG),
    UNARY("ceil", MAP_CEIL),
    UNARY("floor", MAP_FLOOR),
    UNARY("round", MAP_ROUND),
    UNARY("sin", MAP_SIN),
    UNARY("cos", MAP_COS),
    UNARY("tan", MAP_TAN),
    UNARY("asin", MAP_ASIN),
    UNARY("acos", MAP_ACOS),
    UNARY("atan", MAP_ATAN),
    UNARY("sinh", MAP_SINH),
    UNARY("cosh", MAP_COSH),
    UNARY("tanh", MAP_TANH),
    UNARY("asinh", MAP_ASINH),
    UNARY("acosh", MAP_ACOSH),
    UNARY("atanh", MAP_ATANH),
    UNARY("relu", MAP_RELU),
    UNARY("sigmoid", MAP_SIGMOID),
    UNARY("silu", MAP_SILU),
    UNARY("softplus", MAP_SOFTPLUS),
    UNARY("gelu", MAP_GELU),
    UNARY("not", MAP_NOT),
    UNARY("tract_core_round_even", MAP_ROUND_EVEN),
    UNARY("tract_core_erf", MAP_ERF),
    UNARY("tract_core_hard_swish", MAP_HARD_SWISH),
    UNARY("tract_core_bitnot", MAP_NOT),
    UNARY("ferrule_gelu", MAP_GELU),
    OF_INPUT("tract_core_silu", MAP_SILU),
    OF_INPUT("tract_transformers_silu", MAP_SILU),
    OF_INPUT("tract_core_is_nan", MAP_IS_NAN),
    OF_INPUT("tract_onnx_is_nan", MAP_IS_NAN),
    OF_INPUT("tract_onnx_erf", MAP_ERF),
    BINARY("add", MAP_ADD),
    BINARY("sub", MAP_SUB),
    BINARY("mul", MAP_MUL),
    BINARY("div", MAP_DIV),
    BINARY("pow", MAP_POW),
    BINARY("min", MAP_MIN),
    BINARY("max", MAP_MAX),
    BINARY("and", MAP_AND),
    BINARY("or", MAP_OR),
    BINARY("eq", MAP_EQUAL),
    BINARY("ne", MAP_NOT_EQUAL),
    BINARY("lt", MAP_LESS),
    BINARY("le", MAP_LESS_EQUAL),
    BINARY("gt", MAP_GREATER),
    BINARY("ge", MAP_GREATER_EQUAL),
    BINARY("tract_core_xor", MAP_XOR),
    BINARY("tract_core_bitand", MAP_AND),
    BINARY("tract_core_bitor", MAP_OR),
    BINARY("tract_core_bitxor", MAP_XOR),
    BINARY("tract_shl", MAP_SHIFT_LEFT),
    BINARY("tract_shr", MAP_SHIFT_RIGHT),
    WITH_MODE("prelu(x, alpha)", lower_binary, MAP_PRELU),
    OPERATION("select(condition, true_value, false_value)", lower_select),
    OPERATION("clamp(x, a, b)", lower_clamp),
    OPERATION("add_n(x)", lower_add_n),
    OPERATION("copy(x)", lower_copy),
    OPERATION("elu(x, alpha = 1.0)", lower_elu),
    OPERATION("selu(x, alpha = 1.67326319, lambda = 1.05070102)", lower_selu),
    OPERATION("tract_core_gelu_approx(input, fast_impl = false)", lower_gelu_approx),
    OPERATION("tract_transformers_gelu_approx(input, fast_impl = false)", lower_gelu_approx),
    OPERATION("tract_core_is_inf(input, detect_positive = true, detect_negative = true)", lower_is_inf),
    OPERATION("tract_onnx_isinf(input, detect_positive = true, detect_negative = true)", lower_is_inf),
    OPERATION("tract_core_cast(input, to = '')", lower_cast),
    /* A complex tensor is held with a last axis of 2 throughout. */
    OPERATION("tract_core_complex_to_inner_dim(input)", lower_copy),
    OPERATION("tract_core_inner_dim_to_complex(input)", lower_copy),
    {0},
};
