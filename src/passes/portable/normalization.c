/* Layer norm, RMS norm and softmax, spelled out as reductions and maps. */
#include "passes/portable/rules.h"

/* The operand of a reduction. `*axes` are those that it must reduce, or 0 for any, which it then reports. */
static Value *match_reduce(const Value *value, ReduceFunction function, int64_t *axes) {
    const Node *node = value_made_by(value, &op_reduce);
    const ReduceAttrs *attrs = node ? node->attrs : NULL;
    if (!attrs || attrs->function != function || (*axes && attrs->axes != *axes))
        return NULL;
    *axes = attrs->axes;
    return node->inputs[0];
}

/* 0 unless it is fixed. */
static double reduced_count(const Value *x, int64_t axes) {
    double count = 1;
    for (int axis = 0; axis < value_rank(x); axis++)
        if (axes >> axis & 1)
            count *= dim_is_constant(value_extent(x, axis)) ? (double)value_extent(x, axis).value : 0;
    return count;
}

static Value *sum_over_count(Builder *b, const Node *node) {
    double factor = 0;
    int64_t axes = 0;
    Value *x = match_reduce(match_scaled(node->outputs[0], &factor), REDUCE_SUM, &axes);
    return x && is_close(factor * reduced_count(x, axes), 1, value_type(x))
               ? build_reduce(b, REDUCE_MEAN, x, axes, true)
               : NULL;
}

static Value *mean_of_squares(Builder *b, const Node *node) {
    int64_t axes = 0;
    Value *x = match_unary(match_reduce(node->outputs[0], REDUCE_MEAN, &axes), MAP_SQUARE);
    return x && type_is_float(value_type(x)) ? build_reduce(b, REDUCE_MEAN_SQUARE, x, axes, true) : NULL;
}

/* A region reduces rows alone, so over other axes the squares would have to be stored. */
static Value *sum_of_squares(Builder *b, const Node *node) {
    int64_t axes = 0;
    Value *x = match_unary(match_reduce(node->outputs[0], REDUCE_SUM, &axes), MAP_SQUARE);
    if (!x || value_type(x) != FR_F32 || node_is_row_reduction(node) || reduced_count(x, axes) == 0)
        return NULL;
    return build_with(b, MAP_MUL, build_reduce(b, REDUCE_MEAN_SQUARE, x, axes, true), reduced_count(x, axes));
}

/* The x of x - reduce(x). */
static Value *match_offset_by(const Value *value, ReduceFunction function, int64_t axes) {
    const Node *sub = match_map(value, MAP_SUB);
    return sub && match_reduce(sub->inputs[1], function, &axes) == sub->inputs[0] ? sub->inputs[0] : NULL;
}

/* The d of x / d or x * (1 / d), with x on the given side; if `rooted`, of x / sqrt(d) or x * rsqrt(d). */
static Value *match_quotient(const Node *node, int side, bool rooted) {
    const Value *other = node->inputs[1 - side];
    if (match_map(node->outputs[0], MAP_MUL))
        return match_unary(other, rooted ? MAP_RSQRT : MAP_RECIP);
    if (side != 0 || !match_map(node->outputs[0], MAP_DIV))
        return NULL;
    return rooted ? match_unary(other, MAP_SQRT) : node->inputs[1];
}

static int lowest_axis(int64_t axes) {
    return __builtin_ctzll((unsigned long long)axes);
}

static bool is_one_axis(int64_t axes) {
    return axes != 0 && (axes & (axes - 1)) == 0;
}

static Value *build_norm_over(Builder *b, Value *x, int64_t axes, double epsilon, bool rms) {
    int first = lowest_axis(axes);
    if (axes + (INT64_C(1) << first) == INT64_C(1) << value_rank(x))
        return build_norm(b, x, first, epsilon, rms);
    if (!is_one_axis(axes))
        return NULL;
    return build_move_axis(b, build_norm(b, build_move_axis(b, x, first, -1), -1, epsilon, rms), -1, first);
}

static Value *norm(Builder *b, const Node *node) {
    for (int side = 0; side < 2 && node->input_count == 2; side++) {
        double epsilon = 0;
        int64_t axes = 0;
        Value *x = node->inputs[side], *variance = match_with_any(match_quotient(node, side, true), MAP_ADD, &epsilon);
        if (match_reduce(variance, REDUCE_MEAN_SQUARE, &axes) != x || axes == 0 || !(epsilon >= 0))
            continue;
        Value *uncentred = match_offset_by(x, REDUCE_MEAN, axes);
        return build_norm_over(b, uncentred ? uncentred : x, axes, epsilon, !uncentred);
    }
    return NULL;
}

/* Softmax of `shifted`, given that `total` is the sum of its exponentials. */
static Value *build_softmax_of(Builder *b, Value *shifted, const Value *total, bool log) {
    int64_t axes = 0;
    if (!shifted || match_unary(match_reduce(total, REDUCE_SUM, &axes), MAP_EXP) != shifted || !is_one_axis(axes))
        return NULL;
    Value *x = match_offset_by(shifted, REDUCE_MAX, axes);
    return build_softmax(b, x ? x : shifted, lowest_axis(axes), log);
}

static Value *softmax(Builder *b, const Node *node) {
    if (match_map(node->outputs[0], MAP_SUB))
        return build_softmax_of(b, node->inputs[0], match_unary(node->inputs[1], MAP_LOG), true);
    Value *found = NULL;
    for (int side = 0; side < 2 && node->input_count == 2 && !found; side++)
        found = build_softmax_of(b, match_unary(node->inputs[side], MAP_EXP), match_quotient(node, side, false), false);
    return found;
}

const Rule normalization_rules[] = {
    {&op_map, sum_over_count},    {&op_reduce, mean_of_squares},
    {&op_reduce, sum_of_squares}, {&op_map, norm},
    {&op_map, softmax},           {NULL, NULL},
};
