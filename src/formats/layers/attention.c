#include "formats/layers/attention.h"

#include <math.h>

Value *build_split_heads(Builder *b, Value *x, int64_t heads) {
    check_rank(b, x, 3, "an input with its heads side by side");
    return build_split_axis(b, x, 2, DIM(heads), dim_div(extent_of(x, 2), DIM(heads)));
}

/* [B, S, pairs] as [B, S, 1, 2 * pairs], with an entry for both features of each pair. */
static Value *for_each_feature(Builder *b, Value *table, fr_type type, bool interleaved) {
    check_rank(b, table, 3, "the cosines or sines");
    int axis = interleaved ? 3 : 2;
    Value *raised = build_unsqueeze(b, build_cast(b, table, type), axis);
    Shape shape = shape_of(raised);
    shape.at[axis] = DIM(2);
    return build_unsqueeze(b, build_merge_axes(b, build_broadcast(b, raised, &shape), 2, 2), 2);
}

Value *build_rotate_heads(Builder *b, Value *x, Value *cosines, Value *sines, bool interleaved) {
    cosines = for_each_feature(b, cosines, type_of(x), interleaved);
    sines = for_each_feature(b, sines, type_of(x), interleaved);
    Dim turned = extent_of(cosines, 3), rest = dim_sub(extent_of(x, 3), turned);
    Value *y =
        BUILD(b, &op_rotary, &(RotaryAttrs){interleaved}, build_slice(b, x, 3, DIM(0), turned, 1), cosines, sines);
    return dim_is(rest, 0) ? y : build_concat(b, 3, VALUE_LIST(y, build_slice(b, x, 3, turned, rest, 1)));
}

Value *build_cache_write(Builder *b, Value *cache, Value *fresh, Value *positions, Dim room) {
    Value *grown = build_pad_axis(b, cache, 2, DIM(0), dim_sub(room, extent_of(cache, 2)), NULL);
    Value *updates = build_swap_axes(b, fresh, 1, 2);
    Value *indices = build_broadcast_like(b, build_unsqueeze(b, build_unsqueeze(b, positions, 1), 3), updates);
    return BUILD(b, &op_scatter_elements, &(ScatterAttrs){.axis = 2}, grown, indices, updates);
}

static Value *masked(Builder *b, Value *scores, Value *mask) {
    if (!mask)
        return scores;
    return type_of(mask) == FR_BOOL ? build_select(b, mask, scores, build_like(b, scores, -INFINITY))
                                    : build_add(b, scores, build_cast(b, mask, type_of(scores)));
}

void attending_mask(Builder *b, Attending *a, Value *mask) {
    if (!mask)
        return;
    mask = type_of(mask) == FR_BOOL ? mask : build_cast(b, mask, type_of(a->q));
    if (!a->bias)
        a->bias = mask;
    else if (type_of(a->bias) != FR_BOOL)
        a->bias = masked(b, a->bias, mask);
    else
        a->bias = type_of(mask) == FR_BOOL ? build_binary(b, MAP_AND, a->bias, mask) : masked(b, mask, a->bias);
}

/* Keys or values as [B, query heads, T, D]. */
static Value *for_each_query_head(Builder *b, const Attending *a, Value *x) {
    x = build_unsqueeze(b, build_swap_axes(b, build_widened(b, x), 1, 2), 2);
    Shape shape = shape_of(x);
    shape.at[2] = dim_div(extent_of(a->q, 2), shape.at[1]);
    return build_merge_axes(b, build_broadcast(b, x, &shape), 1, 2);
}

static Value *hide_by_position(Builder *b, const Attending *a, Value *scores) {
    Dim queries = extent_of(a->q, 1), keys = extent_of(a->k, 1);
    Value *key = build_positions(b, FR_I32, keys);
    Value *length = a->lengths ? build_along(b, a->lengths, 0, 4) : build_dim(b, FR_I32, keys);
    if (!a->attrs.causal)
        return a->lengths ? masked(b, scores, build_binary(b, MAP_LESS, key, length)) : scores;
    Value *query = build_iota(b, FR_I32, SHAPE(queries, DIM(1)), 0);
    Value *age = build_sub(b, build_add(b, query, build_sub(b, length, build_dim(b, FR_I32, queries))), key);
    scores = masked(b, scores, build_with(b, MAP_GREATER_EQUAL, age, 0));
    return a->attrs.window ? masked(b, scores, build_with(b, MAP_LESS, age, (double)a->attrs.window)) : scores;
}

static Value *normalised(Builder *b, const Attending *a, Value *scores) {
    if (!a->sinks)
        return build_softmax(b, scores, 3, false);
    Shape column = shape_of(scores);
    column.at[3] = DIM(1);
    Value *sinks = build_broadcast(b, build_along(b, build_cast(b, a->sinks, type_of(scores)), 1, 4), &column);
    Value *weights = build_softmax(b, build_concat(b, 3, VALUE_LIST(scores, sinks)), 3, false);
    return build_slice(b, weights, 3, DIM(0), extent_of(scores, 3), 1);
}

static Value *capped(Builder *b, Value *scores, double cap) {
    return cap > 0 ? build_scaled(b, build_unary(b, MAP_TANH, build_with(b, MAP_DIV, scores, cap)), cap) : scores;
}

static Value *zeroed_if_hidden(Builder *b, Value *scores, Value *weights) {
    Value *is_hidden = build_with(b, MAP_EQUAL, build_reduce_axis(b, REDUCE_MAX, scores, 3), -INFINITY);
    return build_select(b, is_hidden, build_like(b, weights, 0), weights);
}

Value *build_wide_scores(Builder *b, const Attending *a, ScoreStage stage) {
    Value *q = build_swap_axes(b, build_widened(b, a->q), 1, 2);
    Value *k = build_swap_axes(b, for_each_query_head(b, a, a->k), 2, 3);
    Value *scores = build_scaled(b, build_matmul(b, q, k), a->attrs.scale);
    if (stage >= SCORES_CAPPED)
        scores = capped(b, scores, a->attrs.softcap);
    if (stage >= SCORES_CAPPED_AND_MASKED)
        scores = hide_by_position(b, a, masked(b, scores, a->bias));
    if (stage < SCORES_NORMALISED)
        return scores;
    return a->attrs.zero_hidden_rows ? zeroed_if_hidden(b, scores, normalised(b, a, scores)) : normalised(b, a, scores);
}

Value *build_attention_scores(Builder *b, const Attending *a, ScoreStage stage) {
    return build_cast(b, build_wide_scores(b, a, stage), type_of(a->q));
}

Value *build_weighted_values(Builder *b, const Attending *a, Value *weights) {
    Value *values = for_each_query_head(b, a, a->v);
    Value *y = build_matmul(b, build_cast(b, weights, type_of(values)), values);
    return build_swap_axes(b, build_cast(b, y, type_of(a->q)), 1, 2);
}

void attending_band(Builder *b, Attending *a, Value *first, int64_t before, int64_t after) {
    Value *query = build_add(b, build_iota(b, FR_I32, SHAPE(extent_of(a->q, 1), DIM(1)), 0), first);
    Value *ahead = build_sub(b, build_positions(b, FR_I32, extent_of(a->k, 1)), query);
    if (before >= 0)
        attending_mask(b, a, build_with(b, MAP_GREATER_EQUAL, ahead, -fmin((double)before, INT32_MAX)));
    if (after >= 0)
        attending_mask(b, a, build_with(b, MAP_LESS_EQUAL, ahead, fmin((double)after, INT32_MAX)));
}

Value *build_attention(Builder *b, const Attending *a) {
    if (a->sinks)
        return build_weighted_values(b, a, build_wide_scores(b, a, SCORES_NORMALISED));
    Shape scores = {4, {extent_of(a->q, 0), extent_of(a->q, 2), extent_of(a->q, 1), extent_of(a->k, 1)}};
    Value *bias = a->bias ? build_broadcast(b, a->bias, &scores) : NULL;
    Value *inputs[ATTENTION_INPUTS] = {a->q, a->k, a->v, bias, [ATTENTION_LENGTHS] = a->lengths};
    return builder_op(b, &op_attention, &a->attrs, a->lengths ? ATTENTION_INPUTS : 3 + (bias != NULL), inputs);
}
