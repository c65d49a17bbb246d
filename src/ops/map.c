#include "ops/functions.h"
#include "ops/loops.h"
#include "ops/rules.h"
#include "tensor/boxed.h"

#include <string.h>

static bool takes_type(MapFunction function, fr_type type) {
    if (function == MAP_SELECT)
        return true;
    if (function == MAP_RESCALE)
        return type == FR_I32;
    if (type == FR_STRING)
        return function == MAP_EQUAL || function == MAP_NOT_EQUAL;
    unsigned kind = type_is_float(type) ? MAP_ON_FLOATS : type_is_integer(type) ? MAP_ON_INTEGERS : 0;
    return map_info(function)->types & (type == FR_BOOL ? MAP_ON_BOOLS : kind);
}

fr_type map_result_type(Builder *b, MapFunction function, const fr_type *operands) {
    const MapInfo *info = map_info(function);
    fr_type type = operands[info->arity - 1];
    for (int i = 0; i < info->arity; i++) {
        fr_type wanted = function == MAP_SELECT && i == 0 ? FR_BOOL : type;
        if (!BUILDER_CHECK(b, operands[i] == wanted, "operand %d of %s must be %s, not %s", i, info->name,
                           type_name(wanted), type_name(operands[i])))
            return FR_NO_TYPE;
    }
    if (!BUILDER_CHECK(b, takes_type(function, type), "%s does not take %s", info->name, type_name(type)))
        return FR_NO_TYPE;
    return info->gives_bool ? FR_BOOL : type;
}

static void infer_map(Builder *b, const Node *node) {
    MapFunction function = ATTRS(node, MapAttrs)->function;
    int arity = map_info(function)->arity;
    if (!BUILDER_CHECK(b, node_own_input_count(node) == arity, "%s takes %d operands, not %d", map_info(function)->name,
                       arity, node_own_input_count(node)) ||
        !check_present(b, node, 0, arity))
        return;
    fr_type types[3] = {0};
    Fact fact = node->inputs[arity - 1]->fact;
    fact.shape = node->inputs[0]->fact.shape;
    for (int i = 0; i < arity; i++) {
        types[i] = value_type(node->inputs[i]);
        builder_broadcast(b, &fact.shape, &node->inputs[i]->fact.shape);
    }
    fact.type = map_result_type(b, function, types);
    builder_result_fact(b, &fact, NULL);
}

/* In the walks below, tensor 0 is the result and the operands follow. */

static void select_run(const Runs *runs) {
    size_t size = type_size(runs->tensors[0].type);
    for (int64_t i = 0; i < runs->length; i++) {
        bool condition = *(const unsigned char *)runs_element(runs, 1, i);
        memcpy(runs_element(runs, 0, i), runs_element(runs, condition ? 2 : 3, i), size);
    }
}

static void compare_strings_run(const Runs *runs, bool when_equal) {
    for (int64_t i = 0; i < runs->length; i++) {
        const String *x = *(const String **)runs_element(runs, 1, i), *y = *(const String **)runs_element(runs, 2, i);
        bool equal = x->length == y->length && memcmp(x->chars, y->chars, x->length) == 0;
        *(unsigned char *)runs_element(runs, 0, i) = equal == when_equal;
    }
}

static void compute_run(const Runs *runs, MapFunction function, fr_type type) {
    Scalar values[RUNS_MAX_TENSORS][RUN_LENGTH];
    for (int t = 1; t < runs->count; t++)
        runs_load(runs, t, values[t]);
    map_apply_run(function, type, (const Scalar *[]){values[1], values[2], values[3]}, values[0], runs->length);
    runs_store(runs, 0, values[0]);
}

static fr_status evaluate_map(Evaluation *e) {
    MapFunction function = ATTRS(e->node, MapAttrs)->function;
    int arity = map_info(function)->arity;
    fr_type type = e->in[arity - 1].type;
    Tensor tensors[RUNS_MAX_TENSORS] = {e->out[0]};
    memcpy(tensors + 1, e->in, (size_t)arity * sizeof(Tensor));
    Runs runs;
    for (runs_begin(&runs, arity + 1, tensors); runs_next(&runs);) {
        if (function == MAP_SELECT)
            select_run(&runs);
        else if (type == FR_STRING)
            compare_strings_run(&runs, function == MAP_EQUAL);
        else
            compute_run(&runs, function, type);
    }
    return FR_OK;
}

static Dim dim_not(Dim x) {
    return dim_sub(DIM(1), x);
}

static Dim dim_abs(Dim x) {
    return dim_lowest(x) >= 0 ? x : dim_max(x, dim_sub(DIM(0), x));
}

static Dim dim_truncating_div(Dim x, Dim y) {
    Dim opposed = dim_not(dim_equal(dim_less(x, DIM(0)), dim_less(y, DIM(0))));
    return dim_mul(dim_div(dim_abs(x), dim_abs(y)), dim_sub(DIM(1), dim_mul(DIM(2), opposed)));
}

/* False if no expression stands for the function. */
static bool of_dims(MapFunction function, bool logical, Dim x, Dim y, Dim z, Dim *result) {
    switch (function) {
    case MAP_ABS:
        *result = dim_abs(x);
        return true;
    case MAP_NEG:
        *result = dim_sub(DIM(0), x);
        return true;
    case MAP_SIGN:
        *result = dim_sub(dim_less(DIM(0), x), dim_less(x, DIM(0)));
        return true;
    case MAP_SQUARE:
        *result = dim_mul(x, x);
        return true;
    case MAP_RELU:
        *result = dim_max(x, DIM(0));
        return true;
    case MAP_NOT:
        *result = dim_not(x);
        return logical;
    case MAP_ADD:
        *result = dim_add(x, y);
        return true;
    case MAP_SUB:
        *result = dim_sub(x, y);
        return true;
    case MAP_MUL:
        *result = dim_mul(x, y);
        return true;
    case MAP_DIV:
        *result = dim_truncating_div(x, y);
        return true;
    case MAP_FLOOR_DIV:
        *result = dim_div(x, y);
        return true;
    case MAP_REM:
        *result = dim_sub(x, dim_mul(dim_truncating_div(x, y), y));
        return true;
    case MAP_MOD:
        *result = dim_mod(x, y);
        return true;
    case MAP_POW:
        *result = dim_mul(x, x);
        return dim_is(y, 2);
    case MAP_MIN:
        *result = dim_min(x, y);
        return true;
    case MAP_MAX:
        *result = dim_max(x, y);
        return true;
    case MAP_AND:
        *result = dim_min(x, y);
        return logical;
    case MAP_OR:
        *result = dim_max(x, y);
        return logical;
    case MAP_XOR:
        *result = dim_not(dim_equal(x, y));
        return logical;
    case MAP_EQUAL:
        *result = dim_equal(x, y);
        return true;
    case MAP_NOT_EQUAL:
        *result = dim_not(dim_equal(x, y));
        return true;
    case MAP_LESS:
        *result = dim_less(x, y);
        return true;
    case MAP_LESS_EQUAL:
        *result = dim_not(dim_less(y, x));
        return true;
    case MAP_GREATER:
        *result = dim_less(y, x);
        return true;
    case MAP_GREATER_EQUAL:
        *result = dim_not(dim_less(x, y));
        return true;
    case MAP_SELECT:
        *result = dim_select(x, y, z);
        return true;
    case MAP_CLAMP:
        *result = dim_min(dim_max(x, y), z);
        return true;
    default:
        return false;
    }
}

static bool map_dims_at(const Node *node, int64_t index, Dim *result) {
    MapFunction function = ATTRS(node, MapAttrs)->function;
    int arity = map_info(function)->arity;
    fr_type type = value_type(node->inputs[arity - 1]);
    Dim dims[3] = {0};
    Scalar numbers[3] = {0};
    bool constant = true;
    for (int i = 0; i < arity; i++) {
        const Value *input = node->inputs[i];
        if (!input->dims)
            return false;
        dims[i] = input->dims[broadcast_index(&input->fact.shape, result_shape(node), index)];
        numbers[i].integer = dims[i].value;
        constant &= dim_is_constant(dims[i]);
    }
    if (constant) {
        *result = DIM(map_apply(function, type, numbers).integer);
        return true;
    }
    return type != FR_U64 && of_dims(function, type == FR_BOOL, dims[0], dims[1], dims[2], result) &&
           dim_fits_type(*result, result_type(node));
}

static bool map_dims(const Node *node, Dim *result) {
    for (int64_t i = 0, count = shape_count(result_shape(node)).value; i < count; i++)
        if (!map_dims_at(node, i, &result[i]))
            return false;
    return true;
}

/* Whether `function(x, number)` is x. */
static bool is_identity(MapFunction function, fr_type type, double number) {
    switch (function) {
    case MAP_ADD:
    case MAP_SUB:
    case MAP_OR:
    case MAP_XOR:
    case MAP_SHIFT_LEFT:
    case MAP_SHIFT_RIGHT:
        return number == 0;
    case MAP_MUL:
    case MAP_DIV:
    case MAP_POW:
        return number == 1;
    case MAP_AND:
        return type == FR_BOOL && number == 1;
    default:
        return false;
    }
}

static Value *simplify_with_number(Builder *b, MapFunction function, Value *x, const Value *y) {
    double number;
    if (!type_is_number_or_bool(value_type(y)) || !value_uniform(y, &number))
        return NULL;
    if (is_identity(function, value_type(x), number))
        return x;
    if (function == MAP_POW && number == 2)
        return build_unary(b, MAP_SQUARE, x);
    if (function == MAP_MAX && number == 0 && value_type(x) != FR_BOOL)
        return build_unary(b, MAP_RELU, x);
    return NULL;
}

/* The value may still have to be broadcast to the result's shape. */
static Value *simpler_map(Builder *b, MapFunction function, Value *const *in) {
    if (function == MAP_SELECT) {
        double condition = 1;
        return in[1] == in[2] || value_uniform(in[0], &condition) ? in[condition != 0 ? 1 : 2] : NULL;
    }
    if (map_info(function)->arity == 2) {
        Value *simpler = simplify_with_number(b, function, in[0], in[1]);
        return simpler || !map_info(function)->commutes ? simpler : simplify_with_number(b, function, in[1], in[0]);
    }
    const Node *inner = value_made_by(in[0], &op_map);
    if (!inner || inner->epilogue || ATTRS(inner, MapAttrs)->function != function)
        return NULL;
    if (function == MAP_NEG || function == MAP_NOT)
        return inner->inputs[0];
    return function == MAP_RELU || function == MAP_ABS ? in[0] : NULL;
}

static Value *simplify_map(Builder *b, const Node *node) {
    Value *simpler = simplify_to_dims(b, node);
    if (!simpler)
        simpler = simpler_map(b, ATTRS(node, MapAttrs)->function, node->inputs);
    return simpler ? build_broadcast(b, simpler, result_shape(node)) : NULL;
}

const Op op_map = {
    .name = "map",
    .flags = OP_ANY_STRIDES | OP_ELEMENTWISE | OP_ARITHMETIC,
    .min_inputs = 1,
    .max_inputs = 3,
    OP_ATTRS(MapAttrs, ENUM_FIELD(MapAttrs, function, map_function_names)),
    .infer = infer_map,
    .evaluate = evaluate_map,
    .simplify = simplify_map,
    .evaluate_dims = map_dims,
};
