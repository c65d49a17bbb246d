/* Standard and tract spellings of element-wise ops, and of those that make numbers. */
#include "formats/nnef/write/writer.h"

#include <math.h>

static const char *const map_names[MAP_FUNCTION_COUNT] = {
    [MAP_ABS] = "abs",
    [MAP_NEG] = "neg",
    [MAP_SIGN] = "sign",
    [MAP_SQUARE] = "sqr",
    [MAP_SQRT] = "sqrt",
    [MAP_RSQRT] = "rsqrt",
    [MAP_RECIP] = "rcp",
    [MAP_EXP] = "exp",
    [MAP_LOG] = "log",
    [MAP_CEIL] = "ceil",
    [MAP_FLOOR] = "floor",
    [MAP_ROUND] = "round",
    [MAP_ROUND_EVEN] = "tract_core_round_even",
    [MAP_SIN] = "sin",
    [MAP_COS] = "cos",
    [MAP_TAN] = "tan",
    [MAP_ASIN] = "asin",
    [MAP_ACOS] = "acos",
    [MAP_ATAN] = "atan",
    [MAP_SINH] = "sinh",
    [MAP_COSH] = "cosh",
    [MAP_TANH] = "tanh",
    [MAP_ASINH] = "asinh",
    [MAP_ACOSH] = "acosh",
    [MAP_ATANH] = "atanh",
    [MAP_ERF] = "tract_core_erf",
    [MAP_RELU] = "relu",
    [MAP_SIGMOID] = "sigmoid",
    [MAP_SILU] = "tract_core_silu",
    [MAP_SOFTPLUS] = "softplus",
    [MAP_HARD_SWISH] = "tract_core_hard_swish",
    [MAP_GELU] = "ferrule_gelu",
    [MAP_GELU_TANH] = "tract_core_gelu_approx",
    [MAP_NOT] = "tract_core_bitnot",
    [MAP_IS_NAN] = "tract_core_is_nan",
    [MAP_IS_INF] = "tract_core_is_inf",
    [MAP_ADD] = "add",
    [MAP_SUB] = "sub",
    [MAP_MUL] = "mul",
    [MAP_DIV] = "div",
    [MAP_POW] = "pow",
    [MAP_MIN] = "min",
    [MAP_MAX] = "max",
    [MAP_PRELU] = "prelu",
    [MAP_AND] = "tract_core_bitand",
    [MAP_OR] = "tract_core_bitor",
    [MAP_XOR] = "tract_core_bitxor",
    [MAP_SHIFT_LEFT] = "tract_shl",
    [MAP_SHIFT_RIGHT] = "tract_shr",
    [MAP_EQUAL] = "eq",
    [MAP_NOT_EQUAL] = "ne",
    [MAP_LESS] = "lt",
    [MAP_LESS_EQUAL] = "le",
    [MAP_GREATER] = "gt",
    [MAP_GREATER_EQUAL] = "ge",
    [MAP_SELECT] = "select",
    [MAP_CLAMP] = "clamp",
};

static const char *const logical_names[MAP_FUNCTION_COUNT] = {
    [MAP_NOT] = "not", [MAP_AND] = "and", [MAP_OR] = "or", [MAP_XOR] = "tract_core_xor"};

static bool is_known_scalar(const Value *x, double *number) {
    return x->constant && tensor_count(x->constant) == 1 && value_uniform(x, number);
}

static bool has_ordered_bounds(const Node *clamp) {
    double low, high;
    return is_known_scalar(clamp->inputs[1], &low) && is_known_scalar(clamp->inputs[2], &high) && low <= high;
}

/* Work on an image stays channels-first. */
static Spelled frame_of(const Sheet *sheet, const Node *node) {
    Spelled frame = {0};
    for (int axis = 0; axis < FR_MAX_RANK; axis++)
        frame.order[axis] = axis;
    for (int i = node->input_count - 1; i >= 0; i--)
        if (sheet->values[node->inputs[i]->id].is_image && value_rank(node->inputs[i]) == value_rank(node->outputs[0]))
            frame = sheet->values[node->inputs[i]->id];
    return frame;
}

static const char *emit_map(Sheet *sheet, const Node *node, const char *name, const char *const *x) {
    MapFunction function = ATTRS(node, MapAttrs)->function;
    sheet->writer->needs[NEEDS_GELU] |= function == MAP_GELU;
    if (function == MAP_RECIP && value_rank(node->inputs[0])) /* tract lacks rcp */
        return emit(sheet, "div(1.0, %s)", x[0]);
    if (function == MAP_GELU_TANH)
        return emit(sheet, "%s(%s, fast_impl = false)", name, x[0]);
    if (function == MAP_CLAMP && !has_ordered_bounds(node))
        return emit(sheet, "min(%s, %s)", emit(sheet, "max(%s, %s)", x[0], x[1]), x[2]);
    return emit(sheet, "%s(%s%s%s%s%s)", name, x[0], *x[1] ? ", " : "", x[1], *x[2] ? ", " : "", x[2]);
}

static bool write_map(Sheet *sheet, const Node *node) {
    MapFunction function = ATTRS(node, MapAttrs)->function;
    bool is_logical = value_type(node->inputs[0]) == FR_BOOL && logical_names[function];
    const char *name = (is_logical ? logical_names : map_names)[function], *x[3] = {"", "", ""};
    if (!name || type_is_boxed(value_type(node->outputs[0])))
        return false;
    Spelled result = frame_of(sheet, node);
    int rank = value_rank(node->outputs[0]), inverse[FR_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        inverse[result.order[axis]] = axis;
    for (int i = 0; i < node->input_count; i++)
        x[i] = value_rank(node->inputs[i]) ? operand_as(sheet, node->inputs[i], rank, inverse)
                                           : operand(sheet, node->inputs[i]);
    result.name = emit_map(sheet, node, name, x);
    sheet->values[node->outputs[0]->id] = result;
    return true;
}

static bool write_cast(Sheet *sheet, const Node *node) {
    fr_type type = ATTRS(node, CastAttrs)->type;
    if (!dat_type_is_portable(type) || type == FR_STRING)
        return false;
    spell(sheet, node->outputs[0], emit_cast(sheet, operand(sheet, node->inputs[0]), type));
    return true;
}

static bool write_dims(Sheet *sheet, const Node *node) {
    const DimsAttrs *attrs = node->attrs;
    const char *values = attrs->scalar ? text_of_dim(sheet, attrs->values.at[0]) : text_of_shape(sheet, &attrs->values);
    spell(sheet, node->outputs[0], emit_cast(sheet, values, attrs->type));
    return true;
}

static bool write_iota(Sheet *sheet, const Node *node) {
    const IotaAttrs *attrs = node->attrs;
    Ints others = {0};
    bool spreads = false;
    for (int axis = 0; axis < attrs->shape.rank; axis++) {
        spreads |= axis != attrs->axis && !dim_is(attrs->shape.at[axis], 1);
        if (axis != attrs->axis)
            others.at[others.count++] = axis;
    }
    const char *y = emit(sheet, "tract_core_range(0, %s, step = 1)", text_of_dim(sheet, attrs->shape.at[attrs->axis]));
    y = emit_cast(sheet, y, attrs->type);
    y = others.count ? emit(sheet, "unsqueeze(%s, axes = %s)", y, text_of_ints(sheet, &others)) : y;
    spell(sheet, node->outputs[0], spreads ? emit_broadcast(sheet, y, &attrs->shape) : y);
    return true;
}

/* tract has a type for integers with one scale and zero point, to and from which a cast converts. */
static bool write_quantization(Sheet *sheet, const Node *node) {
    bool quantizes = node->op == &op_quantize;
    const Value *reals = quantizes ? node->inputs[0] : node->outputs[0], *zero = node_input(node, 2);
    fr_type integers = value_type(quantizes ? node->outputs[0] : node->inputs[0]);
    const char *name = integers == FR_U8 ? "QU8" : integers == FR_I8 ? "QI8" : NULL;
    double scale, offset = 0;
    if (!name || value_type(reals) != FR_F32 || value_type(node->inputs[1]) != FR_F32 ||
        !is_known_scalar(node->inputs[1], &scale) || !isfinite(scale) || (zero && !is_known_scalar(zero, &offset)) ||
        (quantizes && ATTRS(node, QuantizeAttrs)->round_away))
        return false;
    const char *x = operand(sheet, node->inputs[0]);
    x = emit(sheet, "tract_core_cast(%s, to = \"%s(Z:%d S:%s)\")", x, name, (int)offset,
             text_of_real(sheet->writer, scale));
    spell(sheet, node->outputs[0], emit_cast(sheet, x, value_type(node->outputs[0])));
    return true;
}

const Spelling elementwise_spellings[] = {
    {&op_map, write_map},
    {&op_cast, write_cast},
    {&op_dims, write_dims},
    {&op_iota, write_iota},
    {&op_quantize, write_quantization},
    {&op_dequantize, write_quantization},
    {0},
};
