/* One spelling for each small piece of arithmetic, so that later matchers need know only that one. */
#include "passes/portable/rules.h"

#include <math.h>

static bool is_exactly(const Value *value, double number) {
    double found = 0;
    return value_uniform(value, &found) && found == number;
}

static Value *power(Builder *b, const Node *node) {
    static const struct {
        double exponent;
        MapFunction function;
    } powers[] = {{2, MAP_SQUARE}, {0.5, MAP_SQRT}, {-0.5, MAP_RSQRT}, {-1, MAP_RECIP}};
    double exponent = 0;
    Value *x = match_with_any(node->outputs[0], MAP_POW, &exponent);
    if (!x || !type_is_float(value_type(x)))
        return NULL;
    for (int i = 0; i < COUNT_OF(powers); i++)
        if (exponent == powers[i].exponent)
            return build_unary(b, powers[i].function, x);
    return exponent == 3 ? build_mul(b, build_unary(b, MAP_SQUARE, x), x) : NULL;
}

static Value *square_or_reciprocal(Builder *b, const Node *node) {
    const Value *y = node->outputs[0];
    if (!type_is_float(value_type(y)))
        return NULL;
    if (match_map(y, MAP_MUL) && node->inputs[0] == node->inputs[1])
        return build_unary(b, MAP_SQUARE, node->inputs[0]);
    if (match_map(y, MAP_DIV) && is_exactly(node->inputs[0], 1))
        return build_unary(b, MAP_RECIP, node->inputs[1]);
    Value *x = match_unary(match_unary(y, MAP_RECIP), MAP_SQRT);
    return x ? build_unary(b, MAP_RSQRT, x) : NULL;
}

static Value *cancelling_scales(Builder *b, const Node *node) {
    (void)b;
    double outer = 0, inner = 0;
    Value *x = match_scaled(match_scaled(node->outputs[0], &outer), &inner);
    return x && is_close(outer * inner, 1, value_type(x)) ? x : NULL;
}

static Value *logic(Builder *b, const Node *node) {
    const Value *y = node->outputs[0];
    double number = 0;
    if (match_map(y, MAP_SELECT) && value_uniform(node->inputs[0], &number))
        return build_broadcast(b, node->inputs[number != 0 ? 1 : 2], &y->fact.shape);
    if (match_map(y, MAP_SELECT) && match_map(node->inputs[0], MAP_NOT))
        return build_select(b, match_unary(node->inputs[0], MAP_NOT), node->inputs[2], node->inputs[1]);
    if (value_type(y) != FR_BOOL)
        return NULL;
    for (int side = 0; side < 2 && (match_map(y, MAP_AND) || match_map(y, MAP_OR)); side++) {
        if (!value_uniform(node->inputs[side], &number))
            continue;
        bool is_neutral = (number != 0) == (match_map(y, MAP_AND) != NULL);
        return build_broadcast(b, node->inputs[is_neutral ? 1 - side : side], &y->fact.shape);
    }
    return match_unary(match_unary(y, MAP_NOT), MAP_NOT);
}

/* Narrows [*low, *high] by one relu, min, max or clamp with fixed bounds, and returns its operand. */
static Value *match_bounds(const Value *y, double *low, double *high) {
    const Node *clamp = match_map(y, MAP_CLAMP);
    Value *x = NULL;
    double from = -INFINITY, to = INFINITY;
    if (clamp && same_shape(clamp->inputs[0], y) && value_uniform(clamp->inputs[1], &from) &&
        value_uniform(clamp->inputs[2], &to))
        x = clamp->inputs[0];
    else if (match_map(y, MAP_RELU))
        x = match_unary(y, MAP_RELU), from = 0;
    else if (match_map(y, MAP_MAX))
        x = match_with_any(y, MAP_MAX, &from);
    else
        x = match_with_any(y, MAP_MIN, &to);
    if (!x || !(from <= to && from <= *high && *low <= to))
        return NULL;
    *low = fmax(*low, from);
    *high = fmin(*high, to);
    return x;
}

static Value *bounds(Builder *b, const Node *node) {
    double low = -INFINITY, high = INFINITY;
    Value *x = type_is_float(value_type(node->outputs[0])) ? match_bounds(node->outputs[0], &low, &high) : NULL;
    Value *inner = x ? match_bounds(x, &low, &high) : NULL;
    if (x && low == 0 && high == INFINITY)
        return build_unary(b, MAP_RELU, inner ? inner : x);
    return inner ? build_clamp(b, inner, build_like(b, x, low), build_like(b, x, high)) : NULL;
}

/* max(x, slope * x) */
static Value *leaky_relu(Builder *b, const Node *node) {
    double slope = 0;
    for (int side = 0; side < 2 && match_map(node->outputs[0], MAP_MAX); side++)
        if (match_scaled(node->inputs[side], &slope) == node->inputs[1 - side] && slope > 0 && slope < 1)
            return build_with(b, MAP_PRELU, node->inputs[1 - side], slope);
    return NULL;
}

/* This is how rotary angles are exported. As a map they keep their precision, and fuse. */
static Value *outer_product(Builder *b, const Node *node) {
    bool is_outer = type_is_float(value_type(node->outputs[0])) && dim_is(value_extent(node->inputs[0], -1), 1);
    return is_outer ? build_mul(b, node->inputs[0], node->inputs[1]) : NULL;
}

/* Attention over images is often written as values times transposed weights. */
static Value *weights_on_the_left(Builder *b, const Node *node) {
    Value *weights = match_transposed_matrices(node->inputs[1]);
    if (!value_made_by(weights, &op_softmax))
        return NULL;
    return build_swap_axes(b, build_matmul(b, weights, build_swap_axes(b, node->inputs[0], -1, -2)), -1, -2);
}

/* As any() and all() are exported. The rows go first, since a region can reduce those as it makes them. */
static Value *whole_by_rows(Builder *b, const Node *node) {
    const ReduceAttrs *attrs = node->attrs;
    Value *x = node->inputs[0];
    int rank = value_rank(x);
    bool is_exact = attrs->function == REDUCE_MAX || attrs->function == REDUCE_MIN || attrs->function == REDUCE_SUM;
    if (!is_exact || type_is_float(value_type(x)) || !node_is_elementwise(x->producer) || rank < 2 ||
        attrs->axes != (INT64_C(1) << rank) - 1 || dim_lowest(value_extent(x, -1)) < 2)
        return NULL;
    return build_reduce(b, attrs->function, build_reduce_axis(b, attrs->function, x, -1), attrs->axes, true);
}

const Rule algebra_rules[] = {
    {&op_map, power},
    {&op_map, square_or_reciprocal},
    {&op_map, cancelling_scales},
    {&op_map, logic},
    {&op_map, bounds},
    {&op_map, leaky_relu},
    {&op_matmul, outer_product},
    {&op_matmul, weights_on_the_left},
    {&op_reduce, whole_by_rows},
    {NULL, NULL},
};
